// Loads, stores and fences. Most take a condition, which becomes a predicate and not a branch.
#pragma once

#include "core/portable.h"

namespace haste::cuda {

HASTE_INLINE char* shared_memory() {
  extern __shared__ __align__(256) char bytes[];
  return bytes;
}

// Loops keep addresses in shared memory as 32-bit numbers.
HASTE_INLINE uint32_t shared_address(const void* pointer = shared_memory()) {
  return __cvta_generic_to_shared(pointer);
}

template <class E = char>
HASTE_INLINE E* shared(uint32_t address) {
  return static_cast<E*>(__cvta_shared_to_generic(address));
}

// Also keeps the store whole, where the compiler would make four that conflict in their banks.
HASTE_INLINE void store_shared(uint32_t address, uint4 value, int condition) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.shared.v4.b32 [%0], {%1,%2,%3,%4};}" ::"r"(
          address),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(condition)
      : "memory");
}

// A load that stays where it is written. The compiler would move an ordinary one down to its use.
HASTE_INLINE uint2 load_early(uint32_t address) {
  uint2 value;
  asm volatile("ld.volatile.shared.v2.b32 {%0,%1}, [%2];"
               : "=r"(value.x), "=r"(value.y)
               : "r"(address));
  return value;
}

HASTE_INLINE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

constexpr bool kHasAsyncCopies = __CUDA_ARCH__ >= 800;

// Starts a copy from global to shared memory. Before sm_80 it is done at once.
template <int kBytes>
HASTE_INLINE void copy_async(void* to, const void* from, int condition = 1) {
#define HASTE_COPY(cache)                                                   \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." cache    \
               ".shared.global [%0], [%1], %2;}" ::"r"(shared_address(to)), \
               "l"(from), "n"(kBytes), "r"(condition)                       \
               : "memory")
  if constexpr (!kHasAsyncCopies) {
    using Word =
        std::conditional_t<kBytes == 4, uint32_t, std::conditional_t<kBytes == 8, uint2, uint4>>;
    if (condition) *static_cast<Word*>(to) = *static_cast<const Word*>(from);
  } else if constexpr (kBytes == 16) {
    HASTE_COPY("cg");
  } else {
    HASTE_COPY("ca");
  }
#undef HASTE_COPY
}

HASTE_INLINE void commit_copies() {
  if constexpr (kHasAsyncCopies) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the last kPending commits of this thread.
template <int kPending>
HASTE_INLINE void wait_for_copies() {
  if constexpr (kHasAsyncCopies) asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// Vectors in global memory that other blocks read or write meanwhile. Each access is atomic.
HASTE_INLINE void store_relaxed(void* address, uint4 value, int condition) {
  asm volatile(
      "{.reg .pred p; .reg .b128 v; setp.ne.b32 p, %5, 0; mov.b128 v, {%1,%2,%3,%4};"
      " @p st.relaxed.gpu.global.b128 [%0], v;}" ::"l"(address),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(condition)
      : "memory");
}

HASTE_INLINE void load_relaxed(uint4& value, const void* address, int condition) {
  asm volatile(
      "{.reg .pred p; .reg .b128 v; setp.ne.b32 p, %5, 0; mov.b128 v, {%0,%1,%2,%3};"
      " @p ld.relaxed.gpu.global.b128 v, [%4]; mov.b128 {%0,%1,%2,%3}, v;}"
      : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
      : "l"(address), "r"(condition)
      : "memory");
}

HASTE_INLINE void store_relaxed(void* address, uint64_t value, int condition) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.relaxed.gpu.global.b64 [%0], %1;}" ::"l"(address),
      "l"(value), "r"(condition)
      : "memory");
}

HASTE_INLINE void load_relaxed(uint64_t& value, const void* address, int condition) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.relaxed.gpu.global.b64 %0, [%1];}"
               : "+l"(value)
               : "l"(address), "r"(condition)
               : "memory");
}

// Adds one to a counter in global memory. Whoever waits for it sees this thread's earlier writes.
HASTE_INLINE void increment_release(uint32_t* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

// The same without waiting for earlier writes, which may therefore arrive later.
HASTE_INLINE void increment_relaxed(uint32_t* counter) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

HASTE_INLINE void wait_for_counter(const uint32_t* counter, uint32_t target) {
  uint32_t value;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  } while (int32_t(value - target) < 0);  // This is right when the counter wraps, too.
}

// Hopper's bulk copies and wgmma reach memory through the async proxy. These fences order ordinary
// reads and writes before them: those of all memory or, more quickly, of one kind.
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#define HASTE_PROXY_FENCE(space) asm volatile("fence.proxy.async" space ";" ::: "memory")
#else
#define HASTE_PROXY_FENCE(space)
#endif
HASTE_INLINE void fence_async() { HASTE_PROXY_FENCE(""); }
HASTE_INLINE void fence_async_shared() { HASTE_PROXY_FENCE(".shared::cta"); }
HASTE_INLINE void fence_async_global() { HASTE_PROXY_FENCE(".global"); }
#undef HASTE_PROXY_FENCE

}  // namespace haste::cuda
