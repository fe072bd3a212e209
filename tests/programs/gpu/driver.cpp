// A simulated libcuda.so.1, for tests. It is compiled against NVIDIA's cuda.h, so its signatures are the real ones.
//
// Streams are asynchronous: each keeps the time at which its work will end, and events and waits follow the clock.
// A kernel's name says what it does: `..._500us` takes that long, `...hang...` runs until sim_release(), `...fault...`
// kills its context, and `increment` adds one to the int that its argument points to.
// What cuda.h documents as an error returns that error. What it leaves undefined aborts.

#include <cuda.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

// A point in a stream's order.
struct Point {
  std::atomic<uint64_t> time{0};
  std::atomic<int> hangs{0};  // It is reached only after this many calls of sim_release.
};

// Nothing is ever deleted, so that a use after destruction is caught.
struct CUstream_st {
  CUcontext context;
  bool blocking;
  Point end;
  std::atomic<bool> dead{false};
  std::atomic<CUgraph> capture{nullptr};
  std::atomic<long> launches{0};
};
struct CUctx_st {
  int device;
  std::atomic<bool> dead{false};
  std::atomic<int> generation{0}, fault{0};
  int references = 0;
  CUstream legacy;
  std::vector<CUstream> streams;
};
struct CUevent_st {
  CUcontext context;
  int generation;
  bool timed;
  Point at;
  std::atomic<bool> dead{false};
  std::atomic<CUgraph> captured{nullptr};
};
struct CUfunc_st {
  std::string name;
  bool is_kernel, hangs, faults, increments;
  uint64_t length;
};
struct CUgraph_st {
  bool global;
  std::atomic<bool> invalid{false};
  std::vector<CUfunction> nodes;
};

