// Compiling a kernel takes far longer than running it, so the programs here use every core.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

namespace haste::testing {

// Calls f(i) for each i below `count`.
template <class F>
void parallel_for(int count, F f) {
  std::atomic<int> next = 0;
  std::vector<std::thread> threads;
  for (unsigned i = 0; i < std::thread::hardware_concurrency(); ++i) {
    threads.emplace_back([&] {
      for (int index; (index = next++) < count;) f(index);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

}  // namespace haste::testing
