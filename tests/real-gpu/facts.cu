// For scripts/check-gpu. `facts measure` prints what only a real driver can tell; `facts hang` hangs until killed.

#include <cuda.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>

#define CHECK(call) do { if (int result = (call)) fprintf(stderr, "%s: error %d\n", #call, result), exit(1); } while (0)

__global__ void nothing() {}

// It gives up after about two minutes, so that a check which dies leaves no GPU busy.
__global__ void never_ends() {
  for (long long start = clock64(); clock64() - start < 200000000000ll;) {}
}

static cudaStream_t stream;

template <class Work> static double nanoseconds_each(Work work) {
  double best = 1e18;
  for (int round = 0; round < 200; round++) {
    auto start = std::chrono::steady_clock::now();
    for (int index = 0; index < 200; index++) work();
    best = fmin(best, std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / 200);
    CHECK(cudaStreamSynchronize(stream));
  }
  return best;
}

static void measure() {
  CUevent plain, start, end;
  CUdeviceptr word;
  void *host;
  CHECK(cuEventCreate(&plain, CU_EVENT_DISABLE_TIMING) || cuEventCreate(&start, 0) || cuEventCreate(&end, 0));
  CHECK(cuMemHostAlloc(&host, 4, CU_MEMHOSTALLOC_DEVICEMAP) || cuMemHostGetDevicePointer(&word, host, 0));
  auto launch = [] { nothing<<<1, 1, 0, stream>>>(); };
  printf("{\"launch_ns\": %.0f", nanoseconds_each(launch));
  printf(", \"with_untimed_event_ns\": %.0f", nanoseconds_each([&] { launch(), cuEventRecord(plain, stream); }));
  printf(", \"with_timed_pair_ns\": %.0f", nanoseconds_each([&] { cuEventRecord(start, stream), launch(), cuEventRecord(end, stream); }));
  printf(", \"with_write_value_ns\": %.0f", nanoseconds_each([&] { launch(), cuStreamWriteValue32(stream, word, 1, 0); }));
#if CUDA_VERSION >= 12030
  CUfunction function;
  CUkernel kernel;
  const char *name;
  CHECK(cudaGetFuncBySymbol(&function, (void *)nothing) || cudaGetKernel(&kernel, (void *)nothing));
  int results[] = {cuFuncGetName(&name, function), cuFuncGetName(&name, CUfunction(kernel)), cuKernelGetName(&name, kernel),
                   cuKernelGetName(&name, CUkernel(function))};
  printf(", \"name_getters\": {\"function_on_function\": %d, \"function_on_kernel\": %d, \"kernel_on_kernel\": %d, "
         "\"kernel_on_function\": %d}", results[0], results[1], results[2], results[3]);
#endif
  CHECK(cudaDeviceSynchronize());
  puts("}");
}

// One thread ends up blocked in a free, one on a full launch queue, and one in a sync.
extern "C" __attribute__((noinline)) void start_the_hang() {
  void *memory;
  CHECK(cudaMalloc(&memory, 1 << 20));
  nothing<<<1, 1, 0, stream>>>();
  CHECK(cudaStreamSynchronize(stream));
  never_ends<<<1, 1, 0, stream>>>();
  puts("ready"), fflush(stdout);
  std::thread([=] {
    getchar();
    std::thread([] { for (;;) nothing<<<1, 1, 0, stream>>>(); }).detach();
    sleep(1), cudaFree(memory);
  }).detach();
  CHECK(cudaStreamSynchronize(stream));
}

int main(int count, char **arguments) {
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  count > 1 && !strcmp(arguments[1], "hang") ? start_the_hang() : measure();
}
