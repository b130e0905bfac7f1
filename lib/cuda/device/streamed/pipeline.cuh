// A pipeline of copies from global to shared memory, from a block's producers to its MMA warps.
// Each copy has one of a few slots for the operand. A slot has two mbarriers, which tell when it is
// full and when it is empty again.
//
// On Hopper one thread starts a slot's bulk copies, which wgmma can read without a fence, and with
// multicast the two blocks of a cluster fill each other's slots. Elsewhere every producer thread
// copies a share.
#pragma once

#include "cuda/device/streamed/tile.cuh"

namespace haste::cuda {

// Goes round kCount values that are kStep apart, forwards or backwards. Tensor cores idle while a
// warp finds its next addresses, so this takes as few instructions as can be.
template <int kCount, int kStep>
struct Cycle {
  uint32_t now, first, end;
  int step = kStep;

  HASTE_INLINE explicit Cycle(uint32_t first)
      : now(first), first(first), end(first + kCount * kStep) {}

  // Returns whether it has begun again.
  HASTE_INLINE bool advance() {
    const bool wraps = now + step == end;
    now = wraps ? first : now + step;
    return wraps;
  }

  // Changes direction, and goes back to the last value.
  HASTE_INLINE void turn() {
    const uint32_t last = end - step;
    end = first - step, first = last, step = -step;
    advance();
  }
};

// wgmma counts shared memory in lines of 16 bytes. These convert an offset in the block's shared
// memory to a line, and a line to an address.
constexpr int kLineBytes = 16;
HASTE_INLINE uint32_t shared_line(int offset) {
  return uniform((shared_address() + offset) / kLineBytes % (1 << 14));
}
HASTE_INLINE uint32_t line_address(uint32_t line) {
  return (shared_address() & ~0u << 18) + line * kLineBytes;
}

constexpr int kOperandStageBytes = kLayout.kStageSlabs * kLayout.slab_bytes;
constexpr int kStageScalesBytes = kScaled * kPlan.rows * kLayout.kStageScaleBytes;

// Goes round the slots' mbarriers.
class SlotBarriers {
 public:
  using Barrier = Mbarrier<(kPlan.multicast > 1) ? Scope::kCluster : Scope::kBlock>;

  HASTE_INLINE Barrier full() const { return {address_.now}; }
  HASTE_INLINE Barrier empty() const { return {address_.now + 8}; }
  HASTE_INLINE int phase() const { return phase_; }
  HASTE_INLINE int slot() const {
    return (address_.now - address_.first) / kLayout.kSlotMbarrierBytes;
  }
  HASTE_INLINE void advance() { phase_ ^= address_.advance(); }

 private:
  Cycle<kLayout.operand_slots, kLayout.kSlotMbarrierBytes> address_{
      uniform(shared_address() + kLayout.mbarriers)};
  int phase_ = 0;
};

// Each side has its own object.
class Pipeline {
 public:
  // The whole block calls this first.
  static HASTE_INLINE void initialize() {
    SlotBarriers barriers;
    for (int i = 0; threadIdx.x == 0 && i < kLayout.operand_slots; ++i, barriers.advance()) {
      barriers.full().initialize(kCard.hopper ? 1 : kLayout.kProducerThreads);
      barriers.empty().initialize((kRacecheck ? kMmaThreads : kMmaWarps) * kPlan.multicast);
    }
    kPlan.multicast > 1 ? cluster_sync() : __syncthreads();
  }

  // The current slot's operand, as a line, and the address of its scales.
  HASTE_INLINE uint32_t operand() const { return operand_.now; }
  HASTE_INLINE uint32_t scales() const {
    return shared_address() + kLayout.stage_scales + barriers_.slot() * kStageScalesBytes;
  }

 protected:
  HASTE_INLINE void advance() { barriers_.advance(), operand_.advance(); }

  SlotBarriers barriers_;
  Cycle<kLayout.operand_slots, kOperandStageBytes / kLineBytes> operand_{
      shared_line(kLayout.operand)};
};

// The MMA warps' side.
class Consumer : public Pipeline {
 public:
  HASTE_INLINE void wait() const { barriers_.full().wait(barriers_.phase()); }
  HASTE_INLINE void advance() { previous_ = barriers_.empty(), Pipeline::advance(); }

  // Frees the slot before the current one. Ordinary loads from it need fence_async_shared() first.
  HASTE_INLINE void release_previous(bool condition = true) const {
    if constexpr (kRacecheck) {
      // racecheck does not see that one lane's arrival stands for its whole warp.
      for (int rank = 0; rank < kPlan.multicast; ++rank) previous_.arrive(rank, condition);
    } else {
      __syncwarp();
      previous_.arrive(lane_index() % 2, condition && lane_index() < kPlan.multicast);
    }
  }

 private:
  SlotBarriers::Barrier previous_{};
};

// The producers' side. On Hopper their two warps take turns, as one alone would fall behind.
class Producer : public Pipeline {
 public:
  // At most `depth` slots are ever being filled or read.
  HASTE_INLINE explicit Producer(int depth) : depth_(depth), turn_(warp_index() % 2) {
    for (int i = depth; i < kLayout.operand_slots; ++i) oldest_.advance();
  }

  // Once there is room, fills the next slot with `bytes` in all, which copies() copies.
  template <class Copies>
  HASTE_INLINE void fill(int bytes, Copies copies) {
    if (turn_ ^= 1; turn_ || !kCard.hopper) {
      wait_for_oldest();
      if constexpr (kCard.hopper) barriers_.full().arrive_and_expect(bytes, true);
      copies();
      if constexpr (!kCard.hopper) barriers_.full().arrive_after_copies();
    }
    advance(), oldest_.advance();
  }

  HASTE_INLINE void copy(uint32_t to, const char* from, int bytes, bool keep_in_l2 = true) const {
    if constexpr (kCard.hopper) {
      barriers_.full().bulk_copy(to, from, bytes, keep_in_l2);
    } else {
      constexpr int kThreads = kLayout.kProducerThreads;
#pragma unroll 4
      for (int i = threadIdx.x % kThreads * 16; i < bytes; i += kThreads * 16)
        copy_async<16>(shared(to + i), from + i);
    }
  }

  // A copy of the operand. With multicast, each block loads half of it for both.
  HASTE_INLINE void copy_operand(uint32_t to, const char* from, int bytes) const {
    if constexpr (kPlan.multicast == 1) {
      copy(to, from, bytes);
    } else {
      const int offset = blockIdx.x % 2 * (bytes / 2);
      barriers_.full().bulk_copy_multicast(to + offset, from + offset, bytes / 2);
    }
  }

  // No copy may outlive the thread that started it, and no block may leave while the other block of
  // its cluster can still signal it.
  HASTE_INLINE void finish() {
    for (int i = 0; i < depth_; ++i) wait_for_oldest(), oldest_.advance();
  }

 private:
  // The wait is for the phase before, so in the first round it passes at once.
  HASTE_INLINE void wait_for_oldest() const { oldest_.empty().wait(oldest_.phase() - 1); }

  SlotBarriers oldest_;
  int depth_, turn_;
};

}  // namespace haste::cuda
