// The prefetcher (see step_loop.cuh) of a direct block. Its threads fetch the inputs together, in
// whole vectors, and the step's barrier hands them over.
//
// A slot is [sequence][plane], and the last plane holds the control bytes.
#pragma once

#include "cuda/device/direct/layout.cuh"

namespace haste::cuda {

class DirectPrefetcher {
  static constexpr int kSteps = kLayout.kPrefetchedSteps, kRowBytes = kLayout.input_row_bytes;
  static constexpr int kSlotBytes = kPlan.rows * kRowBytes;
  static constexpr int kPlaneBytes = kLayout.depth * kChunk * sizeof(T);
  static constexpr int kControl = Pass::kInputs * kPlaneBytes;  // its offset in a row
  static constexpr int kVectorValues = 16 / sizeof(T), kPlaneVectors = kWidth / kVectorValues;
  static constexpr int kControlWords = kVariant.control_width / kNarrowControl;  // of a row
  // Each thread copies this many vectors of values, and then a word of control bytes if any.
  static constexpr int kVectors =
      ceil_div(kPlan.rows * Pass::kInputs * kPlaneVectors, +kLayout.threads);
  static constexpr int kCopies = kVectors + (kControlWords > 0);

 public:
  // `place` is this thread's.
  HASTE_INLINE DirectPrefetcher(const Team& team, const Place& place) {
    const uint32_t memory = shared_address() + kLayout.inputs;
    const uint32_t own = memory + (place.sequence - team.place(0, 0, 0).sequence) * kRowBytes;
    values_ = pinned(own + place.unit * int(sizeof(T)));
    control_ = pinned(own + kControl + (kControlWords > 1) * place.unit);

    const auto copy = [&](int row, int unit, int offset, auto source) {
      const Place from = team.place(0, row, unit);
      const Pass::Constants fixed = Pass::constants(team.call, from, false);
      const Route route(team.call, from);
      const auto address = [&](Position at) {
        return reinterpret_cast<int64_t>(source(fixed, at));
      };
      const int64_t stride = (address(1) - address(0)) * int32_t(route.stride);
      return Copy{pinned(address(route.first)), pinned(stride),
                  pinned(row < team.live_rows(0) ? memory + row * kRowBytes + offset : 0)};
    };
    HASTE_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int index = i * kLayout.threads + threadIdx.x, plane = index / kPlaneVectors;
      const int j = plane % Pass::kInputs, unit = index % kPlaneVectors * kVectorValues;
      copies_[i] = copy(
          plane / Pass::kInputs, unit, j * kPlaneBytes + unit * sizeof(T),
          [&](const Pass::Constants& fixed, Position at) { return Pass::input(fixed, at, j); });
    }
    if constexpr (kControlWords > 0) {
      constexpr int kWords = larger(kControlWords, 1);
      const int unit = threadIdx.x % kWords * kNarrowControl;
      copies_[kCopies - 1] =
          copy(threadIdx.x / kWords, unit, kControl + unit,
               [](const Pass::Constants& fixed, Position at) { return fixed.control_at(at); });
    }
  }

  HASTE_INLINE void start(const Pass::Constants& fixed, const Route&, int steps, bool) {
#pragma unroll 1
    for (int i = 0; i < kSteps; ++i) fetch(i < steps);
    wait_for_copies<kSteps - 2>();
    __syncthreads();
    load(fixed);
  }

  HASTE_INLINE StepInputs<Pass> read(const Pass::Constants&, const Place&) const { return next_; }

  HASTE_INLINE void refill(const Pass::Constants& fixed, Position, Position, int left) {
    fetch(left > kSteps);
    load(fixed);
  }

  // What is read after the next barrier must have arrived before it.
  HASTE_INLINE void advance() const { wait_for_copies<kSteps - 2>(); }

 private:
  struct Copy {
    int64_t from, stride;
    uint32_t to;  // in the first slot, or 0 if this thread has nothing to copy
  };

  // Fills the current slot, and moves on to the next.
  HASTE_INLINE void fetch(bool exists) {
    static_for<kCopies>([&](auto i) {
      Copy& copy = copies_[i];
      constexpr int kBytes = decltype(i)::value == kVectors ? kNarrowControl : 16;
      copy_async<kBytes>(shared(copy.to + slot_), reinterpret_cast<const void*>(copy.from),
                         exists && copy.to);
      copy.from += copy.stride;
    });
    commit_copies();
    slot_ = slot_ == (kSteps - 1) * kSlotBytes ? 0 : slot_ + kSlotBytes;
  }

  HASTE_INLINE void load(const Pass::Constants& fixed) {
    using Flags = std::conditional_t<X::kLanes == 1, uint8_t, uint16_t>;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j)
      next_.planes[j] = X::load(shared<T>(values_ + slot_ + j * kPlaneBytes));
    next_.control = {(kControlWords ? *shared<Flags>(control_ + slot_) : 0) | fixed.idle};
  }

  Copy copies_[kCopies];
  StepInputs<Pass> next_;
  uint32_t values_, control_;  // this thread's addresses in the first slot
  int slot_ = 0;               // the offset of the current one
};

}  // namespace haste::cuda
