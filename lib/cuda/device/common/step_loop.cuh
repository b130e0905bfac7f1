// A thread's loop over the steps of a pass, with its carry in registers.
// See core/pass.h for the order of events.
#pragma once

#include "core/pass.h"
#include "cuda/device/common/shelf.cuh"
#include "cuda/device/ptx/ptx.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

// A thread's constants, held in registers.
template <class Pass, bool kLean>
HASTE_DEVICE typename Pass::Constants thread_constants(const Call& call, const Place& place,
                                                       bool live) {
  auto fixed = Pass::constants(call, place, live);
  fixed.control = control_word(fixed.control);
  const auto pin = [](auto*& pointer) {
    const uintptr_t address = pinned(reinterpret_cast<uintptr_t>(pointer));
    pointer = reinterpret_cast<std::remove_reference_t<decltype(pointer)>>(address);
  };
  pin(fixed.projected), pin(fixed.output), pin(fixed.saved), pin(fixed.control);
  if (!Pass::kBackward || Pass::Cell::kReadsPrevious) pin(fixed.previous);
  if (Pass::kBackward && Pass::Cell::kSplitsGradient) pin(fixed.product_gradient);
  fixed.width = uniform(fixed.width), fixed.control_width = uniform(fixed.control_width);
  HASTE_UNROLL
  for (int s = 0; kLean && s < Pass::Cell::kStates; ++s)
    fixed.has_history[s] = false, fixed.blends[s] = 0;
  return fixed;
}

// A exchange that needs_rescale() its last send() must rescale_and_resend() it before anything is
// received. That happens outside the loop over the steps.
struct ExchangeDefaults {
  static constexpr bool kRefillsLate = false;
  HASTE_DEVICE void deliver() {}
  HASTE_DEVICE bool needs_rescale() const { return false; }
  HASTE_DEVICE void rescale_and_resend() {}
};

// A thread that is not `live` has no units. It keeps the exchange's company, with a ring full of
// zeros. A exchange exchanges steps + 1 times: send() starts it, deliver() may wait, and receive()
// ends it. A ring read()s a step's inputs. After the step's send() it refill()s their place, and
// turn()s. Every branch in the loop costs as much as ten instructions, so it has as few as it can.
template <bool kLean, class Pass, class Ring, class Exchange, bool kShelved = false>
HASTE_DEVICE void run_steps(const Call& call, const Place& place, bool live, Ring ring,
                            Exchange& exchange, Shelf<Pass, kShelved> shelf = {}) {
  using X = typename Pass::X;
  auto fixed = thread_constants<Pass, kLean>(call, place, live);
  const Route route(call, place);
  ring.start(fixed, route, call.steps, live);
  shelf.start(fixed);
  auto carry = live ? Pass::begin(call, place) : typename Pass::Carry{};
  X opening[Pass::kSent], received[Pass::kReceived] = {};
  Pass::opening(carry, opening);
  exchange.send(opening);
  exchange.deliver();

  Position at = route.first;
  int left = pinned(call.steps);
  do {
    if (exchange.needs_rescale()) exchange.rescale_and_resend();
#pragma unroll 1
    for (; (left > 0) & !exchange.needs_rescale(); --left, at += route.stride) {
      const StepInputs<Pass> in = ring.read(fixed, place);
      exchange.receive(received);
      shelf.open_step(fixed, carry);

      Statistics<typename Pass::Real> known[kMaxNorms] = {};
      const Step<Pass> step{at, fixed, in, received, known};
      if constexpr (Pass::Cell::kNorms > 0) {
        static_for<Pass::Cell::kNorms>([&](auto stage) {
          known[stage] =
              exchange.statistics(stage, step.template share<decltype(stage)::value>(carry));
        });
      }
      const auto out = step.take(carry);
      exchange.send(out.sent);
      shelf.close_step(call, place, left, fixed, carry);

      if (live && !Exchange::kRefillsLate) ring.refill(fixed, at, route.stride, left);
      if (live) Pass::store(step, carry, out);
      exchange.deliver();
      if (live && Exchange::kRefillsLate) ring.refill(fixed, at, route.stride, left);
      ring.turn();
    }
  } while (exchange.needs_rescale());
  exchange.receive(received);
  await_copies<0>();
  shelf.end(carry);
  if (live) Pass::end(call, place, carry, received);
}

}  // namespace haste::cuda
