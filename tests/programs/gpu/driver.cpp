// A simulated libcuda.so.1, for tests. It is compiled against NVIDIA's cuda.h, so its signatures are the real ones.
//
// Streams are asynchronous: each keeps the time at which its work will end, and events and waits follow the clock.
// A kernel's name says what it does: `..._500us` takes that long, `...hang...` runs until sim_release(), `...fault...`
// kills its context as it ends, and `increment` adds one to the int that its argument points to.
// What cuda.h documents as an error returns that error. What it leaves undefined aborts.
//
// Two rules are the worst that is reported of real drivers, and not in cuda.h: an event between two kernels keeps the
// second from overlapping the first, and with one connection a timed event orders every stream of its context.

#include <cuda.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

// Kernels, by the width of their grids.
using Kernels = std::set<unsigned>;

// A point in a stream's order.
struct Point {
  std::atomic<uint64_t> time{0};
  std::atomic<int> hangs{0};  // It is reached only after this many calls of sim_release.
  Kernels after;              // Only since sim_keep_order.
};

// Nothing is ever deleted, so that a use after destruction is caught.
struct CUstream_st {
  CUcontext context;
  bool blocking;
  CUgreenCtx green;
  Point end;
  std::atomic<bool> dead{false}, ends_in_kernel{false}, has_had_dependent{false};
  std::atomic<CUgraph> capture{nullptr};
  Kernels captured;
  std::atomic<long> launches{0};
};
struct CUctx_st {
  int device;
  CUgreenCtx green;  // If it was converted from one.
  std::atomic<bool> dead{false};
  std::atomic<int> generation{0};
  std::atomic<Point *> fault{nullptr};
  int references = 0;
  CUstream legacy;
  std::vector<CUstream> streams;
  Point *connection;
};
struct CUgreenCtx_st {
  CUcontext primary, converted;
  std::atomic<const void *> current_in{nullptr};
};
struct CUevent_st {
  CUcontext context;
  int generation;
  bool timed;
  Point at;
  std::atomic<bool> dead{false};
  std::atomic<CUgraph> capture{nullptr};
  Kernels captured;
};
struct CUfunc_st {
  std::string name;
  bool is_kernel, hangs, faults, increments;
  uint64_t length;
};
struct CUgraph_st {
  CUstream origin;
  CUstreamCaptureMode mode;
  pthread_t thread;
  std::atomic<bool> invalid{false}, ended{false};
  std::vector<std::pair<CUfunction, unsigned>> nodes;
};

