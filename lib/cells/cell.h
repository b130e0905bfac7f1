// What a cell is. A cell holds the pointwise maths of one step and its derivative, and no more.
//
// The maths is written over a value type X that stands for a few neighbouring units of one
// sequence: registers on a GPU, a SIMD vector on a CPU. X provides
//   X::Real, X::Mask, X::kLanes      its scalar, its result of a comparison, and its length
//   X(Real), + - *, x > y, x < y     broadcast, arithmetic and comparison, lane by lane
//   select(mask, x, y)               choice per lane
//   tanh(x), sigmoid(x), sum(x)      activations, and the sum of the lanes
//   X::load(p), x.store(p)           kLanes elements of the layer's dtype or of Real
//   X::first(n)                      the mask of lanes below n, for any n
//   X::clear(flags, bits)            the mask of lanes whose byte of `flags` has none of the bits
//   X::ratio(a, b), X::rsqrt(a)      a / b and 1 / sqrt(a) of scalars
//
// A cell defines two function templates. Arrays have one X per gate, state, vector or saved plane.
//   forward(row, p, q, w, state, saved)
//     takes p = xW, q = hR and the vectors w, replaces `state` (h first), and fills `saved`.
//   backward(row, w, saved, previous, dstate, dp, dq, dw)
//     replaces the new state's gradient with the old state's, less the part that goes through R,
//     and fills the gradients of p, q and w. `previous` is the old h.
// `row` is a Row (core/row.h), which gives LayerNorm and the choice of activation.
#pragma once

#include "core/portable.h"

namespace haste {

// Defaults. Each cell also sets kName, kGates, kVectors, kSaved and kSource, which is the text that
// defines it as ::Cell for a GPU kernel that is compiled at run time.
struct CellDefaults {
  static constexpr int kStates = 1;
  static constexpr int kNorms = 0;                // LayerNorms inside the step
  static constexpr int kInputs = 0;               // only for generated steps
  static constexpr bool kDense = true;            // has a recurrent matrix R
  static constexpr bool kSplitsGradient = false;  // dq differs from dp
  static constexpr bool kReadsPrevious = false;   // backward uses `previous`
};

// A gate that carries memory is saved as its distance from 0 or, negated, from 1. In 16 bits the
// gate itself would round to 1 where memory is long, and that error compounds over the steps.
// The top is just above 1, so that a saturated gate stays negative even in float16.
constexpr double kGateTop = 1 + 0x1p-23;

template <class X>
HASTE_INLINE X fold_gate(X gate) {
  return select(gate > X(0.5), gate - X(kGateTop), gate);
}

template <class X>
HASTE_INLINE X unfold_gate(X folded) {
  return select(folded < X(0), folded + X(kGateTop), folded);
}

template <class X>
HASTE_INLINE X sigmoid_slope(X value) {
  return value - value * value;
}

template <class X>
HASTE_INLINE X tanh_slope(X value) {
  return X(1) - value * value;
}

}  // namespace haste
