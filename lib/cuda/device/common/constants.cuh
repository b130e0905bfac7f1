// The types and constants of the kernel that is being compiled.
//
// A translation unit holds one kernel. runtime/source.cc begins it with the definitions of Cell,
// kVariant, kPlan and kCard, so no code from here on needs them as template arguments.
#pragma once

#include "core/backward.h"
#include "core/forward.h"
#include "cuda/device/common/generated.cuh"
#include "cuda/device/common/units.cuh"
#include "cuda/device/ptx/barriers.cuh"
#include "cuda/device/ptx/memory.cuh"
#include "cuda/device/ptx/registers.cuh"

namespace haste::cuda {

constexpr bool kBackward = kVariant.backward;
constexpr int kWidth = kVariant.width;

using T = TypeOf<kVariant.dtype>;  // the layer's dtype
using Real = RealOf<T>;

// float32 has approximate activations only where it also has tensor cores.
constexpr bool kExact =
    sizeof(T) > 2 && (kPlan.family == Family::kElementwise || kPlan.family == Family::kPlain);
using X = Units<Real, kPlan.lanes, kExact>;
using BuiltIn = std::conditional_t<kBackward, Backward<Cell, T, X>, Forward<Cell, T, X>>;
using Pass = std::conditional_t<(Cell::kInputs > 0), Generated<Cell, T, X, kBackward>, BuiltIn>;

// The kernel's argument with kVariant in place of its own, so that the compiler folds every test of
// an option and every use of the width.
HASTE_INLINE Call specialised(Call call) {
  static_cast<Variant&>(call) = kVariant;
  return call;
}

// Pass::constants(), with what the compiler cannot infer: which lanes may be idle, and which
// control bits that sets. A thread that is not `live` has idle lanes, unless its results go nowhere
// anyway.
HASTE_INLINE Pass::Constants constants_of(const Call& call, const Place& place, bool live,
                                          bool goes_nowhere) {
  Pass::Constants fixed = Pass::constants(call, place, live);
  if (kVariant.hidden == kWidth && (live || goes_nowhere)) fixed.lanes = X::kLanes, fixed.idle = 0;
  fixed.idle &= Pass::kEveryLane * kPadding;
  return fixed;
}

// racecheck cannot follow some correct synchronisation. haste_fuzz defines this macro to get slower
// forms that it can.
#ifdef HASTE_RACECHECK
constexpr bool kRacecheck = true;
#else
constexpr bool kRacecheck = false;
#endif

}  // namespace haste::cuda
