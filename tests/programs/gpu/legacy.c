// The launch of a kernel before CUDA 9.2. With -DRUNTIME this is the runtime's side, which no current toolkit has.

#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct { unsigned x, y, z; } dim3;
int cudaConfigureCall(dim3 grid, dim3 block, size_t shared, CUstream stream);
int cudaSetupArgument(const void *value, size_t size, size_t offset);
int cudaLaunch(const void *stub);

#ifdef RUNTIME
static CUlaunchConfig config;

int cudaConfigureCall(dim3 grid, dim3 block, size_t shared, CUstream stream) {
  config = (CUlaunchConfig){grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream};
  return 0;
}

int cudaSetupArgument(const void *value, size_t size, size_t offset) { return !value || size + offset > 4096; }

// The second kind of launch goes by a route that no hook sees.
int cudaLaunch(const void *stub) {
  CUfunction function;
  return !stub || (config.sharedMemBytes && (cuModuleGetFunction(&function, 0, "_Z5saxpyf") || cuLaunchKernelEx(&config, function, 0, 0)));
}
#else
void _Z5saxpyf(void) {}

int main(void) {
  CUcontext context;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) abort();
  setlinebuf(stdout);
  puts("ready");
  for (int shared; scanf("%d", &shared) == 1;)
    printf("%d\n", cudaConfigureCall((dim3){2, 3, 4}, (dim3){5, 6, 7}, shared, 0) || cudaSetupArgument(&shared, 4, 0) || cudaLaunch(_Z5saxpyf));
}
#endif
