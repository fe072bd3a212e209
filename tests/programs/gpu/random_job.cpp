// Makes random CUDA calls, legal and not, from the seed on each line of input. The answer is all that they returned,
// and then the order of the kernels. Threads take turns, so that a seed always gives the same answer.

#include <unistd.h>

#include <algorithm>
#include <deque>
#include <functional>
#include <iostream>
#include <memory>
#include <random>
#include <semaphore>
#include <string>
#include <thread>
#include <vector>

#include "sim.h"

using Step = std::function<void()>;

class Thread {
  std::binary_semaphore given{0}, done{0};
  Step step;
  std::thread thread{[this] { while (given.acquire(), step) step(), done.release(); }};

 public:
  void run(Step next) { step = next, given.release(), done.acquire(); }
  ~Thread() { step = nullptr, given.release(), thread.join(); }
};

struct Stream { CUstream handle; bool is_blocking; };

struct Context {
  enum { PRIMARY, CREATED, GREEN } kind;
  CUcontext handle;
  CUgreenCtx green;
  int users = 1;
  std::vector<Stream> streams;
  std::vector<CUevent> events;
};

class Job {
  std::mt19937 random;
  std::unique_ptr<Thread> threads[3];
  std::deque<Context> contexts;
  std::vector<CUgraphExec> graphs;
  // The rest of a capture, which other calls come between.
  std::deque<Step> plan;
  unsigned kernels = 0;

  size_t below(size_t limit) { return random() % limit; }
  template <class All> auto &any(All &all) { return all[below(std::size(all))]; }
  int note(const char *call, int result) { return results += std::string(call) + "=" + std::to_string(result) + ";", result; }

  void within(Context &context, std::unique_ptr<Thread> &thread, Step step) {
    thread->run([&] { cuCtxSetCurrent(context.handle), step(), cuCtxSetCurrent(nullptr); });
  }

  Stream any_stream(Context &context) {
    const Stream defaults[] = {{nullptr, true}, {CU_STREAM_LEGACY, true}, {CU_STREAM_PER_THREAD, true}};
    return context.streams.empty() || below(3) == 0 ? any(defaults) : any(context.streams);
  }

  void launch(Context &context, CUstream stream) {
    const char *name = below(12) == 0 ? "hang" : context.kind == Context::CREATED && plan.empty() && below(15) == 0 ? "fault" : "plain";
    note("launch", launch_wide(name, ++kernels, stream, below(6) == 0));
  }

  void add_stream(Context &context) {
    CUstream stream;
    bool is_green = context.kind == Context::GREEN, is_blocking = !is_green && below(2);
    if (!note("stream", is_green ? cuGreenCtxStreamCreate(&stream, context.green, 1, 0) : cuStreamCreate(&stream, !is_blocking)))
      context.streams.push_back({stream, is_blocking});
  }

  void add_event(Context &context) {
    CUevent event;
    if (!note("event", cuEventCreate(&event, below(4) ? CU_EVENT_DISABLE_TIMING : 0))) context.events.push_back(event);
  }

  void add_context(decltype(Context::kind) kind) {
    Context &context = contexts.emplace_back(Context{kind});
    any(threads)->run([&] {
      if (kind == Context::PRIMARY) CHECK(cuDevicePrimaryCtxRetain(&context.handle, 0));
      if (kind == Context::CREATED) CHECK(cuCtxCreate(&context.handle, nullptr, 0, below(2)) || cuCtxPopCurrent(nullptr));
      if (kind == Context::GREEN) CHECK(cuGreenCtxCreate(&context.green, nullptr, below(2), 0) || cuCtxFromGreenCtx(&context.handle, context.green));
    });
    within(context, any(threads), [&] { for (int index = 0; index < 3; index++) add_stream(context), add_event(context); });
  }

  void end_last_context() {
    Context &context = contexts.back();
    within(context, any(threads), [&] {
      if (context.kind == Context::PRIMARY) note("release", (below(2) && cuDevicePrimaryCtxReset(0)) || cuDevicePrimaryCtxRelease(0));
      else if (context.kind == Context::GREEN) note("end-green", cuGreenCtxDestroy(context.green));
      else if (below(2)) note("destroy", cuCtxDestroy(context.handle));
      else while (context.users--) note("detach", cuCtxDetach(context.handle));
    });
    contexts.pop_back();
  }

