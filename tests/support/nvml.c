/* A stand-in for libnvidia-ml.so.1. It answers from these variables:
 *   FAKE_INIT    the error that initialization gives
 *   FAKE_DRIVER  the driver's version        FAKE_CUDA  its CUDA level, such as 13000
 *   FAKE_GPUS    name:major:minor:state, separated by "|". A state is ok, lost, mig or garbled.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { char name[96], state[16]; int major, minor, index, is_instance; } gpu;
static gpu gpus[16], instances[16];
static unsigned count;

static const char *setting(const char *name) { return getenv(name) ? getenv(name) : ""; }

int nvmlInitWithFlags(unsigned flags) {
    count = 0;
    for (char *row = strtok(strdup(setting("FAKE_GPUS")), "|"); row; row = strtok(NULL, "|"), count++) {
        gpu *each = &gpus[count];
        sscanf(row, "%95[^:]:%d:%d:%15s", each->name, &each->major, &each->minor, each->state);
        each->index = count;
        instances[count] = *each;
        instances[count].is_instance = 1;
    }
    return atoi(setting("FAKE_INIT"));
}
int nvmlShutdown(void) { return 0; }
const char *nvmlErrorString(int code) { return "stand-in error"; }
int nvmlSystemGetDriverVersion(char *text, unsigned size) { strcpy(text, setting("FAKE_DRIVER")); return 0; }
int nvmlSystemGetCudaDriverVersion_v2(int *level) { *level = atoi(setting("FAKE_CUDA")); return *level ? 0 : 3; }
int nvmlDeviceGetCount_v2(unsigned *result) { *result = count; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, gpu **result) {
    *result = &gpus[index];
    return strcmp(gpus[index].state, "lost") ? 0 : 15;
}
int nvmlDeviceGetName(gpu *each, char *text, unsigned size) {
    strcpy(text, strcmp(each->state, "garbled") ? each->name : "\xf8\x95\xa0");
    return 0;
}
int nvmlDeviceGetCudaComputeCapability(gpu *each, int *major, int *minor) {
    *major = each->major;
    *minor = each->minor;
    return each->major ? 0 : 3;
}
int nvmlDeviceGetUUID(gpu *each, char *text, unsigned size) {
    sprintf(text, "%s-%d%d%d-abcd", each->is_instance ? "MIG" : "GPU", each->index, each->index, each->index);
    return 0;
}
int nvmlDeviceGetMaxMigDeviceCount(gpu *each, unsigned *result) {
    *result = 7;
    return strcmp(each->state, "mig") ? 3 : 0;
}
int nvmlDeviceGetMigDeviceHandleByIndex(gpu *each, unsigned slot, gpu **result) {
    *result = &instances[each->index];
    return slot == 2 ? 0 : 6;
}
