// The shared memory into which each pointwise warp prefetches the inputs of its next steps.
#pragma once

#include "cuda/planner/plan.h"

namespace haste::cuda {

// A warp has a slot for each step. A slot is [plane][lane] values, then [lane] LayerNorm scales if
// the pass reads them, then [lane] words of control bytes.
struct PrefetchLayout {
  int steps;        // by which inputs are fetched ahead
  int value_bytes;  // of one lane in one plane
  bool has_scales;
  int scales, control, slot_bytes;

  constexpr PrefetchLayout(const Variant& variant, int lanes, int steps)
      : steps(steps),
        value_bytes(lanes * size_of(variant.dtype)),
        has_scales(variant.backward && variant.cell.norms),
        scales(kWarp * variant.input_planes() * value_bytes),
        control(scales + has_scales * kWarp * kMaxNorms * sizeof(float)),
        slot_bytes(control + kWarp * kNarrowControl) {}

  constexpr int warp_bytes() const { return steps * slot_bytes; }
};

}  // namespace haste::cuda
