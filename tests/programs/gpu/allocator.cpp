// Drives PyTorch's real CUDA caching allocator, and answers each line with the allocator's own counters.

#include <c10/cuda/CUDACachingAllocator.h>

#include <iostream>
#include <random>
#include <thread>

namespace allocator = c10::cuda::CUDACachingAllocator;

#ifdef HIDE_HOOK
// The program's own definition wins over the probe's, which is how a PyTorch without the hook would look.
void c10::reportMemoryUsageToProfiler(void *, int64_t, size_t, size_t, Device) {}
#endif

extern "C" __attribute__((noinline)) void churn(int seed, std::vector<void *> &held) {
  std::mt19937 random(seed);
  for (int index = 0; index < 60; index++) {
    if (held.empty() || random() % 5 < 3) {
      held.push_back(allocator::raw_alloc(1 + random() % (random() % 4 ? 300000 : 9000000)));
    } else {
      std::swap(held[random() % held.size()], held.back());
      allocator::raw_delete(held.back()), held.pop_back();
    }
  }
}

int main() {
  allocator::init(1);
  allocator::raw_delete(allocator::raw_alloc(1));
  std::vector<void *> held[8];
  int seed = 0;
  std::cout << "ready" << std::endl;
  for (std::string line; std::getline(std::cin, line);) {
    if (line == "too-much") {
      try {
        allocator::raw_alloc(1ull << 40);
      } catch (const c10::OutOfMemoryError &) {
        std::cout << "out of memory" << std::endl;
      }
      continue;
    }
    std::vector<std::thread> threads;
    for (auto &mine : held) threads.emplace_back(churn, seed++, std::ref(mine));
    for (auto &thread : threads) thread.join();
    auto stats = allocator::getDeviceStats(0);
    size_t gap = 0;
    for (auto &segment : allocator::snapshot().segments)
      for (auto &block : segment.blocks) gap = std::max(gap, block.allocated ? 0 : block.size);
    std::cout << "{\"allocated\":" << stats.allocated_bytes[0].current << ",\"peak\":" << stats.allocated_bytes[0].peak
              << ",\"reserved\":" << stats.reserved_bytes[0].current << ",\"tensors\":" << stats.allocation[0].current
              << ",\"segments\":" << stats.segment[0].current << ",\"largest_gap\":" << gap << "}" << std::endl;
  }
}
