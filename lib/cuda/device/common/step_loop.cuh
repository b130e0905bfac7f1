// A thread's loop over the steps of a pass, with its carry in registers. core/pass.h gives the
// order of events. Each family supplies two parts:
//
// An exchange multiplies what the threads send by R. It runs steps + 1 times:
//   send(sent)              starts it
//   finish_sending()        does any part that waits for other blocks, after the step's stores
//   receive(received)       ends it, with this thread's units of the product
//   statistics(n, share)    merges the shares of a row's norm number n
//   needs_rescale()         says that the last send() lost precision. Nothing may be received
//   rescale_and_resend()    until this has run, which happens outside the inner loop.
//
// A prefetcher keeps the inputs of the next few steps in a ring of slots in shared memory:
//   start(...)              fills the ring
//   read(...)               returns this step's inputs
//   refill(...)             starts to load a later step's into their slot
//   advance()               moves to the next slot
#pragma once

#include "cuda/device/common/constants.cuh"

namespace haste::cuda {

struct ExchangeDefaults {
  static constexpr bool kRefillsLate = false;  // whether refill() must follow finish_sending()
  static constexpr bool kPadsUnits = false;  // whether threads that are not live send to live rows
  HASTE_INLINE void finish_sending() {}
  HASTE_INLINE bool needs_rescale() const { return false; }
  HASTE_INLINE void rescale_and_resend() {}
};

// A thread's constants, with the addresses that the loop uses held in registers.
template <class Exchange>
HASTE_INLINE Pass::Constants thread_constants(const Call& call, const Place& place, bool live) {
  Pass::Constants fixed = constants_of(call, place, live, !Exchange::kPadsUnits);
  // Control bytes are fetched by whole words.
  fixed.control -= kVariant.control_width > kNarrowControl ? place.unit % kNarrowControl : 0;
  pin(fixed.projected);
  if (Cell::kInputs == 0) pin(fixed.output);
  if (kVariant.control_width) pin(fixed.control);
  if (kVariant.saves) pin(fixed.saved);
  if (kBackward || Cell::kInputs > 0 ? Cell::kReadsPrevious : kVariant.saves) pin(fixed.previous);
  if (kBackward && Cell::kSplitsGradient) pin(fixed.product_gradient);
  return fixed;
}

// A thread that is not `live` has no units. It only takes part in the exchange, and its inputs are
// zeros. A branch in the loop costs as much as ten instructions, so it has as few as it can.
template <class Prefetcher, class Exchange>
HASTE_INLINE void run_steps(const Call& call, const Place& place, bool live, Prefetcher inputs,
                            Exchange& exchange) {
  const Pass::Constants fixed = thread_constants<Exchange>(call, place, live);
  const Route route(call, place);
  inputs.start(fixed, route, call.steps, live);
  Pass::Carry carry = live ? Pass::begin(call, place) : Pass::Carry{};
  X opening[Pass::kSent], received[Pass::kReceived] = {};
  Pass::opening(carry, opening);
  exchange.send(opening);
  exchange.finish_sending();

  Position at = route.first;
  int left = pinned(call.steps);
  do {
    if (exchange.needs_rescale()) exchange.rescale_and_resend();
#pragma unroll 1
    for (; (left > 0) & !exchange.needs_rescale(); --left, at += route.stride) {
      const StepInputs<Pass> in = inputs.read(fixed, place);
      exchange.receive(received);

      Statistics<Real> known[kMaxNorms] = {};
      const Step<Pass> step{at, fixed, in, received, known};
      if constexpr (Cell::kNorms > 0) {
        static_for<Cell::kNorms>([&](auto stage) {
          known[stage] = exchange.statistics(stage, step.share<decltype(stage)::value>(carry));
        });
      }
      const Pass::Outputs out = step.take(carry);
      exchange.send(out.sent);

      if (live && !Exchange::kRefillsLate) inputs.refill(fixed, at, route.stride, left);
      if (live) Pass::store(step, carry, out);
      exchange.finish_sending();
      if (live && Exchange::kRefillsLate) inputs.refill(fixed, at, route.stride, left);
      inputs.advance();
    }
  } while (exchange.needs_rescale());
  exchange.receive(received);
  wait_for_copies<0>();
  if (live) Pass::end(call, place, carry, received);
}

}  // namespace haste::cuda
