// The pass (see core/pass.h) of a step that jax_haste generates. jax_haste/_compiler/cuda_source.py
// writes its Cell, whose step() takes one unit from a product to the next operand.
//
// It uses these of a call's buffers, in this order:
//   recurrent, vectors, reverse   as for a built-in cell
//   projected                     step [kInputs, W]
//   carry_in[0], carry_out[0]     sequence [kStates, W], real
//   saved                         step [kSaved, W]: the outputs
#pragma once

#include "core/pass.h"

namespace haste {

// PassBase has options for each state, none of which a generated step uses.
template <class Cell>
struct WithOneState : Cell {
  static constexpr int kStates = 1;
};

template <class Cell, class T, class X, bool kBackward>
struct Generated : PassBase<WithOneState<Cell>, T, X, kBackward> {
  using Base = PassBase<WithOneState<Cell>, T, X, kBackward>;
  using Real = typename X::Real;
  static constexpr int kInputs = Cell::kInputs;

  struct Carry {
    X state[Cell::kStates];
  };

  struct Outputs {
    X sent[Base::kSent], saved[Cell::kSaved];
  };

  static HASTE_INLINE const T* input(const typename Base::Constants& fixed, Position at, int j) {
    return fixed.template plane<kInputs>(fixed.projected, at, j);
  }

  static HASTE_INLINE Carry begin(const Call& call, const Place& place) {
    Carry carry;
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s)
      carry.state[s] = X::load(state_at(call, call.carry_in[0], place, s));
    return carry;
  }

  static HASTE_INLINE void opening(const Carry&, X* sent) {
    HASTE_UNROLL
    for (int j = 0; j < Base::kSent; ++j) sent[j] = X(0);
  }

  template <class Row>
  static HASTE_INLINE Outputs advance(const Step<Generated>& step, Row&, Carry& carry) {
    Outputs out{};
    HASTE_UNROLL
    for (int lane = 0; lane < X::kLanes; ++lane)
      Cell::step(lane, step.in.planes, step.received, step.fixed.vectors, carry.state, out.sent,
                 out.saved);
    // A lane beyond the step's units may hold a NaN, which a zero in R would not remove.
    HASTE_UNROLL
    for (int j = 0; j < Base::kSent; ++j)
      out.sent[j] = select(X::first(step.fixed.lanes), out.sent[j], X(0));
    return out;
  }

  static HASTE_INLINE void store(const Step<Generated>& step, const Carry&, const Outputs& out) {
    HASTE_UNROLL
    for (int j = 0; j < Cell::kSaved; ++j)
      out.saved[j].store(step.fixed.template plane<Cell::kSaved>(step.fixed.saved, step.at, j));
  }

  static HASTE_INLINE void end(const Call& call, const Place& place, Carry carry, const X*) {
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s)
      carry.state[s].store(state_at(call, call.carry_out[0], place, s));
  }

 private:
  static HASTE_INLINE Real* state_at(const Call& call, void* buffer, const Place& place, int s) {
    return Base::template plane_of<Cell::kStates>(call, buffer, place, place.sequence, s);
  }
};

}  // namespace haste
