// The cells' value type (see cells/cell.h) on the compiler's vector extensions.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "core/problem.h"

namespace haste::cpu::HASTE_ISA {

#if defined(__AVX512F__)
constexpr int kRegisterBytes = 64, kRegisters = 32;
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32, kRegisters = 16;
#else
constexpr int kRegisterBytes = 16, kRegisters = 16;
#endif

template <class Element, int kLanes>
struct VectorOf {
  typedef Element type __attribute__((vector_size(kLanes * sizeof(Element))));
};
template <class Element, int kLanes>
using Vector = typename VectorOf<Element, kLanes>::type;

template <class V>
HASTE_INLINE V read(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}

template <class V>
HASTE_INLINE void write(void* to, V value) {
  std::memcpy(to, &value, sizeof(V));
}

struct BFloat16 {
  uint16_t bits;
};
struct Float16 {
  uint16_t bits;
};

// Calls f(T{}) with the C++ type of a dtype.
template <class F>
HASTE_INLINE void with_type(DType dtype, F&& f) {
  with_dtype<BFloat16, Float16>(dtype, f);
}

template <class Real>
constexpr int kRegisterLanes = kRegisterBytes / sizeof(Real);

// As many lanes as fill a register, and divide every width.
template <class Real>
constexpr int kNarrowLanes = smaller(kRegisterLanes<Real>, kWidthMultiple);

template <class Real_, int kLanes_ = kNarrowLanes<Real_>>
struct Simd {
  using Real = Real_;
  static constexpr int kLanes = kLanes_;
  using Integer = std::conditional_t<sizeof(Real) == 4, int32_t, int64_t>;
  using Values = Vector<Real, kLanes>;
  using Mask = Vector<Integer, kLanes>;
  using Bits = Vector<std::make_unsigned_t<Integer>, kLanes>;
  using Halves = Vector<uint16_t, kLanes>;

  Values v;

  Simd() = default;
  HASTE_INLINE explicit Simd(Real scalar) : v(scalar - Values{}) {}
  HASTE_INLINE Simd(Values values) : v(values) {}

  friend HASTE_INLINE Simd operator+(Simd a, Simd b) { return a.v + b.v; }
  friend HASTE_INLINE Simd operator-(Simd a, Simd b) { return a.v - b.v; }
  friend HASTE_INLINE Simd operator*(Simd a, Simd b) { return a.v * b.v; }
  friend HASTE_INLINE Mask operator>(Simd a, Simd b) { return a.v > b.v; }
  friend HASTE_INLINE Mask operator<(Simd a, Simd b) { return a.v < b.v; }
  friend HASTE_INLINE Simd select(Mask mask, Simd a, Simd b) { return mask < 0 ? a.v : b.v; }

  friend HASTE_INLINE Real sum(Simd x) {
    if constexpr (kLanes == 2) {
      return x.v[0] + x.v[1];
    } else {
      using Half = Simd<Real, kLanes / 2>;
      const auto* lanes = reinterpret_cast<const Real*>(&x.v);
      return sum(Half::load(lanes) + Half::load(lanes + Half::kLanes));
    }
  }

  friend HASTE_INLINE Simd sigmoid(Simd x) { return 1 / (expm1(-x.v) + 2); }

  friend HASTE_INLINE Simd tanh(Simd x) {
    const Values grown = expm1(x.v + x.v);
    return grown / (grown + 2);
  }

  // Squaring exp(x / 2) reaches zero and infinity, which are beyond the range of `exponential`.
  friend HASTE_INLINE Simd exp(Simd x) {
    const auto [power, rest] = exponential(x.v * Real(0.5));
    const Values root = power * rest + power;
    return root * root;
  }

  friend HASTE_INLINE Simd expm1(Simd x) { return x.v > 1 ? exp(x).v - 1 : expm1(x.v); }

  static HASTE_INLINE Real ratio(Real a, Real b) { return a / b; }
  static HASTE_INLINE Real rsqrt(Real a) { return 1 / std::sqrt(a); }

  static HASTE_INLINE Mask first(int count) { return indices() < count; }

