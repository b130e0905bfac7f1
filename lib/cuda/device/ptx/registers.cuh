// Thread indices, and ways to steer what the compiler keeps in registers.
#pragma once

#include "core/portable.h"

namespace haste::cuda {

// Hides how a value was found, so that the compiler keeps it in a register and does not compute it
// again inside a loop. The whole warp calls this. Blocks are one-dimensional, so threadIdx.y is a
// zero that the compiler cannot see through.
template <class Word>
HASTE_INLINE Word pinned(Word value) {
  return __shfl_xor_sync(~0u, value + threadIdx.y, 0);
}

template <class E>
HASTE_INLINE void pin(E*& pointer) {
  pointer = reinterpret_cast<E*>(pinned(reinterpret_cast<uintptr_t>(pointer)));
}

// The same for a value that all lanes share. The compiler then knows that they do, and can use
// uniform registers and branches for it.
template <class Word>
HASTE_INLINE Word uniform(Word value) {
  return __shfl_sync(~0u, value + threadIdx.y, 0);
}

// threadIdx.x for a rare path. What follows from it is computed in that path, and so takes no
// registers from the loop around it.
HASTE_INLINE uint32_t unhoisted_thread_index() {
  uint32_t thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

HASTE_INLINE int warp_index() { return uniform(threadIdx.x / 32); }
HASTE_INLINE int lane_index() { return threadIdx.x % 32; }

// Changes the registers of each thread of a warpgroup from kFrom to kTo. Only Hopper can.
template <int kFrom, int kTo>
HASTE_INLINE void set_registers() {
  if constexpr (kTo > kFrom) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kTo));
  if constexpr (kTo < kFrom) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kTo));
}

}  // namespace haste::cuda
