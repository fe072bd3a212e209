// Corners of CUDA in which a probe could change the result, or blame the wrong work. Each line of input names one.

#include <unistd.h>

#include <algorithm>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <thread>

#include "sim.h"

using std::string, std::to_string;

static CUcontext context;
static char bytes[8];

static CUstream stream(unsigned flags = CU_STREAM_NON_BLOCKING) {
  CUstream made;
  CHECK(cuStreamCreate(&made, flags));
  return made;
}

static CUevent event() {
  CUevent made;
  CHECK(cuEventCreate(&made, CU_EVENT_DISABLE_TIMING));
  return made;
}

static string order() {
  string lines = sim_order();
  std::replace(lines.begin(), lines.end(), '\n', ';');
  return lines;
}

// Returns once the thread is blocked in the driver.
static std::thread blocked_in(std::function<void()> call) {
  CUcontext current;
  CHECK(cuCtxGetCurrent(&current));
  int before = sim_waiting_threads();
  std::thread thread([=] { CHECK(cuCtxSetCurrent(current)); call(); });
  while (sim_waiting_threads() == before) usleep(100);
  return thread;
}

static string waiting_in(std::function<void()> call) { return blocked_in(call).detach(), "waiting"; }
static void copy_on_default_stream() { CHECK(cuMemcpyDtoH(bytes, CUdeviceptr(bytes), sizeof bytes)); }

// As every captured NCCL collective does.
static string fork_a_capture() {
  CUstream origin = stream(), side = stream();
  CUevent forked = event(), joined = event();
  CUgraph graph;
  LAUNCH("earlier", origin);
  CHECK(cuStreamBeginCapture(origin, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
  CHECK(cuEventRecord(forked, origin) || cuStreamWaitEvent(side, forked, 0));
  int launched = launch_wide("inside", 2, side);
  usleep(20000);
  cuEventRecord(joined, side), cuStreamWaitEvent(origin, joined, 0);
  return to_string(launched) + " " + to_string(cuStreamEndCapture(origin, &graph));
}

static string capture_during_a_copy() {
  CUstream blocking = stream(0);
  CUgraph graph;
  LAUNCH("hang", nullptr);
  std::thread copier = blocked_in(copy_on_default_stream);
  CHECK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_RELAXED));
  sim_release(), copier.join();
  return to_string(cuStreamEndCapture(blocking, &graph));
}

// The launch has reached the driver, but a probe has yet to record its marker.
static string capture_after_a_launch() {
  CUstream blocking = stream(0);
  CUgraph graph;
  LAUNCH("first", nullptr);
  long launches = sim_launches(nullptr);
  sim_answer_late(true);
  std::thread launcher([] { CHECK(cuCtxSetCurrent(context)); LAUNCH("second", nullptr); });
  while (sim_launches(nullptr) == launches) usleep(100);
  usleep(20000);
  CHECK(cuStreamBeginCapture(blocking, CU_STREAM_CAPTURE_MODE_RELAXED));
  launcher.join(), sim_answer_late(false);
  return to_string(cuStreamEndCapture(blocking, &graph));
}

// The last kernel must not come to wait for the one that was queued while the copy blocked.
static string launch_during_a_copy() {
  CUstream first = stream(0), second = stream(0);
  sim_keep_order();
  CHECK(launch_wide("hang", 1, nullptr));
  std::thread copier = blocked_in(copy_on_default_stream);
  CHECK(launch_wide("meanwhile", 2, first));
  sim_release(), copier.join();
  CHECK(launch_wide("afterwards", 3, second));
  return order();
}

// As PyCUDA ends a context. Each takes the address of the one before.
static string detach() {
  for (int round = 0; round < 6; round++) {
    CUcontext other;
    CUdeviceptr memory;
    CHECK(cuCtxCreate(&other, nullptr, 0, round % 2) || cuMemAlloc(&memory, 100));
    LAUNCH("short", nullptr);
    LAUNCH("hang", stream());
    if (round % 3 == 0) CHECK(cuCtxAttach(&other, 0) || cuCtxDetach(other));
    usleep(5000);
    CHECK(cuCtxDetach(other));
  }
  return "done";
}

static string detach_one_of_two() {
  CUcontext other;
  CHECK(cuCtxCreate(&other, nullptr, 0, 1) || cuCtxAttach(&other, 0));
  LAUNCH("hang_attached", stream());
  return to_string(cuCtxDetach(other));
}

static string destroy_under_a_blocked_query() {
  CUcontext other;
  CHECK(cuCtxCreate(&other, nullptr, 0, 1));
  sim_block_queries(true);
  for (int index = 0; index < 3; index++) LAUNCH("short", stream());
  usleep(100000);
  CHECK(cuCtxDestroy(other));
  sim_block_queries(false);
  usleep(100000);
  return "done";
}

static CUgreenCtx green;

// It stays current to this thread, so no other may have it.
static string hang_in_green_context() {
  CUstream own;
  CUcontext converted;
  CHECK(cuGreenCtxCreate(&green, nullptr, 1, 0) || cuCtxFromGreenCtx(&converted, green) || cuCtxSetCurrent(converted));
  CHECK(cuGreenCtxStreamCreate(&own, green, CU_STREAM_NON_BLOCKING, 0));
  LAUNCH("hang_green", own);
  LAUNCH("short", nullptr);
  return "done";
}

static string dependent_launches() {
  static CUstream own = stream();
  sim_keep_order();
  for (unsigned width = 1; width <= 6; width++) CHECK(launch_wide("link", width, own, width % 3 != 1));
  CHECK(cuStreamSynchronize(own));
  return order();
}

