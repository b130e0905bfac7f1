// The LayerNorm cells: a plain cell that sees gamma * LN(hR) in place of hR. The LayerNorm of xW
// does not depend on the state, so the caller applies it. See cell.h.
#pragma once

#include "cells/gru.h"
#include "cells/lstm.h"

namespace haste {

// Vectors: the plain cell's, then gamma for each gate.
template <class Plain>
struct LayerNormed : Plain {
  using Plain::kGates;
  static constexpr int kVectors = Plain::kVectors + kGates, kSaved = Plain::kSaved + kGates;
  static constexpr int kNorms = Plain::kNorms + 1;
  static constexpr bool kSplitsGradient = true;

  template <class Row, class X>
  static HASTE_INLINE void forward(Row& row, const X* p, const X* q, const X* w, X* state,
                                   X* saved) {
    X* normal = saved + Plain::kSaved;
    X scaled[kGates];
    HASTE_UNROLL
    for (int j = 0; j < kGates; ++j) normal[j] = q[j];
    row.template normalize<0, kGates>(normal);
    HASTE_UNROLL
    for (int j = 0; j < kGates; ++j) scaled[j] = w[Plain::kVectors + j] * normal[j];
    Plain::forward(row, p, scaled, w, state, saved);
  }

  template <class Row, class X>
  static HASTE_INLINE void backward(Row& row, const X* w, const X* saved, X previous, X* dstate,
                                    X* dp, X* dq, X* dw) {
    const X* normal = saved + Plain::kSaved;
    Plain::backward(row, w, saved, previous, dstate, dp, dq, dw);
    HASTE_UNROLL
    for (int j = 0; j < kGates; ++j) {
      dw[Plain::kVectors + j] = dq[j] * normal[j];
      dq[j] = dq[j] * w[Plain::kVectors + j];
    }
    row.template normalize_gradient<0, kGates>(dq, normal);
  }
};

struct LayerNormLstm : LayerNormed<BasicLstm<true>> {
  static constexpr const char* kName = "layer_norm_lstm";
  static constexpr const char* kSource =
      "#include <cells/layer_norm.h>\nusing Cell = haste::LayerNormLstm;";
};

struct LayerNormGru : LayerNormed<Gru> {
  static constexpr const char* kName = "layer_norm_gru";
  static constexpr const char* kSource =
      "#include <cells/layer_norm.h>\nusing Cell = haste::LayerNormGru;";
};

}  // namespace haste
