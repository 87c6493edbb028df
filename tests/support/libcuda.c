/* A stand-in for libcuda.so.1 on a Jetson Orin. cuInit gives the error in FAKE_CUINIT. */
#include <stdlib.h>
#include <string.h>

int cuInit(unsigned flags) { return getenv("FAKE_CUINIT") ? atoi(getenv("FAKE_CUINIT")) : 100; }
int cuDriverGetVersion(int *level) { *level = 12060; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *text, int size, int device) { strcpy(text, "Orin"); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) { *value = which == 75 ? 8 : 7; return 0; }
