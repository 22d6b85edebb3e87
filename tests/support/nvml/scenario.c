#include "scenario.h"

#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct {
    char function[64], uuid[NAME_SIZE], action[16];
    double from, until;
} Fault;

Device devices[MAX_DEVICES];
int device_count;
char scenario_path[4096];
static Fault faults[MAX_FAULTS];
static int fault_count, is_virtual;
static double epoch, virtual_time;

static double monotonic(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* For tests that drive the clock themselves. It lasts until the next init. */
void fakeSetTime(double seconds) {
    is_virtual = 1;
    virtual_time = seconds;
}

double scenario_time(void) { return is_virtual ? virtual_time : monotonic() - epoch; }

static void read_series(FILE *file, Series *series) {
    if (fscanf(file, "%31s %d", series->name, &series->count) != 2) abort();
    series->ends = calloc(3 * series->count, sizeof(double));
    series->values = series->ends + series->count;
    series->areas = series->values + series->count;
    double end = 0, area = 0, seconds;
    for (int i = 0; i < series->count; i++) {
        if (fscanf(file, "%lf %lf", &seconds, &series->values[i]) != 2) abort();
        series->ends[i] = end += seconds;
        series->areas[i] = area += seconds * series->values[i];
    }
}

nvmlReturn_t load_scenario(void) {
    const char *path = getenv("FAKE_NVML_SCENARIO");
    FILE *file = path ? fopen(path, "r") : NULL;
    if (!file) return NVML_ERROR_DRIVER_NOT_LOADED;
    snprintf(scenario_path, sizeof scenario_path, "%s", path);
    memset(devices, 0, sizeof(Device) * device_count);
    device_count = fault_count = is_virtual = 0;
    epoch = monotonic();
    Device *device = NULL, *card = NULL;
    int cards = 0, read = 0;
    char word[16];
    while (fscanf(file, "%15s", word) == 1) {
        if (!strcmp(word, "epoch")) {
            read = fscanf(file, "%lf", &epoch);
        } else if (!strcmp(word, "device")) {
            device = &devices[device_count++];
            read = fscanf(file, "%95s %d %d %d %95[^\n]", device->uuid, &device->minor, &device->instance,
                          &device->slices, device->name);
            if (device->instance < 0) (card = device)->index = cards++;
            else device->parent = card;
        } else if (!strcmp(word, "series")) {
            read_series(file, &device->series[device->series_count++]);
        } else if (!strcmp(word, "xid")) {
            Xid *xid = &device->xids[device->xid_count++];
            read = fscanf(file, "%lf %u %ld %u", &xid->at, &xid->code, &xid->count, &xid->instance);
        } else if (!strcmp(word, "fault")) {
            Fault *fault = &faults[fault_count++];
            read = fscanf(file, "%63s %95s %lf %lf %15s", fault->function, fault->uuid, &fault->from, &fault->until,
                          fault->action);
        } else {
            abort();
        }
        if (read < 1) abort();
    }
    fclose(file);
    return NVML_SUCCESS;
}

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
    return series->values[step_at(series, fmod(fmax(time, 0), series->ends[series->count - 1]))];
}

static double area_until(const Series *series, double time) {
    double period = series->ends[series->count - 1], within = fmod(time, period);
    int step = step_at(series, within);
    double rounds = round((time - within) / period) * series->areas[series->count - 1];
    return rounds + (step ? series->areas[step - 1] : 0) + (within - (step ? series->ends[step - 1] : 0)) * series->values[step];
}

double integral(const Series *series, double from, double to) {
    return area_until(series, fmax(to, 0)) - area_until(series, fmax(from, 0));
}

nvmlReturn_t play_fault(const char *function, const Device *device) {
    for (const Fault *fault = faults; fault < faults + fault_count; fault++) {
        double now = scenario_time();
        if (now < fault->from || now >= fault->until) continue;
        if (strcmp(fault->function, "*") && !strstr(function, fault->function)) continue;
        if (strcmp(fault->uuid, "*") && (!device || strcmp(fault->uuid, device->uuid))) continue;
        if (!strcmp(fault->action, "crash")) raise(SIGSEGV);
        if (strcmp(fault->action, "hang")) return (nvmlReturn_t)atoi(fault->action);
        while (scenario_time() < fault->until) usleep(50000);
    }
    return NVML_SUCCESS;
}
