// A prefetcher (see step_loop.cuh) in which each thread reads only what it fetched itself, so it
// needs no barrier.
#pragma once

#include "cuda/device/common/constants.cuh"
#include "cuda/planner/prefetch_layout.h"

namespace haste::cuda {

// With kThroughL2, inputs are first brought from DRAM to L2, as many steps earlier again.
template <int kSteps, bool kThroughL2 = false>
class Prefetcher {
  static constexpr PrefetchLayout kSlots{kVariant, X::kLanes, kSteps};
  static constexpr int kScaleBytes = kMaxNorms * sizeof(float);

 public:
  // `offset` is in the block's shared memory. What is never fetched reads as zeros.
  HASTE_INLINE Prefetcher(int offset, int warp) {
    const uint32_t slots = shared_address() + offset + warp * kSteps * kSlots.slot_bytes;
    for (int i = lane_index() * 16; i < kSteps * kSlots.slot_bytes; i += kWarp * 16)
      *shared<uint4>(slots + i) = {};
    __syncwarp();
    values_ = pinned(slots + lane_index() * kSlots.value_bytes);
    control_ = pinned(slots + kSlots.control + lane_index() * kNarrowControl);
    scales_ = pinned(slots + kSlots.scales + lane_index() * kScaleBytes);
  }

  HASTE_INLINE void start(const Pass::Constants& fixed, const Route& route, int steps, bool live) {
#pragma unroll 1
    for (int i = 0; i < kSteps; ++i) {
      if (live && i < steps) fetch(fixed, route.first + i * route.stride);
      advance();
    }
  }

  // Near the end there is no later step. Fetching this one again saves a branch.
  HASTE_INLINE void refill(const Pass::Constants& fixed, Position at, Position stride,
                           int left) const {
    fetch(fixed, left > kSteps ? at + kSteps * stride : at);
    const Position later = left > 2 * kSteps ? at + 2 * kSteps * stride : at;
    HASTE_UNROLL
    for (int j = 0; kThroughL2 && j < Pass::kInputs; ++j)
      prefetch_to_l2(Pass::input(fixed, later, j));
  }

  HASTE_INLINE void advance() {
    commit_copies();
    slot_ = slot_ == (kSteps - 1) * kSlots.slot_bytes ? 0 : slot_ + kSlots.slot_bytes;
  }

  HASTE_INLINE StepInputs<Pass> read(const Pass::Constants& fixed, const Place& place) const {
    wait_for_copies<kSteps - 1>();
    StepInputs<Pass> in;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j) in.planes[j] = X::load(value(j));
    if constexpr (kSlots.has_scales) {
      const float2 scales = *shared<float2>(scales_ + slot_);
      in.scales[0] = scales.x, in.scales[1] = scales.y;
    }
    in.control = {fixed.idle};
    if constexpr (kVariant.control_width > 0) {
      const int shift =
          kVariant.control_width > kNarrowControl ? place.unit % kNarrowControl * 8 : 0;
      in.control.flags |= *shared<uint32_t>(control_ + slot_) >> shift;
    }
    return in;
  }

 private:
  HASTE_INLINE void fetch(const Pass::Constants& fixed, Position at) const {
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j)
      copy_async<kSlots.value_bytes>(value(j), Pass::input(fixed, at, j));
    if constexpr (kSlots.has_scales)
      copy_async<kScaleBytes>(shared(scales_ + slot_), fixed.scales_at(at));
    if constexpr (kVariant.control_width > 0)
      copy_async<kNarrowControl>(shared(control_ + slot_), fixed.control_at(at));
  }

  HASTE_INLINE T* value(int j) const {
    return shared<T>(values_ + slot_ + j * kWarp * kSlots.value_bytes);
  }

  uint32_t values_, scales_, control_;  // this thread's addresses in the first slot
  int slot_ = 0;                        // the offset of the current one
};

}  // namespace haste::cuda
