// The inputs of a thread's next steps, fetched ahead into shared memory. Each thread reads only
// what it fetched itself. walk.cuh has the interface.
#pragma once

#include "core/pass.h"
#include "cuda/device/ptx/ptx.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

// Control is fetched by whole words, so fixed.control must be rounded down to one.
HASTE_DEVICE const uint8_t* control_word(const uint8_t* control) {
  return reinterpret_cast<const uint8_t*>(reinterpret_cast<uintptr_t>(control) &
                                          -uintptr_t{kNarrowControl});
}

template <class Pass, int kAhead>
class Prefetcher {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Constants = typename Pass::Constants;
  static constexpr int kValueBytes = sizeof(T) * X::kLanes, kScaleBytes = kMaxNorms * sizeof(float);
  static constexpr bool kScales = Pass::kBackward && Pass::Cell::kNorms > 0;
  static constexpr int kSlotBytes = ring_slot_bytes(Pass::kInputs, kValueBytes, kScales);

 public:
  // `offset` is in the block's shared memory. What is never fetched reads as zeros.
  HASTE_DEVICE Prefetcher(int offset, int warp) {
    const uint32_t slots = shared_address(shared_memory()) + offset + warp * kAhead * kSlotBytes;
    for (int i = lane_index() * 4; i < kAhead * kSlotBytes; i += kWarp * 4)
      *shared<int>(slots + i) = 0;
    __syncwarp();
    values_ = pinned(slots + lane_index() * kValueBytes);
    control_ = pinned(slots + kSlotBytes - (kWarp - lane_index()) * kNarrowControl);
    scales_ = slots + kWarp * Pass::kInputs * kValueBytes + lane_index() * kScaleBytes;
  }

  HASTE_DEVICE void start(const Constants& fixed, const Route& route, int steps, bool live) {
#pragma unroll 1
    for (int i = 0; i < kAhead; ++i) {
      if (live && i < steps) fetch(fixed, route.first + i * route.stride);
      turn();
    }
  }

  // The last few fetches are of no use, and only stay within the buffers.
  HASTE_DEVICE void refill(const Constants& fixed, Position at, Position stride, int left) const {
    fetch(fixed, left > kAhead ? at + kAhead * stride : at);
  }

  HASTE_DEVICE void turn() {
    commit_copies();
    slot_ = slot_ == (kAhead - 1) * kSlotBytes ? 0 : slot_ + kSlotBytes;
  }

  HASTE_DEVICE StepInputs<Pass> read(const Constants& fixed, const Place& place) const {
    await_copies<kAhead - 1>();
    StepInputs<Pass> in;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j) in.planes[j] = X::load(value(j));
    if constexpr (kScales) {
      const float2 scales = *shared<float2>(scales_ + slot_);
      in.scales[0] = scales.x, in.scales[1] = scales.y;
    }
    const int shift = X::kLanes < kNarrowControl ? 8 * (place.unit & X::kLanes) : 0;
    in.control = {*shared<uint32_t>(control_ + slot_) >> shift | fixed.idle};
    return in;
  }

 private:
  HASTE_DEVICE void fetch(const Constants& fixed, Position at) const {
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j)
      copy_async<kValueBytes>(value(j), Pass::input(fixed, at, j));
    if constexpr (kScales) copy_async<kScaleBytes>(shared(scales_ + slot_), fixed.scales_at(at));
    copy_async<kNarrowControl>(shared(control_ + slot_), fixed.control_at(at), fixed.control_width);
  }

  HASTE_DEVICE T* value(int j) const {
    return shared<T>(values_ + slot_ + j * kWarp * kValueBytes);
  }

  uint32_t values_, scales_, control_;
  int slot_ = 0;  // its offset
};

}  // namespace haste::cuda
