// The Elman cell, h' = act(xW + hR + b). See cell.h.
#pragma once

#include "cells/cell.h"

namespace haste {

// Vectors: the bias.
struct SimpleRnn : CellDefaults {
  static constexpr const char* kName = "simple_rnn";
  static constexpr const char* kSource =
      "#include <cells/simple_rnn.h>\nusing Cell = haste::SimpleRnn;";
  static constexpr int kGates = 1, kVectors = 1, kSaved = 1;

  template <class Row, class X>
  static HASTE_INLINE void forward(Row& row, const X* p, const X* q, const X* w, X* state,
                                   X* saved) {
    const X sum = p[0] + w[0] + q[0];
    if (row.relu) {
      state[0] = select(sum < X(0), X(0), sum);  // keeps a NaN
      saved[0] = select(sum > X(0), X(1), X(0));
    } else {
      state[0] = tanh(sum);
      saved[0] = tanh_slope(state[0]);
    }
  }

  template <class Row, class X>
  static HASTE_INLINE void backward(Row&, const X*, const X* saved, X, X* dstate, X* dp, X* dq,
                                    X* dw) {
    dw[0] = dq[0] = dp[0] = dstate[0] * saved[0];
    dstate[0] = X(0);
  }
};

}  // namespace haste
