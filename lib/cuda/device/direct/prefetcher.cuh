// The inputs of a direct block's next steps. Its threads fetch them together, in whole vectors, and
// the step's barrier hands them over. walk.cuh has the interface.
//
// A slot is [sequence][plane], and the last plane holds the control bytes.
#pragma once

#include "cuda/device/common/team.cuh"

namespace haste::cuda {

template <class Pass, int kDepth>
class DirectPrefetcher {
  using T = typename Pass::T;
  using X = typename Pass::X;
  using Constants = typename Pass::Constants;
  static constexpr int kRows = direct_rows(X::kLanes), kVectorValues = 16 / sizeof(T);
  static constexpr int kPlaneBytes = kDepth * kPiece * sizeof(T),
                       kControl = Pass::kInputs * kPlaneBytes;
  static constexpr int kRowBytes = direct_input_bytes(Pass::kInputs, kDepth, sizeof(T));
  static constexpr int kSlotBytes = kRows * kRowBytes;
  static constexpr int kCopies = ceil_div(kRows * Pass::kInputs * kSlab, kVectorValues* kWarp);

 public:
  // `place` is this thread's.
  HASTE_DEVICE DirectPrefetcher(const Team& team, const Place& place) {
    const Call& call = team.call;
    const uint32_t memory = shared_address(shared_memory()) + team.plan.layout.ring;
    const uint32_t own = memory + (place.sequence - team.place(0, 0, 0).sequence) * kRowBytes;
    values_ = pinned(own + place.unit * int(sizeof(T)));
    control_ = pinned(own + kControl + (call.control_width > kNarrowControl) * place.unit);
    control_mask_ = uniform(call.control_width ? ~0u : 0);

    const auto copy = [&](int row, int unit, int offset, auto source) {
      const Place from = team.place(0, row, unit);
      const Constants fixed = Pass::constants(call, from, false);
      const Route route(call, from);
      const auto address = [&](Position at) {
        return reinterpret_cast<int64_t>(source(fixed, at));
      };
      const int64_t stride = (address(1) - address(0)) * int32_t(route.stride);
      return Copy{pinned(address(route.first)), pinned(stride),
                  pinned(row < team.live_rows(0) ? memory + row * kRowBytes + offset : 0)};
    };
    const int vectors = call.width / kVectorValues;
    HASTE_UNROLL
    for (int i = 0; i < kCopies; ++i) {
      const int index = i * blockDim.x + threadIdx.x, plane = index / vectors;
      const int j = plane % Pass::kInputs, unit = index % vectors * kVectorValues;
      copies_[i] =
          copy(plane / Pass::kInputs, unit, j * kPlaneBytes + unit * sizeof(T),
               [&](const Constants& fixed, Position at) { return Pass::input(fixed, at, j); });
    }
    const int words = call.control_width / kNarrowControl;
    const int unit = threadIdx.x % max(words, 1) * kNarrowControl;
    copies_[kCopies] =
        copy(words ? threadIdx.x / words : kRows, unit, kControl + unit,
             [](const Constants& fixed, Position at) { return fixed.control_at(at); });
  }

  HASTE_DEVICE void start(const Constants& fixed, const Route&, int steps, bool) {
#pragma unroll 1
    for (int i = 0; i < kDirectAhead; ++i) fetch(i < steps);
    await_copies<kDirectAhead - 2>();
    __syncthreads();
    load(fixed);
  }

  HASTE_DEVICE StepInputs<Pass> read(const Constants&, const Place&) const { return next_; }

  HASTE_DEVICE void refill(const Constants& fixed, Position, Position, int left) {
    fetch(left > kDirectAhead);
    load(fixed);
  }

  // What is read after the next barrier must have arrived before it.
  HASTE_DEVICE void turn() const { await_copies<kDirectAhead - 2>(); }

 private:
  struct Copy {
    int64_t from, stride;
    uint32_t to;  // in the first slot, or 0 if this thread has nothing to copy
  };

  // Fills the current slot, and moves on to the next.
  HASTE_DEVICE void fetch(bool exists) {
    static_for<kCopies + 1>([&](auto i) {
      Copy& copy = copies_[i];
      constexpr int kBytes = decltype(i)::value == kCopies ? kNarrowControl : 16;
      copy_async<kBytes>(shared(copy.to + slot_), reinterpret_cast<const void*>(copy.from),
                         exists && copy.to);
      copy.from += copy.stride;
    });
    commit_copies();
    slot_ = slot_ == (kDirectAhead - 1) * kSlotBytes ? 0 : slot_ + kSlotBytes;
  }

  HASTE_DEVICE void load(const Constants& fixed) {
    using Flags = std::conditional_t<X::kLanes == 1, uint8_t, uint16_t>;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j)
      next_.planes[j] = X::load(shared<T>(values_ + slot_ + j * kPlaneBytes));
    next_.control = {(*shared<Flags>(control_ + slot_) & control_mask_) | fixed.idle};
  }

  Copy copies_[kCopies + 1];  // the last is of control bytes
  StepInputs<Pass> next_;
  uint32_t values_, control_, control_mask_;
  int slot_ = 0;  // its offset
};

}  // namespace haste::cuda
