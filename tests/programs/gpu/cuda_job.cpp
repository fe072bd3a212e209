// A CUDA program that does what each line of its input says, and answers with one line.

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "sim.h"

using Launch = decltype(&cuLaunchKernel);
const size_t MIB = 1 << 20;
static CUcontext context;
static CUstream streams[4];
static CUevent event;
static std::atomic<long> held;

template <class T> static T resolved(const char *name, int version, int flags = 0) {
  // Through the resolver that the resolver gives, as cudart does.
  void *resolver, *found;
  CHECK(cuGetProcAddress("cuGetProcAddress", &resolver, 12000, 0, nullptr));
  CHECK(decltype(&cuGetProcAddress)(resolver)(name, &found, version, flags, nullptr));
  return T(found);
}

template <class Work> static void in_threads(int count, Work work) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; index++) threads.emplace_back([=] { CHECK(cuCtxSetCurrent(context)); work(index); });
  for (auto &thread : threads) thread.join();
}

// Each launch has a grid of its own, and they take every route to the driver in turn.
KEEP void launch_many(int thread, int count, CUdeviceptr counter) {
  Launch routes[] = {cuLaunchKernel, Launch(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel")),
                     resolved<Launch>("cuLaunchKernel", 4000), resolved<Launch>("cuLaunchKernel", 7000, 2)};
  CUfunction increment = function("increment");
  void *parameters[] = {&counter};
  for (int index = 0; index < count; index++) {
    CUstream stream = index % 7 < 4 ? streams[index % 7] : nullptr;
    CUlaunchConfig config = {unsigned(thread + 1), unsigned(index + 1), 1, 32, 2, 1, 48, stream};
    CHECK(index % 5 == 4 ? cuLaunchKernelEx(&config, increment, parameters, nullptr)
                         : routes[index % 5](increment, thread + 1, index + 1, 1, 32, 2, 1, 48, stream, parameters, nullptr));
  }
}

static long launch(int threads, int count) {
  CUdeviceptr counter;
  int total = 0;
  CHECK(cuMemAlloc(&counter, sizeof total));
  CHECK(cuMemcpyHtoD(counter, &total, sizeof total));
  in_threads(threads, [=](int thread) { launch_many(thread, count, counter); });
  CHECK(cuCtxSynchronize());
  CHECK(cuMemcpyDtoH(&total, counter, sizeof total));
  CHECK(cuMemFree(counter));
  return total;
}

KEEP void start_the_hang() {
  LAUNCH("before", streams[0]);
  LAUNCH("_Z11hang_kernelPfi", streams[0]);
  LAUNCH("behind", streams[0]);
  CHECK(cuEventRecord(event, streams[0]));
  CHECK(cuStreamWaitEvent(streams[1], event, 0));
}

KEEP void step(int micros) {
  LAUNCH(("gemm_" + std::to_string(micros) + "us").c_str(), streams[0]);
  CHECK(cuLaunchKernel(sim_function("_Z8relu_5usv", true), 1, 1, 1, 1, 1, 1, 0, streams[0], nullptr, nullptr));
  CHECK(cuLaunchKernel(sim_function("ncclDevKernel_AllReduce_200us", false), 1, 1, 1, 1, 1, 1, 0, streams[0], nullptr, nullptr));
  CHECK(cuStreamSynchronize(streams[0]));
}

// Right and wrong calls of every family. The answer is all that they returned.
static std::string assorted() {
  std::string results;
  auto note = [&](long result) { results += std::to_string(result) + " "; };
  CUdeviceptr memory, sizes[] = {100, 23};
  unsigned back[4] = {};
  note(cuMemAlloc(&memory, 4096));
  note(cuMemsetD32Async(memory, 7, 4, streams[2]));
  note(cuMemcpyDtoHAsync(back, memory, sizeof back, streams[2]));
  CUDA_MEMCPY2D flat = {.WidthInBytes = 30, .Height = 5};
  CUDA_MEMCPY3D solid = {.WidthInBytes = 2, .Height = 3, .Depth = 7};
  note(cuMemcpy2DAsync(&flat, streams[2]));
  note(cuMemcpy3DAsync(&solid, streams[2]));
  using Old = CUresult (*)(void *, void *, void *, size_t, void *, void *, size_t, void *, CUstream);
  note(resolved<Old>("cuMemcpyBatchAsync", 12080)(0, 0, sizes, 2, 0, 0, 0, back, streams[2]));
  note(resolved<decltype(&cuMemcpyBatchAsync)>("cuMemcpyBatchAsync", 13000)(0, 0, (size_t *)sizes, 1, 0, 0, 0, streams[2]));
  note(resolved<decltype(&cuMemsetD32Async)>("cuMemsetD32Async", 99000)(memory, 0, 2, streams[2]));
  note(resolved<decltype(&cuMemsetD8Async)>("cuMemsetD8Async", 99000)(memory, 0, 1, streams[2]));
  note(resolved<CUresult (*)()>("cuLaunchTeleport", 13000)());
  note(resolved<CUresult (*)(void *, unsigned)>("cuMemAlloc", 2000)(back, 16));
  note(cuStreamSynchronize(streams[2]));
  note(back[3]);
  note(cuLaunchKernel(nullptr, 1, 1, 1, 1, 1, 1, 0, streams[2], nullptr, nullptr));
  note(cuLaunchKernel(function("wide"), 1, 1, 1, 2048, 1, 1, 0, nullptr, nullptr, nullptr));
  note(cuLaunchKernelEx(nullptr, function("lost"), nullptr, nullptr));
  note(cuMemAlloc(nullptr, 1));
  note(cuMemAlloc(sizes, 0));
  note(cuMemFree(memory + 1));
  note(cuMemFree(memory));
  note(cuMemFree(memory));
  note(cuStreamDestroy(nullptr));
  std::thread([&] { note(cuLaunchKernel(function("homeless"), 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr)); }).join();
  CUcontext current;
  cuCtxGetCurrent(&current);
  note(current == context);
  note(dlerror() != nullptr);
  return results;
}

// Another stream has unfinished work, so the poller is busy throughout.
static long capture() {
  CUstream blocking;
  CUgraph graph;
  CUgraphExec ready;
  CHECK(cuStreamCreate(&blocking, 0));
  LAUNCH("hang", streams[3]);
  LAUNCH("earlier", blocking);
  CHECK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_GLOBAL));
  for (int index = 0; index < 10; index++) {
    LAUNCH("captured_300us", blocking);
    LAUNCH("beside", streams[2]);
    usleep(3000);
  }
  CHECK(cuStreamEndCapture(blocking, &graph));
  CHECK(cuGraphInstantiate(&ready, graph, 0));
  CHECK(cuGraphLaunch(ready, blocking));
  sim_release();
  CHECK(cuStreamSynchronize(blocking));
  return sim_launches(blocking);
}

