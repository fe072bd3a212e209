// Another preloaded library, of the kind that GPU schedulers use. It finds what it wraps in both of the usual ways.

#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

static _Atomic long launches, allocations, lines;

CUresult cuLaunchKernel(CUfunction function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared, CUstream stream, void **parameters, void **extra) {
  launches++;
  __typeof__(&cuLaunchKernel) next = dlsym(RTLD_NEXT, "cuLaunchKernel");
  return next(function, gx, gy, gz, bx, by, bz, shared, stream, parameters, extra);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size) {
  allocations++;
  __typeof__(&cuMemAlloc) real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
  return real(address, size);
}

int puts(const char *text) {
  lines++;
  return ((int (*)(const char *))dlsym(RTLD_NEXT, "puts"))(text);
}

__attribute__((destructor)) static void tell(void) {
  if (launches) printf("%ld launches, %ld allocations, %ld lines\n", launches, allocations, lines);
}
