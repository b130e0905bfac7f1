// The few helpers that host and device code share.
#pragma once

#ifdef __CUDACC_RTC__
#include "cuda/device/standard.cuh"
#define HASTE_INLINE __device__ __forceinline__
#define HASTE_UNROLL _Pragma("unroll")
#else
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#define HASTE_INLINE inline __attribute__((always_inline))
#define HASTE_UNROLL _Pragma("GCC unroll 16")
#endif

namespace haste {

template <class A, class B>
HASTE_INLINE constexpr A ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class A, class B>
HASTE_INLINE constexpr A round_up(A a, B b) {
  return ceil_div(a, b) * b;
}

template <class A>
HASTE_INLINE constexpr A smaller(A a, A b) {
  return b < a ? b : a;
}

template <class A>
HASTE_INLINE constexpr A larger(A a, A b) {
  return a < b ? b : a;
}

// A buffer's address plus a * b bytes. On a GPU this is one instruction, unless the compiler is
// free to merge several such products into 64-bit ones.
template <class E>
HASTE_INLINE E* displace(E* address, uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  asm("mad.wide.u32 %0, %1, %2, %0;" : "+l"(address) : "r"(a), "r"(b));
  __builtin_assume(__isGlobal(address));
  return address;
#else
  return reinterpret_cast<E*>(reinterpret_cast<uintptr_t>(address) + uint64_t{a} * b);
#endif
}

// Calls f(std::integral_constant<int, i>) for each i below Count.
template <int Count, int I = 0, class F>
HASTE_INLINE void static_for(F&& f) {
  if constexpr (I < Count) {
    f(std::integral_constant<int, I>{});
    static_for<Count, I + 1>(f);
  }
}

}  // namespace haste
