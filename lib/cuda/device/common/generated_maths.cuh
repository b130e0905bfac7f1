// JAX's elementwise functions for generated steps, on one unit. A boolean is 0 or 1. The source
// that includes this has defined haste::generated::Real, which is float or double.
#pragma once

#include "cells/cell.h"
#include "cuda/device/ptx/arithmetic.cuh"

namespace haste::generated {

using X = Real;
using cuda::BFloat16;
using cuda::Float16;

#define kInfinity __int_as_float(0x7f800000)
#define kNan __int_as_float(0x7fc00000)
#define HASTE_BY_LANE(name, ...) ::name(__VA_ARGS__)

HASTE_INLINE X boolean(bool condition) { return condition ? 1 : 0; }
HASTE_INLINE X where(X condition, X a, X b) { return condition != 0 ? a : b; }

// These give NaN if either argument is NaN.
HASTE_INLINE X maximum(X a, X b) { return a > b || a != a ? a : b; }
HASTE_INLINE X minimum(X a, X b) { return a < b || a != a ? a : b; }

HASTE_INLINE X magnitude(X x) { return ::fabs(x); }
HASTE_INLINE X sign(X x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
HASTE_INLINE X logistic(X x) { return 1 / (1 + ::exp(-x)); }
HASTE_INLINE X logarithm(X x) { return ::log(x); }
HASTE_INLINE X logarithm_of_one_plus(X x) { return ::log1p(x); }

// Rounds to T, which is BFloat16, Float16 or float.
template <class T>
HASTE_INLINE X rounded_to(X x) {
  return float(T(float(x)));
}

}  // namespace haste::generated
