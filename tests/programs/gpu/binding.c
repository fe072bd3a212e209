// Ways to come by the names of GPU functions. The build picks one with -D.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#if defined WEAK
// Optional support, with no driver there.
__attribute__((weak)) int cuInit(unsigned), clGetPlatformIDs(unsigned, void *, void *);
long answer(void) { return !!cuInit + !!clGetPlatformIDs; }

#elif defined VARIABLE
// A loader in the style of CUEW.
int (*cuInit)(unsigned);
long answer(void) {
  cuInit = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuInit");
  return 10 * cuInit(1) + (dlsym(RTLD_DEFAULT, "cuInit") == &cuInit);
}

#elif defined NAMESAKE
double clFinish(double value) { return 2 * value; }
long answer(void) { return clFinish(21); }

#elif defined MISSING
int cuInit(unsigned);
long answer(void) { return cuInit(0); }

#elif defined LINKED
#include <cuda.h>

static CUdeviceptr memory;
static __typeof__(&cuMemAllocManaged) volatile table[] = {cuMemAllocManaged};

__attribute__((constructor)) static void start(void) {
  CUcontext context;
  if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuMemAlloc(&memory, 1)) abort();
}

// By a call, a pointer in data and a pointer in code: 1,111 bytes with the constructor's.
long answer(void) {
  __typeof__(&cuMemAllocHost) volatile taken = cuMemAllocHost;
  return cuMemAlloc(&memory, 10) + table[0](&memory, 100, 1) + taken((void **)&memory, 1000);
}
#endif

#ifdef MAIN
// With arguments, the answer is that of the library, opened with those flags.
__attribute__((weak)) long answer(void);

int main(int count, char **arguments) {
  void *library = count > 2 ? dlopen(arguments[1], atoi(arguments[2])) : NULL;
  if (count > 2 && !library) puts(dlerror());
  else printf("%ld\n", (library ? (long (*)(void))dlsym(library, "answer") : answer)());
  fflush(stdout);
  getchar();
}
#endif
