// The simulated driver's own controls, and what the programs that use it share.

#define CUDA_ENABLE_DEPRECATED
#include <cuda.h>

#include <cstdio>
#include <cstdlib>

extern "C" {
void sim_release();
void sim_block_queries(bool);
void sim_block_releases(bool);
void sim_answer_late(bool);
void sim_refuse(int level);
void sim_keep_order();
const char *sim_order();
int sim_waiting_threads();
long sim_launches(CUstream);
long sim_calls_of_this_thread();
CUfunction sim_function(const char *name, bool is_kernel);
}

#define CHECK(call) do { if (int result = (call)) fprintf(stderr, "%s: %d\n", #call, result), abort(); } while (0)
#define KEEP extern "C" __attribute__((noinline))

inline CUfunction function(const char *name) {
  CUfunction found;
  CHECK(cuModuleGetFunction(&found, nullptr, name));
  return found;
}

#define LAUNCH(name, stream) CHECK(cuLaunchKernel(function(name), 1, 1, 1, 1, 1, 1, 0, stream, nullptr, nullptr))

// sim_order tells kernels apart by `width`.
inline CUresult launch_wide(const char *name, unsigned width, CUstream stream, bool is_dependent = false) {
  CUlaunchAttribute attributes[] = {{.id = CU_LAUNCH_ATTRIBUTE_PRIORITY}, {.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION}};
  attributes[0].value.priority = 1, attributes[1].value.programmaticStreamSerializationAllowed = is_dependent;
  CUlaunchConfig config = {width, 1, 1, 1, 1, 1, 0, stream, attributes, 2};
  return cuLaunchKernelEx(&config, sim_function(name, false), nullptr, nullptr);
}
