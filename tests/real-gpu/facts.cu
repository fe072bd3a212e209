// For scripts/check-gpu. `facts measure` prints what only a real driver can tell; `facts hang` hangs until killed;
// `facts overlap` answers each line with how often two kernels ran at once.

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

// It waits some milliseconds for the other kernel, which it can meet only if the two overlap.
__global__ void wait_for_other(volatile int *arrived, int round, int *met) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  for (long long start = clock64(); *arrived != round && clock64() - start < 50000000;) {}
  *met += *arrived == round;
}

__global__ void arrive(volatile int *arrived, int round) { *arrived = round; }

// The second kernel is a dependent launch, or else on a stream of its own. `between` is recorded between the two.
static int overlaps(bool is_dependent, cudaEvent_t between) {
  const int ROUNDS = 20;
  int *words, met;
  cudaStream_t other;
  CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) || cudaMalloc(&words, 8) || cudaMemset(words, 0, 8));
  cudaLaunchAttribute attribute = {cudaLaunchAttributeProgrammaticStreamSerialization};
  attribute.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config = {1, 1, 0, is_dependent ? stream : other, &attribute, is_dependent};
  for (int round = 1; round <= ROUNDS; round++) {
    CHECK(cudaDeviceSynchronize());
    wait_for_other<<<1, 1, 0, stream>>>(words, round, words + 1);
    if (between) CHECK(cudaEventRecord(between, stream));
    CHECK(cudaLaunchKernelEx(&config, arrive, words, round));
  }
  CHECK(cudaDeviceSynchronize() || cudaMemcpy(&met, words + 1, 4, cudaMemcpyDeviceToHost));
  return met;
}

static void answer_overlaps() {
  int major;
  cudaEvent_t untimed, timed;
  CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0));
  CHECK(cudaEventCreateWithFlags(&untimed, cudaEventDisableTiming) || cudaEventCreate(&timed));
  puts("ready"), fflush(stdout);
  for (char line[100]; fgets(line, sizeof line, stdin); fflush(stdout)) {
    bool is_dependent = strstr(line, "dependent");
    if (is_dependent && major < 9) puts("answer null");
    else printf("answer %d\n", overlaps(is_dependent, strstr(line, "untimed") ? untimed : strstr(line, "timed") ? timed : nullptr));
  }
}

int main(int count, char **arguments) {
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  auto is = [&](const char *mode) { return count > 1 && !strcmp(arguments[1], mode); };
  is("hang") ? start_the_hang() : is("overlap") ? answer_overlaps() : measure();
}
