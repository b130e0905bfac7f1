// The IndRNN: an Elman cell whose recurrent matrix is the diagonal u. See cell.h.
#pragma once

#include "cells/simple_rnn.h"

namespace haste {

// Vectors: the bias, then u.
struct IndRnn : SimpleRnn {
  static constexpr const char* kName = "indrnn";
  static constexpr const char* kSource = "#include <cells/indrnn.h>\nusing Cell = haste::IndRnn;";
  static constexpr int kVectors = 2;
  static constexpr bool kDense = false, kReadsPrevious = true;

  template <class Row, class X>
  static HASTE_INLINE void forward(Row& row, const X* p, const X*, const X* w, X* state, X* saved) {
    const X q = w[1] * state[0];
    SimpleRnn::forward(row, p, &q, w, state, saved);
  }

  template <class Row, class X>
  static HASTE_INLINE void backward(Row& row, const X* w, const X* saved, X previous, X* dstate,
                                    X* dp, X* dq, X* dw) {
    SimpleRnn::backward(row, w, saved, previous, dstate, dp, dq, dw);
    dw[1] = dq[0] * previous;
    dstate[0] = dq[0] * w[1];
  }
};

}  // namespace haste
