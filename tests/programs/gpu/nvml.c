// A stand-in for libnvidia-ml.so.1, with one device that cannot tell its power.

#include <stdio.h>

int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) { return *device = "Simulated GPU", index; }
int nvmlDeviceGetName(void *device, char *name, unsigned size) { return snprintf(name, size, "%s", (char *)device), 0; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned rates[2]) { return rates[0] = 97, rates[1] = 12, 0; }
int nvmlDeviceGetMemoryInfo(void *device, unsigned long bytes[3]) { return bytes[0] = 8192, bytes[1] = 6144, bytes[2] = 2048, 0; }
int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *degrees) { return *degrees = 61, sensor; }
int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) { return 3; }
