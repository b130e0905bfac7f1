// The GRU, with gates z, r, n and the reset applied after the matmul. See cell.h.
#pragma once

#include "cells/cell.h"

namespace haste {

// Vectors: the sum of both biases for z and for r, then n's bias and n's recurrent bias.
struct Gru : CellDefaults {
  static constexpr const char* kName = "gru";
  static constexpr const char* kSource = "#include <cells/gru.h>\nusing Cell = haste::Gru;";
  static constexpr int kGates = 3, kVectors = 4, kSaved = 4;
  static constexpr bool kSplitsGradient = true, kReadsPrevious = true;

  template <class Row, class X>
  static HASTE_INLINE void forward(Row&, const X* p, const X* q, const X* w, X* state, X* saved) {
    const X z = sigmoid(p[0] + w[0] + q[0]), r = sigmoid(p[1] + w[1] + q[1]);
    const X recalled = q[2] + w[3], n = tanh(p[2] + w[2] + r * recalled);
    saved[0] = fold_gate(z), saved[1] = r, saved[2] = n, saved[3] = recalled;
    state[0] = z * state[0] + (X(1) - z) * n;
  }

  template <class Row, class X>
  static HASTE_INLINE void backward(Row&, const X*, const X* saved, X previous, X* dstate, X* dp,
                                    X* dq, X* dw) {
    const X z = unfold_gate(saved[0]), r = saved[1], n = saved[2], recalled = saved[3];
    const X dh = dstate[0], dn = dh * ((X(1) - z) * tanh_slope(n));
    dw[0] = dq[0] = dp[0] = dh * ((previous - n) * sigmoid_slope(z));
    dw[1] = dq[1] = dp[1] = dn * (recalled * sigmoid_slope(r));
    dw[2] = dp[2] = dn;
    dw[3] = dq[2] = dn * r;
    dstate[0] = dh * z;
  }
};

}  // namespace haste
