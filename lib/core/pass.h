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

  static HASTE_INLINE bool is_reversed(const Call& call, int group) {
    return call.reverse && static_cast<const uint8_t*>(call.reverse)[group];
  }

  HASTE_INLINE Route(const Call& call, const Place& place)
      : Route(call, place, is_reversed(call, place.group)) {}

  HASTE_INLINE Route(const Call& call, const Place& place, bool reverse) {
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
  using Flags = std::conditional_t<(X::kLanes > 8), __uint128_t,
                                   std::conditional_t<(X::kLanes > 4), uint64_t, uint32_t>>;
  static constexpr Flags kEveryLane = Flags(-1) / 0xff;

  // What stays the same over a sequence.
  struct Constants {
    X vectors[Cell::kVectors];
    int lanes = 0;                       // how many lanes are units of the layer
    Flags idle = kEveryLane * kPadding;  // the other lanes count as padding
    bool relu, saves, has_history[Cell::kStates], has_zoneout[Cell::kStates], starts_row;
    Real blends[Cell::kStates];

    // The units' addresses at position 0 of the step buffers.
    uint32_t width, control_width;
    T *projected, *output, *saved, *previous, *product_gradient;
    Real *history[Cell::kStates], *scales;
    const uint8_t* control;

    // Plane j of position `at`, in a buffer of [..., kPlanes, W].
    template <int kPlanes = 1, class E>
    HASTE_INLINE E* plane(E* first, Position at, int j = 0) const {
      return displace(first, at, width * (kPlanes * sizeof(E))) + size_t(j) * width;
    }
    HASTE_INLINE Real* scales_at(Position at) const {
      return displace(scales, at, kMaxNorms * sizeof(Real));
    }
    HASTE_INLINE const uint8_t* control_at(Position at) const {
      return displace(control, at, control_width);
    }
  };

  struct Control {
    Flags flags;
    HASTE_INLINE bool reset() const { return flags & kReset; }
    HASTE_INLINE Mask active() const { return X::clear(flags, kPadding); }
    HASTE_INLINE Mask updates(int state) const {
      return X::clear(flags, kPadding | kKeepH << state);
    }
  };

  // A place that is not `live` reads nothing and has no lanes.
  static HASTE_INLINE Constants constants(const Call& call, const Place& place, bool live = true) {
    Constants fixed{};
    fixed.relu = call.relu, fixed.saves = call.saves, fixed.starts_row = place.unit == 0;
    fixed.width = call.width, fixed.control_width = call.control_width;
    const auto at_unit = [&](void* buffer, auto element) {
      return displace(static_cast<decltype(element)*>(buffer), place.unit, sizeof(element));
    };
    fixed.projected = at_unit(call.projected, T{}), fixed.output = at_unit(call.output, T{});
    fixed.saved = at_unit(call.saved, T{}), fixed.previous = at_unit(call.previous, T{});
    fixed.product_gradient = at_unit(call.product_gradient, T{});
    fixed.scales = static_cast<Real*>(call.scales);
    fixed.control = displace(static_cast<const uint8_t*>(call.control), place.unit,
                             call.control_width > kNarrowControl);
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      fixed.history[s] = at_unit(call.history[s], Real{});
      fixed.has_history[s] = live && call.has_history[s];
      fixed.has_zoneout[s] = call.has_zoneout[s];
      fixed.blends[s] = call.template blend<Real>(s);
    }
    if (!live) return fixed;
    HASTE_UNROLL
    for (int j = 0; j < Cell::kVectors; ++j) {
      const auto load = [&](auto element) {
        return X::load(
            plane_of<Cell::kVectors, decltype(element)>(call, call.vectors, place, place.group, j));
      };
      fixed.vectors[j] = call.narrow_vectors ? load(T{}) : load(Real{});
    }
    const int left = call.hidden - place.unit;
    fixed.lanes = left < 0 ? 0 : smaller(left, X::kLanes);
    fixed.idle = left < X::kLanes ? fixed.idle << 8 * fixed.lanes : 0;
    return fixed;
  }

 protected:
  // The place's units in plane j of entry `index` of a sequence or group buffer.
  template <int kPlanes = 1, class Element = Real>
  static HASTE_INLINE Element* plane_of(const Call& call, void* buffer, const Place& place,
                                        int index, int j = 0) {
    return static_cast<Element*>(buffer) + (int64_t{index} * kPlanes + j) * call.width + place.unit;
  }

  static HASTE_INLINE void load_states(const Call& call, const Place& place, X* state) {
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      state[s] = call.carry_in[s] ? X::load(plane_of(call, call.carry_in[s], place, place.sequence))
                                  : X(0);
    }
  }

  static HASTE_INLINE void store_states(const Call& call, const Place& place, const X* state) {
    HASTE_UNROLL
    for (int s = 0; s < Cell::kStates; ++s) {
      state[s].store(plane_of(call, call.carry_out[s], place, place.sequence));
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

// Everything that a step of some units reads, apart from their carry.
template <class Pass>
struct Step {
  using X = typename Pass::X;
  using Real = typename Pass::Real;
  static constexpr int kNorms = Pass::Cell::kNorms;

  Position at;
  const typename Pass::Constants& fixed;
  const StepInputs<Pass>& in;
  const X* received;
  const Statistics<Real>* known;  // one for each stage that is done

  // These units' share of the statistics of stage kStage.
  template <int kStage>
  HASTE_INLINE Share<Real> share(typename Pass::Carry carry) const {
    Row<kNorms, kStage, X> row{fixed.relu, fixed.lanes, known, in.scales, {}};
    Pass::advance(*this, row, carry);
    return row.share;
  }

  // Takes the step, once all statistics are known.
  HASTE_INLINE typename Pass::Outputs take(typename Pass::Carry& carry) const {
    Row<kNorms, kNorms, X> row{fixed.relu, fixed.lanes, known, in.scales, {}};
    return Pass::advance(*this, row, carry);
  }
};

}  // namespace haste
