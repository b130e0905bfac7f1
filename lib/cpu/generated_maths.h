// JAX's elementwise functions for generated steps, on a register of units. A boolean is 0 or 1.
// The source that includes this has defined Real, which is float or double.
#pragma once

#include "cpu/simd.h"

namespace haste::cpu::HASTE_ISA {

using X = Simd<Real, kRegisterLanes<Real>>;
constexpr Real kInfinity = std::numeric_limits<Real>::infinity();
constexpr Real kNan = std::numeric_limits<Real>::quiet_NaN();

// Applies one of the C library's functions to each lane.
template <class F, class... Arguments>
HASTE_INLINE X by_lane(F f, Arguments... arguments) {
  X result;
  for (int i = 0; i < X::kLanes; ++i) result.v[i] = f(arguments.v[i]...);
  return result;
}
#define HASTE_BY_LANE(name, ...) by_lane([](auto... x) { return std::name(x...); }, __VA_ARGS__)

HASTE_INLINE X operator-(X x) { return -x.v; }
HASTE_INLINE X operator/(X a, X b) { return a.v / b.v; }
HASTE_INLINE X::Mask operator==(X a, X b) { return a.v == b.v; }
HASTE_INLINE X::Mask operator!=(X a, X b) { return a.v != b.v; }
HASTE_INLINE X::Mask operator<=(X a, X b) { return a.v <= b.v; }
HASTE_INLINE X::Mask operator>=(X a, X b) { return a.v >= b.v; }

HASTE_INLINE X boolean(X::Mask mask) { return select(mask, X(1), X(0)); }
HASTE_INLINE X where(X condition, X a, X b) { return select(condition.v != 0, a, b); }

// These give NaN if either argument is NaN.
HASTE_INLINE X maximum(X a, X b) { return select((a.v > b.v) | (a.v != a.v), a, b); }
HASTE_INLINE X minimum(X a, X b) { return select((a.v < b.v) | (a.v != a.v), a, b); }

HASTE_INLINE X magnitude(X x) { return X::Values(X::Bits(x.v) << 1 >> 1); }
HASTE_INLINE X sign(X x) { return select(x > X(0), X(1), select(x < X(0), X(-1), x)); }
HASTE_INLINE X logistic(X x) { return 1 / (1 + exp(-x).v); }

// x = 2^n m, with m near 1, and log(m) = 2 atanh((m - 1) / (m + 1)), which is a series. Subnormal
// numbers count as zero, as they do in XLA.
HASTE_INLINE X logarithm(X x) {
  constexpr int kMantissa = std::numeric_limits<Real>::digits - 1;
  constexpr int kTerms = sizeof(Real) == 4 ? 5 : 11;
  const X::Mask n = X::Mask(X::Bits(x.v) - X::Bits(X(Real(M_SQRT1_2)).v)) >> kMantissa;
  const X::Values m = X::Values(X::Bits(x.v) - (X::Bits(n) << kMantissa));
  const X::Values ratio = (m - 1) / (m + 1), square = ratio * ratio;
  X::Values series = {};
  HASTE_UNROLL
  for (int i = kTerms - 1; i >= 0; --i) series = series * square + Real(2.0 / (2 * i + 1));
  const X normal = __builtin_convertvector(n, X::Values) * Real(M_LN2) + series * ratio;
  const X special = select(x > X(0), x, X(kNan));
  const X::Mask tiny = magnitude(x) < X(std::numeric_limits<Real>::min());
  return select(tiny, X(-kInfinity), select((x > X(0)) & (x < X(kInfinity)), normal, special));
}

// The last factor makes up for the rounding of 1 + x.
HASTE_INLINE X logarithm_of_one_plus(X x) {
  const X::Values sum = x.v + 1;
  return select((sum == 1) | (sum == kInfinity), x, logarithm(sum).v * (x.v / (sum - 1)));
}

// Rounds to T, which is BFloat16, Float16 or float.
template <class T>
HASTE_INLINE X rounded_to(X x) {
  using Singles = Simd<float, X::kLanes>;
  T narrow[X::kLanes];
  Singles(__builtin_convertvector(x.v, Singles::Values)).store(narrow);
  return __builtin_convertvector(Singles::load(narrow).v, X::Values);
}

// The units of a plane that one register takes: kCount of them, from `first` on. A buffer's planes
// are not padded, but the workspace's are.
template <int kCount>
struct Units {
  int first;

  HASTE_INLINE X load(const Real* plane) const {
    X x(0);
    std::memcpy(&x.v, plane + first, kCount * sizeof(Real));
    return x;
  }
  HASTE_INLINE void store(Real* plane, X x) const {
    std::memcpy(plane + first, &x.v, kCount * sizeof(Real));
  }

  HASTE_INLINE X recall(const Real* plane) const { return X::load(plane + first); }
  HASTE_INLINE void keep(Real* plane, X x) const { masked(x).store(plane + first); }
  HASTE_INLINE X masked(X x) const {
    return kCount == X::kLanes ? x : select(X::first(kCount), x, X(0));
  }
};

template <int kHidden, class F>
HASTE_INLINE void for_each_register(F f) {
  constexpr int kRest = kHidden % X::kLanes;
  for (int first = 0; first < kHidden - kRest; first += X::kLanes) f(Units<X::kLanes>{first});
  if constexpr (kRest > 0) f(Units<kRest>{kHidden - kRest});
}

}  // namespace haste::cpu::HASTE_ISA
