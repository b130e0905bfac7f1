// The sizes of the elementwise family's kernel.
#pragma once

#include "cuda/planner/prefetch_layout.h"

namespace haste::cuda {

struct ElementwiseLayout {
  static constexpr int kLanes = 2, kThreads = 64, kPrefetchedSteps = 12;

  PrefetchLayout prefetch;
  int threads = kThreads, shared_bytes = kThreads / kWarp * prefetch.warp_bytes();

  constexpr ElementwiseLayout(const Variant& variant, const Plan& plan, const Card&)
      : prefetch(variant, plan.lanes, kPrefetchedSteps) {}
};

}  // namespace haste::cuda
