// Which kernels are compiled for a cell.
#pragma once

#include "cells/registry.h"
#include "core/backward.h"
#include "core/forward.h"
#include "cuda/device/direct/kernel.cuh"
#include "cuda/device/elementwise/kernel.cuh"
#include "cuda/device/resident/kernel.cuh"
#include "cuda/device/streamed/kernel.cuh"
#include "cuda/runtime/kernels.h"

namespace haste::cuda {

template <class Cell, class T, bool kBackward>
struct Kernels {
  template <int kLanes, bool kExact>
  using Pass = std::conditional_t<kBackward, Backward<Cell, T, Units<RealOf<T>, kLanes, kExact>>,
                                  Forward<Cell, T, Units<RealOf<T>, kLanes, kExact>>>;

  template <int kLanes, int kDepth = direct_pieces(kLanes)>
  static auto direct(int depth) {
    if constexpr (kDepth > 1) {
      if (depth < kDepth) return direct<kLanes, kDepth - 1>(depth);
    }
    return direct_kernel<Pass<kLanes, false>, kDepth>;
  }

  // float32 has approximate activations only where it also has tensor cores.
  static auto find(const Plan& plan) {
    constexpr bool kWide = sizeof(T) > 2;
    if constexpr (!Cell::kDense) {
      return elementwise_kernel<Pass<kNarrowLanes, kWide>>;
    } else {
      constexpr int kLanes = streamed_lanes(sizeof(T), kBackward, Cell::kNorms);
      if constexpr (sizeof(T) < 8) {
        if (plan.family == Family::kStreamed) return streamed_kernel<Pass<kLanes, false>, true>;
        if (plan.resident() && plan.lanes == kNarrowLanes)
          return resident_kernel<Pass<kNarrowLanes, false>>;
        if constexpr (Cell::kNorms == 0) {
          if (plan.resident()) return resident_kernel<Pass<4, false>>;
          if (plan.family == Family::kDirect)
            return plan.lanes == 1 ? direct<1>(plan.layout.depth) : direct<2>(plan.layout.depth);
        }
      }
      return streamed_kernel<Pass<kLanes, kWide>, false>;
    }
  }
};

template <class Cell>
const void* find_kernel(const Problem& problem, const Plan& plan) {
  void (*kernel)(Call, Plan, int64_t) = nullptr;
  with_dtype<__nv_bfloat16, __half>(problem.dtype, [&](auto type) {
    using T = decltype(type);
    kernel =
        problem.backward ? Kernels<Cell, T, true>::find(plan) : Kernels<Cell, T, false>::find(plan);
  });
  return reinterpret_cast<const void*>(kernel);
}

}  // namespace haste::cuda
