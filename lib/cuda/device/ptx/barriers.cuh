// Named barriers, mbarriers, and the copies and stores that complete on an mbarrier.
#pragma once

#include "core/portable.h"

namespace haste::cuda {

// A named barrier of `threads` threads, some of which may only arrive.
struct NamedBarrier {
  int name, threads;

  HASTE_INLINE void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
  // For warps that wait at different instructions. It may cost a branch.
  HASTE_INLINE void sync_unaligned() const {
    asm volatile("barrier.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
  // Waits, and returns whether any thread's condition holds.
  HASTE_INLINE bool any(int condition) const {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %0, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p;}"
        : "+r"(condition)
        : "r"(name), "r"(threads)
        : "memory");
    return condition;
  }
  HASTE_INLINE void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
};

// A slower stand-in for a NamedBarrier, made of an mbarrier. compute-sanitizer's racecheck reports
// races across named barriers that have none, so its build uses this.
struct CheckableBarrier {
  uint32_t address;
  int threads;

  HASTE_INLINE void initialize() const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
  }
  HASTE_INLINE uint64_t arrive() const {
    uint64_t phase;
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(phase) : "r"(address) : "memory");
    return phase;
  }
  HASTE_INLINE void sync() const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.test_wait.shared.b64 done, [%0], %1;"
        " @!done bra again;}" ::"r"(address),
        "l"(arrive())
        : "memory");
    __syncwarp();
  }
  HASTE_INLINE void sync_unaligned() const { sync(); }
};

HASTE_INLINE void cluster_sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// The address in the cluster's shared memory of block `rank`'s copy of a local address.
HASTE_INLINE uint32_t in_block(uint32_t rank, uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// Who signals an mbarrier. PTX orders memory only between operations whose scopes include each
// other's threads, and the default scope is the block.
enum class Scope { kBlock, kCluster };

// An mbarrier in this block's shared memory. A phase ends when all arrivals have come, and all the
// bytes that they expect.
//
// At the cluster's scope, the operations are relaxed and have fences for shared memory alone. A
// full acquire would empty L1, and a full release would wait for all stores to global memory.
template <Scope kScope>
struct Mbarrier {
  static constexpr bool kCluster = kScope == Scope::kCluster;
  uint32_t address;

  // A barrier over the scope must follow before any use.
  HASTE_INLINE void initialize(int arrivals = 1) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    if constexpr (__CUDA_ARCH__ >= 900)
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  // Arrives at the copy in block `rank`, after this thread's accesses to its own shared memory. At
  // the block's scope there is only one copy.
  HASTE_INLINE void arrive(int rank, int condition) const {
    if constexpr (kCluster) {
      asm volatile(
          "{.reg .pred p; setp.ne.b32 p, %1, 0; fence.release.sync_restrict::shared::cta.cluster;"
          " @p mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];}" ::"r"(
              in_block(rank, address)),
          "r"(condition)
          : "memory");
    } else {
      asm volatile(
          "{.reg .pred p; .reg .b64 state; setp.ne.b32 p, %1, 0;"
          " @p mbarrier.arrive.shared.b64 state, [%0];}" ::"r"(address),
          "r"(condition)
          : "memory");
    }
  }

  // Arrives when this thread's copy_async() calls so far are done.
  HASTE_INLINE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }

  HASTE_INLINE void arrive_and_expect(int bytes, int condition) const {
#define HASTE_EXPECT(scope)                                                              \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p mbarrier.arrive.expect_tx" scope \
               ".shared::cta.b64 _, [%0], %1;}" ::"r"(address),                          \
               "r"(bytes), "r"(condition)                                                \
               : "memory")
    if constexpr (kCluster) {
      HASTE_EXPECT(".relaxed.cluster");
    } else {
      HASTE_EXPECT("");
    }
#undef HASTE_EXPECT
  }

  // Waits for the end of a phase, counted from 0. Only its parity matters.
  HASTE_INLINE void wait(int phase) const {
#define HASTE_WAIT(how, fence)                            \
  asm volatile("{.reg .pred done; again: mbarrier." how   \
               ".shared.b64 done, [%0], %1;"              \
               " @!done bra again;}" fence::"r"(address), \
               "r"(phase & 1)                             \
               : "memory")
    if constexpr (kCluster) {
      HASTE_WAIT("try_wait.parity.relaxed.cluster",
                 "fence.acquire.sync_restrict::shared::cluster.cluster;");
    } else if constexpr (__CUDA_ARCH__ >= 900) {
      HASTE_WAIT("try_wait.parity", "");
    } else {
      HASTE_WAIT("test_wait.parity", "");
    }
#undef HASTE_WAIT
  }

  // Copies from global memory to this block's address `to`, and counts the bytes here. L2 evicts
  // them first, unless it is asked to keep them.
  HASTE_INLINE void bulk_copy(uint32_t to, const void* from, int bytes, bool keep_in_l2) const {
    asm volatile(
        "{.reg .pred p; .reg .b64 policy, normal; setp.ne.b32 p, %4, 0;"
        " createpolicy.fractional.L2::evict_first.b64 policy;"
        " createpolicy.fractional.L2::evict_normal.b64 normal;"
        " selp.b64 policy, normal, policy, p;"
        " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], policy;}" ::"r"(to),
        "l"(from), "r"(bytes), "r"(address), "r"(int(keep_in_l2))
        : "memory");
  }

  // The same to both blocks of a cluster of two, each of which counts the bytes.
  HASTE_INLINE void bulk_copy_multicast(uint32_t to, const void* from, int bytes) const {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], %2, [%3], 3;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(address)
        : "memory");
  }

  // Writes to address `to` of block `rank`, and counts the bytes on that block's copy.
  HASTE_INLINE void store_async(int rank, uint32_t to, uint4 value) const {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
        " [%0], {%2,%3,%4,%5}, [%1];" ::"r"(in_block(rank, to)),
        "r"(in_block(rank, address)), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
        : "memory");
  }
};

}  // namespace haste::cuda
