/* Memory, power, clocks and counters. */
#include "calls.h"

#include <math.h>
#include <stdio.h>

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

READ(nvmlDeviceGetEnforcedPowerLimit, unsigned, "power_limit_mw")
READ(nvmlDeviceGetPcieReplayCounter, unsigned, "replays")
READ(nvmlDeviceGetCurrentClocksThrottleReasons, unsigned long long, "reasons")
READ_NUMBERED(nvmlDeviceGetClockInfo, nvmlClockType_t, "clock")
READ_NUMBERED(nvmlDeviceGetMaxClockInfo, nvmlClockType_t, "max_clock")
READ_NUMBERED(nvmlDeviceGetApplicationsClock, nvmlClockType_t, "app_clock")
READ_NUMBERED(nvmlDeviceGetTemperature, nvmlTemperatureSensors_t, "temperature")

static nvmlReturn_t read_memory(Device *device, nvmlMemory_v2_t *memory) {
    NEED(total, device, "memory_total");
    NEED(used, device, "memory");
    const Series *kept = find_series(device, "kept_pages");
    double now = scenario_time();
    memory->total = value_at(total, 0);
    memory->reserved = value_or(device, "memory_reserved", 0);
    memory->used = kept ? fmax(value_at(kept, now), peak_until(used, now)) : value_at(used, now);
    memory->free = memory->total - memory->used - memory->reserved;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    ENTER(device);
    nvmlMemory_v2_t split;
    CHECK(read_memory(device, &split));
    *memory = (nvmlMemory_t){.total = split.total, .free = split.free, .used = split.used + split.reserved};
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
    const Series *rate = find_series(device, "energy_rate");
    double now = scenario_time(), step = value_or(device, "energy_step", 0);
    if (step) now = floor(now / step) * step;
    *millijoules = 1000 * (value_at(base, now) + (rate ? weighted_integral(watts, rate, now) : integral(watts, 0, now)));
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
    if (!result && find_series(device, "pcie_blocks") && !switches.harsh) pause_for(0.021);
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

/* The same counts as the fields have. The header says that a card in MIG mode refuses; a scenario leaves them out. */
nvmlReturn_t nvmlDeviceGetRemappedRows(nvmlDevice_t device, unsigned *correctable, unsigned *uncorrectable,
                                       unsigned *is_pending, unsigned *has_failed) {
    ENTER(device);
    unsigned *outs[] = {correctable, uncorrectable, is_pending, has_failed};
    for (int i = 0; i < 4; i++) {
        double value = 0;
        CHECK(read_numbered(device, "field", NVML_FI_DEV_REMAPPED_COR + i, &value));
        *outs[i] = (unsigned)value;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetSerial(nvmlDevice_t device, char *serial, unsigned length) {
    ENTER(device);
    NEED(series, device, "serial");
    snprintf(serial, length, "%013.0f", value_at(series, scenario_time()));
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetFieldValues(nvmlDevice_t device, int count, nvmlFieldValue_t *fields) {
    ONE_THREAD_ONLY;
    ENTER(device);
    for (nvmlFieldValue_t *field = fields; field < fields + count; field++) {
        double value = 0;
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->nvmlReturn = read_running_total(device, "field_rate", field->fieldId, &field->value.ullVal);
        int one_link = field->fieldId >= NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX && field->scopeId != ~0U;
        if (!field->nvmlReturn && one_link) field->value.ullVal /= 12;
        if (field->nvmlReturn && !(field->nvmlReturn = read_numbered(device, "field", field->fieldId, &value))) {
            field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
            field->value.uiVal = (long long)value; /* it wraps */
        }
    }
    return NVML_SUCCESS;
}

#ifndef OLD_DRIVER

READ(nvmlDeviceGetCurrentClocksEventReasons, unsigned long long, "reasons")

nvmlReturn_t nvmlDeviceGetTemperatureV(nvmlDevice_t device, nvmlTemperature_t *reading) {
    ENTER(device);
    double degrees = 0;
    CHECK(read_numbered(device, "temperature", reading->sensorType, &degrees));
    reading->temperature = (unsigned)degrees;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo_v2(nvmlDevice_t device, nvmlMemory_v2_t *memory) {
    ENTER(device);
    return memory->version == nvmlMemory_v2 ? read_memory(device, memory) : NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
}

#endif
