// A thread's loop over the steps of a pass, with its carry in registers and its inputs fetched
// ahead into shared memory. See core/pass.h for the order of events.
#pragma once

#include "core/pass.h"
#include "cuda/plan.h"
#include "cuda/ptx.cuh"

namespace haste::cuda {

// The inputs of the next kAhead steps. Each thread reads only what it fetched itself.
template <class Pass, int kAhead>
class InputRing {
  using T = typename Pass::T;
  using X = typename Pass::X;
  static constexpr int kValueBytes = sizeof(T) * X::kLanes, kScaleBytes = kMaxNorms * sizeof(float);
  static constexpr bool kScales = Pass::kBackward && Pass::Cell::kNorms > 0;
  static constexpr int kSlotBytes = ring_slot_bytes(Pass::kInputs, kValueBytes, kScales);

 public:
  // `offset` is in the block's shared memory. What is never fetched reads as zeros.
  HASTE_DEVICE InputRing(int offset, int warp) {
    const uint32_t slots = shared_address(shared_memory()) + offset + warp * kAhead * kSlotBytes;
    for (int i = lane_index() * 4; i < kAhead * kSlotBytes; i += kWarp * 4)
      *shared<int>(slots + i) = 0;
    __syncwarp();
    values_ = pinned(slots + lane_index() * kValueBytes);
    control_ = pinned(slots + kSlotBytes - (kWarp - lane_index()) * kNarrowControl);
    scales_ = slots + kWarp * Pass::kInputs * kValueBytes + lane_index() * kScaleBytes;
  }

  // A slot is known by its offset.
  static HASTE_DEVICE int after(int slot) {
    return slot == (kAhead - 1) * kSlotBytes ? 0 : slot + kSlotBytes;
  }

  // Control is fetched by whole words, so fixed.control must be rounded down to one.
  HASTE_DEVICE void fetch(const typename Pass::Constants& fixed, Position at, int slot) const {
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j)
      copy_async<kValueBytes>(value(slot, j), Pass::input(fixed, at, j));
    if constexpr (kScales) copy_async<kScaleBytes>(shared(scales_ + slot), fixed.scales_at(at));
    copy_async<kNarrowControl>(shared(control_ + slot), fixed.control_at(at), fixed.control_width);
  }

  HASTE_DEVICE StepInputs<Pass> read(const typename Pass::Constants& fixed, const Place& place,
                                     int slot) const {
    StepInputs<Pass> in;
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j) in.planes[j] = X::load(value(slot, j));
    if constexpr (kScales) {
      const float2 scales = *shared<float2>(scales_ + slot);
      in.scales[0] = scales.x, in.scales[1] = scales.y;
    }
    const int shift = X::kLanes < kNarrowControl ? 8 * (place.unit & X::kLanes) : 0;
    in.control = {*shared<uint32_t>(control_ + slot) >> shift | fixed.idle};
    return in;
  }

 private:
  HASTE_DEVICE T* value(int slot, int j) const {
    return shared<T>(values_ + slot + j * kWarp * kValueBytes);
  }

  uint32_t values_, scales_, control_;
};

// Whether a call has none of the options that a lean loop leaves out.
HASTE_DEVICE bool is_lean(const Call& call) {
  return !call.history[0] && !call.history[1] && !call.zoneout[0].single && !call.zoneout[1].single;
}

// A thread's constants, held in registers.
template <class Pass, bool kLean>
HASTE_DEVICE typename Pass::Constants thread_constants(const Call& call, const Place& place,
                                                       bool live) {
  auto fixed = Pass::constants(call, place, live);
  const auto pin = [](auto*& pointer, uintptr_t alignment = 1) {
    const uintptr_t address = pinned(reinterpret_cast<uintptr_t>(pointer) & -alignment);
    pointer = reinterpret_cast<std::remove_reference_t<decltype(pointer)>>(address);
  };
  pin(fixed.projected), pin(fixed.output), pin(fixed.saved), pin(fixed.control, kNarrowControl);
  if (!Pass::kBackward || Pass::Cell::kReadsPrevious) pin(fixed.previous);
  if (Pass::kBackward && Pass::Cell::kSplitsGradient) pin(fixed.product_gradient);
  fixed.width = uniform(fixed.width), fixed.control_width = uniform(fixed.control_width);
  HASTE_UNROLL
  for (int s = 0; kLean && s < Pass::Cell::kStates; ++s)
    fixed.has_history[s] = false, fixed.blends[s] = 0;
  return fixed;
}

// A thread that is not `live` has no units. It keeps the link's company, with a ring full of zeros.
// A link exchanges steps + 1 times: send() starts it, deliver() may wait, and receive() ends it.
// Every branch in the loop costs as much as ten instructions, so it has as few as it can.
template <bool kLean, class Pass, int kAhead, class Link>
HASTE_DEVICE void walk(const Call& call, const Place& place, bool live,
                       const InputRing<Pass, kAhead>& ring, Link& link) {
  using X = typename Pass::X;
  const auto fixed = thread_constants<Pass, kLean>(call, place, live);
  const Route route(call, place);
  int slot = 0;
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i, slot = ring.after(slot)) {
    if (live && i < call.steps) ring.fetch(fixed, route.first + i * route.stride, slot);
    commit_copies();
  }
  auto carry = live ? Pass::begin(call, place) : typename Pass::Carry{};
  X opening[Pass::kSent], received[Pass::kReceived] = {};
  Pass::opening(carry, opening);
  link.send(opening);
  link.deliver();

  Position at = route.first;
#pragma unroll 1
  for (int left = pinned(call.steps); left > 0; --left, at += route.stride) {
    await_copies<kAhead - 1>();
    const StepInputs<Pass> in = ring.read(fixed, place, slot);
    link.receive(received);

    Statistics<typename Pass::Real> known[kMaxNorms] = {};
    const Step<Pass> step{at, fixed, in, received, known};
    static_for<Pass::Cell::kNorms>([&](auto stage) {
      known[stage] = link.statistics(stage, step.template share<decltype(stage)::value>(carry));
    });
    const auto out = step.take(carry);
    link.send(out.sent);

    // The last few fetches are of no use, and only stay within the buffers.
    const auto fetch = [&] {
      ring.fetch(fixed, left > kAhead ? at + kAhead * route.stride : at, slot);
    };
    if (live && kLean) fetch();
    if (live) Pass::store(step, carry, out);
    link.deliver();
    if (live && !kLean) fetch();
    commit_copies();
    slot = ring.after(slot);
  }
  link.receive(received);
  await_copies<0>();
  if (live) Pass::end(call, place, carry, received);
}

}  // namespace haste::cuda
