/* Processes come from the scenario, and from lines of "UUID PID BYTES" in SCENARIO.processes while the pid lives. */
#include "calls.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Early 535 drivers wrote this under the same symbols. */
typedef struct {
    nvmlProcessInfo_t info;
    unsigned long long protected_memory;
} WideEntry;

typedef struct {
    nvmlProcessInfo_t *entries;
    unsigned room, found;
} List;

static void add(List *list, const Device *device, unsigned pid, long long bytes) {
    nvmlProcessInfo_t info = {pid, bytes, device->gpu_instance, device->parent ? device->compute_instance : -1};
    unsigned position = list->found++;
    if (position >= list->room) return;
    if (switches.wide_process_entries) ((WideEntry *)list->entries)[position] = (WideEntry){info, 0};
    else list->entries[position] = info;
}

static void add_living(List *list, const Device *device) {
    char path[4200], uuid[NAME_SIZE];
    unsigned pid;
    long long bytes;
    snprintf(path, sizeof path, "%s.processes", scenario_path);
    FILE *file = fopen(path, "re");
    while (file && fscanf(file, "%95s %u %lld", uuid, &pid, &bytes) == 3) {
        snprintf(path, sizeof path, "/proc/%u", pid);
        if (!strcmp(uuid, device->uuid) && !access(path, F_OK)) add(list, device, pid, bytes);
    }
    if (file) fclose(file);
}

static nvmlReturn_t list_processes(const char *function, const char *kind, Device *asked, unsigned *count,
                                   nvmlProcessInfo_t *entries) {
    CHECK(play_fault(function, asked, NULL));
    List list = {entries, entries ? *count : 0, 0};
    double now = scenario_time();
    for (const Device *device = devices; device < devices + device_count; device++) {
        if (device != asked && device->parent != asked) continue;
        for (const Process *each = device->processes; each < device->processes + device->process_count; each++)
            if (!strcmp(each->kind, kind) && each->from <= now && now < each->until) add(&list, device, each->pid, each->bytes);
        if (!strcmp(kind, value_or(device, "mps_daemon", 0) ? "mps" : "compute")) add_living(&list, device);
    }
    if ((*count = list.found) > list.room) return NVML_ERROR_INSUFFICIENT_SIZE;
    take_time(function, asked, NULL); /* once for each list, though a list may take two calls */
    return NVML_SUCCESS;
}

#define LIST(function, kind) \
    nvmlReturn_t function(nvmlDevice_t device, unsigned *count, nvmlProcessInfo_t *entries) { \
        return list_processes(__func__, kind, device, count, entries); \
    }
LIST(nvmlDeviceGetComputeRunningProcesses_v2, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v2, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v2, "mps")
#ifndef OLD_DRIVER
LIST(nvmlDeviceGetComputeRunningProcesses_v3, "compute")
LIST(nvmlDeviceGetGraphicsRunningProcesses_v3, "graphics")
LIST(nvmlDeviceGetMPSComputeRunningProcesses_v3, "mps")
#endif