// Contexts and streams that go with their work unfinished, more of them than the probe has slots.
static void destroy_things() {
  for (int round = 0; round < 70; round++) {
    CUcontext other;
    CUdeviceptr memory;
    CHECK(round % 3 ? cuCtxCreate(&other, nullptr, 0, 1) : cuDevicePrimaryCtxRetain(&other, 1) || cuCtxPushCurrent(other));
    CHECK(cuMemAlloc(&memory, MIB));
    LAUNCH("hang", nullptr);
    for (int index = 0; index < 5; index++) {
      CUstream stream;
      CHECK(cuStreamCreate(&stream, 0));
      LAUNCH(index % 2 ? "hang" : "short", stream);
      CHECK(cuStreamDestroy(stream));
    }
    if (round % 3) CHECK(cuCtxDestroy(other));
    else CHECK(cuCtxPopCurrent(&other) || (round % 2 && cuDevicePrimaryCtxReset(1)) || cuDevicePrimaryCtxRelease(1));
  }
}

// The answer is 10 times the child's error, plus the driver calls that were made for it.
static long fork_and_launch() {
  CUfunction kernel = function("child");
  if (!fork()) {
    long before = sim_calls_of_this_thread();
    int result = cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, streams[0], nullptr, nullptr);
    exit(10 * result + sim_calls_of_this_thread() - before);
  }
  int status;
  wait(&status);
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

struct Held { int kind; CUdeviceptr address; size_t bytes; };

