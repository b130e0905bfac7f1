// Runs fixtures on a GPU. NVRTC must be where the dynamic loader finds it, as in LD_LIBRARY_PATH.
#pragma once

#include <mutex>

#include "cuda/runtime/run.h"
#include "fixture.h"

namespace haste::testing {

// The driver's functions that only these programs need.
struct MoreDriver {
  const cuda::SharedLibrary& library = cuda::driver().library;
  int (*cuMemAlloc)(void**, size_t) = library["cuMemAlloc_v2"];
  int (*cuMemFree)(void*) = library["cuMemFree_v2"];
  int (*cuMemcpy)(void*, const void*, size_t) = library["cuMemcpy"];
  int (*cuStreamCreate)(cuda::Stream*, unsigned) = library["cuStreamCreate"];
  int (*cuStreamDestroy)(cuda::Stream) = library["cuStreamDestroy_v2"];
  int (*cuEventCreate)(void**, unsigned) = library["cuEventCreate"];
  int (*cuEventDestroy)(void*) = library["cuEventDestroy_v2"];
  int (*cuEventRecord)(void*, cuda::Stream) = library["cuEventRecord"];
  int (*cuEventSynchronize)(void*) = library["cuEventSynchronize"];
  int (*cuEventElapsedTime)(float*, void*, void*) = library["cuEventElapsedTime"];
};

// Gives one thread at a time the use of the GPU.
class GpuTurn {
 public:
  explicit GpuTurn(const cuda::Device& device) : context_(device.handle) {}

 private:
  static inline std::mutex mutex_;
  std::lock_guard<std::mutex> lock_{mutex_};
  cuda::ContextScope context_;
};

// A copy of a fixture in the GPU's memory, with a stream of its own.
class OnDevice {
 public:
  // Without `poison`, outputs and the workspace stay unwritten, for a checker that tracks that.
  OnDevice(Fixture& fixture, bool poison) : call_(fixture.call()), fixture_(fixture) {
    cuda::check(api_.cuStreamCreate(&stream_, 0), "create a stream");
    for (const auto& [name, array] : fixture.arrays) {
      array.pointer(call_) = allocate(array.bytes.size());
      if (poison || !array.output)
        copy(array.pointer(call_), array.bytes.data(), array.bytes.size());
    }
    call_.workspace = allocate(call_.workspace_bytes = cuda::workspace_bytes(call_));
    if (poison) {
      cuda::check(
          cuda::driver().cuMemsetD8Async(call_.workspace, 0xff, call_.workspace_bytes, stream_),
          "fill");
    }
  }

  ~OnDevice() {
    for (void* block : blocks_) api_.cuMemFree(block);
    api_.cuStreamDestroy(stream_);
  }

  void run(const cuda::LoadedPass& pass) const { pass.run(call_, stream_); }

  // The least time of a few runs. They are all enqueued first, so the GPU need not wait for the
  // host.
  double microseconds(const cuda::LoadedPass& pass) const {
    void* events[5];
    for (void*& event : events) cuda::check(api_.cuEventCreate(&event, 0), "create an event");
    for (void* event : events) run(pass), api_.cuEventRecord(event, stream_);
    cuda::check(api_.cuEventSynchronize(std::end(events)[-1]), "run the kernel");
    float least = 1e9;
    for (size_t i = 1; i < std::size(events); ++i) {
      float milliseconds;
      api_.cuEventElapsedTime(&milliseconds, events[i - 1], events[i]);
      least = std::min(least, milliseconds);
    }
    for (void* event : events) api_.cuEventDestroy(event);
    return 1000 * least;
  }

  void fetch_outputs() {
    for (auto& [name, array] : fixture_.arrays) {
      if (array.output) copy(array.bytes.data(), array.pointer(call_), array.bytes.size());
    }
  }

 private:
  void* allocate(size_t bytes) {
    if (bytes == 0) return nullptr;
    cuda::check(api_.cuMemAlloc(&blocks_.emplace_back(), bytes), "allocate");
    return blocks_.back();
  }

  void copy(void* to, const void* from, size_t bytes) const {
    if (bytes) cuda::check(api_.cuMemcpy(to, from, bytes), "copy");
  }

  MoreDriver api_;
  Call call_;
  Fixture& fixture_;
  cuda::Stream stream_;
  std::vector<void*> blocks_;
};

}  // namespace haste::testing
