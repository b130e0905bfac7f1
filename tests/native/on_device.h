// A copy of a fixture in a GPU's memory.
#pragma once

#include "cuda/runtime/kernels.h"
#include "cuda/runtime/run.h"
#include "fixture.h"

namespace haste::testing {

class OnDevice {
 public:
  Call call;

  // Without `poison`, outputs and the workspace stay unwritten, for a checker that tracks that.
  OnDevice(Fixture& fixture, bool poison) : call(fixture.call()), fixture_(fixture) {
    for (const auto& [name, array] : fixture.arrays) {
      array.pointer(call) = allocate(array.bytes.size());
      if (poison || !array.output)
        copy(array.pointer(call), array.bytes.data(), array.bytes.size());
    }
    call.workspace = allocate(call.workspace_bytes = cuda::workspace_bytes(call));
    if (poison) cuda::check(cudaMemset(call.workspace, -1, call.workspace_bytes), "fill");
  }

  ~OnDevice() {
    for (void* block : blocks_) cudaFree(block);
  }

  void fetch_outputs() {
    for (auto& [name, array] : fixture_.arrays) {
      if (array.output) copy(array.bytes.data(), array.pointer(call), array.bytes.size());
    }
  }

 private:
  void* allocate(size_t bytes) {
    cuda::check(cudaMalloc(&blocks_.emplace_back(), bytes), "allocate");
    return blocks_.back();
  }

  static void copy(void* to, const void* from, size_t bytes) {
    cuda::check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "copy");
  }

  Fixture& fixture_;
  std::vector<void*> blocks_;
};

}  // namespace haste::testing
