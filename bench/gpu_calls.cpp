// Times launches and allocations on the simulated driver, for bench/gpu-probe. It is a program, and a library for Python.

#include <cuda.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

extern "C" long sim_calls_of_this_thread();

static CUstream stream;
static CUfunction kernel;
static CUevent plain, timed;
static CUcontext context;

static void launch() { cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr); }

// The next three make, by hand, the driver calls that the probe adds. Without the probe they are the baseline.
static void launch_as_if_idle() {
  CUstreamCaptureStatus status;
  launch(), cuStreamIsCapturing(stream, &status), cuEventRecord(plain, stream);
}

static void launch_as_if_traced() {
  CUstreamCaptureStatus status;
  cuStreamIsCapturing(stream, &status), cuEventRecord(timed, stream), launch();
  cuStreamIsCapturing(stream, &status), cuEventRecord(timed, stream);
}

static void allocate() {
  CUdeviceptr address;
  cuMemAlloc(&address, 256), cuMemFree(address);
}

static void hold() {
  CUdeviceptr address;
  cuMemAlloc(&address, 256);
}

__attribute__((noinline)) static void at_depth(int frames, void (*work)(), long times) {
  if (frames) at_depth(frames - 1, work, times);
  else while (times--) work();
  asm("");
}

// Prints the median over the batches of nanoseconds for each call, and the driver calls for each in the last batch.
// Between batches the poller and the client get their turn, as they do beside a real driver's slower launches.
extern "C" void measure(const char *name, long batches, long size, int frames) {
  if (!stream) {
    cuInit(0), cuDevicePrimaryCtxRetain(&context, 0), cuCtxSetCurrent(context), cuStreamCreate(&stream, 1);
    cuModuleGetFunction(&kernel, nullptr, "kernel"), cuEventCreate(&plain, CU_EVENT_DISABLE_TIMING), cuEventCreate(&timed, 0);
  }
  auto is = [&](const char *other) { return !strcmp(name, other); };
  auto work = is("launch") ? launch : is("as-if-idle") ? launch_as_if_idle : is("as-if-traced") ? launch_as_if_traced : is("hold") ? hold : allocate;
  std::vector<double> times;
  long calls = 0;
  while (batches--) {
    calls = sim_calls_of_this_thread();
    auto start = std::chrono::steady_clock::now();
    at_depth(frames, work, size);
    times.push_back(std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count() / size);
    calls = sim_calls_of_this_thread() - calls;
    usleep(500);
  }
  std::sort(times.begin(), times.end());
  printf("%f %f\n", times[times.size() / 2], double(calls) / size);
  fflush(stdout);
}

int main() {
  char name[32];
  for (long batches, size, frames; scanf("%31s %ld %ld %ld", name, &batches, &size, &frames) == 4;) measure(name, batches, size, frames);
}