KEEP Held take(int kind, size_t bytes, CUstream stream) {
  CUdeviceptr address;
  size_t pitch;
  if (kind == 0) CHECK(cuMemAlloc(&address, bytes));
  if (kind == 1) CHECK(cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
  if (kind == 2) CHECK(cuMemAllocHost((void **)&address, bytes));
  if (kind == 3) CHECK(cuMemAllocAsync(&address, bytes, stream));
  if (kind == 4) {
    CHECK(cuMemAllocPitch(&address, &pitch, bytes, 3, 4));
    bytes = 3 * pitch;
  }
  if (kind == 5) {
    // Two pieces side by side, whose handles are released while they are still mapped.
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle handle;
    CHECK(cuMemAddressReserve(&address, 8 * MIB, 0, 0, 0));
    for (bytes = 0; bytes < 4 * MIB; bytes += 2 * MIB)
      CHECK(cuMemCreate(&handle, 2 * MIB, &properties, 0) || cuMemMap(address + bytes, 2 * MIB, 0, handle, 0) || cuMemRelease(handle));
  }
  held += bytes;
  return {kind, address, bytes};
}

static void give_back(Held memory, CUstream stream) {
  if (memory.kind == 2) CHECK(cuMemFreeHost((void *)memory.address));
  else if (memory.kind == 3) CHECK(cuMemFreeAsync(memory.address, stream));
  else if (memory.kind == 5) CHECK(cuMemUnmap(memory.address, memory.bytes));
  else CHECK(cuMemFree(memory.address));
  held -= memory.bytes;
}

static void churn(int thread, int count) {
  std::mt19937 random(thread);
  std::vector<Held> mine;
  for (int index = 0; index < count; index++) {
    CUstream stream = streams[thread % 4];
    if (mine.empty() || random() % 5 < 3) {
      mine.push_back(take(random() % 50 ? random() % 5 : 5, 1 + random() % 5000, stream));
    } else {
      std::swap(mine[random() % mine.size()], mine.back());
      give_back(mine.back(), stream), mine.pop_back();
    }
  }
}

KEEP void leak(int count, size_t bytes) { while (count--) take(0, bytes, nullptr); asm(""); }

KEEP long ask_too_much() {
  CUdeviceptr address;
  long result = cuMemAlloc(&address, 1ull << 40);
  asm("");
  return result;
}

// Launches for ever. It holds one or two blocks of 1,000 bytes at every moment.
KEEP void keep_busy() {
  CHECK(cuCtxSetCurrent(context));
  CUfunction kernel = function("steady_20us");
  for (Held last = take(0, 1000, nullptr);; usleep(200)) {
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, streams[0], nullptr, nullptr));
    Held next = take(0, 1000, nullptr);
    give_back(last, nullptr), last = next;
  }
}

// One launch and one allocation that can be told from all others.
static void numbered(int number) {
  static CUfunction kernel = sim_function("numbered", false);
  CHECK(cuLaunchKernel(kernel, number, 1, 1, 1, 1, 1, 0, streams[0], nullptr, nullptr));
  take(0, number, nullptr);
}

// The fewest that the driver sees for one launch, once the pool has events.
static long driver_calls() {
  long fewest = 100;
  for (int index = 0; index < 20; index++, usleep(2000)) {
    CUfunction kernel = function("counted");
    long before = sim_calls_of_this_thread();
    CHECK(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, streams[0], nullptr, nullptr));
    fewest = std::min(fewest, sim_calls_of_this_thread() - before);
  }
  return fewest;
}

static long obey(std::string command, int a, int b) {
  if (command == "launch") return launch(a, b);
  if (command == "capture") return capture();
  if (command == "fork") return fork_and_launch();
  if (command == "too-much") return ask_too_much();
  if (command == "default-launches") return sim_launches(nullptr);
  if (command == "driver-calls") return driver_calls();
  if (command == "hang") start_the_hang();
  else if (command == "hang-in-collective") LAUNCH("ncclDevKernel_AllReduce_hang", streams[0]);
  else if (command == "numbered") numbered(a);
  else if (command == "release") sim_release();
  else if (command == "block-queries") sim_block_queries(a);
  else if (command == "sync") CHECK(cuStreamSynchronize(streams[a]));
  else if (command == "sync-all") CHECK(cuCtxSynchronize());
  else if (command == "fault") { LAUNCH("hang", streams[0]); LAUNCH("fault", streams[0]); sim_release(); }
  else if (command == "steps") while (a--) step(b), usleep(2000);
  else if (command == "long") while (a--) LAUNCH("long_300000us", streams[0]);
  else if (command == "flood") while (a--) LAUNCH("flood", streams[0]);
  else if (command == "destroy") destroy_things();
  else if (command == "churn") in_threads(a, [=](int thread) { churn(thread, b); });
  else if (command == "leak") leak(a, b);
  else if (command == "free-on-stream") give_back(take(3, a, streams[0]), streams[0]);
  else if (command == "busy") std::thread(keep_busy).detach();
  else if (command == "close-files") closefrom(3);
  else abort();
  return held;
}

int main() {
  setlinebuf(stdout);
  if (int result = cuInit(0)) return printf("no GPU: %d\n", result), getchar(), 0;
  CHECK(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) || cuEventCreate(&event, 0));
  for (CUstream &stream : streams) CHECK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  std::thread([] { pthread_setname_np(pthread_self(), "own"); pause(); }).detach();
  puts("ready");
  char line[100], command[100];
  for (int a = 0, b = 0; fgets(line, sizeof line, stdin) && sscanf(line, "%99s %d %d", command, &a, &b) > 0;) {
    if (!strcmp(command, "assorted")) puts(assorted().c_str());
    else printf("%ld\n", obey(command, a, b));
  }
}