namespace {

const size_t CAPACITY = 16ull << 30;
struct Block { size_t size; CUcontext owner; };
struct State {
  std::recursive_mutex mutex;
  std::vector<CUstream> capturing;
  std::map<CUdeviceptr, Block> blocks;
  std::map<size_t, std::vector<CUdeviceptr>> spare;
  size_t used = 0;
  char *next = nullptr;
  CUcontext primary[2] = {};
} &state = *new State;
std::atomic<int> released, captures;
std::atomic<bool> initialised, forked, finished, queries_block;

#define PER_THREAD static thread_local __attribute__((tls_model("initial-exec")))
PER_THREAD CUcontext contexts[16];
PER_THREAD int depth;
PER_THREAD CUstreamCaptureMode capture_mode;
PER_THREAD CUstream own_stream;
PER_THREAD long calls;

#define LOCK std::lock_guard<std::recursive_mutex> lock(state.mutex)
#define TRY(call) do { if (CUresult result = (call)) return result; } while (0)
#define NEED(condition, error) do { if (!(condition)) return CUDA_ERROR_##error; } while (0)

void undefined_unless(bool condition, const char *what) {
  if (!condition) fprintf(stderr, "simulated driver: undefined behaviour: %s\n", what), abort();
}

uint64_t now() {
  timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

template <class T> void raise_to(std::atomic<T> &value, T least) {
  for (T old = value; old < least && !value.compare_exchange_weak(old, least);) {}
}
bool reached(const Point &point) { return point.hangs <= released && (!point.time || point.time <= now()); }
void wait_for(const Point &point) { while (!reached(point)) usleep(point.hangs > released ? 20000 : 50); }

CUresult enter() {
  calls++;
  undefined_unless(!finished, "a call after the driver's destructor");
  NEED(initialised && !forked, NOT_INITIALIZED);
  return CUDA_SUCCESS;
}

CUresult current(CUcontext &context) {
  TRY(enter());
  NEED(context = contexts[depth], INVALID_CONTEXT);
  NEED(!context->dead, CONTEXT_IS_DESTROYED);
  return CUresult(context->fault.load());
}

CUstream new_stream(CUcontext context, bool blocking) {
  LOCK;
  return context->streams.emplace_back(new CUstream_st{context, blocking});
}

CUresult resolve(CUstream &stream) {
  if (uintptr_t(stream) > 2) {
    TRY(enter());
    undefined_unless(!stream->dead, "a destroyed stream");
    return CUresult(stream->context->fault.load());
  }
  CUcontext context;
  TRY(current(context));
  if (stream != CU_STREAM_PER_THREAD) return stream = context->legacy, CUDA_SUCCESS;
  if (!own_stream || own_stream->dead || own_stream->context != context) own_stream = new_stream(context, true);
  return stream = own_stream, CUDA_SUCCESS;
}

bool is_implicitly_captured(CUstream stream) {
  if (!captures || stream != stream->context->legacy) return false;
  LOCK;
  for (CUstream other : state.capturing) if (other->blocking && other->context == stream->context) return true;
  return false;
}

CUresult invalidate(bool only_global, CUresult error) {
  if (!captures) return CUDA_SUCCESS;
  LOCK;
  CUresult result = CUDA_SUCCESS;
  for (CUstream stream : state.capturing)
    if (!only_global || stream->capture.load()->global) stream->capture.load()->invalid = true, result = error;
  return result;
}

// A "potentially unsafe" call, in the words of cuThreadExchangeStreamCaptureMode.
CUresult unsafe_call() {
  return capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL ? invalidate(true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED) : CUDA_SUCCESS;
}

CUresult usable(CUstream &stream) {
  TRY(resolve(stream));
  return is_implicitly_captured(stream) ? invalidate(false, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) : CUDA_SUCCESS;
}

CUresult usable(CUevent event) {
  TRY(enter());
  NEED(event, INVALID_HANDLE);
  undefined_unless(!event->dead && event->generation == event->context->generation, "a destroyed event");
  return CUresult(event->context->fault.load());
}

CUresult observable(CUevent event) {
  TRY(usable(event));
  if (CUgraph graph = event->captured) return graph->invalid = true, CUDA_ERROR_CAPTURED_EVENT;
  return unsafe_call();
}

void run(CUstream stream, CUfunction function) {
  if (function->hangs) raise_to(stream->end.hangs, released + 1);
  if (function->faults) stream->context->fault = CUDA_ERROR_ILLEGAL_ADDRESS;
  if (function->length) raise_to(stream->end.time, now()), stream->end.time += function->length;
  stream->launches++;
}

CUresult launch(CUfunction function, unsigned long threads, unsigned long blocks, CUstream stream, void **parameters) {
  TRY(usable(stream));
  NEED(function, INVALID_HANDLE);
  NEED(blocks && threads && threads <= 1024, INVALID_VALUE);
  if (CUgraph graph = stream->capture) return graph->nodes.push_back(function), CUDA_SUCCESS;
  if (function->increments) __atomic_fetch_add(*static_cast<int **>(parameters[0]), 1, __ATOMIC_RELAXED);
  return run(stream, function), CUDA_SUCCESS;
}

CUfunction new_function(std::string name, bool is_kernel) {
  auto has = [&](const char *part) { return name.find(part) != name.npos; };
  size_t unit = name.rfind("us"), digits = unit == name.npos ? unit : name.rfind('_', unit);
  uint64_t length = digits == name.npos ? 0 : 1000 * atoll(name.c_str() + digits + 1);
  return new CUfunc_st{name, is_kernel, has("hang"), has("fault"), name == "increment", length};
}

// Freed addresses are given out again at once, as a real allocator's are.
CUresult allocate(CUdeviceptr *address, size_t size, bool dies_with_context) {
  CUcontext context;
  TRY(current(context));
  NEED(address && size, INVALID_VALUE);
  LOCK;
  NEED(size <= CAPACITY && state.used + size <= CAPACITY, OUT_OF_MEMORY);
  size = (size + 511) / 512 * 512;
  auto &spare = state.spare[size];
  if (spare.empty()) *address = CUdeviceptr(state.next), state.next += size;
  else *address = spare.back(), spare.pop_back();
  state.used += size;
  state.blocks[*address] = {size, dies_with_context ? context : nullptr};
  return CUDA_SUCCESS;
}

CUresult release(CUdeviceptr address) {
  TRY(enter());
  LOCK;
  auto block = state.blocks.find(address);
  NEED(block != state.blocks.end(), INVALID_VALUE);
  state.used -= block->second.size;
  state.spare[block->second.size].push_back(address);
  return state.blocks.erase(block), CUDA_SUCCESS;
}

CUcontext revive(CUcontext context) {
  context->dead = false, context->fault = 0;
  return context->legacy = new_stream(context, true), context;
}

void destroy(CUcontext context) {
  LOCK;
  context->dead = true, context->generation++;
  for (CUstream stream : std::exchange(context->streams, {})) stream->dead = true;
  for (auto [address, block] : std::map(state.blocks)) if (block.owner == context) release(address);
}

CUresult copy(void *to, const void *from, size_t size, CUstream stream, bool waits) {
  TRY(usable(stream));
  NEED(to && from, INVALID_VALUE);
  if (waits) wait_for(stream->end);
  return memmove(to, from, size), CUDA_SUCCESS;
}

CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }
CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }
__attribute__((destructor)) void finish() { finished = true; }

}  // namespace

