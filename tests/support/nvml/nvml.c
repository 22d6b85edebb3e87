/* A libnvidia-ml.so.1 that plays a scenario. With OLD_DRIVER, the calls of later drivers are absent. */
#define NVML_NO_UNVERSIONED_FUNC_DEFS
#include "scenario.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RING_ENTRIES = 71, MIG_SLOTS = 7 };
static const double POINT_WINDOW = 1.0 / 6;

#define READ(function, type, name) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        ENTER(device); \
        NEED(series, device, name); \
        *out = (type)value_at(series, scenario_time()); \
        return NVML_SUCCESS; \
    }

static nvmlReturn_t read_numbered(Device *device, const char *prefix, int number, double *out) {
    char name[32];
    snprintf(name, sizeof name, "%s%d", prefix, number);
    NEED(series, device, name);
    *out = value_at(series, scenario_time());
    return NVML_SUCCESS;
}

#define READ_NUMBERED(function, selector, prefix) \
    nvmlReturn_t function(nvmlDevice_t device, selector which, unsigned *out) { \
        ENTER(device); \
        double value = 0; \
        nvmlReturn_t result = read_numbered(device, prefix, which, &value); \
        *out = (unsigned)value; \
        return result; \
    }

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    nvmlReturn_t result = load_scenario();
    return result ? result : play_fault(__func__, NULL);
}

nvmlReturn_t nvmlShutdown(void) { return NVML_SUCCESS; }

