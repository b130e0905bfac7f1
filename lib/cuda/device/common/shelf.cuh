// How a thread that is short of registers avoids most spills. A few loads from local memory can add
// a tenth to a step, probably because they queue behind those of the inputs.
//
// Between steps, a shelf in shared memory keeps the cell's vectors or, backward, their gradients.
// The thread also finds its addresses anew at each step. walk.cuh has the order of events.
#pragma once

#include "core/pass.h"
#include "cuda/device/common/prefetcher.cuh"
#include "cuda/device/ptx/ptx.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

// For a loop that has fewer registers than an equal share. Those that are not lean all spill. But a
// lone vector frees little, and in the lightest forward kernel their shelves make ptxas spill in
// the lean loop of a grid.
template <class Pass>
constexpr bool needs_shelf(Family family, bool lean) {
  const int burdens = (Pass::X::kLanes > kNarrowLanes) + (sizeof(typename Pass::T) > 2);
  if (!lean) return Pass::Cell::kVectors > 1 && (Pass::kBackward || burdens > 0);
  return family == Family::kGrid || burdens + (family == Family::kCluster) >= 2;
}

// Without kUsed, it does nothing.
template <class Pass, bool kUsed>
class Shelf {
  using X = typename Pass::X;
  using Constants = typename Pass::Constants;
  using Carry = typename Pass::Carry;
  static constexpr int kPlanes = kUsed ? Pass::Cell::kVectors : 0;
  static_assert(!kUsed || Pass::Cell::kNorms == 0, "a norm reads its gains backward too");

 public:
  Shelf() = default;

  // `offset` is in the block's shared memory.
  HASTE_DEVICE Shelf(int offset, int warp) {
    const int index = warp * kPlanes * kWarp + lane_index();
    if (kUsed) address_ = pinned(shared_address(shared_memory()) + offset + index * int(sizeof(X)));
  }

  HASTE_DEVICE void start(const Constants& fixed) const {
    static_for<kPlanes>(
        [&](int j) { (Pass::kBackward ? X(0) : fixed.vectors[j]).store(plane(j)); });
  }

  HASTE_DEVICE void open_step(Constants& fixed, Carry& carry) const {
    static_for<kPlanes>([&](int j) {
      if constexpr (Pass::kBackward) {
        carry.vectors[j] = X(-0.0f);  // adding to which takes no instruction
      } else {
        fixed.vectors[j] = X::load(plane(j));
      }
    });
  }

  // `step` is any number that changes with the step.
  HASTE_DEVICE void close_step(const Call& call, const Place& place, int step, Constants& fixed,
                               const Carry& carry) const {
    if constexpr (Pass::kBackward)
      static_for<kPlanes>([&](int j) { (X::load(plane(j)) + carry.vectors[j]).store(plane(j)); });
    if constexpr (kUsed) {
      Pass::locate(call, anew(place.unit, step), fixed);
      fixed.control = control_word(fixed.control);
    }
  }

  HASTE_DEVICE void end(Carry& carry) const {
    if constexpr (Pass::kBackward)
      static_for<kPlanes>([&](int j) { carry.vectors[j] = X::load(plane(j)); });
  }

 private:
  HASTE_DEVICE float* plane(int j) const { return shared<float>(address_ + j * kWarp * sizeof(X)); }

  uint32_t address_;
};

}  // namespace haste::cuda