  template <class Flags>
  static HASTE_INLINE Mask clear(Flags flags, int bits) {
    // Each lane takes the word of `flags` that has its byte.
    Mask words = Mask{} + int32_t(flags);
    HASTE_UNROLL
    for (int lane = 4; lane < kLanes; lane += 4) {
      words = first(lane) ? words : int32_t(flags >> 8 * lane);
    }
    return (Bits(words) & (Bits{} + bits) << Bits(indices() % 4 * 8)) == 0;
  }

  static HASTE_INLINE Simd load(const Real* from) { return read<Values>(from); }
  HASTE_INLINE void store(Real* to) const { write(to, v); }

  static HASTE_INLINE Simd load(const BFloat16* from) { return Values(widen(from) << 16); }

  HASTE_INLINE void store(BFloat16* to) const {
    const Bits bits = Bits(v), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    write(to, __builtin_convertvector(v == v ? rounded : 0x7fc0, Halves));
  }

  // Subnormal halves go through an addition, so that flushing float's subnormals does no harm.
  static HASTE_INLINE Simd load(const Float16* from) {
    const Bits bits = widen(from), magnitude = (bits & 0x7fff) << 13;
    const Bits subnormal = Bits(Values(magnitude + (113 << 23)) - 0x1p-14f);
    const Bits normal = magnitude + (magnitude >= (31 << 23) ? Bits{} + (224 << 23) : (112 << 23));
    return Values((magnitude < (1 << 23) ? subnormal : normal) | (bits & 0x8000) << 16);
  }

  HASTE_INLINE void store(Float16* to) const {
    const Bits magnitude = Bits(v) & 0x7fffffff;
    const Bits subnormal = Bits(Values(magnitude) + 0.5f) - (126 << 23);
    const Bits normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const Bits finite = magnitude < (113 << 23) ? subnormal : normal;
    const Bits other = v == v ? Bits{} + 0x7c00 : 0x7e00;
    const Bits half = (magnitude < (143 << 23) ? finite : other) | (Bits(v) >> 16 & 0x8000);
    write(to, __builtin_convertvector(half, Halves));
  }

 private:
  static HASTE_INLINE Mask indices() {
    constexpr Integer kIndices[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return read<Mask>(kIndices);
  }

  static HASTE_INLINE Bits widen(const void* from) {
    return __builtin_convertvector(read<Halves>(from), Bits);
  }

  static HASTE_INLINE Values expm1(Values x) {
    const auto [power, rest] = exponential(x);
    return power * rest + (power - 1);
  }

  struct Exponential {
    Values power, rest;
  };

  // exp(x) = 2^n exp(r) as 2^n and exp(r) - 1, which is a Taylor series. It keeps a NaN, and clamps
  // x to where the result is a normal number.
  static HASTE_INLINE Exponential exponential(Values x) {
    constexpr int kMantissa = std::numeric_limits<Real>::digits - 1;
    constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
    constexpr int kDegree = sizeof(Real) == 4 ? 7 : 13;
    constexpr Real kLimit = Real(0.65) * kBias, kRounder = Real(3ull << (kMantissa - 1));
    constexpr Real kLn2High = 0.693359375, kLn2Low = -2.121944400546905827679e-4;
    x = x > kLimit ? kLimit : x;
    x = x < -kLimit ? -kLimit : x;
    const Values shifted = x * Real(1.442695040888963407) + kRounder, n = shifted - kRounder;
    const Values r = x - n * kLn2High - n * kLn2Low;
    // Even and odd terms are summed apart, which halves the chain of dependent operations.
    const Values square = r * r;
    Values halves[2] = {};
    double coefficient = 1;
    for (int i = 2; i <= kDegree; ++i) coefficient /= i;
    HASTE_UNROLL
    for (int i = kDegree; i >= 2; coefficient *= i--) {
      Values& half = halves[i % 2];
      half = i + 2 > kDegree ? Real(coefficient) - Values{} : half * square + Real(coefficient);
    }
    const Values power = Values((Bits(shifted) + kBias) << kMantissa);
    return {power, (halves[1] * r + halves[0]) * square + r};
  }
};

}  // namespace haste::cpu::HASTE_ISA