extern "C" {

void sim_release() { released++; }
void sim_block_queries(bool block) { queries_block = block; }
long sim_calls_of_this_thread() { return calls; }
long sim_launches(CUstream stream) { return resolve(stream) ? -1 : stream->launches.load(); }
// As cuModuleEnumerateFunctions gives one: the program never says its name.
CUfunction sim_function(const char *name, bool is_kernel) { return new_function(name, is_kernel); }

CUresult cuInit(unsigned flags) {
  NEED(!flags, INVALID_VALUE);
  NEED(!getenv("SIM_NO_DEVICE"), NO_DEVICE);
  NEED(!forked, NOT_INITIALIZED);
  LOCK;
  if (initialised) return CUDA_SUCCESS;
  state.next = static_cast<char *>(mmap(0, 4 * CAPACITY, 3, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  pthread_t thread;
  pthread_create(&thread, nullptr, [](void *) -> void * { for (;;) pause(); }, nullptr);
  pthread_setname_np(thread, "sim-driver");
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  return initialised = true, CUDA_SUCCESS;
}
CUresult cuDriverGetVersion(int *version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult, const char **text) { return *text = "CUDA_ERROR_SIMULATED", CUDA_SUCCESS; }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = "simulated error", CUDA_SUCCESS; }
CUresult cuDeviceGetCount(int *count) { return *count = 2, enter(); }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { NEED(unsigned(ordinal) < 2, INVALID_DEVICE); return *device = ordinal, enter(); }
CUresult cuDeviceGetName(char *name, int size, CUdevice) { return snprintf(name, size, "Simulated GPU"), enter(); }
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) { return memset(uuid, device + 1, sizeof *uuid), enter(); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice) { return *bytes = CAPACITY, enter(); }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = 9; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = 0; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = 1024; break;
    default: *value = 1;
  }
  return enter();
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  TRY(enter());
  LOCK;
  CUcontext &primary = state.primary[device];
  if (!primary) primary = revive(new CUctx_st{device});
  if (primary->dead) revive(primary);
  return primary->references++, *context = primary, CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  TRY(enter());
  LOCK;
  NEED(state.primary[device] && state.primary[device]->references, INVALID_CONTEXT);
  if (!--state.primary[device]->references) destroy(state.primary[device]);
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxReset(CUdevice device) { if (state.primary[device]) destroy(state.primary[device]); return enter(); }
CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
  return *flags = 0, *active = state.primary[device] && !state.primary[device]->dead, enter();
}
CUresult cuCtxPushCurrent(CUcontext context) {
  TRY(enter());
  NEED(context && !context->dead, INVALID_CONTEXT);
  undefined_unless(depth < 15, "contexts are pushed and never popped");
  return contexts[++depth] = context, CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *context) {
  TRY(enter());
  if (context) *context = contexts[depth];
  NEED(contexts[depth], INVALID_CONTEXT);
  return contexts[depth] = nullptr, depth -= depth > 0, CUDA_SUCCESS;
}
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
  return cuCtxPushCurrent(*context = revive(new CUctx_st{device}));
}
CUresult cuCtxDestroy(CUcontext context) {
  TRY(enter());
  NEED(context, INVALID_VALUE);
  destroy(context);
  // Long enough for a poller that was not stopped to be caught.
  usleep(3000);
  return contexts[depth] == context ? cuCtxPopCurrent(nullptr) : CUDA_SUCCESS;
}
CUresult cuCtxSetCurrent(CUcontext context) { return contexts[depth] = context, enter(); }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = contexts[depth], enter(); }
CUresult cuCtxGetDevice(CUdevice *device) { CUcontext context; TRY(current(context)); return *device = context->device, CUDA_SUCCESS; }
CUresult cuCtxSynchronize_v2(CUcontext context) {
  if (!context) TRY(current(context));
  TRY(invalidate(false, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED));
  for (CUstream stream : [&] { LOCK; return context->streams; }()) wait_for(stream->end);
  return CUDA_SUCCESS;
}
CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  CUcontext context;
  TRY(current(context));
  return *stream = new_stream(context, !(flags & CU_STREAM_NON_BLOCKING)), CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) { NEED(uintptr_t(stream) > 2, INVALID_HANDLE); TRY(resolve(stream)); return stream->dead = true, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) { TRY(resolve(stream)); return *context = stream->context, CUDA_SUCCESS; }
