/* Utilisation, by polling and from the ring. */
#include "calls.h"

#include <math.h>

enum { RING_ENTRIES = 72 };
static const double POINT_WINDOW = 1.0 / 6;

static unsigned mean_before(Device *device, const Series *series, double time, double window) {
    const Series *earlier = find_series(device, "before");
    if (!earlier && series->count == 1) earlier = series; /* a steady load was there before the scenario began */
    double before = earlier && time - window < 0 ? value_at(earlier, 0) * fmin(window, window - time) : 0;
    return (unsigned)round((integral(series, time - window, time) + before) / window);
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *rates) {
    ENTER(device);
    NEED(util, device, "util");
    NEED(activity, device, "memory_activity");
    rates->gpu = mean_before(device, util, scenario_time(), POINT_WINDOW);
    rates->memory = mean_before(device, activity, scenario_time(), POINT_WINDOW);
    return NVML_SUCCESS;
}

static const Series *sampled_series(const Device *device, nvmlSamplingType_t type) {
    if (type == NVML_MEMORY_UTILIZATION_SAMPLES) return find_series(device, "memory_activity");
    if (type != NVML_GPU_UTILIZATION_SAMPLES) return NULL;
    const Series *own = find_series(device, "ring_util");
    return own ? own : find_series(device, "util");
}

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long seen,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples) {
    CHECK(play_fault(__func__, device, NULL));
    NEED(ring, device, "ring_spacing");
    NEED(origin, device, "ring_origin");
    NEED(util, device, "util");
    const Series *series = sampled_series(device, type);
    if (!series) return NVML_ERROR_NOT_SUPPORTED;
    long entries = value_or(device, "ring_entries", RING_ENTRIES);
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples) { /* as in real drivers, the size given is more than will come */
        *count = entries;
        return NVML_SUCCESS;
    }
    take_time(__func__, device, NULL);
    int silent_when_idle = value_or(device, "ring_silent_when_idle", 0);
    double spacing = value_at(ring, 0);
    long newest = (long)floor(scenario_time() / spacing);
    unsigned found = 0;
    for (long entry = newest - entries + 1; entry <= newest && found < *count; entry++) {
        unsigned long long stamp = (entry * spacing + value_at(origin, scenario_time())) * 1e6;
        if (stamp <= seen || (silent_when_idle && !mean_before(device, util, entry * spacing, spacing))) continue;
        samples[found].timeStamp = stamp;
        samples[found++].sampleValue.uiVal = mean_before(device, series, entry * spacing, spacing);
    }
    return (*count = found) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

#define READ_VIDEO(function, name) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *percent, unsigned *period) { \
        ENTER(device); \
        NEED(series, device, name); \
        *percent = value_at(series, scenario_time()); \
        *period = 167000; \
        return NVML_SUCCESS; \
    }
READ_VIDEO(nvmlDeviceGetEncoderUtilization, "encoder")
READ_VIDEO(nvmlDeviceGetDecoderUtilization, "decoder")
