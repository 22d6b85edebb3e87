/* The value of a series at a time, and its integral. */
#include "scenario.h"

#include <math.h>
#include <string.h>

const Series *find_series(const Device *device, const char *name) {
    for (int i = 0; i < device->series_count; i++)
        if (!strcmp(device->series[i].name, name)) return &device->series[i];
    return NULL;
}

static int step_at(const Series *series, double within) {
    int low = 0, high = series->count - 1;
    while (low < high) {
        int middle = (low + high) / 2;
        if (series->ends[middle] <= within) low = middle + 1;
        else high = middle;
    }
    return low;
}

double value_at(const Series *series, double time) {
    int step = step_at(series, fmod(fmax(time, 0), series->ends[series->count - 1]));
    return series->values[step] + load_between(series, time, time);
}

double value_or(const Device *device, const char *name, double otherwise) {
    const Series *series = find_series(device, name);
    return series ? value_at(series, scenario_time()) : otherwise;
}

double peak_until(const Series *series, double time) {
    double peak = fmax(series->values[0], value_at(series, time));
    for (int i = 1; i < series->count && series->ends[i - 1] <= time; i++) peak = fmax(peak, series->values[i]);
    return peak;
}

static double area_until(const Series *series, double time) {
    double period = series->ends[series->count - 1], within = fmod(time, period);
    int step = step_at(series, within);
    double rounds = round((time - within) / period) * series->areas[series->count - 1];
    return rounds + (step ? series->areas[step - 1] : 0) + (within - (step ? series->ends[step - 1] : 0)) * series->values[step];
}

double integral(const Series *series, double from, double to) {
    double load = from < to ? load_between(series, from, to) : 0;
    return area_until(series, fmax(to, 0)) - area_until(series, fmax(from, 0)) + load;
}

double weighted_integral(const Series *series, const Series *weight, double until) {
    double sum = 0, from = 0;
    for (long step = 0; from < until; step++) {
        int i = step % weight->count;
        double to = fmin(until, step / weight->count * weight->ends[weight->count - 1] + weight->ends[i]);
        sum += weight->values[i] * integral(series, from, to);
        from = to;
    }
    return sum;
}
