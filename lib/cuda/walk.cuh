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
    for (int i = lane_index() * 4; i < kAhead * kSlotBytes; i += kWarp * 4) *shared<int>(slots + i) = 0;
    __syncwarp();
    values_ = pinned(slots + lane_index() * kValueBytes);
    control_ = pinned(slots + kSlotBytes - (kWarp - lane_index()) * kNarrowControl);
    scales_ = slots + kWarp * Pass::kInputs * kValueBytes + lane_index() * kScaleBytes;
  }

  // A slot is known by its offset.
  static HASTE_DEVICE int after(int slot) { return slot == (kAhead - 1) * kSlotBytes ? 0 : slot + kSlotBytes; }

  HASTE_DEVICE void fetch(const Call& call, const Place& place, Position at, int slot) const {
    HASTE_UNROLL
    for (int j = 0; j < Pass::kInputs; ++j) {
      copy_async<kValueBytes>(value(slot, j), Pass::input(call, place, at, j));
    }
    if constexpr (kScales) copy_async<kScaleBytes>(shared(scales_ + slot), Pass::scales(call, at));
    if (call.control_width) {
      const Place word{place.group, place.sequence, place.unit & -kNarrowControl};
      copy_async<kNarrowControl>(shared(control_ + slot), Pass::control_bytes(call, word, at));
    }
  }

  HASTE_DEVICE StepInputs<Pass> read(const typename Pass::Constants& fixed, const Place& place, int slot) const {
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
  HASTE_DEVICE T* value(int slot, int j) const { return shared<T>(values_ + slot + j * kWarp * kValueBytes); }

  uint32_t values_, scales_, control_;
};

// A thread that is not `live` has no units. It keeps the link's company, with a ring full of zeros.
// A link exchanges once per step: send() starts it, deliver() may wait, and receive() ends it.
template <class Pass, int kAhead, class Link>
HASTE_DEVICE void walk(const Call& call, const Place& place, bool live,
                       const InputRing<Pass, kAhead>& ring, Link& link) {
  using X = typename Pass::X;
  typename Pass::Constants fixed{};
  typename Pass::Carry carry{};
  const Route route(call, place);
  int slot = 0;
#pragma unroll 1
  for (int i = 0; i < kAhead; ++i, slot = ring.after(slot)) {
    if (live && i < call.steps) ring.fetch(call, place, route.first + i * route.stride, slot);
    commit_copies();
  }
  if (live) fixed = Pass::constants(call, place), carry = Pass::begin(call, place);

  X received[Pass::kReceived] = {};
  if (!Pass::kBackward && call.steps > 0) {
    X sent[Pass::kSent];
    Pass::opening(carry, sent);
    link.send(sent);
    link.deliver();
  }
  Position at = route.first;
  for (int left = call.steps; left > 0; --left, at += route.stride) {
    await_copies<kAhead - 1>();
    const StepInputs<Pass> in = ring.read(fixed, place, slot);
    if (!Pass::kBackward || left < call.steps) link.receive(received);

    Statistics<typename Pass::Real> known[kMaxNorms] = {};
    const Step<Pass> step{call, place, at, fixed, in, received, known};
    static_for<Pass::Cell::kNorms>([&](auto stage) {
      known[stage] = link.statistics(stage, step.template share<decltype(stage)::value>(carry));
    });
    const auto out = step.take(carry);

    const bool sends = Pass::kBackward || left > 1;
    if (sends) link.send(out.sent);
    if (live) Pass::store(step, carry, out);
    if (sends) link.deliver();
    if (live && left > kAhead) ring.fetch(call, place, at + kAhead * route.stride, slot);
    commit_copies();
    slot = ring.after(slot);
  }
  if (Pass::kBackward && call.steps > 0) link.receive(received);
  if (live) Pass::end(call, place, carry, received);
}

}  // namespace haste::cuda
