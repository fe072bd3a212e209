// As much of libcudart.so.13 as PyTorch's caching allocator needs, over the simulated driver.

#include <cuda.h>
#include <string.h>

static int enter(void) {
  static __thread CUcontext context;
  return !context && (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
}

int cudaGetDeviceCount(int *count) { return *count = 1, 0; }
int cudaGetDevice(int *device) { return *device = 0; }
int cudaSetDevice(int device) { return device; }
int cudaGetLastError(void) { return 0; }
int cudaDeviceSynchronize(void) { return 0; }
int cudaDriverGetVersion(int *version) { return cuDriverGetVersion(version); }
int cudaGetDeviceProperties(void *properties, int device) { return memset(properties, 0, 512), device; }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = *greatest = 0; }
int cudaStreamIsCapturing(void *stream, int *status) { return *status = 0; }
int cudaThreadExchangeStreamCaptureMode(int *mode) { return 0; }
const char *cudaGetErrorString(int error) { return "stand-in error"; }
int cudaMalloc(CUdeviceptr *address, size_t size) { return enter() ?: cuMemAlloc(address, size); }
int cudaFree(CUdeviceptr address) { return enter() ?: cuMemFree(address); }
int cudaMemGetInfo(size_t *free, size_t *total) { return enter() ?: cuMemGetInfo(free, total); }
