// The LSTM, with gates i, g, f, o. See cell.h for the interface.
#pragma once

#include "cells/cell.h"

namespace haste {

// Vectors: the bias, then gamma_h and beta_h if c is normalised on its way to h.
template <bool kNormalizesC>
struct BasicLstm : CellDefaults {
  static constexpr const char* kName = "lstm";
  static constexpr const char* kSource = "#include <cells/lstm.h>\nusing Cell = haste::Lstm;";
  static constexpr int kGates = 4, kStates = 2, kNorms = kNormalizesC;
  static constexpr int kVectors = 4 + 2 * kNormalizesC, kSaved = 5 + kNormalizesC;

  template <class Row, class X>
  static HASTE_INLINE void forward(Row& row, const X* p, const X* q, const X* w, X* state,
                                   X* saved) {
    const X i = sigmoid(p[0] + w[0] + q[0]), g = tanh(p[1] + w[1] + q[1]);
    const X f = sigmoid(p[2] + w[2] + q[2]), o = sigmoid(p[3] + w[3] + q[3]);
    saved[0] = i, saved[1] = g, saved[2] = fold_gate(f), saved[3] = o, saved[4] = state[1];
    X c = state[1] = f * state[1] + i * g;
    if constexpr (kNormalizesC) {
      row.template normalize<1, 1>(&c);
      saved[5] = c;
      c = w[4] * c + w[5];
    }
    state[0] = o * tanh(c);
  }

  template <class Row, class X>
  static HASTE_INLINE void backward(Row& row, const X* w, const X* saved, X, X* dstate, X* dp,
                                    X* dq, X* dw) {
    const X i = saved[0], g = saved[1], f = unfold_gate(saved[2]), o = saved[3], old_c = saved[4];
    X squashed;
    if constexpr (kNormalizesC) {
      squashed = tanh(w[4] * saved[5] + w[5]);
    } else {
      squashed = tanh(f * old_c + i * g);
    }
    X dc = dstate[0] * (o * tanh_slope(squashed));
    if constexpr (kNormalizesC) {
      dw[4] = dc * saved[5], dw[5] = dc;
      dc = dc * w[4];
      row.template normalize_gradient<1, 1>(&dc, &saved[5]);
    }
    dc = dc + dstate[1];
    dp[0] = dc * (g * sigmoid_slope(i));
    dp[1] = dc * (i * tanh_slope(g));
    dp[2] = dc * (old_c * sigmoid_slope(f));
    dp[3] = dstate[0] * (squashed * sigmoid_slope(o));
    dstate[0] = X(0), dstate[1] = dc * f;
    HASTE_UNROLL
    for (int j = 0; j < kGates; ++j) dq[j] = dw[j] = dp[j];
  }
};

using Lstm = BasicLstm<false>;

}  // namespace haste
