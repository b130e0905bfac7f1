// Takes one sequence through the steps of a built-in cell's pass. See core/pass.h for the order of
// events.
#pragma once

#include <cstring>

#include "cells/registry.h"
#include "core/backward.h"
#include "core/forward.h"
#include "cpu/walk.h"

namespace haste::cpu::HASTE_ISA {

// The same pass on whole registers. They may be wider than the multiple that rows are padded to.
template <template <class, class, class> class Direction, class Cell, class T, class X>
Direction<Cell, T, Simd<RealOf<T>, kRegisterLanes<RealOf<T>>>> widened(Direction<Cell, T, X>);

template <class Pass>
HASTE_INLINE StepInputs<Pass> load_inputs(const typename Pass::Constants& fixed, Position at) {
  StepInputs<Pass> in;
  HASTE_UNROLL
  for (int j = 0; j < Pass::kInputs; ++j) in.planes[j] = Pass::X::load(Pass::input(fixed, at, j));
  typename Pass::Flags flags = 0;
  if (fixed.control_width > kNarrowControl) {
    std::memcpy(&flags, fixed.control_at(at), Pass::X::kLanes);
  } else if (fixed.control_width) {
    flags = Pass::kEveryLane * *fixed.control_at(at);
  }
  in.control = {flags | fixed.idle};
  if constexpr (Pass::kBackward) {
    HASTE_UNROLL
    for (int n = 0; n < Pass::Cell::kNorms; ++n) in.scales[n] = fixed.scales_at(at)[n];
  }
  return in;
}

// One sequence, and its row of the workspace.
template <class Narrow>
class Sequence {
  using Wide = decltype(widened(Narrow{}));
  using Real = typename Narrow::Real;

 public:
  HASTE_INLINE Sequence(const Call& call, const Workspace& space, Real* row, int group,
                        int sequence)
      : call_(call),
        start_{group, sequence, 0},
        received_(row),
        sent_(row + space.columns),
        carries_(sent_ + space.depth) {}

  void begin() const {
    for_each_place([&](auto pass, const Call&, const Place& place) {
      const auto carry = pass.begin(call_, place);
      typename decltype(pass)::X sent[pass.kSent];
      pass.opening(carry, sent);
      keep(place, carry, sent);
    });
  }

  __attribute__((flatten)) void step(int index) const {
    const Route route(call_, start_);
    const Position at = route.first + index * route.stride;
    Statistics<Real> known[kMaxNorms] = {};
    const auto for_each_step = [&](auto action) {
      for_each_place([&](auto pass, const Call& call, const Place& place) {
        using Pass = decltype(pass);
        const auto fixed = Pass::constants(call, place);
        const auto in = load_inputs<Pass>(fixed, at);
        typename Pass::X received[Pass::kReceived];
        const auto carry = recall<Pass>(place, received);
        action(pass, place, Step<Pass>{at, fixed, in, received, known}, carry);
      });
    };
    static_for<Narrow::Cell::kNorms>([&](auto stage) {
      typename Narrow::Total all;
      for_each_step([&](auto, const Place&, const auto& step, const auto& carry) {
        all.include(step.template share<decltype(stage)::value>(carry));
      });
      known[stage] = Narrow::finish(all.merged());
    });
    for_each_step([&](auto pass, const Place& place, const auto& step, auto carry) {
      for (int j = 0; j < pass.kInputs; ++j) {
        __builtin_prefetch(pass.input(step.fixed, at + route.stride, j), 0, 2);
      }
      const auto out = step.take(carry);
      keep(place, carry, out.sent);
      pass.store(step, carry, out);
    });
  }

  void end() const {
    for_each_place([&](auto pass, const Call&, const Place& place) {
      typename decltype(pass)::X received[pass.kReceived];
      const auto carry = recall<decltype(pass)>(place, received);
      pass.end(call_, place, carry, received);
    });
  }

 private:
  static constexpr int kCarried = sizeof(typename Narrow::Carry) / sizeof(typename Narrow::X);

  // Calls f(Pass{}, call, place). Where a call has no options, whole registers of units get a loop
  // in which the compiler knows that.
  template <class F>
  HASTE_INLINE void for_each_place(F&& f) const {
    const Call call = call_;  // which no store can change, so that it is read only once
    Place place = start_;
    if (!call.control_width && !call.has_history[0] && !call.has_history[1] &&
        !call.has_zoneout[0] && !call.has_zoneout[1]) {
      for (; call.hidden - place.unit >= Wide::X::kLanes; place.unit += Wide::X::kLanes) {
        f(Wide{}, call, place);
      }
    }
    for (; place.unit < call.width; place.unit += Narrow::X::kLanes) f(Narrow{}, call, place);
  }

  template <class Carry, class X>
  HASTE_INLINE void keep(const Place& place, const Carry& carry, const X* sent) const {
    write(carries_ + kCarried * place.unit, carry);
    if constexpr (Narrow::Cell::kDense) {
      for (int j = 0; j < Narrow::kSent; ++j) sent[j].store(sent_ + j * call_.width + place.unit);
    }
  }

  template <class Pass, class X = typename Pass::X>
  HASTE_INLINE typename Pass::Carry recall(const Place& place, X* received) const {
    for (int j = 0; j < Pass::kReceived; ++j) {
      received[j] = Pass::Cell::kDense ? X::load(received_ + j * call_.width + place.unit) : X(0);
    }
    return read<typename Pass::Carry>(carries_ + kCarried * place.unit);
  }

  const Call& call_;
  Place start_;
  Real *received_, *sent_, *carries_;
};

template <class Pass>
void walk_pass(const Call& call, Workers& workers) {
  using Real = typename Pass::Real;
  walk<Real>(loop_of(call, call), /*closing_product=*/Pass::kBackward, workers,
             [&](const Workspace& space, Real* row, int group, int sequence) {
               return Sequence<Pass>(call, space, row, group, sequence);
             });
}

template <class Cell>
void run_cell(const Call& call, Workers& workers) {
  with_type(call.dtype, [&](auto type) {
    using T = decltype(type);
    using X = Simd<RealOf<T>>;
    call.backward ? walk_pass<Backward<Cell, T, X>>(call, workers)
                  : walk_pass<Forward<Cell, T, X>>(call, workers);
  });
}

}  // namespace haste::cpu::HASTE_ISA