static CUstream hang_in_a_chain() {
  CUstream own = stream();
  CHECK(launch_wide("done", 1, own, true) || launch_wide("primary", 1, own) || launch_wide("hang_dependent", 1, own, true));
  return own;
}

// More than a ring holds, and then a launch that depends on none of them.
static string long_chain() {
  CUstream own = stream();
  for (int index = 0; index < 33000; index++) CHECK(launch_wide("link", 1, own, true));
  return to_string(launch_wide("apart", 1, own));
}

static string two_streams() {
  CUstream first = stream(), second = stream();
  sim_keep_order();
  for (unsigned width = 1; width <= 4; width++) CHECK(launch_wide("apart", width, width % 2 ? first : second));
  return order();
}

KEEP void start_the_hang(CUstream on) { LAUNCH("hang_guilty", on); }

KEEP void start_the_fault(CUstream on) {
  LAUNCH("fault_200000us", on);
  LAUNCH("never_ran", on);
}

static string fault() {
  CUstream own = stream();
  start_the_fault(own);
  return to_string(cuStreamSynchronize(own));
}

static string step_for_ever() {
  return waiting_in([own = stream()] {
    for (;;) {
      LAUNCH("step_100000us", own);
      CHECK(cuStreamSynchronize(own));
    }
  });
}

static string sync_one_of_two_gpus() {
  CUcontext other;
  CHECK(cuCtxCreate(&other, nullptr, 0, 1));
  LAUNCH("hang_on_other_gpu", stream());
  CHECK(cuCtxPopCurrent(&other));
  usleep(200000);
  start_the_hang(stream());
  return waiting_in([] { cuCtxSynchronize(); });
}

// The innocent kernel goes on `behind`, after `between`.
static string wait_behind(CUstream ahead, CUstream behind, std::function<void()> between = [] {}) {
  start_the_hang(ahead);
  between();
  LAUNCH("innocent", behind);
  return waiting_in([=] { cuStreamSynchronize(behind); });
}

static string wait_as_a_context() {
  CUstream ahead = stream();
  return wait_behind(ahead, stream(), [=, awaited = event()] { CHECK(cuEventRecord(awaited, ahead) || cuCtxWaitEvent(context, awaited)); });
}

static bool lingers;

int main() {
  const std::map<string, std::function<string()>> cases = {
      {"fork-a-capture", fork_a_capture},
      {"capture-during-a-copy", capture_during_a_copy},
      {"capture-after-a-launch", capture_after_a_launch},
      {"launch-during-a-copy", launch_during_a_copy},
      {"detach", detach},
      {"detach-one-of-two", detach_one_of_two},
      {"destroy-under-a-blocked-query", destroy_under_a_blocked_query},
      {"as-cuda-12", [] { return sim_refuse(1), "done"; }},
      {"refuse-contexts", [] { return sim_refuse(2), "done"; }},
      {"green", hang_in_green_context},
      {"end-green", [] { return cuCtxSetCurrent(context), to_string(cuGreenCtxDestroy(green)); }},
      {"dependent-launches", dependent_launches},
      {"open-chain", [] { return hang_in_a_chain(), "done"; }},
      {"sync-chain", [] { return waiting_in([own = hang_in_a_chain()] { cuStreamSynchronize(own); }); }},
      {"sync-context-of-chain", [] { return hang_in_a_chain(), waiting_in([] { cuCtxSynchronize(); }); }},
      {"long-chain", long_chain},
      {"two-streams", two_streams},
      {"fault", fault},
      {"fault-then-join", [] { return std::cout << fault() << std::endl, std::thread(pause).join(), ""; }},
      {"reset", [] { return to_string(cuDevicePrimaryCtxReset(0)); }},
      {"step", step_for_ever},
      {"block-queries", [] { return sim_block_queries(true), "done"; }},
      {"block-a-release", [] { return sim_block_releases(true), std::thread(cuDevicePrimaryCtxRelease, 0).detach(), "done"; }},
      {"linger-at-exit", []() -> string { lingers = true, exit(0); }},
      {"hang", [] { return waiting_in([own = stream()] { start_the_hang(own), cuStreamSynchronize(own); }); }},
      {"sync-one-of-two-gpus", sync_one_of_two_gpus},
      {"wait-as-a-context", wait_as_a_context},
      {"default-behind-blocking", [] { return wait_behind(stream(0), nullptr); }},
      {"blocking-behind-default", [] { return wait_behind(nullptr, stream(0)); }},
      {"blocking-behind-a-record", [] { return wait_behind(stream(0), stream(0), [] { CHECK(cuEventRecord(event(), nullptr)); }); }},
      {"blocking-behind-a-copy", [] { return wait_behind(stream(0), stream(0), [] { waiting_in(copy_on_default_stream); }); }},
      {"copy-behind-blocking", [] { return start_the_hang(stream(0)), waiting_in(copy_on_default_stream); }},
      {"blocking-beside-blocking", [] { LAUNCH("hang_beside", stream(0)); return usleep(200000), waiting_in([own = stream(0)] { start_the_hang(own), cuStreamSynchronize(own); }); }},
  };
  // Before the first GPU call, so that it runs after the probe's own.
  atexit([] { if (lingers) for (std::cout << "exiting" << std::endl;;) pause(); });
  CHECK(cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
  std::cout << "ready" << std::endl;
  for (string name; std::cin >> name;) std::cout << cases.at(name)() << std::endl;
}
