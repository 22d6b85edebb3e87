/* The work that the simulated libcuda puts on a card: lines of "UUID QUANTITY FROM UNTIL AMOUNT" in SCENARIO.load. */
#include "scenario.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

/* Compute instances of one GPU instance show each other's. */
static int shows_load_of(const Device *device, const char *uuid) {
    for (const Device *loaded = devices; loaded < devices + device_count; loaded++)
        if (!strcmp(loaded->uuid, uuid))
            return loaded == device ||
                   (device->parent && loaded->parent == device->parent && loaded->gpu_instance == device->gpu_instance);
    return 0;
}

double load_between(const Series *series, double from, double to) {
    if (!series->factor) return 0;
    char path[4200], uuid[NAME_SIZE], quantity[16];
    double start, end, amount, sum = 0;
    snprintf(path, sizeof path, "%s.load", scenario_path);
    FILE *file = fopen(path, "re");
    while (file && fscanf(file, "%95s %15s %lf %lf %lf", uuid, quantity, &start, &end, &amount) == 5) {
        if (strcmp(quantity, series->quantity) || !shows_load_of(series->device, uuid)) continue;
        start -= epoch, end -= epoch;
        sum += amount * (from == to ? start <= from && from < end : fmax(0, fmin(to, end) - fmax(from, start)));
    }
    if (file) fclose(file);
    return series->factor * sum;
}
