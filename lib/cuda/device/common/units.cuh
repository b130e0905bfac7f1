// The cells' value type (see cells/cell.h) in a thread's registers.
#pragma once

#include "core/row.h"
#include "cuda/device/ptx/arithmetic.cuh"

namespace haste::cuda {

// An array that moves to and from memory in the widest accesses.
template <class Element, int kCount>
struct alignas(smaller<size_t>(sizeof(Element) * kCount, 16)) Packet {
  Element at[kCount];
};

template <int kLanes>
struct LaneMask {
  bool on[kLanes];
};

// kExact has activations to Real's accuracy. Otherwise they use the hardware's tanh.
template <class Real_, int kLanes_, bool kExact>
struct Units {
  using Real = Real_;
  using Mask = LaneMask<kLanes_>;
  static constexpr int kLanes = kLanes_;

  Real v[kLanes];

  Units() = default;
  HASTE_INLINE explicit Units(Real scalar) {
    HASTE_UNROLL
    for (int i = 0; i < kLanes; ++i) v[i] = scalar;
  }

  template <class F>
  static HASTE_INLINE Units each(F f) {
    Units result;
    HASTE_UNROLL
    for (int i = 0; i < kLanes; ++i) result.v[i] = f(i);
    return result;
  }

  template <class F>
  static HASTE_INLINE Mask where(F f) {
    Mask result;
    HASTE_UNROLL
    for (int i = 0; i < kLanes; ++i) result.on[i] = f(i);
    return result;
  }

  friend HASTE_INLINE Units operator+(Units a, Units b) {
    return each([&](int i) { return a.v[i] + b.v[i]; });
  }
  friend HASTE_INLINE Units operator-(Units a, Units b) {
    return each([&](int i) { return a.v[i] - b.v[i]; });
  }
  friend HASTE_INLINE Units operator*(Units a, Units b) {
    return each([&](int i) { return a.v[i] * b.v[i]; });
  }
  friend HASTE_INLINE Mask operator<(Units a, Units b) {
    return where([&](int i) { return a.v[i] < b.v[i]; });
  }
  friend HASTE_INLINE Mask operator>(Units a, Units b) { return b < a; }
  friend HASTE_INLINE Units select(Mask mask, Units a, Units b) {
    return each([&](int i) { return mask.on[i] ? a.v[i] : b.v[i]; });
  }

  friend HASTE_INLINE Real sum(Units x) {
    Real total = x.v[0];
    HASTE_UNROLL
    for (int i = 1; i < kLanes; ++i) total += x.v[i];
    return total;
  }

  friend HASTE_INLINE Units tanh(Units x) {
    return each([&](int i) { return kExact ? ::tanh(x.v[i]) : approximate_tanh(x.v[i]); });
  }

  friend HASTE_INLINE Units sigmoid(Units x) {
    if constexpr (kExact) {
      return each([&](int i) { return 1 / (1 + ::exp(-x.v[i])); });
    } else {
      return Units(0.5f) * tanh(Units(0.5f) * x) + Units(0.5f);
    }
  }

  static HASTE_INLINE Real ratio(Real a, Real b) {
    return kExact ? a / b : a * approximate_inverse(b);
  }
  static HASTE_INLINE Real rsqrt(Real a) { return kExact ? 1 / ::sqrt(a) : approximate_rsqrt(a); }

  static HASTE_INLINE Mask first(int count) {
    return where([&](int i) { return i < count; });
  }

  static HASTE_INLINE Mask clear(uint32_t flags, int bits) {
    return where([&](int i) { return !(flags & bits << 8 * i); });
  }

  template <class T>
  static HASTE_INLINE Units load(const T* from) {
    if constexpr (kLanes == 1) {
      return Units(Real(*from));
    } else if constexpr (sizeof(T) == 2) {
      const auto words = *reinterpret_cast<const Packet<uint32_t, kLanes / 2>*>(from);
      return each([&](int i) {
        const float2 pair = unpack<T>(words.at[i / 2]);
        return i % 2 ? pair.y : pair.x;
      });
    } else {
      const auto values = *reinterpret_cast<const Packet<T, kLanes>*>(from);
      return each([&](int i) { return values.at[i]; });
    }
  }

  template <class T>
  HASTE_INLINE void store(T* to) const {
    if constexpr (kLanes == 1) {
      *to = T(v[0]);
    } else if constexpr (sizeof(T) == 2) {
      Packet<uint32_t, kLanes / 2> words;
      HASTE_UNROLL
      for (int i = 0; i < kLanes / 2; ++i) words.at[i] = pack<T>(v[2 * i], v[2 * i + 1]);
      *reinterpret_cast<decltype(words)*>(to) = words;
    } else {
      Packet<T, kLanes> values;
      HASTE_UNROLL
      for (int i = 0; i < kLanes; ++i) values.at[i] = v[i];
      *reinterpret_cast<decltype(values)*>(to) = values;
    }
  }
};

// term(0) + ... + term(kCount - 1), as a tree.
template <int kCount, class Term>
HASTE_INLINE auto sum_of(Term term, int first = 0) {
  if constexpr (kCount == 1) {
    return term(first);
  } else {
    return sum_of<kCount / 2>(term, first) + sum_of<kCount - kCount / 2>(term, first + kCount / 2);
  }
}

}  // namespace haste::cuda