namespace {

const size_t CAPACITY = 16ull << 30;
struct Block { size_t size; CUcontext owner; };
struct State {
  std::recursive_mutex mutex;
  std::vector<CUstream> capturing;
  std::map<CUdeviceptr, Block> blocks;
  std::map<size_t, std::vector<CUdeviceptr>> spare;
  std::vector<CUcontext> spare_contexts;
  size_t used = 0;
  char *next = nullptr;
  CUcontext primary[2] = {};
  std::string order;
} &state = *new State;
std::atomic<int> released, captures, waiting, refusals;
std::atomic<bool> initialised, forked, finished, queries_block, releases_block, answers_late, keeps_order, has_one_connection;

#define PER_THREAD static thread_local __attribute__((tls_model("initial-exec")))
PER_THREAD CUcontext contexts[16];
PER_THREAD int depth;
PER_THREAD CUstreamCaptureMode capture_mode;
PER_THREAD CUstream own_streams[16];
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
void follow(Point &point, const Point &earlier) {
  raise_to(point.time, earlier.time.load()), raise_to(point.hangs, earlier.hangs.load());
  if (keeps_order && &point != &earlier) { LOCK; point.after.insert(earlier.after.begin(), earlier.after.end()); }
}
bool reached(const Point &point) { return point.hangs <= released && (!point.time || point.time <= now()); }

CUresult failure(CUcontext context) {
  Point *fault = context->fault;
  return fault && reached(*fault) ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_SUCCESS;
}

CUresult query(CUcontext context, const Point &point) {
  bool is_reached = reached(point);
  TRY(failure(context));
  return is_reached ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

// For the work that is queued now, and none that comes meanwhile.
CUresult wait_for(CUcontext context, const Point &moving) {
  Point point;
  follow(point, moving);
  waiting++;
  while (query(context, point) == CUDA_ERROR_NOT_READY) usleep(point.hangs > released ? 20000 : 50);
  return waiting--, failure(context);
}

CUresult enter() {
  calls++;
  undefined_unless(!finished, "a call after the driver's destructor");
  NEED(initialised && !forked, NOT_INITIALIZED);
  return CUDA_SUCCESS;
}

// A green context has the events, memory and errors of its device's primary context.
CUresult current(CUcontext &context) {
  TRY(enter());
  NEED(context = contexts[depth], INVALID_CONTEXT);
  NEED(!context->dead, CONTEXT_IS_DESTROYED);
  if (context->green) context = context->green->primary;
  return failure(context);
}

void make_current(int new_depth, CUcontext context) {
  if (contexts[depth] && contexts[depth]->green) contexts[depth]->green->current_in = nullptr;
  contexts[depth = new_depth] = context;
  if (context && context->green)
    undefined_unless(!context->green->current_in.exchange(&depth), "a green context is current to two threads");
}

CUstream new_stream(CUcontext context, bool blocking, CUgreenCtx green = nullptr) {
  LOCK;
  return context->streams.emplace_back(new CUstream_st{context, blocking && !green, green});
}

CUresult resolve(CUstream &stream) {
  if (uintptr_t(stream) > 2) {
    TRY(enter());
    undefined_unless(!stream->dead, "a destroyed stream");
    NEED(!stream->green || !stream->green->converted->dead, CONTEXT_IS_DESTROYED);
    return failure(stream->context);
  }
  CUcontext context;
  TRY(current(context));
  if (stream != CU_STREAM_PER_THREAD) return stream = contexts[depth]->legacy, CUDA_SUCCESS;
  NEED(!contexts[depth]->green, INVALID_HANDLE);
  for (CUstream own : own_streams) if (own && !own->dead && own->context == context) return stream = own, CUDA_SUCCESS;
  for (CUstream &own : own_streams) if (!own || own->dead) return stream = own = new_stream(context, true), CUDA_SUCCESS;
  return CUDA_ERROR_OUT_OF_MEMORY;
}

// The legacy stream waits for the blocking streams of its context, and they wait for it.
void follow_implicitly(Point &point, CUstream stream) {
  if (has_one_connection) follow(point, *stream->context->connection);
  if (!stream->blocking) return;
  LOCK;
  if (stream != stream->context->legacy) return follow(point, stream->context->legacy->end);
  for (CUstream other : stream->context->streams) if (other->blocking) follow(point, other->end);
}

// Whether any capture of which `test` holds is under way. With `invalidates`, that is the end of them.
template <class Test> bool conflicts(bool invalidates, Test test) {
  if (!captures) return false;
  LOCK;
  bool found = false;
  for (CUstream stream : state.capturing) {
    if (!test(stream, stream->capture.load())) continue;
    found = true;
    if (invalidates) stream->capture.load()->invalid = true;
  }
  return found;
}

bool is_implicitly_captured(CUstream legacy, bool invalidates) {
  auto is_tied = [&](CUstream other, CUgraph) { return other->blocking && other->context == legacy->context; };
  return legacy == legacy->context->legacy && conflicts(invalidates, is_tied);
}

// A "potentially unsafe" call, in the words of cuThreadExchangeStreamCaptureMode.
CUresult unsafe_call() {
  auto forbids = [](CUstream, CUgraph graph) {
    if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED || graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED) return false;
    return graph->thread == pthread_self() || (capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL && graph->mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
  };
  NEED(!conflicts(true, forbids), STREAM_CAPTURE_UNSUPPORTED);
  return CUDA_SUCCESS;
}

CUresult usable(CUstream &stream) {
  TRY(resolve(stream));
  NEED(!is_implicitly_captured(stream, true), STREAM_CAPTURE_IMPLICIT);
  NEED(!stream->capture || !stream->capture.load()->invalid, STREAM_CAPTURE_INVALIDATED);
  return CUDA_SUCCESS;
}

// Puts anything but a kernel on the stream.
CUresult enqueue(CUstream &stream) {
  TRY(usable(stream));
  if (!stream->capture) follow_implicitly(stream->end, stream), stream->ends_in_kernel.store(false, std::memory_order_relaxed);
  return CUDA_SUCCESS;
}

CUresult usable(CUevent event) {
  TRY(enter());
  NEED(event, INVALID_HANDLE);
  undefined_unless(!event->dead && event->generation == event->context->generation, "a destroyed event");
  return failure(event->context);
}

CUresult observable(CUevent event) {
  TRY(usable(event));
  if (CUgraph graph = event->capture) return graph->invalid = true, CUDA_ERROR_CAPTURED_EVENT;
  return unsafe_call();
}

// The end of all that a query or a synchronize of the stream covers.
CUresult observable(CUstream &stream, Point &end) {
  TRY(usable(stream));
  if (CUgraph graph = stream->capture) return graph->invalid = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (stream == stream->context->legacy) follow_implicitly(end, stream);
  return follow(end, stream->end), CUDA_SUCCESS;
}

void note_order(unsigned kernel, const char *how, Kernels &before) {
  LOCK;
  if (keeps_order) {
    state.order += std::to_string(kernel) + " " + how + " after";
    for (unsigned earlier : before) state.order += " " + std::to_string(earlier);
    state.order += "\n";
  }
  before.insert(kernel);
}

void run(CUstream stream, CUfunction function, unsigned width, bool is_dependent) {
  follow_implicitly(stream->end, stream);
  // Nothing tells of a stream's first dependent launch before the kernel that it follows has been queued.
  bool overlaps = is_dependent && stream->has_had_dependent.exchange(true) && stream->ends_in_kernel;
  if (keeps_order) note_order(width, overlaps ? "overlaps" : "runs", stream->end.after);
  if (function->hangs) raise_to(stream->end.hangs, released + 1);
  if (function->length) raise_to(stream->end.time, now()), stream->end.time += function->length;
  if (function->faults && !stream->context->fault) stream->context->fault = new Point{stream->end.time.load(), stream->end.hangs.load()};
  stream->ends_in_kernel.store(true, std::memory_order_relaxed), stream->launches++;
}

CUresult launch(CUfunction function, unsigned long threads, unsigned width, unsigned long rest, CUstream stream, void **parameters,
                bool is_dependent = false) {
  TRY(usable(stream));
  if (!function || !width || !rest || !threads || threads > 1024) {
    stream->ends_in_kernel = false;
    return function ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_INVALID_HANDLE;
  }
  if (CUgraph graph = stream->capture) {
    LOCK;
    return note_order(width, "is captured", stream->captured), graph->nodes.emplace_back(function, width), CUDA_SUCCESS;
  }
  if (function->increments) __atomic_fetch_add(*static_cast<int **>(parameters[0]), 1, __ATOMIC_RELAXED);
  return run(stream, function, width, is_dependent), CUDA_SUCCESS;
}

void join(CUstream stream, CUgraph graph) {
  LOCK;
  stream->capture = graph, stream->captured.clear(), state.capturing.push_back(stream), captures++;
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
  context->dead = false, context->fault = nullptr, context->connection = new Point;
  return context->legacy = new_stream(context, true), context;
}

void destroy(CUcontext context) {
  LOCK;
  context->dead = true, context->generation++;
  for (CUstream stream : std::exchange(context->streams, {})) {
    stream->dead = true, captures -= std::erase(state.capturing, stream);
    if (stream->green) stream->green->converted->dead = true;
  }
  for (auto [address, block] : std::map(state.blocks)) if (block.owner == context) release(address);
}

CUresult copy(void *to, const void *from, size_t size, CUstream stream, bool waits) {
  if (!size) return usable(stream);
  TRY(enqueue(stream));
  NEED(to && from, INVALID_VALUE);
  if (waits) TRY(wait_for(stream->context, stream->end));
  return memmove(to, from, size), CUDA_SUCCESS;
}

CUstream per_thread(CUstream stream) { return stream ? stream : CU_STREAM_PER_THREAD; }
CUresult unsupported() { return CUDA_ERROR_NOT_SUPPORTED; }
__attribute__((destructor)) void finish() { finished = true; }

}  // namespace

extern "C" {

void sim_release() { released++; }
void sim_block_queries(bool block) { queries_block = block; }
void sim_block_releases(bool block) { releases_block = block; }
// What cuStreamIsCapturing says is then old by the time that it returns.
void sim_answer_late(bool late) { answers_late = late; }
int sim_waiting_threads() { return waiting; }
// Of a green context's streams. 1: cuStreamGetCtx refuses them, as in CUDA 12. 2: so does cuStreamGetCtx_v2.
void sim_refuse(int level) { refusals = level; }
void sim_keep_order() { keeps_order = true; }
// A line for each kernel since then, with all that it had to wait for.
const char *sim_order() { return state.order.c_str(); }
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
  const char *connections = getenv("CUDA_DEVICE_MAX_CONNECTIONS");
  has_one_connection = connections && atoi(connections) == 1;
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
  while (releases_block) usleep(1000);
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
  return make_current(depth + 1, context), CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *context) {
  TRY(enter());
  if (context) *context = contexts[depth];
  NEED(contexts[depth], INVALID_CONTEXT);
  return make_current(depth - (depth > 0), depth ? contexts[depth - 1] : nullptr), CUDA_SUCCESS;
}
// The address of a destroyed context is given out again at once.
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams *, unsigned, CUdevice device) {
  LOCK;
  if (state.spare_contexts.empty()) *context = new CUctx_st{};
  else *context = state.spare_contexts.back(), state.spare_contexts.pop_back();
  (*context)->device = device, (*context)->references = 1;
  return cuCtxPushCurrent(revive(*context));
}
CUresult cuCtxDestroy(CUcontext context) {
  TRY(enter());
  NEED(context, INVALID_VALUE);
  destroy(context);
  // Long enough for a poller that was not stopped to be caught.
  usleep(3000);
  { LOCK; state.spare_contexts.push_back(context); }
  return contexts[depth] == context ? cuCtxPopCurrent(nullptr) : CUDA_SUCCESS;
}
CUresult cuCtxAttach(CUcontext *context, unsigned) { TRY(current(*context)); return (*context)->references++, CUDA_SUCCESS; }
CUresult cuCtxDetach(CUcontext context) {
  TRY(enter());
  NEED(context && context == contexts[depth], INVALID_CONTEXT);
  return --context->references ? CUDA_SUCCESS : cuCtxDestroy(context);
}
CUresult cuCtxSetCurrent(CUcontext context) { return make_current(depth, context), enter(); }
CUresult cuCtxGetCurrent(CUcontext *context) { return *context = contexts[depth], enter(); }
CUresult cuCtxGetDevice(CUdevice *device) { CUcontext context; TRY(current(context)); return *device = context->device, CUDA_SUCCESS; }
CUresult cuCtxSynchronize_v2(CUcontext context) {
  CUgreenCtx green = context ? context->green : contexts[depth] ? contexts[depth]->green : nullptr;
  if (!context) TRY(current(context));
  if (green) context = green->primary;
  NEED(!conflicts(true, [&](CUstream stream, CUgraph) { return stream->context == context; }), STREAM_CAPTURE_UNSUPPORTED);
  Point end;
  for (CUstream stream : [&] { LOCK; return context->streams; }())
    if (!green || stream->green == green) follow(end, stream->end), stream->ends_in_kernel = false;
  return wait_for(context, end);
}
CUresult cuCtxSynchronize() { return cuCtxSynchronize_v2(nullptr); }
CUresult cuCtxWaitEvent(CUcontext context, CUevent event) {
  TRY(usable(event));
  NEED(!conflicts(true, [&](CUstream stream, CUgraph) { return stream->context == context; }), STREAM_CAPTURE_UNSUPPORTED);
  LOCK;
  for (CUstream stream : context->streams) follow(stream->end, event->at);
  return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *made, CUdevResourceDesc, CUdevice device, unsigned) {
  CUgreenCtx green = *made = new CUgreenCtx_st{};
  TRY(cuDevicePrimaryCtxRetain(&green->primary, device));
  green->converted = new CUctx_st{device, green};
  return green->converted->legacy = new_stream(green->primary, false, green), CUDA_SUCCESS;
}
CUresult cuGreenCtxDestroy(CUgreenCtx green) {
  NEED(!green->converted->dead.exchange(true), CONTEXT_IS_DESTROYED);
  TRY(cuDevicePrimaryCtxRelease(green->primary->device));
  return usleep(3000), CUDA_SUCCESS;
}
CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) { return *context = green->converted, enter(); }
CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx green, unsigned flags, int) {
  NEED(flags == CU_STREAM_NON_BLOCKING, INVALID_VALUE);
  return *stream = new_stream(green->primary, false, green), enter();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
  CUcontext context;
  TRY(current(context));
  return *stream = new_stream(context, !(flags & CU_STREAM_NON_BLOCKING), contexts[depth]->green), CUDA_SUCCESS;
}
CUresult cuStreamDestroy(CUstream stream) { NEED(uintptr_t(stream) > 2, INVALID_HANDLE); TRY(resolve(stream)); return stream->dead = true, CUDA_SUCCESS; }
CUresult cuStreamGetFlags(CUstream stream, unsigned *flags) { TRY(resolve(stream)); return *flags = !stream->blocking, CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
  TRY(resolve(stream));
  NEED(!stream->green || refusals < 1, NOT_SUPPORTED);
  return *context = stream->green ? stream->green->converted : stream->context, CUDA_SUCCESS;
}
CUresult cuStreamGetCtx_v2(CUstream stream, CUcontext *context, CUgreenCtx *green) {
  TRY(resolve(stream));
  NEED(!stream->green || refusals < 2, NOT_SUPPORTED);
  return *context = stream->context, *green = stream->green, CUDA_SUCCESS;
}
CUresult cuStreamQuery(CUstream stream) { Point end; TRY(observable(stream, end)); return query(stream->context, end); }
CUresult cuStreamSynchronize(CUstream stream) {
  Point end;
  TRY(observable(stream, end));
  return stream->ends_in_kernel = false, wait_for(stream->context, end);
}
// Waiting for an event that was recorded in a capture is how a stream joins that capture.
CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned) {
  TRY(enqueue(stream));
  TRY(usable(event));
  CUgraph ours = stream->capture, theirs = event->capture;
  if (!ours && !theirs) return follow(stream->end, event->at), CUDA_SUCCESS;
  if (!theirs) return ours->invalid = true, CUDA_ERROR_STREAM_CAPTURE_ISOLATION;
  NEED(!theirs->ended, CAPTURED_EVENT);
  NEED(!theirs->invalid, STREAM_CAPTURE_INVALIDATED);
  if (stream == stream->context->legacy) return theirs->invalid = true, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
  if (ours && ours != theirs) return ours->invalid = theirs->invalid = true, CUDA_ERROR_STREAM_CAPTURE_MERGE;
  if (!ours) join(stream, theirs);
  return stream->captured.insert(event->captured.begin(), event->captured.end()), CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) { return std::swap(*mode, capture_mode), enter(); }
CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
  TRY(resolve(stream));
  NEED(!is_implicitly_captured(stream, false), STREAM_CAPTURE_IMPLICIT);
  CUgraph graph = stream->capture;
  *status = !graph ? CU_STREAM_CAPTURE_STATUS_NONE : graph->invalid ? CU_STREAM_CAPTURE_STATUS_INVALIDATED : CU_STREAM_CAPTURE_STATUS_ACTIVE;
  if (answers_late) usleep(100000);
  return CUDA_SUCCESS;
}
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
  TRY(resolve(stream));
  NEED(stream != stream->context->legacy, STREAM_CAPTURE_UNSUPPORTED);
  NEED(!stream->capture, ILLEGAL_STATE);
  return join(stream, new CUgraph_st{stream, mode, pthread_self()}), CUDA_SUCCESS;
}
CUresult cuStreamEndCapture(CUstream stream, CUgraph *made) {
  *made = nullptr;
  TRY(resolve(stream));
  LOCK;
  CUgraph graph = stream->capture;
  NEED(graph, ILLEGAL_STATE);
  if (graph->origin != stream) return graph->invalid = true, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED;
  NEED(graph->mode == CU_STREAM_CAPTURE_MODE_RELAXED || graph->thread == pthread_self(), STREAM_CAPTURE_WRONG_THREAD);
  captures -= std::erase_if(state.capturing, [&](CUstream member) { return member->capture == graph && (member->capture = nullptr, true); });
  graph->ended = true;
  NEED(!graph->invalid, STREAM_CAPTURE_INVALIDATED);
  for (auto [function, width] : graph->nodes) NEED(stream->captured.count(width), STREAM_CAPTURE_UNJOINED);
  return *made = graph, CUDA_SUCCESS;
}
CUresult cuGraphInstantiate(CUgraphExec *ready, CUgraph graph, unsigned long long) { return *ready = CUgraphExec(graph), enter(); }
CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
  TRY(enqueue(stream));
  if (CUgraph graph = stream->capture) return graph->invalid = true, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  for (auto [function, width] : CUgraph(ready)->nodes) run(stream, function, width, false);
  return stream->ends_in_kernel = false, CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
  CUcontext context;
  TRY(current(context));
  return *event = new CUevent_st{context, context->generation, !(flags & CU_EVENT_DISABLE_TIMING)}, CUDA_SUCCESS;
}
CUresult cuEventDestroy(CUevent event) { TRY(usable(event)); return event->dead = true, CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent event, CUstream stream) {
  TRY(enqueue(stream));
  calls--;
  TRY(usable(event));
  NEED(event->context == stream->context, INVALID_HANDLE);
  const auto relaxed = std::memory_order_relaxed;
  event->capture.store(stream->capture, relaxed);
  if (stream->capture) return event->captured = stream->captured, CUDA_SUCCESS;
  if (event->timed && has_one_connection) {
    LOCK;
    for (CUstream other : stream->context->streams) follow(*stream->context->connection, other->end);
  }
  if (keeps_order) { LOCK; event->at.after = stream->end.after; }
  event->at.time.store(std::max<uint64_t>(stream->end.time, event->timed ? now() : 0), relaxed);
  return event->at.hangs.store(stream->end.hangs, relaxed), CUDA_SUCCESS;
}
CUresult cuEventQuery(CUevent event) {
  TRY(observable(event));
  while (queries_block) usleep(1000);
  return query(event->context, event->at);
}
CUresult cuEventSynchronize(CUevent event) { TRY(observable(event)); return wait_for(event->context, event->at); }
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
  return launch(function, 1ul * bx * by * bz, gx, 1ul * gy * gz, stream, parameters);
}
CUresult cuLaunchKernel_ptsz(CUfunction function, DIMENSIONS, unsigned, CUstream stream, void **parameters, void **) {
  return launch(function, 1ul * bx * by * bz, gx, 1ul * gy * gz, per_thread(stream), parameters);
}
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction function, void **parameters, void **) {
  NEED(c, INVALID_VALUE);
  bool is_dependent = std::any_of(c->attrs, c->attrs + c->numAttrs, [](const CUlaunchAttribute &attribute) {
    return attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION && attribute.value.programmaticStreamSerializationAllowed;
  });
  unsigned long threads = 1ul * c->blockDimX * c->blockDimY * c->blockDimZ;
  return launch(function, threads, c->gridDimX, 1ul * c->gridDimY * c->gridDimZ, c->hStream, parameters, is_dependent);
}
CUresult cuStreamSynchronize_ptsz(CUstream stream) { return cuStreamSynchronize(per_thread(stream)); }

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size) { return copy((void *)to, from, size, 0, true); }
CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size) { return copy(to, (void *)from, size, 0, true); }
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t size, CUstream stream) { return copy((void *)to, from, size, stream, false); }
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t size, CUstream stream) { return copy(to, (void *)from, size, stream, false); }
CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *, CUstream stream) { return enqueue(stream); }
CUresult cuMemcpy3DAsync(const CUDA_MEMCPY3D *, CUstream stream) { return enqueue(stream); }
CUresult cuMemcpyBatchAsync(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *, size_t *, size_t, CUstream stream) {
  return enqueue(stream);
}
static CUresult copy_batch_12080(CUdeviceptr *, CUdeviceptr *, size_t *, size_t, CUmemcpyAttributes *, size_t *, size_t, size_t *, CUstream stream) {
  return enqueue(stream);
}
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t size, CUstream stream) {
  TRY(enqueue(stream));
  return memset((void *)to, value, size), CUDA_SUCCESS;
}
CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
  TRY(enqueue(stream));
  return std::fill_n((unsigned *)to, count, value), CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *free, size_t *total) { return *free = CAPACITY - state.used, *total = CAPACITY, enter(); }
CUresult cuMemAlloc(CUdeviceptr *address, size_t size) { TRY(unsafe_call()); return allocate(address, size, true); }
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned) { return cuMemAlloc(address, size); }
CUresult cuMemAllocHost(void **address, size_t size) { return cuMemAlloc((CUdeviceptr *)address, size); }
CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned) {
  return cuMemAlloc(address, (*pitch = (width + 511) / 512 * 512) * height);
}
CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream) { TRY(enqueue(stream)); return allocate(address, size, false); }
CUresult cuMemFree(CUdeviceptr address) { TRY(unsafe_call()); return release(address); }
CUresult cuMemFreeHost(void *address) { return cuMemFree(CUdeviceptr(address)); }
CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) { TRY(enqueue(stream)); return release(address); }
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