  void plan_capture(Context &context) {
    if (context.streams.size() < 2 || context.events.size() < 2) return;
    std::shuffle(context.streams.begin(), context.streams.end(), random);
    CUstream origin = context.streams[0].handle, side = context.streams[1].handle;
    CUevent forked = context.events[0], joined = context.events[1];
    const Step steps[] = {
        [=, this] { note("begin", cuStreamBeginCapture(origin, CUstreamCaptureMode(below(3)))); },
        [=, this, &context] { launch(context, origin), note("record", cuEventRecord(forked, origin)); },
        [=, this] { note("fork", cuStreamWaitEvent(side, forked, 0)); },
        [=, this, &context] { launch(context, side), usleep(2500), note("record", cuEventRecord(joined, side)); },
        [=, this] { if (below(8)) note("join", cuStreamWaitEvent(origin, joined, 0)); },
        [=, this] {
          CUgraph graph;
          if (!note("end", cuStreamEndCapture(origin, &graph))) CHECK(cuGraphInstantiate(&graphs.emplace_back(), graph, 0));
        },
    };
    auto &thread = any(threads);
    for (Step step : steps) plan.push_back([=, this, &context, &thread] { within(context, thread, step); });
  }

  void call(Context &context) {
    static char bytes[8];
    auto [stream, is_blocking] = any_stream(context);
    CUevent event = any(context.events);
    CUdeviceptr memory;
    switch (below(30)) {
      case 0: case 1: case 2: note("record", cuEventRecord(event, stream)); break;
      case 3: case 4: case 5: note("wait", cuStreamWaitEvent(stream, any(any(contexts).events), 0)); break;
      case 6: note("query-event", cuEventQuery(event)); break;
      case 7: note("query", cuStreamQuery(stream)); break;
      case 8: sim_release(), note("sync", cuStreamSynchronize(stream)); break;
      case 9: sim_release(), note("sync-event", cuEventSynchronize(event)); break;
      case 10: sim_release(), note("sync-context", cuCtxSynchronize()); break;
      case 11: sim_release(), note("copy", cuMemcpyDtoH(bytes, CUdeviceptr(bytes), 8)); break;
      case 12: note("copy-async", cuMemcpyDtoHAsync(bytes, CUdeviceptr(bytes), 8 * below(2), stream)); break;
      case 13: if (!note("allocate", cuMemAlloc(&memory, 64))) note("free", cuMemFree(memory)); break;
      case 14: if (!note("allocate-async", cuMemAllocAsync(&memory, 64, stream))) note("free-async", cuMemFreeAsync(memory, stream)); break;
      case 15: if (!graphs.empty()) note("graph", cuGraphLaunch(any(graphs), stream)); break;
      // A trace's event before a call that fails is the one order that the probe is known to add.
      case 16: if (!is_blocking) note("bad-launch", launch_wide("plain", 0, stream)); break;
      case 17: add_stream(context); break;
      case 18:
        if (plan.empty() && !context.streams.empty()) note("end-stream", cuStreamDestroy(context.streams.back().handle)), context.streams.pop_back();
        break;
      case 19:
        if (CUcontext same; context.kind == Context::CREATED) context.users += !note("attach", cuCtxAttach(&same, 0));
        break;
      case 20: usleep(1000); break;
      default: launch(context, stream);
    }
  }

  void step() {
    size_t choice = below(100);
    if (!plan.empty() && choice < 60) plan.front()(), plan.pop_front();
    else if (plan.empty() && choice < 5) plan_capture(any(contexts));
    else if (plan.empty() && choice < 7 && contexts.size() > 1) end_last_context();
    else if (plan.empty() && choice < 9 && contexts.size() < 4) add_context(below(3) ? Context::CREATED : Context::GREEN);
    else if (plan.empty() && choice < 10) any(threads) = std::make_unique<Thread>();
    else { Context &context = any(contexts); within(context, any(threads), [&] { call(context); }); }
  }

 public:
  std::string results;

  Job(unsigned seed, int steps) : random(seed) {
    for (auto &thread : threads) thread = std::make_unique<Thread>();
    add_context(Context::PRIMARY);
    while (steps-- > 0 || !plan.empty()) step();
    while (!contexts.empty()) end_last_context();
  }
};

int main() {
  CHECK(cuInit(0));
  sim_keep_order();
  std::cout << "ready" << std::endl;
  for (size_t seed, steps; std::cin >> seed >> steps;) {
    size_t told = std::string(sim_order()).size();
    std::string answer = Job(seed, steps).results;
    answer += sim_order() + told;
    std::replace(answer.begin(), answer.end(), '\n', ';');
    std::cout << answer << std::endl;
  }
}