const char *nvmlErrorString(nvmlReturn_t result) { return "simulated error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, "555.0-test");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    *count = 0;
    for (int i = 0; i < device_count; i++) *count += !devices[i].parent;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
    for (Device *device = devices; device < devices + device_count; device++) {
        if (device->parent || device->index != (int)index) continue;
        ENTER(device);
        *out = device;
        return NVML_SUCCESS;
    }
    return NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned length) {
    ENTER(device);
    snprintf(uuid, length, "%s", device->uuid);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned length) {
    snprintf(name, length, "%s", device->name);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetIndex(nvmlDevice_t device, unsigned *index) {
    *index = device->index;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned *minor) {
    *minor = device->minor;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPciInfo_v3(nvmlDevice_t device, nvmlPciInfo_t *pci) {
    memset(pci, 0, sizeof *pci);
    pci->bus = 0x3a + device->index;
    snprintf(pci->busId, sizeof pci->busId, "00000000:%02X:00.0", pci->bus);
    return NVML_SUCCESS;
}

READ(nvmlDeviceGetVirtualizationMode, nvmlGpuVirtualizationMode_t, "virtualization")
READ(nvmlDeviceGetMemoryBusWidth, unsigned, "bus_width")
READ(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit_mw")
READ(nvmlDeviceGetPcieReplayCounter, unsigned, "replays")
READ(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons")
READ_NUMBERED(nvmlDeviceGetClockInfo, nvmlClockType_t, "clock")
READ_NUMBERED(nvmlDeviceGetMaxClockInfo, nvmlClockType_t, "max_clock")
READ_NUMBERED(nvmlDeviceGetApplicationsClock, nvmlClockType_t, "app_clock")
READ_NUMBERED(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t, "temperature")

/* Only the benchmark's peer asks for these. Were they absent, the failed lookups would count against it. */

#define CONSTANT(function, type, value) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        *out = value; \
        return NVML_SUCCESS; \
    }
CONSTANT(nvmlDeviceGetComputeMode, nvmlComputeMode_t, 0)
CONSTANT(nvmlDeviceGetDisplayActive, nvmlEnableState_t, 0)
CONSTANT(nvmlDeviceGetDisplayMode, nvmlEnableState_t, 0)
CONSTANT(nvmlDeviceGetPersistenceMode, nvmlEnableState_t, 1)
CONSTANT(nvmlDeviceGetPerformanceState, nvmlPstates_t, 0)
CONSTANT(nvmlDeviceGetFanSpeed, unsigned, 30)
CONSTANT(nvmlDeviceGetPowerManagementLimit, unsigned, 700000)

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    *major = 9;
    *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDriverModel(nvmlDevice_t device, nvmlDriverModel_t *current, nvmlDriverModel_t *pending) {
    return NVML_ERROR_NOT_SUPPORTED; /* as on any Linux */
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long seen) {
    return NVML_ERROR_NOT_FOUND;
}

/* MIG */

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned *current, unsigned *pending) {
    NEED(mode, device, "mig");
    *current = *pending = value_at(mode, 0);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned *count) {
    *count = MIG_SLOTS;
    return NVML_SUCCESS;
}

static Device *slice_of(Device *card, int instance) {
    for (Device *device = devices; device < devices + device_count; device++)
        if (device->parent == card && device->instance == instance) return device;
    return NULL;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t card, unsigned slot, nvmlDevice_t *out) {
    return (*out = slice_of(card, slot)) ? NVML_SUCCESS : NVML_ERROR_NOT_FOUND;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = device->instance;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned *id) {
    *id = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetAttributes_v2(nvmlDevice_t device, nvmlDeviceAttributes_t *attributes) {
    attributes->gpuInstanceSliceCount = attributes->computeInstanceSliceCount = device->slices;
    return device->parent ? NVML_SUCCESS : NVML_ERROR_NOT_SUPPORTED;
}

/* Utilisation */

static unsigned mean_before(Device *device, const Series *series, double time, double window) {
    const Series *earlier = find_series(device, "before");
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

nvmlReturn_t nvmlDeviceGetSamples(nvmlDevice_t device, nvmlSamplingType_t type, unsigned long long seen,
                                  nvmlValueType_t *value_type, unsigned *count, nvmlSample_t *samples) {
    ENTER(device);
    NEED(ring, device, "ring_spacing");
    NEED(origin, device, "ring_origin");
    NEED(series, device, type == NVML_GPU_UTILIZATION_SAMPLES ? "util" : type == NVML_MEMORY_UTILIZATION_SAMPLES ? "memory_activity" : "");
    *value_type = NVML_VALUE_TYPE_UNSIGNED_INT;
    if (!samples) { /* as in real drivers, the size given is more than will come */
        *count = RING_ENTRIES;
        return NVML_SUCCESS;
    }
    double spacing = value_at(ring, 0);
    long newest = (long)floor(scenario_time() / spacing);
    unsigned found = 0;
    for (long entry = newest - RING_ENTRIES + 1; entry <= newest && found < *count; entry++) {
        unsigned long long stamp = (entry * spacing + value_at(origin, scenario_time())) * 1e6;
        if (stamp <= seen) continue;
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

/* Memory, power and counters */

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device);
    NEED(total, device, "memory_total");
    NEED(used, device, "memory");
    const Series *reserved = find_series(device, "memory_reserved");
    memory->total = value_at(total, 0);
    memory->used = value_at(used, scenario_time()) + (reserved ? value_at(reserved, 0) : 0);
    memory->free = memory->total - memory->used;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetPowerUsage(nvmlDevice_t device, unsigned *milliwatts) {
    ENTER(device);
    NEED(watts, device, "watts");
    *milliwatts = 1000 * value_at(watts, scenario_time());
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEnergyConsumption(nvmlDevice_t device, unsigned long long *millijoules) {
    ENTER(device);
    NEED(base, device, "energy_base");
    NEED(watts, device, "watts");
    double now = scenario_time();
    *millijoules = 1000 * (value_at(base, now) + integral(watts, 0, now));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetTotalEccErrors(nvmlDevice_t device, nvmlMemoryErrorType_t type, nvmlEccCounterType_t counter,
                                         unsigned long long *count) {
    ENTER(device);
    double value = 0;
    nvmlReturn_t result = read_numbered(device, "ecc", type, &value);
    *count = value < 0 ? ~0ULL : value;
    return result;
}

nvmlReturn_t nvmlDeviceGetPcieThroughput(nvmlDevice_t device, nvmlPcieUtilCounter_t counter, unsigned *kib) {
    ENTER(device);
    double value = 0;
    nvmlReturn_t result = read_numbered(device, "pcie", counter, &value);
    if (!result && find_series(device, "pcie_blocks")) usleep(21000);
    *kib = value;
    return result;
}

static nvmlReturn_t read_running_total(Device *device, const char *prefix, int number, unsigned long long *out) {
    char name[32];
    snprintf(name, sizeof name, "%s%d", prefix, number);
    NEED(rate, device, name);
    *out = 5e12 + integral(rate, 0, scenario_time());
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetViolationStatus(nvmlDevice_t device, nvmlPerfPolicyType_t policy, nvmlViolationTime_t *time) {
    ENTER(device);
    return read_running_total(device, "violation_rate", policy, &time->violationTime);
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ENTER(device);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        double value = 0;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->nvmlReturn = read_running_total(device, "field_rate", field->fieldId, &field->value.ullVal);
        if (!field->nvmlReturn && field->fieldId >= 138 && field->scopeId != ~0U) field->value.ullVal /= 12; /* one link */
        if (field->nvmlReturn && !(field->nvmlReturn = read_numbered(device, "field", field->fieldId, &value))) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
            field->value.uiVal = value;
        }
    }
    return NVML_SUCCESS;
}

/* Processes come from lines of "UUID PID BYTES" in SCENARIO.processes, for as long as the pid lives. */

static nvmlReturn_t list_processes(Device *device, unsigned *count, nvmlProcessInfo_t *infos) {
    char path[4200], uuid[NAME_SIZE];
    unsigned found = 0, room = infos ? *count : 0, pid;
    long long bytes;
    snprintf(path, sizeof path, "%s.processes", scenario_path);
    FILE *file = fopen(path, "r");
    while (file && fscanf(file, "%95s %u %lld", uuid, &pid, &bytes) == 3) {
        snprintf(path, sizeof path, "/proc/%u", pid);
        if (strcmp(uuid, device->uuid) || access(path, F_OK)) continue;
        if (found < room) infos[found] = (nvmlProcessInfo_t){pid, bytes, ~0U, ~0U};
        found++;
    }
    if (file) fclose(file);
    return (*count = found) > room ? NVML_ERROR_INSUFFICIENT_SIZE : NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v2(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_v2_t *infos) {
    ENTER(device);
    return list_processes(device, count, infos);
}

/* Xids */

struct nvmlEventSet_st {
    Device *device;
    double since;
    long sent[MAX_XIDS];
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    free(set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceRegisterEvents(nvmlDevice_t device, unsigned long long types, nvmlEventSet_t set) {
    ENTER(device);
    NEED(events, device, "events");
    set->device = device;
    set->since = scenario_time();
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetWait_v2(nvmlEventSet_t set, nvmlEventData_t *data, unsigned milliseconds) {
    ENTER(set->device);
    for (int i = 0; i < set->device->xid_count; i++) {
        const Xid *xid = &set->device->xids[i];
        if (xid->at < set->since || xid->at > scenario_time() || set->sent[i] >= xid->count) continue;
        set->sent[i]++;
        *data = (nvmlEventData_t){set->device, nvmlEventTypeXidCriticalError, xid->code, xid->instance, xid->instance};
        return NVML_SUCCESS;
    }
    if (milliseconds) usleep(1000 * milliseconds);
    return NVML_ERROR_TIMEOUT;
}

#ifndef OLD_DRIVER

READ(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "reasons")

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
    return nvmlDeviceGetTemperature(device, reading->sensorType, (unsigned *)&reading->temperature);
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    nvmlMemory_t first;
    if (memory->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    nvmlReturn_t result = nvmlDeviceGetMemoryInfo(device, &first);
    if (result) return result;
    const Series *reserved = find_series(device, "memory_reserved");
    memory->reserved = reserved ? value_at(reserved, 0) : 0;
    memory->total = first.total;
    memory->used = first.used - memory->reserved;
    memory->free = first.free;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetComputeRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    ENTER(device);
    return list_processes(device, count, infos);
}

nvmlReturn_t nvmlDeviceGetGraphicsRunningProcesses_v3(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *infos) {
    *count = 0;
    return NVML_SUCCESS;
}

struct nvmlGpmSample_st {
    Device *device;
    double at;
};

nvmlReturn_t nvmlGpmQueryDeviceSupport(nvmlDevice_t device, nvmlGpmSupport_t *support) {
    support->isSupportedDevice = !!find_series(device, "gpm");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    *sample = calloc(1, sizeof **sample);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmSampleGet(nvmlDevice_t device, nvmlGpmSample_t sample) {
    ENTER(device);
    *sample = (struct nvmlGpmSample_st){device, scenario_time()};
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlGpmMigSampleGet(nvmlDevice_t card, unsigned instance, nvmlGpmSample_t sample) {
    Device *slice = slice_of(card, instance);
    return slice ? nvmlGpmSampleGet(slice, sample) : NVML_ERROR_INVALID_ARGUMENT;
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *request) {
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
