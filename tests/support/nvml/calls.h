/* What every call of the library goes through. */
#include "scenario.h"

#include <stddef.h>

enum { FIRST_BUS = 0x3a };

extern _Atomic int open_inits;

/* Plays any fault that the scenario has for this call on either device: returns an error, hangs or crashes. */
nvmlReturn_t play_fault(const char *function, const Device *device, const Device *other);
void take_time(const char *function, const Device *device, const Device *other);
int enter_unsafe_call(void);
void leave_unsafe_call(int *unused);

#define CHECK(call) \
    do { \
        nvmlReturn_t failure = call; \
        if (failure) return failure; \
    } while (0)

#define ENTER(device) \
    CHECK(play_fault(__func__, device, NULL)); \
    take_time(__func__, device, NULL)

/* Until the function returns, a second thread in any such function crashes a harsh driver. */
#define ONE_THREAD_ONLY __attribute__((cleanup(leave_unsafe_call))) int inside = enter_unsafe_call()

#define NEED(variable, device, name) \
    const Series *variable = find_series(device, name); \
    if (!variable) return NVML_ERROR_NOT_SUPPORTED

#define READ(function, type, name) \
    nvmlReturn_t function(nvmlDevice_t device, type *out) { \
        ENTER(device); \
        NEED(series, device, name); \
        *out = (type)value_at(series, scenario_time()); \
        return NVML_SUCCESS; \
    }