CUresult cuStreamQuery(CUstream stream) { TRY(usable(stream)); NEED(reached(stream->end), NOT_READY); return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) {
  TRY(usable(stream));
  if (CUgraph graph = stream->capture) return graph->invalid = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return wait_for(stream->end), CUDA_SUCCESS;
}
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  TRY(usable(stream));
  TRY(usable(event));
  return raise_to(stream->end.time, event->at.time.load()), raise_to(stream->end.hangs, event->at.hangs.load()), CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return std::swap(*mode, capture_mode), enter(); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  TRY(resolve(stream));
  NEED(!is_implicitly_captured(stream), STREAM_CAPTURE_IMPLICIT);
  return *status = stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE, CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  TRY(resolve(stream));
  NEED(stream != stream->context->legacy, STREAM_CAPTURE_UNSUPPORTED);
  LOCK;
  stream->capture = new CUgraph_st{mode == CU_STREAM_CAPTURE_MODE_GLOBAL};
  return state.capturing.push_back(stream), captures++, CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
  TRY(resolve(stream));
  LOCK;
  NEED(*graph = stream->capture.exchange(nullptr), ILLEGAL_STATE);
  std::erase(state.capturing, stream), captures--;
  NEED(!(*graph)->invalid, STREAM_CAPTURE_INVALIDATED);
  return CUDA_SUCCESS;
}
CUresult cuGraphInstantiate(CUgraphExec *ready, CUgraph graph, unsigned long long) { return *ready = CUgraphExec(graph), enter(); }
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  TRY(usable(stream));
  for (CUfunction function : CUgraph(ready)->nodes) run(stream, function);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  CUcontext context;
  TRY(current(context));
  return *event = new CUevent_st{context, context->generation, !(flags & CU_EVENT_DISABLE_TIMING)}, CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) { TRY(usable(event)); return event->dead = true, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  TRY(usable(stream));
  calls--;
  TRY(usable(event));
  NEED(event->context == stream->context, INVALID_HANDLE);
  const auto relaxed = std::memory_order_relaxed;
  event->captured.store(stream->capture, relaxed);
  event->at.time.store(std::max<uint64_t>(stream->end.time, event->timed ? now() : 0), relaxed);
  return event->at.hangs.store(stream->end.hangs, relaxed), CUDA_SUCCESS;
}
CUresult cuEventQuery(CUevent event) {
  while (queries_block) usleep(1000);
  TRY(observable(event));
  NEED(reached(event->at), NOT_READY);
  return CUDA_SUCCESS;
}
CUresult cuEventSynchronize(CUevent event) { TRY(observable(event)); return wait_for(event->at), CUDA_SUCCESS; }
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
  TRY(observable(start));
  TRY(observable(end));
  NEED(start->timed && end->timed && start->at.time && end->at.time && start->context == end->context, INVALID_HANDLE);
  NEED(reached(start->at) && reached(end->at), NOT_READY);
  return *milliseconds = int64_t(end->at.time - start->at.time) / 1e6, CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *) { return *module = CUmodule(new char), enter(); }
