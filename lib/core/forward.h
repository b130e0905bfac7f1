// The forward pass of any cell. It sends h and receives hR. See pass.h for the interface.
#pragma once

#include "core/pass.h"

namespace haste {

template <class Cell, class T, class X>
struct Forward : PassBase<Cell, T, X, false> {
  using Base = PassBase<Cell, T, X, false>;
  using Real = typename X::Real;
  static constexpr int kInputs = Cell::kGates;

  struct Carry {
    X state[Cell::kStates];
  };

  struct Outputs {
    X sent[1], previous, saved[Cell::kSaved];
  };

  static HASTE_INLINE const T* input(const typename Base::Constants& fixed, Position at, int j) {
    return fixed.template plane<Cell::kGates>(fixed.projected, at, j);
  }

  static HASTE_INLINE Carry begin(const Call& call, const Place& place) {
    Carry carry;
    Base::load_states(call, place, carry.state);
    return carry;
  }

  static HASTE_INLINE void opening(const Carry& carry, X* sent) { sent[0] = carry.state[0]; }

  template <class Row>
  static HASTE_INLINE Outputs advance(const Step<Forward>& step, Row& row, Carry& carry) {
    const auto& control = step.in.control;
    X product[Cell::kGates], old[Cell::kStates], fresh[Cell::kStates];
    HASTE_UNROLL
    for (int j = 0; j < Cell::kGates; ++j) {
      product[j] = Base::unless(control.reset(), step.received[j]);
    }
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      fresh[s] = old[s] = Base::unless(control.reset(), carry.state[s]);
    }
    Outputs out;
    Cell::forward(row, step.in.planes, product, step.fixed.vectors, fresh, out.saved);
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      const Real blend = step.fixed.blends[s];
      if (step.fixed.has_zoneout[s]) fresh[s] = X(blend) * old[s] + X(1 - blend) * fresh[s];
      carry.state[s] = select(control.updates(s), fresh[s], old[s]);
    }
    out.sent[0] = carry.state[0], out.previous = old[0];
    return out;
  }

  // What is saved for an inactive unit is zero, so that backward finds nothing but finite values.
  static HASTE_INLINE void store(const Step<Forward>& step, const Carry& carry,
                                 const Outputs& out) {
    const auto& fixed = step.fixed;
    const auto active = [&](X value) { return select(step.in.control.active(), value, X(0)); };
    active(carry.state[0]).store(fixed.plane(fixed.output, step.at));
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      if (fixed.has_history[s]) carry.state[s].store(fixed.plane(fixed.history[s], step.at));
    }
    if (!fixed.saves) return;
    active(out.previous).store(fixed.plane(fixed.previous, step.at));
    HASTE_UNROLL
    for (int j = 0; j < Cell::kSaved; ++j) {
      active(out.saved[j]).store(fixed.template plane<Cell::kSaved>(fixed.saved, step.at, j));
    }
    if (Cell::kNorms > 0 && fixed.starts_row) {
      HASTE_UNROLL
      for (int n = 0; n < kMaxNorms; ++n) {
        const bool used = n < Cell::kNorms && !(step.in.control.flags & kPadding);
        fixed.scales_at(step.at)[n] = used ? step.known[n].second : 0;
      }
    }
  }

  static HASTE_INLINE void end(const Call& call, const Place& place, Carry carry, const X*) {
    Base::store_states(call, place, carry.state);
  }
};

}  // namespace haste
