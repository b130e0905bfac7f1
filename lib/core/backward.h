// The backward pass of any cell. It sends the gradient of hR and receives h's part of it. See
// pass.h for the interface.
#pragma once

#include "core/pass.h"

namespace haste {

template <class Cell, class T, class X>
struct Backward : PassBase<Cell, T, X, true> {
  using Base = PassBase<Cell, T, X, true>;
  using Real = typename X::Real;
  // The saved planes, then the gradient of y, then the previous h if the cell reads it.
  static constexpr int kInputs = Cell::kSaved + 1 + Cell::kReadsPrevious;

  struct Carry {
    X state[Cell::kStates], vectors[Cell::kVectors];  // gradients of both
  };

  struct Outputs {
    X sent[Cell::kGates], projected[Cell::kGates];
  };

  static HASTE_INLINE const T* input(const typename Base::Constants& fixed, Position at, int j) {
    if (j < Cell::kSaved) return fixed.template plane<Cell::kSaved>(fixed.saved, at, j);
    return fixed.plane(j == Cell::kSaved ? fixed.output : fixed.previous, at);
  }

  static HASTE_INLINE Carry begin(const Call& call, const Place& place) {
    Carry carry;
    Base::load_states(call, place, carry.state);
    HASTE_UNROLL
    for (int j = 0; j < Cell::kVectors; ++j) carry.vectors[j] = X(0);
    return carry;
  }

  static HASTE_INLINE void opening(const Carry&, X* sent) {
    HASTE_UNROLL
    for (int j = 0; j < Cell::kGates; ++j) sent[j] = X(0);
  }

  template <class Row>
  static HASTE_INLINE Outputs advance(const Step<Backward>& step, Row& row, Carry& carry) {
    const auto& fixed = step.fixed;
    const auto& control = step.in.control;
    const X* planes = step.in.planes;
    X fresh[Cell::kStates], held[Cell::kStates], vectors[Cell::kVectors];
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      X all = carry.state[s];
      if (fixed.has_history[s]) all = all + X::load(fixed.plane(fixed.history[s], step.at));
      if (s == 0)
        all = all + select(control.active(), planes[Cell::kSaved], X(0)) + step.received[0];
      const Real blend = fixed.blends[s];
      fresh[s] = select(control.updates(s), X(1 - blend) * all, X(0));
      held[s] = select(control.updates(s), fixed.has_zoneout[s] ? X(blend) * all : X(0), all);
    }
    Outputs out;
    Cell::backward(row, fixed.vectors, planes, planes[kInputs - 1], fresh, out.projected, out.sent,
                   vectors);
    HASTE_UNROLL
    for (int j = 0; j < Cell::kVectors; ++j) carry.vectors[j] = carry.vectors[j] + vectors[j];
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      carry.state[s] = Base::unless(control.reset(), fresh[s] + held[s]);
    }
    HASTE_UNROLL
    for (int j = 0; j < Cell::kGates; ++j) out.sent[j] = Base::unless(control.reset(), out.sent[j]);
    return out;
  }

  static HASTE_INLINE void store(const Step<Backward>& step, const Carry&, const Outputs& out) {
    const auto& fixed = step.fixed;
    const auto gate = [&](T* buffer, int j) {
      return fixed.template plane<Cell::kGates>(buffer, step.at, j);
    };
    HASTE_UNROLL
    for (int j = 0; j < Cell::kGates; ++j) {
      out.projected[j].store(gate(fixed.projected, j));
      if constexpr (Cell::kSplitsGradient) out.sent[j].store(gate(fixed.product_gradient, j));
    }
  }

  static HASTE_INLINE void end(const Call& call, const Place& place, Carry carry,
                               const X* received) {
    carry.state[0] = carry.state[0] + received[0];
    Base::store_states(call, place, carry.state);
    HASTE_UNROLL
    for (int j = 0; j < Cell::kVectors; ++j) {
      carry.vectors[j].store(Base::template plane_of<Cell::kVectors>(call, call.vector_gradients,
                                                                     place, place.sequence, j));
    }
  }
};

}  // namespace haste