CUresult cuModuleUnload(CUmodule) { return enter(); }
CUresult cuModuleGetFunction(CUfunction *function, CUmodule, const char *name) { return *function = new_function(name, false), enter(); }
CUresult cuLibraryLoadData(CUlibrary *library, const void *, CUjit_option *, void **, unsigned, CUlibraryOption *, void **, unsigned) {
  return *library = CUlibrary(new char), enter();
}
CUresult cuLibraryUnload(CUlibrary) { return enter(); }
CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary, const char *name) { return *kernel = CUkernel(new_function(name, true)), enter(); }
CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) { return *function = new_function(CUfunction(kernel)->name, false), enter(); }
CUresult cuKernelGetAttribute(int *value, CUfunction_attribute, CUkernel, CUdevice) { return *value = 1024, enter(); }
CUresult cuFuncGetAttribute(int *value, CUfunction_attribute, CUfunction) { return *value = 1024, enter(); }
CUresult cuFuncGetName(const char **name, CUfunction function) {
  NEED(!function->is_kernel, INVALID_HANDLE);
  return *name = function->name.c_str(), enter();
}
CUresult cuKernelGetName(const char **name, CUkernel kernel) {
  NEED(CUfunction(kernel)->is_kernel, INVALID_HANDLE);
  return *name = CUfunction(kernel)->name.c_str(), enter();
}

#define DIMENSIONS unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz
CUresult cuLaunchKernel(CUfunction function, DIMENSIONS, unsigned, CUstream stream, void **parameters, void **) {
  return launch(function, 1ul * bx * by * bz, 1ul * gx * gy * gz, stream, parameters);
}
CUresult cuLaunchKernel_ptsz(CUfunction function, DIMENSIONS, unsigned, CUstream stream, void **parameters, void **) {
  return launch(function, 1ul * bx * by * bz, 1ul * gx * gy * gz, per_thread(stream), parameters);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters, void **) {
  NEED(c, INVALID_VALUE);
  return launch(function, 1ul * c->blockDimX * c->blockDimY * c->blockDimZ, 1ul * c->gridDimX * c->gridDimY * c->gridDimZ, c->hStream, parameters);
}
CUresult cuStreamSynchronize_ptsz(CUstream stream) { return cuStreamSynchronize(per_thread(stream)); }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return copy((void *)to, from, size, 0, true); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { return copy(to, (void *)from, size, 0, true); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) { return copy((void *)to, from, size, stream, false); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) { return copy(to, (void *)from, size, stream, false); }
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *, CUstream stream) { return usable(stream); }
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *, CUstream stream) { return usable(stream); }
CUresult cuMemcpyBatchAsync(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *, size_t *, size_t, CUstream stream) {
  return usable(stream);
}
static CUresult copy_batch_12080(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *, size_t *, size_t, size_t *, CUstream stream) {
  return usable(stream);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  TRY(usable(stream));
  return memset((void *)to, value, size), CUDA_SUCCESS;
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  TRY(usable(stream));
  return std::fill_n((unsigned *)to, count, value), CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = CAPACITY - state.used, *total = CAPACITY, enter(); }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { TRY(unsafe_call()); return allocate(address, size, true); }
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned) { return cuMemAlloc(address, size); }
CUresult cuMemAllocHost(void **address, size_t size) { return cuMemAlloc((CUdeviceptr *)address, size); }
CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned) {
  return cuMemAlloc(address, (*pitch = (width + 511) / 512 * 512) * height);
}
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) { TRY(usable(stream)); return allocate(address, size, false); }
CUresult cuMemFree(CUdeviceptr address) { TRY(unsafe_call()); return release(address); }
CUresult cuMemFreeHost(void *address) { return cuMemFree(CUdeviceptr(address)); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { TRY(usable(stream)); return release(address); }
CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t, CUdeviceptr, unsigned long long) {
  return *address = CUdeviceptr(mmap(0, size, 0, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)), enter();
}
CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size, const CUmemAllocationProp *, unsigned long long) {
  NEED(size % (2 << 20) == 0, INVALID_VALUE);
  return allocate(handle, size, false);
}
CUresult cuMemRelease(CUmemGenericAllocationHandle) { return enter(); }
CUresult cuMemMap(CUdeviceptr, size_t, size_t offset, CUmemGenericAllocationHandle, unsigned long long) { NEED(!offset, INVALID_VALUE); return enter(); }
CUresult cuMemUnmap(CUdeviceptr, size_t) { return enter(); }

