/* Xid events. */
#include "calls.h"

#include <stdlib.h>
#include <unistd.h>

struct nvmlEventSet_st {
    Device *device;
    double since;
    long sent[MAX_XIDS];
};

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) {
    ENTER(NULL);
    *set = calloc(1, sizeof **set);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) {
    ENTER(set->device);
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
    for (int i = 0; set->device && i < set->device->xid_count; i++) {
        const Xid *xid = &set->device->xids[i];
        if (xid->at < set->since || xid->at > scenario_time() || set->sent[i] >= xid->count) continue;
        set->sent[i]++;
        *data = (nvmlEventData_t){set->device, nvmlEventTypeXidCriticalError, xid->code, xid->gpu_instance,
                                  xid->compute_instance};
        return NVML_SUCCESS;
    }
    if (milliseconds) usleep(1000 * milliseconds);
    return NVML_ERROR_TIMEOUT;
}
