// A queue of copies from global to shared memory, from a streamed block's fetchers to its
// multipliers. Each delivery has one of a few places for the operand, and two mbarriers that tell
// when the place is full and when it is empty again.
//
// On Hopper one thread starts a delivery's bulk copies, which warpgroup instructions can read
// without a fence, and multicast fill each other's places. Elsewhere every fetcher copies a share.
#pragma once

#include "cuda/device/ptx/ptx.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

// Goes round `count` values that are `step` apart. Tensor cores idle while a warp finds its next
// addresses, so this takes as few instructions as can be.
struct Cycle {
  uint32_t now, first, end, step;

  HASTE_DEVICE Cycle(uint32_t first, int count, int step)
      : now(first), first(first), end(uniform(first + count * step)), step(step) {}

  // Returns whether it has begun again.
  HASTE_DEVICE bool advance() {
    const bool wraps = now + step == end;
    now = wraps ? first : now + step;
    return wraps;
  }

  // Changes direction, and goes back to the last value.
  HASTE_DEVICE void turn() {
    const uint32_t last = end - step;
    end = first - step, first = last, step = -step;
    advance();
  }
};

// Shared memory from `offset` on, in the units that warpgroup instructions count in.
constexpr int kLineBytes = 16;
HASTE_DEVICE uint32_t shared_line(int offset) {
  return uniform((shared_address(shared_memory()) + offset) / kLineBytes % (1 << 14));
}
HASTE_DEVICE uint32_t line_address(uint32_t line) {
  return (shared_address(shared_memory()) & ~0u << 18) + line * kLineBytes;
}

#ifdef HASTE_RACECHECK  // which does not see that one lane's arrival stands for its whole warp
constexpr bool kEveryLaneReleases = true;
#else
constexpr bool kEveryLaneReleases = false;
#endif

// A delivery's mbarriers.
class SlotBarriers {
 public:
  HASTE_DEVICE explicit SlotBarriers(const Layout& at)
      : address_(uniform(shared_address(shared_memory()) + at.mbarriers), at.places,
                 kSlotMbarrierBytes) {}

  HASTE_DEVICE Mbarrier full() const { return {address_.now}; }
  HASTE_DEVICE Mbarrier empty() const { return {address_.now + 8}; }
  HASTE_DEVICE int round() const { return round_; }
  HASTE_DEVICE int place() const { return (address_.now - address_.first) / kSlotMbarrierBytes; }
  HASTE_DEVICE void advance() { round_ ^= address_.advance(); }

 private:
  Cycle address_;
  int round_ = 0;
};

// Each side has its own object.
class Pipeline {
 public:
  HASTE_DEVICE explicit Pipeline(const Plan& plan)
      : plan_(plan),
        barriers_(plan.layout),
        operand_(shared_line(plan.layout.operand), plan.layout.places,
                 uniform(kStageSlabs * plan.layout.slab_bytes / kLineBytes)) {}

  // The whole block calls this first.
  static HASTE_DEVICE void initialize(const Plan& plan) {
    SlotBarriers boxes(plan.layout);
    for (int i = 0; threadIdx.x == 0 && i < plan.layout.places; ++i, boxes.advance()) {
      boxes.full().initialize(kIsHopper ? 1 : kProducerThreads);
      boxes.empty().initialize((kEveryLaneReleases ? kRoleThreads : kMmaWarps) * plan.multicast);
    }
    kIsHopper ? cluster_sync() : __syncthreads();
  }

  // The current delivery's place, as a line, and the address of its scales.
  HASTE_DEVICE uint32_t operand() const { return operand_.now; }
  HASTE_DEVICE uint32_t scales() const {
    return shared_address(shared_memory()) + plan_.layout.stage_scales +
           barriers_.place() * plan_.rows * kStageScaleBytes;
  }

 protected:
  HASTE_DEVICE void advance() { barriers_.advance(), operand_.advance(); }

  const Plan& plan_;
  SlotBarriers barriers_;
  Cycle operand_;
};

// The multipliers' side.
class Consumer : public Pipeline {
 public:
  using Pipeline::Pipeline;

  HASTE_DEVICE void await() const { barriers_.full().await(barriers_.round()); }
  HASTE_DEVICE void advance() { previous_ = barriers_.empty(), Pipeline::advance(); }

  // Ordinary loads from the place need fence_async_shared() first: this does not wait for them.
  HASTE_DEVICE void release_previous(bool condition = true) const {
    if constexpr (kEveryLaneReleases) {
      previous_.arrive(condition);
      if (plan_.multicast > 1) previous_.arrive_at(1 - blockIdx.x % 2, condition);
    } else {
      __syncwarp();
      condition &= lane_index() < plan_.multicast;
      kIsHopper ? previous_.arrive_at(lane_index() % 2, condition) : previous_.arrive(condition);
    }
  }

 private:
  Mbarrier previous_{};
};

// The fetchers' side. On Hopper their two warps take turns, as one alone would fall behind.
class Producer : public Pipeline {
 public:
  // At most `depth` pipeline are ever started and not yet released.
  HASTE_DEVICE Producer(const Plan& plan, int depth)
      : Pipeline(plan), oldest_(plan.layout), depth_(depth), turn_(warp_index() % 2) {
    for (int i = depth; i < plan.layout.places; ++i) oldest_.advance();
  }

  // Once there is room, starts a delivery of `bytes` in all, which copies() makes.
  template <class Copies>
  HASTE_DEVICE void start(int bytes, Copies copies) {
    if (turn_ ^= 1; turn_ || !kIsHopper) {
      await_oldest();
      if (kIsHopper) barriers_.full().expect(bytes, true);
      copies();
      if (!kIsHopper) barriers_.full().arrive_after_copies();
    }
    advance(), oldest_.advance();
  }

  // `keeps` asks L2 to keep what is copied.
  HASTE_DEVICE void copy(uint32_t to, const char* from, int bytes, bool keeps = true) const {
    if constexpr (kIsHopper) {
      barriers_.full().fetch(to, from, bytes, keeps);
    } else {
      for (int i = threadIdx.x % kProducerThreads * 16; i < bytes; i += kProducerThreads * 16)
        copy_async<16>(shared(to + i), from + i);
    }
  }

  // A copy that a twin needs too. Each fetches half of it for both.
  HASTE_DEVICE void share(uint32_t to, const char* from, int bytes) const {
    if (!kIsHopper || plan_.multicast == 1) return copy(to, from, bytes);
    const int offset = blockIdx.x % 2 * (bytes / 2);
    barriers_.full().bulk_copy_multicast(to + offset, from + offset, bytes / 2);
  }

  // No copy outlives the thread that started it, and no block the signals of its twin.
  HASTE_DEVICE void finish() {
    for (int i = 0; i < depth_; ++i) await_oldest(), oldest_.advance();
  }

 private:
  // Its count of rounds starts one early. A delivery from before the first counts as released.
  HASTE_DEVICE void await_oldest() const { oldest_.empty().await(oldest_.round() - 1); }

  SlotBarriers oldest_;
  int depth_, turn_;
};

}  // namespace haste::cuda
