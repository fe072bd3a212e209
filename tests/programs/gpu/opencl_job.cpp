// An OpenCL program that does what each line of its input says, and answers with one line.

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <thread>
#include <vector>

#define CHECK(call) do { if (int result = (call)) fprintf(stderr, "%s: %d\n", #call, result), abort(); } while (0)
#define KEEP extern "C" __attribute__((noinline))

static const char *SOURCE =
    "kernel void increment(global int *total) { if (!get_global_id(0) && !get_global_id(1)) atomic_inc(total); }"
    "kernel void wait_for_flag(volatile global int *flag) { while (!*flag) {} }";
static cl_device_id device;
static cl_context context;
static cl_program program;
static cl_command_queue queues[3];
static cl_mem total;
static volatile int *flag;
static std::atomic<long> held;

template <class Work> static void in_threads(int count, Work work) {
  std::vector<std::thread> threads;
  for (int index = 0; index < count; index++) threads.emplace_back(work, index);
  for (auto &thread : threads) thread.join();
}

// Each launch has a grid of its own.
KEEP void launch_many(int thread, int count) {
  cl_kernel kernel = clCreateKernel(program, "increment", nullptr);
  CHECK(clSetKernelArg(kernel, 0, sizeof total, &total));
  for (int index = 0; index < count; index++) {
    size_t items[] = {size_t(thread + 1), size_t(index + 1)}, group[] = {1, 1};
    cl_event event;
    CHECK(clEnqueueNDRangeKernel(queues[index % 3], kernel, 2, nullptr, items, group, 0, nullptr, index % 2 ? &event : nullptr));
    if (index % 2) CHECK(clReleaseEvent(event));
  }
  CHECK(clReleaseKernel(kernel));
}

static long launch(int threads, int count) {
  int value = 0;
  CHECK(clEnqueueWriteBuffer(queues[0], total, true, 0, sizeof value, &value, 0, nullptr, nullptr));
  in_threads(threads, [=](int thread) { launch_many(thread, count); });
  for (cl_command_queue queue : queues) CHECK(clFinish(queue));
  CHECK(clEnqueueReadBuffer(queues[0], total, true, 0, sizeof value, &value, 0, nullptr, nullptr));
  return value;
}

KEEP void start_the_hang() {
  size_t one = 1;
  cl_kernel kernel = clCreateKernel(program, "wait_for_flag", nullptr);
  *flag = 0;
  CHECK(clSetKernelArgSVMPointer(kernel, 0, (void *)flag));
  CHECK(clEnqueueNDRangeKernel(queues[0], kernel, 1, nullptr, &one, nullptr, 0, nullptr, nullptr));
  CHECK(clReleaseKernel(kernel));
}

// What the program can learn of its queues and events, and the errors of wrong calls.
static std::string assorted() {
  std::string results;
  auto note = [&](long result) { results += std::to_string(result) + " "; };
  cl_queue_properties lists[][3] = {{0}, {CL_QUEUE_PROPERTIES, 0, 0}, {CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0}};
  cl_command_queue all[] = {queues[0], queues[1], queues[2], nullptr, nullptr, nullptr};
  for (int index = 0; index < 3; index++) all[3 + index] = clCreateCommandQueueWithProperties(context, device, lists[index], nullptr);
  for (cl_command_queue queue : all) {
    cl_ulong values[4] = {}, time;
    size_t size = 99;
    cl_event event;
    note(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES, sizeof *values, values, nullptr)), note(values[0]);
    note(clGetCommandQueueInfo(queue, CL_QUEUE_PROPERTIES_ARRAY, sizeof values, values, &size)), note(size), note(values[1]);
    note(clEnqueueReadBuffer(queue, total, true, 0, 4, values, 0, nullptr, &event));
    note(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof time, &time, nullptr));
    note(clReleaseEvent(event));
    note(clEnqueueReadBuffer(queue, total, true, 0, 4000, values, 0, nullptr, nullptr));
  }
  for (int index = 3; index < 6; index++) note(clReleaseCommandQueue(all[index]));
  int status = 1;
  void *mapped = clEnqueueMapBuffer(queues[0], total, true, CL_MAP_READ, 0, 4, 0, nullptr, nullptr, &status);
  note(status), note(clEnqueueUnmapMemObject(queues[0], total, mapped, 0, nullptr, nullptr));
  note(!clCreateBuffer(context, 0, 0, nullptr, &status)), note(status);
  note(!clCreateCommandQueue(context, device, 1 << 20, &status)), note(status);
  note(clEnqueueNDRangeKernel(queues[0], clCreateKernel(program, "increment", nullptr), 0, 0, 0, 0, 0, 0, 0));
  note(clFinish(nullptr)), note(clWaitForEvents(0, nullptr)), note(clFinish(queues[0]));
  return results;
}

struct Held { int kind; void *handle; size_t bytes; };

KEEP Held take(int kind, size_t bytes) {
  void *handle = kind ? clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0) : clCreateBuffer(context, 0, bytes, nullptr, nullptr);
  CHECK(!handle);
  held += bytes;
  return {kind, handle, bytes};
}

static void give_back(Held memory) {
  if (memory.kind == 0) CHECK(clRetainMemObject(cl_mem(memory.handle)) || clReleaseMemObject(cl_mem(memory.handle)) || clReleaseMemObject(cl_mem(memory.handle)));
  if (memory.kind == 1) clSVMFree(context, memory.handle);
  if (memory.kind == 2) CHECK(clEnqueueSVMFree(queues[0], 1, &memory.handle, nullptr, nullptr, 0, nullptr, nullptr));
  held -= memory.bytes;
}

static void churn(int thread, int count) {
  std::mt19937 random(thread);
  std::vector<Held> mine;
  for (int index = 0; index < count; index++) {
    if (mine.empty() || random() % 5 < 3) {
      mine.push_back(take(random() % 3, 1 + random() % 5000));
    } else {
      std::swap(mine[random() % mine.size()], mine.back());
      give_back(mine.back()), mine.pop_back();
    }
  }
  CHECK(clFinish(queues[0]));
}

static long obey(std::string command, int a, int b) {
  int status;
  if (command == "launch") return launch(a, b);
  if (command == "too-much") return clCreateBuffer(context, 0, 1ull << 50, nullptr, &status), status;
  if (command == "hang") start_the_hang();
  else if (command == "release") *flag = 1;
  else if (command == "sync") CHECK(clFinish(queues[a]));
  else if (command == "churn") in_threads(a, [=](int thread) { churn(thread, b); });
  else abort();
  return held;
}

int main() {
  cl_platform_id platform;
  CHECK(clGetPlatformIDs(1, &platform, nullptr) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
  context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  program = clCreateProgramWithSource(context, 1, &SOURCE, nullptr, nullptr);
  CHECK(clBuildProgram(program, 0, nullptr, "", nullptr, nullptr));
  queues[0] = clCreateCommandQueueWithProperties(context, device, nullptr, nullptr);
  queues[1] = clCreateCommandQueue(context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, nullptr);
  queues[2] = clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, nullptr);
  total = cl_mem(take(0, 64).handle);
  flag = static_cast<int *>(take(1, 64).handle);
  std::thread([] { pthread_setname_np(pthread_self(), "own"); pause(); }).detach();
  setlinebuf(stdout);
  puts("ready");
  char line[100], command[100];
  for (int a = 0, b = 0; fgets(line, sizeof line, stdin) && sscanf(line, "%99s %d %d", command, &a, &b) > 0;) {
    if (!strcmp(command, "assorted")) puts(assorted().c_str());
    else printf("%ld\n", obey(command, a, b));
  }
}
