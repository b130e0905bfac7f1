// What the forward and the backward pass share. A pass wraps a cell's maths in everything that all
// cells have in common: padding, resets, zoneout, and the layout of the buffers.
//
// Both passes have one interface, so a back end has one loop. For the units at a Place it runs
//   carry = begin(); send opening(carry)
//   for each step: receive; Step::share() per norm; out = Step::take(); send out.sent; store(out)
//   receive; end()
// where what is received is the product of what the sequence last sent with R (forward) or with
// R transposed (backward). Backward opens with zeros, and forward ends without reading its
// product, so a back end may skip those two products.
#pragma once

#include <cstring>

#include "core/problem.h"
#include "core/row.h"

namespace haste {

// An index on a buffer's leading axes. Offsets in memory are 64-bit multiples of it.
using Position = uint32_t;

// The first of a value's units in one sequence.
struct Place {
  int group;
  int sequence;  // counted over all groups
  int unit;
};

// The position of each step of a sequence, in the order that a pass takes. The stride may wrap.
struct Route {
  Position first, stride;

  HASTE_INLINE Route(const Call& call, const Place& place) {
    const bool reverse = call.reverse && static_cast<const uint8_t*>(call.reverse)[place.group];
    const Position inner = place.sequence % call.inner;
    first = (place.sequence - inner) * call.steps + inner, stride = call.inner;
    if (reverse != call.backward) first += stride * (call.steps - 1), stride = -stride;
  }
};

template <class Cell_, class T_, class X_, bool kBackward_>
struct PassBase : RowMaths<kBackward_, X_> {
  using Cell = Cell_;
  using T = T_;  // the layer's dtype
  using X = X_;
  using Real = typename X::Real;
  using Mask = typename X::Mask;
  static constexpr bool kBackward = kBackward_;
  static constexpr int kSent = kBackward ? Cell::kGates : 1;
  static constexpr int kReceived = kBackward ? 1 : Cell::kGates;

  // One control byte per lane.
  using Flags = std::conditional_t<(X::kLanes > 4), uint64_t, uint32_t>;
  static constexpr Flags kEveryLane = Flags(-1) / 0xff;

  // What stays the same over a sequence.
  struct Constants {
    X vectors[Cell::kVectors];
    int lanes = 0;                       // how many lanes are units of the layer
    Flags idle = kEveryLane * kPadding;  // the other lanes count as padding
  };

  struct Control {
    Flags flags;
    HASTE_INLINE bool reset() const { return flags & kReset; }
    HASTE_INLINE Mask active() const { return X::clear(flags, kPadding); }
    HASTE_INLINE Mask updates(int state) const { return X::clear(flags, kPadding | kKeepH << state); }
  };

  static HASTE_INLINE Constants constants(const Call& call, const Place& place) {
    Constants fixed;
    HASTE_UNROLL
    for (int j = 0; j < Cell::kVectors; ++j) {
      fixed.vectors[j] = X::load(plane<Real, Cell::kVectors>(call, call.vectors, place, place.group, j));
    }
    const int left = call.hidden - place.unit;
    fixed.lanes = left < 0 ? 0 : smaller(left, X::kLanes);
    fixed.idle = left < X::kLanes ? fixed.idle << 8 * fixed.lanes : 0;
    return fixed;
  }

  // Where the control bytes of step `at` are. Only for a call that has them.
  static HASTE_INLINE const uint8_t* control_bytes(const Call& call, const Place& place, Position at) {
    const int offset = call.control_width > kNarrowControl ? place.unit : 0;
    return displace(static_cast<const uint8_t*>(call.control) + offset, at, call.control_width);
  }

  static HASTE_INLINE Real* scales(const Call& call, Position at) {
    return displace(static_cast<Real*>(call.scales), at, kMaxNorms * sizeof(Real));
  }

 protected:
  // The place's units in plane j of entry `at` of a buffer of [..., kPlanes, W].
  template <class E, int kPlanes = 1>
  static HASTE_INLINE E* plane(const Call& call, void* buffer, const Place& place, Position at,
                               int j = 0) {
    E* first = displace(static_cast<E*>(buffer), place.unit, sizeof(E));
    first = displace(first, at, call.width * (kPlanes * sizeof(E)));
    return j == 0 ? first : displace(first, call.width, j * sizeof(E));
  }

  static HASTE_INLINE void load_states(const Call& call, const Place& place, X* state) {
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      state[s] = call.carry_in[s]
                     ? X::load(plane<Real>(call, call.carry_in[s], place, place.sequence))
                     : X(0);
    }
  }

  static HASTE_INLINE void store_states(const Call& call, const Place& place, const X* state) {
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      state[s].store(plane<Real>(call, call.carry_out[s], place, place.sequence));
    }
  }

  static HASTE_INLINE X unless(bool condition, X value) { return condition ? X(0) : value; }
};

// A step's inputs. Pass::input() says where each plane is, so that a back end can prefetch it.
template <class Pass>
struct StepInputs {
  typename Pass::X planes[Pass::kInputs];
  typename Pass::Control control;
  typename Pass::Real scales[kMaxNorms];  // backward only
};

template <class Pass>
HASTE_INLINE StepInputs<Pass> load_inputs(const Call& call, const typename Pass::Constants& fixed,
                                          const Place& place, Position at) {
  StepInputs<Pass> in;
  HASTE_UNROLL
  for (int j = 0; j < Pass::kInputs; ++j) {
    in.planes[j] = Pass::X::load(Pass::input(call, place, at, j));
  }
  typename Pass::Flags flags = 0;
  if (call.control_width > kNarrowControl) {
    std::memcpy(&flags, Pass::control_bytes(call, place, at), Pass::X::kLanes);
  } else if (call.control_width) {
    flags = Pass::kEveryLane * *Pass::control_bytes(call, place, at);
  }
  in.control = {flags | fixed.idle};
  if constexpr (Pass::kBackward) {
    HASTE_UNROLL
    for (int n = 0; n < Pass::Cell::kNorms; ++n) in.scales[n] = Pass::scales(call, at)[n];
  }
  return in;
}

// Everything that a step of some units reads, apart from their carry.
template <class Pass>
struct Step {
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  static constexpr int kNorms = Pass::Cell::kNorms;

  const Call& call;
  const Place& place;
  Position at;
  const typename Pass::Constants& fixed;
  const StepInputs<Pass>& in;
  const X* received;
  const Statistics<Real>* known;  // one for each stage that is done

  // These units' share of the statistics of stage kStage.
  template <int kStage>
  HASTE_INLINE Share<Real> share(typename Pass::Carry carry) const {
    Row<kNorms, kStage, X> row{call.relu, fixed.lanes, known, in.scales, {}};
    Pass::advance(*this, row, carry);
    return row.share;
  }

  // Takes the step, once all statistics are known.
  HASTE_INLINE typename Pass::Outputs take(typename Pass::Carry& carry) const {
    Row<kNorms, kNorms, X> row{call.relu, fixed.lanes, known, in.scales, {}};
    return Pass::advance(*this, row, carry);
  }
};

}  // namespace haste
