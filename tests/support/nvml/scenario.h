/* A scenario with known true values, read from the file that FAKE_NVML_SCENARIO names. support/gpus.py writes it. */
#include <nvml.h>

enum { MAX_DEVICES = 32, MAX_SERIES = 48, MAX_FAULTS = 32, MAX_XIDS = 16, NAME_SIZE = 96 };

/* Steps that repeat. A device without a series does not support the calls that would read it. */
typedef struct {
    char name[32];
    int count;
    double *ends, *values, *areas;
} Series;

typedef struct {
    double at;
    unsigned code, instance;
    long count;
} Xid;

struct nvmlDevice_st {
    char uuid[NAME_SIZE], name[NAME_SIZE];
    int index, minor, instance, slices, series_count, xid_count;
    struct nvmlDevice_st *parent;
    Series series[MAX_SERIES];
    Xid xids[MAX_XIDS];
};
typedef struct nvmlDevice_st Device;

extern Device devices[MAX_DEVICES];
extern int device_count;
extern char scenario_path[4096];

nvmlReturn_t load_scenario(void);
double scenario_time(void);
const Series *find_series(const Device *device, const char *name);
double value_at(const Series *series, double time);
double integral(const Series *series, double from, double to);

/* Plays any fault that the scenario has for this call: returns an error, sleeps, hangs or crashes. */
nvmlReturn_t play_fault(const char *function, const Device *device);

#define ENTER(device) \
    do { \
        nvmlReturn_t fault = play_fault(__func__, device); \
        if (fault) return fault; \
    } while (0)

#define NEED(variable, device, name) \
    const Series *variable = find_series(device, name); \
    if (!variable) return NVML_ERROR_NOT_SUPPORTED
