// Just enough of the CUDA runtime and of NCCL for PyTorch's real CUDA build to run backend="nccl" with no GPU.
//
// Real: ProcessGroupNCCL, its watchdog threads, its Flight Recorder, the caching allocator, and every host stack above us.
// Modelled: making or splitting a communicator blocks until every member has joined. An operation is queued and returns
// at once; it starts when the work before it on its stream has ended, and ends when every party has started it with the
// same kind and size. A host thread that needs a result spins. Kernels do nothing, so tensors hold no values.
// With STAND_IN_BROKEN_AFTER=N, no communicator ends more than N collectives, as when a link fails.
// Missing: graphs.

#include <driver_types.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <utility>
#include <vector>

namespace {
constexpr int MOST_RANKS = 16, MOST_SPLITS = 32, REMEMBERED = 64;

// What one party has started on a channel.
struct Party {
  std::atomic<long> started, signatures[REMEMBERED];
};

// A communicator's memory, shared between the processes.
struct Shared {
  std::atomic<int> joined;
  Party collectives[MOST_RANKS], transfers[MOST_RANKS][MOST_RANKS][2];
  struct { std::atomic<int> joined, color[MOST_RANKS], key[MOST_RANKS]; } splits[MOST_SPLITS];
};

struct Channel;
using Point = std::map<Channel *, long>;  // Reached when each channel has ended that many operations.

// Operations that end in order: a communicator's collectives, or the transfers from one member to another.
struct Channel {
  Party *parties;
  int own, size;
  long queued = 0, ended = 0;
  std::deque<std::pair<Point, long>> waiting;  // What each operation that has not started comes after, and its signature.
};

struct Communicator {
  std::string path;
  Shared *shared;
  int rank, size, splits = 0;
  std::map<Party *, Channel> channels;
};

auto &lock = *new std::mutex;
auto &points = *new std::map<void *, Point>;  // The end of each stream, and the place of each event.
auto &channels = *new std::vector<Channel *>;
const long limit = getenv("STAND_IN_BROKEN_AFTER") ? atol(getenv("STAND_IN_BROKEN_AFTER")) : LONG_MAX;
thread_local int device, group_depth;
thread_local std::map<void *, Point> group_start;  // Operations in one group start together.

bool is_reached(const Point &point) {
  return std::all_of(point.begin(), point.end(), [](auto &it) { return it.first->ended >= it.second; });
}

bool can_end(Channel &it) {
  auto signature = [&](Party &party) { return party.signatures[it.ended % REMEMBERED].load(); };
  auto agrees = [&](Party &party) { return party.started > it.ended && signature(party) == signature(it.parties[it.own]); };
  return it.ended < limit && it.parties[it.own].started > it.ended && std::all_of(it.parties, it.parties + it.size, agrees);
}

void advance() {
  for (bool moved = true; std::exchange(moved, false);)
    for (auto *it : channels) {
      auto &own = it->parties[it->own];
      for (; !it->waiting.empty() && own.started - it->ended < REMEMBERED / 2 && is_reached(it->waiting.front().first);
           it->waiting.pop_front())
        own.signatures[own.started % REMEMBERED] = it->waiting.front().second, own.started++;
      for (; can_end(*it); moved = true) it->ended++;
    }
}

bool has_ended(void *handle) {
  std::lock_guard guard(lock);
  return advance(), is_reached(points[handle]);
}

// The driver's default is to spin, with a yield now and then.
int spin_until_ended(void *handle) {
  while (!has_ended(handle)) {
    for (int turn = 0; turn < 2000; turn++) __builtin_ia32_pause();
    sched_yield();
  }
  return 0;
}

int enqueue(Communicator *communicator, Channel fresh, long signature, void *stream) {
  std::lock_guard guard(lock);
  auto [entry, is_new] = communicator->channels.try_emplace(fresh.parties, fresh);
  auto *channel = &entry->second;
  if (is_new) channels.push_back(channel);
  auto &after = group_depth ? group_start.try_emplace(stream, points[stream]).first->second : points[stream];
  channel->waiting.emplace_back(after, signature);
  points[stream][channel] = ++channel->queued;
  return advance(), 0;
}

int collective(Communicator *it, int kind, size_t count, void *stream) {
  return enqueue(it, {it->shared->collectives, it->rank, it->size}, count * 8 + kind, stream);
}

int transfer(Communicator *it, int from, int to, size_t count, void *stream) {
  return from == to ? 0 : enqueue(it, {it->shared->transfers[from][to], to == it->rank, 2}, count, stream);
}

void meet(std::atomic<int> &joined, int size) {
  for (joined++; joined < size;) usleep(1000);
}

int join(Communicator **out, std::string path, int rank, int size) {
  int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (file < 0 || size > MOST_RANKS || ftruncate(file, sizeof(Shared))) return 2;
  auto *shared = static_cast<Shared *>(mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  meet(shared->joined, size);
  // The device goes on while the host does something else.
  static std::once_flag once;
  std::call_once(once, [] {
    std::thread([] { for (pthread_setname_np(pthread_self(), "cuda-EvtHandlr");; usleep(100000)) has_ended(nullptr); }).detach();
  });
  return *out = new Communicator{path, shared, rank, size}, 0;
}

int new_handle(void **handle) { return *handle = malloc(1), 0; }
struct UniqueId { char path[128]; };
}  // namespace

extern "C" {
int cudaGetDeviceCount(int *count) { return *count = 8, 0; }
int cudaGetDevice(int *current) { return *current = device, 0; }
int cudaSetDevice(int next) { return device = next, 0; }
int cudaDriverGetVersion(int *version) { return *version = 13000, 0; }
int cudaRuntimeGetVersion(int *version) { return *version = 13000, 0; }
int cudaGetDeviceProperties(cudaDeviceProp *it, int) {
  *it = {};
  strcpy(it->name, "stand-in");
  it->major = 9, it->warpSize = 32, it->multiProcessorCount = 132, it->totalGlobalMem = 1ul << 36;
  it->maxThreadsPerBlock = 1024, it->maxThreadsPerMultiProcessor = 2048, it->sharedMemPerBlock = 48 << 10;
  for (int axis = 0; axis < 3; axis++) it->maxThreadsDim[axis] = 1024, it->maxGridSize[axis] = 65535;
  return 0;
}
int cudaGetDeviceProperties_v2(cudaDeviceProp *it, int index) { return cudaGetDeviceProperties(it, index); }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { return *least = 0, *greatest = -1, 0; }
int cudaStreamIsCapturing(void *, int *status) { return *status = 0; }
int cudaStreamGetCaptureInfo(void *, int *status) { return *status = 0; }
int cudaStreamGetCaptureInfo_v2(void *, int *status) { return *status = 0; }
int cudaMalloc(void **address, size_t size) { return *address = calloc(1, size), 0; }
int cudaHostAlloc(void **address, size_t size) { return cudaMalloc(address, size); }
int cudaFree(void *address) { return free(address), 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind) { return memcpy(to, from, size), 0; }
int cudaStreamCreateWithPriority(void **stream) { return new_handle(stream); }
int cudaEventCreateWithFlags(void **event) { return new_handle(event); }
int cudaEventCreate(void **event) { return new_handle(event); }
int cudaEventElapsedTime(float *milliseconds) { return *milliseconds = 1, 0; }
int cudaEventRecord(void *event, void *stream) {
  std::lock_guard guard(lock);
  return points[event] = points[stream], 0;
}
int cudaEventRecordWithFlags(void *event, void *stream) { return cudaEventRecord(event, stream); }
int cudaStreamWaitEvent(void *stream, void *event) {
  std::lock_guard guard(lock);
  for (auto [channel, count] : points[event]) points[stream][channel] = std::max(points[stream][channel], count);
  return 0;
}
int cudaEventQuery(void *event) { return has_ended(event) ? 0 : cudaErrorNotReady; }
int cudaStreamQuery(void *stream) { return cudaEventQuery(stream); }
int cudaEventSynchronize(void *event) { return spin_until_ended(event); }
int cudaStreamSynchronize(void *stream) { return spin_until_ended(stream); }
int cudaDeviceSynchronize() {
  static thread_local char everything;
  {
    std::lock_guard guard(lock);
    for (auto *it : channels) points[&everything][it] = it->queued;
  }
  return spin_until_ended(&everything);
}

int ncclGetUniqueId(UniqueId *id) {
  return snprintf(id->path, sizeof id->path, "%s/group-%x", getenv("STAND_IN_FOLDER"), std::random_device()()), 0;
}
int ncclCommInitRankConfig(Communicator **out, int size, UniqueId id, int rank) { return join(out, id.path, rank, size); }
int ncclCommSplit(Communicator *parent, int color, int key, Communicator **out) {
  if (parent->splits == MOST_SPLITS) return 3;
  auto &split = parent->shared->splits[parent->splits++];
  split.color[parent->rank] = color, split.key[parent->rank] = key;
  meet(split.joined, parent->size);
  int rank = 0, size = 0;
  for (int member = 0; member < parent->size; member++)
    if (split.color[member] == color) size++, rank += std::pair{+split.key[member], member} < std::pair{key, parent->rank};
  auto path = parent->path + "." + std::to_string(parent->splits) + "." + std::to_string(color);
  return color < 0 ? (*out = nullptr, 0) : join(out, path, rank, size);
}
int ncclCommCount(Communicator *it, int *size) { return *size = it->size, 0; }
int ncclCommUserRank(Communicator *it, int *rank) { return *rank = it->rank, 0; }
int ncclCommGetAsyncError(void *, int *error) { return *error = 0; }
int ncclGroupStart() { return group_depth++, 0; }
int ncclGroupEnd() {
  if (--group_depth == 0) group_start.clear();
  return 0;
}
int ncclAllReduce(void *, void *, size_t n, int, int, Communicator *it, void *stream) { return collective(it, 1, n, stream); }
int ncclReduceScatter(void *, void *, size_t n, int, int, Communicator *it, void *stream) { return collective(it, 2, n, stream); }
int ncclAllGather(void *, void *, size_t n, int, Communicator *it, void *stream) { return collective(it, 3, n, stream); }
int ncclBcast(void *, size_t n, int, int, Communicator *it, void *stream) { return collective(it, 4, n, stream); }
int ncclBroadcast(void *, void *, size_t n, int, int, Communicator *it, void *stream) { return collective(it, 4, n, stream); }
int ncclReduce(void *, void *, size_t n, int, int, int, Communicator *it, void *stream) { return collective(it, 5, n, stream); }
int ncclAlltoAll(void *, void *, size_t n, int, Communicator *it, void *stream) { return collective(it, 6, n, stream); }
int ncclSend(void *, size_t n, int, int to, Communicator *it, void *stream) { return transfer(it, it->rank, to, n, stream); }
int ncclRecv(void *, size_t n, int, int from, Communicator *it, void *stream) { return transfer(it, from, it->rank, n, stream); }

int cuDevicePrimaryCtxGetState(int, unsigned *flags, int *is_active) { return *flags = 0, *is_active = 1, 0; }
int cuCtxGetCurrent(void **context) { return *context = &lock, 0; }
int __cudaPopCallConfiguration() { return 0; }
#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cudaGetLastError) SUCCEEDS(cudaPeekAtLastError) SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
SUCCEEDS(cudaEventDestroy) SUCCEEDS(cudaMemsetAsync) SUCCEEDS(cudaFuncSetAttribute) SUCCEEDS(cudaLaunchKernelExC)
SUCCEEDS(__cudaPushCallConfiguration) SUCCEEDS(__cudaGetKernel) SUCCEEDS(__cudaLaunchKernel) SUCCEEDS(cudaLaunchKernel)
SUCCEEDS(ncclCommFinalize) SUCCEEDS(ncclCommDestroy) SUCCEEDS(ncclCommAbort)
}
