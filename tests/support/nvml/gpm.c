/* GPM: profiling counters, as means between two samples. */
#include "calls.h"

#include <stdio.h>
#include <stdlib.h>

#ifndef OLD_DRIVER

struct nvmlGpmSample_st {
    Device *device;
    double at;
};

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    ENTER(device);
    support->isSupportedDevice = !!find_series(device, "gpm");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    ENTER(NULL);
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) {
    ENTER(NULL);
    free(sample);
    return NVML_SUCCESS;
}

/* A slice's counters are its card's too, so a fault may name either. */
static nvmlReturn_t enter_counters(const char *function, const Device *device) {
    CHECK(play_fault(function, device, device->parent));
    take_time(function, device, device->parent);
    return NVML_SUCCESS;
}

static nvmlReturn_t take_sample(const char *function, Device *device, nvmlGpmSample_t sample) {
    ONE_THREAD_ONLY;
    CHECK(enter_counters(function, device));
    *sample = (struct nvmlGpmSample_st){device, scenario_time()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) { return take_sample(__func__, device, sample); }

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t card, unsigned instance, nvmlGpmSample_t sample) {
    for (Device *slice = devices; slice < devices + device_count; slice++)
        if (slice->parent == card && slice->gpu_instance == (int)instance) /* a fault may use either name */
            return take_sample("nvmlGpmMigSampleGet nvmlGpmSampleGet", slice, sample);
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
    ONE_THREAD_ONLY;
    if (!request->sample1->device || !request->sample2->device) return NVML_ERROR_INVALID_ARGUMENT;
    CHECK(enter_counters(__func__, request->sample1->device));
    double from = request->sample1->at, to = request->sample2->at;
    if (to - from <= 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < request->numMetrics; i++) {
        char name[32];
        snprintf(name, sizeof name, "gpm%u", request->metrics[i].metricId);
        const Series *series = find_series(request->sample1->device, name);
        request->metrics[i].nvmlReturn = series ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
        request->metrics[i].value = series ? integral(series, from, to) / (to - from) : 0;
    }
    return NVML_SUCCESS;
}

#endif