#undef cuGetProcAddress
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
  return cuGetProcAddress_v2(name, function, version, flags, nullptr);
}

// Like the real one, it knows every name, and picks by version and flags. What is not simulated says so when called.
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags, CUdriverProcAddressQueryResult *status) {
  struct Entry { const char *name; void *function; int since; bool per_thread; };
#define E(name) {#name, (void *)name}
  static const Entry entries[] = {
      {"cuGetProcAddress", (void *)cuGetProcAddress_v2, 12000}, E(cuGetProcAddress),
      {"cuCtxSynchronize", (void *)cuCtxSynchronize_v2, 13000}, E(cuCtxSynchronize),
      {"cuMemcpyBatchAsync", (void *)cuMemcpyBatchAsync, 13000}, {"cuMemcpyBatchAsync", (void *)copy_batch_12080, 12080},
      // A future CUDA that has changed this one.
      {"cuMemsetD8Async", (void *)unsupported, 99000}, E(cuMemsetD8Async),
      {"cuLaunchKernel", (void *)cuLaunchKernel_ptsz, 7000, true}, E(cuLaunchKernel),
      {"cuStreamSynchronize", (void *)cuStreamSynchronize_ptsz, 7000, true}, E(cuStreamSynchronize),
      {"cuMemAlloc", (void *)cuMemAlloc, 3020}, {"cuCtxCreate", (void *)cuCtxCreate, 12050},
      E(cuInit), E(cuDriverGetVersion), E(cuGetErrorName), E(cuGetErrorString), E(cuDeviceGetCount), E(cuDeviceGet),
      E(cuDeviceGetName), E(cuDeviceGetUuid), E(cuDeviceTotalMem), E(cuDeviceGetAttribute), E(cuDevicePrimaryCtxRetain),
      E(cuDevicePrimaryCtxRelease), E(cuDevicePrimaryCtxReset), E(cuDevicePrimaryCtxGetState), E(cuCtxPushCurrent),
      E(cuCtxPopCurrent), E(cuCtxDestroy), E(cuCtxSetCurrent), E(cuCtxGetCurrent), E(cuStreamCreate), E(cuStreamDestroy),
      {"cuCtxGetDevice", (void *)+[](CUdevice *device, CUcontext) { return cuCtxGetDevice(device); }},
      E(cuStreamGetCtx), E(cuStreamQuery), E(cuStreamWaitEvent), E(cuStreamIsCapturing), E(cuEventCreate), E(cuEventDestroy),
      E(cuEventRecord), E(cuEventQuery), E(cuEventSynchronize), E(cuEventElapsedTime), E(cuModuleLoadData), E(cuModuleUnload),
      E(cuModuleGetFunction), E(cuLibraryLoadData), E(cuLibraryUnload), E(cuLibraryGetKernel), E(cuKernelGetFunction),
      E(cuKernelGetAttribute), E(cuFuncGetAttribute), E(cuFuncGetName), E(cuKernelGetName), E(cuLaunchKernelEx), E(cuMemcpyHtoD),
      E(cuMemcpyDtoH), E(cuMemcpyHtoDAsync), E(cuMemcpyDtoHAsync), E(cuMemsetD32Async), E(cuMemGetInfo), E(cuMemAllocAsync),
      E(cuMemFree), E(cuMemFreeAsync),
  };
  bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
  *function = *name ? (void *)unsupported : nullptr;
  if (status) *status = *name ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const Entry &entry : entries)
    if (!strcmp(entry.name, name) && version >= entry.since && entry.per_thread <= per_thread) return *function = entry.function, CUDA_SUCCESS;
  return CUDA_SUCCESS;
}

}
