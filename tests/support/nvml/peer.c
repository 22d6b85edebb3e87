/* Only the benchmark's peer asks for these. Were they absent, the failed lookups would count against it. */
#include "calls.h"

#define CONSTANT(function, type, value) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        ENTER(device); \
        *out = value; \
        return NVML_SUCCESS; \
    }
CONSTANT(nvmlDeviceGetComputeMode, nvmlComputeMode_t, 0)
CONSTANT(nvmlDeviceGetDisplayActive, nvmlEnableState_t, 0)
CONSTANT(nvmlDeviceGetDisplayMode, nvmlEnableState_t, 0)
CONSTANT(nvmlDeviceGetPerformanceState, nvmlPstates_t, 0)
CONSTANT(nvmlDeviceGetFanSpeed, unsigned, 30)
CONSTANT(nvmlDeviceGetPowerManagementLimit, unsigned, 700000)

nvmlReturn_t nvmlDeviceGetCudaComputeCapability(nvmlDevice_t device, int *major, int *minor) {
    ENTER(device);
    *major = 9;
    *minor = 0;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetDriverModel(nvmlDevice_t device, nvmlDriverModel_t *current, nvmlDriverModel_t *pending) {
    ENTER(device);
    return NVML_ERROR_NOT_SUPPORTED; /* as on any Linux */
}

nvmlReturn_t nvmlDeviceGetProcessUtilization(nvmlDevice_t device, nvmlProcessUtilizationSample_t *samples,
                                             unsigned *count, unsigned long long seen) {
    ENTER(device);
    return NVML_ERROR_NOT_FOUND;
}
