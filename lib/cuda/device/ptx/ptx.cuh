// Named wrappers of PTX instructions. Those that an architecture lacks trap there: the planner
// never picks a kernel that would reach them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#define HASTE_DEVICE __device__ __forceinline__

#if __CUDA_ARCH__ >= 900
#define HASTE_SM90(...) asm volatile(__VA_ARGS__)
#else
#define HASTE_SM90(...) __trap()
#endif

namespace haste::cuda {

// Hopper alone moves registers between warps, and has warpgroup products.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
constexpr bool kIsHopper = true;
#else
constexpr bool kIsHopper = false;
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kHasTensorKernels = false;
#else
constexpr bool kHasTensorKernels = true;
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
constexpr bool kHasClusters = false;
#else
constexpr bool kHasClusters = true;
#endif

HASTE_DEVICE char* shared_memory() {
  extern __shared__ __align__(256) char bytes[];
  return bytes;
}

HASTE_DEVICE uint32_t shared_address(const void* pointer) {
  return __cvta_generic_to_shared(pointer);
}

// Loops keep addresses in shared memory as 32-bit numbers.
template <class E = char>
HASTE_DEVICE E* shared(uint32_t address) {
  return static_cast<E*>(__cvta_shared_to_generic(address));
}

// Takes a condition, so that the compiler predicates the store and does not branch. It also keeps
// the store whole, where it would make four that conflict in their banks.
HASTE_DEVICE void store_shared(uint32_t address, uint4 value, int condition) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.shared.v4.b32 [%0], {%1,%2,%3,%4};}" ::"r"(
          address),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(condition)
      : "memory");
}

// Stays where it is written, where the compiler would move an early load down to its use.
HASTE_DEVICE uint2 load_early(uint32_t address) {
  uint2 value;
  asm volatile("ld.volatile.shared.v2.b32 {%0,%1}, [%2];"
               : "=r"(value.x), "=r"(value.y)
               : "r"(address));
  return value;
}

// Hides how a value was found, so that the compiler keeps it in a register rather than finding it
// again in a loop. The whole warp calls this.
template <class Word>
HASTE_DEVICE Word pinned(Word value) {
  return __shfl_xor_sync(~0u, value + threadIdx.y, 0);  // blocks are one-dimensional
}

// The same for a value that all lanes share, which the compiler then knows.
template <class Word>
HASTE_DEVICE Word uniform(Word value) {
  return __shfl_sync(~0u, value + threadIdx.y, 0);
}

// The opposite: what follows from the result is found again whenever `count` changes.
HASTE_DEVICE int anew(int value, int count) {
  asm volatile("lop3.b32 %0, %0, %1, %2, 0xf8;" : "+r"(value) : "r"(count), "r"(threadIdx.y));
  return value;  // value | (count & 0)
}

// threadIdx.x for a rare path, which is then read there and holds no register meanwhile.
HASTE_DEVICE uint32_t thread_anew() {
  uint32_t thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread;
}

HASTE_DEVICE int warp_index() { return uniform(threadIdx.x / 32); }
HASTE_DEVICE int lane_index() { return threadIdx.x % 32; }

// A named barrier of `threads` threads, some of which may only arrive.
struct Barrier {
  int name, threads;
  HASTE_DEVICE void sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
  // For warps that wait at different instructions. It may cost a branch.
  HASTE_DEVICE void sync_apart() const {
    asm volatile("barrier.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
  HASTE_DEVICE bool any(int condition) const {
    asm volatile(
        "{.reg .pred p; setp.ne.b32 p, %0, 0; bar.red.or.pred p, %1, %2, p; selp.b32 %0, 1, 0, p;}"
        : "+r"(condition)
        : "r"(name), "r"(threads)
        : "memory");
    return condition;
  }
  HASTE_DEVICE void arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
  }
};

// The same as an mbarrier at a shared address, which is slower.
struct MemoryBarrier {
  uint32_t address;
  int threads;
  HASTE_DEVICE void initialize() const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
  }
  HASTE_DEVICE uint64_t arrive() const {
    uint64_t phase;
    asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(phase) : "r"(address) : "memory");
    return phase;
  }
  HASTE_DEVICE void sync() const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.test_wait.shared.b64 done, [%0], %1;"
        " @!done bra again;}" ::"r"(address),
        "l"(arrive())
        : "memory");
    __syncwarp();
  }
  HASTE_DEVICE void sync_apart() const { sync(); }
};

