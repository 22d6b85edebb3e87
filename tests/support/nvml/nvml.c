/* A libnvidia-ml.so.1 that plays a scenario. With OLD_DRIVER, the calls of later drivers are absent.
 * This file starts and ends the library, and attaches cards. */
#include "calls.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

_Atomic int open_inits;
static int sees_nothing;

/* An attached card is a shared lock on its device file, which a reset needs for itself. */
static void attach(Device *card) {
    if (__atomic_exchange_n(&card->is_attached, 1, __ATOMIC_SEQ_CST)) return;
    char path[4200];
    snprintf(path, sizeof path, "%s.dev/nvidia%d", scenario_path, card->minor);
    card->descriptor = open(path, O_RDONLY | O_CLOEXEC);
    flock(card->descriptor, LOCK_SH);
    snprintf(path, sizeof path, "%s.dev/attachments", scenario_path);
    int log = open(path, O_WRONLY | O_APPEND | O_CLOEXEC);
    dprintf(log, "%d %s\n", getpid(), card->uuid);
    close(log);
    take_time("attach", card, NULL);
}

/* With FAKE_NVML_DEVICES, a card is not listed if a cgroup denies its file in that folder. */
static int is_listed(const Device *card) {
    char path[4200];
    const char *folder = getenv("FAKE_NVML_DEVICES");
    if (card->parent || sees_nothing) return 0;
    if (!folder) return 1;
    snprintf(path, sizeof path, "%s/nvidia%d", folder, card->minor);
    return !access(path, R_OK);
}

static void shut_down(void) {
    open_inits = 0;
    for (Device *card = devices; card < devices + device_count; card++) {
        if (card->is_attached) close(card->descriptor);
        card->is_attached = 0;
    }
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    CHECK(load_scenario(shut_down));
    open_inits++;
    nvmlReturn_t failure = play_fault(__func__, NULL, NULL);
    if (failure) {
        open_inits--;
        return failure;
    }
    take_time(__func__, NULL, NULL);
    sees_nothing = (flags & NVML_INIT_FLAG_NO_ATTACH) && switches.no_attach_sees_nothing;
    for (Device *card = devices; card < devices + device_count; card++)
        if (is_listed(card) && !(flags & NVML_INIT_FLAG_NO_ATTACH)) attach(card);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) {
    ENTER(NULL);
    if (!--open_inits) shut_down();
    return NVML_SUCCESS;
}

const char *nvmlErrorString(nvmlReturn_t result) { return "simulated error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    ENTER(NULL);
    snprintf(version, length, "%s", switches.driver_version);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(NULL);
    *count = 0;
    for (int i = 0; i < device_count; i++) *count += is_listed(&devices[i]);
    return NVML_SUCCESS;
}

static nvmlReturn_t open_card(const char *function, int index, nvmlDevice_t *out, nvmlReturn_t if_absent) {
    for (Device *card = devices; card < devices + device_count; card++) {
        if (!is_listed(card) || card->index != index) continue;
        CHECK(play_fault(function, card, NULL));
        take_time(function, card, NULL);
        attach(*out = card);
        return NVML_SUCCESS;
    }
    return if_absent;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned index, nvmlDevice_t *out) {
    for (Device *card = devices; card < devices + device_count; card++)
        if (!card->parent && !is_listed(card) && card->index <= (int)index) index++;
    return open_card(__func__, index, out, NVML_ERROR_INVALID_ARGUMENT);
}

nvmlReturn_t nvmlDeviceGetHandleByPciBusId_v2(const char *address, nvmlDevice_t *out) {
    unsigned domain, bus, device;
    if (sscanf(address, "%x:%x:%x", &domain, &bus, &device) != 3) return NVML_ERROR_INVALID_ARGUMENT;
    return open_card(__func__, domain || device ? -1 : (int)bus - FIRST_BUS, out, NVML_ERROR_NOT_FOUND);
}