template <int kRegisters>
HASTE_DEVICE void raise_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

template <int kRegisters>
HASTE_DEVICE void lower_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
}

HASTE_DEVICE float approximate_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

HASTE_DEVICE float approximate_inverse(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// sums += a (16 x 16) * b (16 x 8).
template <class Half>
HASTE_DEVICE void mma(float (&sums)[4], uint4 a, uint2 b) {
#define HASTE_MMA(type)                                            \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
      ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) \
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
  if constexpr (std::is_same_v<Half, __half>) {
    HASTE_MMA("f16");
  } else {
    HASTE_MMA("bf16");
  }
#undef HASTE_MMA
}

// Starts a copy from global to shared memory. Before sm_80 it is done at once.
template <int kBytes>
HASTE_DEVICE void copy_async(void* to, const void* from, int condition = 1) {
#define HASTE_COPY(cache)                                                   \
  asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p cp.async." cache    \
               ".shared.global [%0], [%1], %2;}" ::"r"(shared_address(to)), \
               "l"(from), "n"(kBytes), "r"(condition)                       \
               : "memory")
  if constexpr (!kHasTensorKernels) {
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

HASTE_DEVICE void commit_copies() {
  if constexpr (kHasTensorKernels) asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but the last kPending commits of this thread.
template <int kPending>
HASTE_DEVICE void await_copies() {
  if constexpr (kHasTensorKernels)
    asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

// A vector in global memory that other blocks read or write meanwhile, always whole.
HASTE_DEVICE void store_relaxed(void* address, uint4 value, int condition) {
  asm volatile(
      "{.reg .pred p; .reg .b128 v; setp.ne.b32 p, %5, 0; mov.b128 v, {%1,%2,%3,%4};"
      " @p st.relaxed.gpu.global.b128 [%0], v;}" ::"l"(address),
      "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w), "r"(condition)
      : "memory");
}

HASTE_DEVICE void load_relaxed(uint4& value, const void* address, int condition) {
  asm volatile(
      "{.reg .pred p; .reg .b128 v; setp.ne.b32 p, %5, 0; mov.b128 v, {%0,%1,%2,%3};"
      " @p ld.relaxed.gpu.global.b128 v, [%4]; mov.b128 {%0,%1,%2,%3}, v;}"
      : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
      : "l"(address), "r"(condition)
      : "memory");
}

HASTE_DEVICE void store_relaxed(void* address, uint64_t value, int condition) {
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %2, 0; @p st.relaxed.gpu.global.b64 [%0], %1;}" ::"l"(address),
      "l"(value), "r"(condition)
      : "memory");
}

HASTE_DEVICE void load_relaxed(uint64_t& value, const void* address, int condition) {
  asm volatile("{.reg .pred p; setp.ne.b32 p, %2, 0; @p ld.relaxed.gpu.global.b64 %0, [%1];}"
               : "+l"(value)
               : "l"(address), "r"(condition)
               : "memory");
}

// A counter in global memory. Whoever awaits a value sees what was written before it was reached.
HASTE_DEVICE void release_counter(uint32_t* counter) {
  asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

// Counts without waiting for earlier writes, which may therefore arrive later.
HASTE_DEVICE void raise_counter(uint32_t* counter) {
  asm volatile("red.relaxed.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

HASTE_DEVICE void await_counter(const uint32_t* counter, uint32_t target) {
  uint32_t value;
  do {
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(value) : "l"(counter) : "memory");
  } while (int32_t(value - target) < 0);  // right when the counter wraps, too
}

// Orders ordinary reads and writes before the bulk copies and warpgroup instructions that follow.
HASTE_DEVICE void fence_async() {
  if (kIsHopper) HASTE_SM90("fence.proxy.async;" :: : "memory");
}

// These are quicker, for shared memory alone, and for writes to global memory that a counter has
// already brought here.
HASTE_DEVICE void fence_async_shared() {
  if (kIsHopper) HASTE_SM90("fence.proxy.async.shared::cta;" :: : "memory");
}
HASTE_DEVICE void fence_async_global() {
  if (kIsHopper) HASTE_SM90("fence.proxy.async.global;" :: : "memory");
}

HASTE_DEVICE void cluster_sync() {
  HASTE_SM90("barrier.cluster.arrive; barrier.cluster.wait;" :: : "memory");
}

// An mbarrier that counts bytes as they arrive in this block's shared memory.
struct Mbarrier {
  uint32_t address;

  HASTE_DEVICE void initialize(int arrivals = 1) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
    if (kHasClusters) HASTE_SM90("fence.mbarrier_init.release.cluster;" :: : "memory");
  }

  HASTE_DEVICE void arrive(int condition) const {
    asm volatile(
        "{.reg .pred p; .reg .b64 state; setp.ne.b32 p, %1, 0; @p mbarrier.arrive.shared.b64 "
        "state, [%0];}" ::"r"(address),
        "r"(condition)
        : "memory");
  }

  // Arrives at this mbarrier's twin in block `rank` of the cluster.
  HASTE_DEVICE void arrive_at(int rank, int condition) const {
    HASTE_SM90(
        "{.reg .pred p; .reg .b32 box; setp.ne.b32 p, %2, 0; mapa.shared::cluster.u32 box, %0, %1;"
        " @p mbarrier.arrive.shared::cluster.b64 _, [box];}" ::"r"(address),
        "r"(rank), "r"(condition) : "memory");
  }

  // Arrives when this thread's copy_async() calls so far are done.
  HASTE_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }

  HASTE_DEVICE void expect(int bytes, int condition) const {
    HASTE_SM90(
        "{.reg .pred p; setp.ne.b32 p, %2, 0;"
        " @p mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;}" ::"r"(address),
        "r"(bytes), "r"(condition) : "memory");
  }

  // Copies from global memory to this block's address `to`. L2 drops it first, unless it `keeps`
  // it.
  HASTE_DEVICE void fetch(uint32_t to, const void* from, int bytes, bool keeps) const {
    HASTE_SM90(
        "{.reg .pred p; .reg .b64 policy, normal; setp.ne.b32 p, %4, 0;"
        " createpolicy.fractional.L2::evict_first.b64 policy; "
        "createpolicy.fractional.L2::evict_normal.b64 normal;"
        " selp.b64 policy, normal, policy, p;"
        " cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], policy;}" ::"r"(to),
        "l"(from), "r"(bytes), "r"(address), "r"(int(keeps)) : "memory");
  }

  // The same to the first two blocks of the cluster, each of which counts the bytes.
  HASTE_DEVICE void bulk_copy_multicast(uint32_t to, const void* from, int bytes) const {
    HASTE_SM90(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
        " [%0], [%1], %2, [%3], 3;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(address) : "memory");
  }

  // Waits for delivery number `round`, counted from 0.
  HASTE_DEVICE void await(int round) const {
#define HASTE_AWAIT(how)                                \
  asm volatile("{.reg .pred done; again: mbarrier." how \
               ".parity.shared.b64 done, [%0], %1;"     \
               " @!done bra again;}" ::"r"(address),    \
               "r"(round & 1)                           \
               : "memory")
    if constexpr (kHasClusters) {
      HASTE_AWAIT("try_wait");
    } else {
      HASTE_AWAIT("test_wait");
    }
#undef HASTE_AWAIT
  }

  // Writes to address `to` of block `rank`, and counts the bytes on this mbarrier's twin there.
  HASTE_DEVICE void send(int rank, uint32_t to, uint4 value, int condition = 1) const {
    HASTE_SM90(
        "{.reg .pred p; .reg .b32 slot, box; setp.ne.b32 p, %7, 0;"
        " mapa.shared::cluster.u32 slot, %0, %2;"
        " mapa.shared::cluster.u32 box, %1, %2;"
        " @p st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32"
        " [slot], {%3,%4,%5,%6}, [box];}" ::"r"(to),
        "r"(address), "r"(rank), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w),
        "r"(condition) : "memory");
  }
};

}  // namespace haste::cuda
