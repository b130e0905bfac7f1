// A queue of copies from global to shared memory, from a streamed block's fetchers to its
// multipliers. Each side has its own object.
//
// On Hopper one thread starts bulk copies, which warpgroup instructions can read without a fence.
// Elsewhere every fetcher copies a share.
#pragma once

#include "cuda/plan.h"
#include "cuda/ptx.cuh"

namespace haste::cuda {

class Deliveries {
 public:
  static constexpr int kFetchers = kIsHopper ? 1 : kFetcherThreads;

  HASTE_DEVICE explicit Deliveries(uint32_t mailboxes) : mailboxes_(mailboxes) {}

  // One thread calls this, before a barrier of the whole block.
  HASTE_DEVICE void initialize() const {
    for (int i = 0; i < kStages; ++i)
      full(i).initialize(kFetchers), empty(i).initialize(kMultipliers);
  }

  // Orders ordinary writes before the copies and warpgroup instructions that follow.
  static HASTE_DEVICE void fence() {
    if (kIsHopper) HASTE_SM90("fence.proxy.async;" :: : "memory");
  }

  // The same for writes to global memory that a counter has already brought here. It is quicker.
  static HASTE_DEVICE void fence_acquired() {
    if (kIsHopper) HASTE_SM90("fence.proxy.async.global;" :: : "memory");
  }

  // Which of kStages places the current delivery has.
  HASTE_DEVICE int place() const { return count_ % kStages; }

  // Fetchers: waits until at most `pending` deliveries, fewer than kStages, are not yet released.
  HASTE_DEVICE void await_room(uint32_t pending) const {
    const uint32_t oldest = count_ - pending - 1;
    empty(oldest).await(oldest / kStages);  // one from before the first counts as released
  }

  // Fetchers: starts a delivery of `bytes` in all. copies(copy) calls copy(to, from, size, keeps)
  // for each part, where `keeps` asks L2 to keep it.
  template <class Copies>
  HASTE_DEVICE void start(int bytes, Copies copies) {
    const Mailbox box = full(count_++);
    if constexpr (kIsHopper) {
      box.expect(bytes, true);
      copies([&](uint32_t to, const char* from, int size, bool keeps) {
        box.fetch(to, from, size, keeps);
      });
    } else {
      copies([&](uint32_t to, const char* from, int size, bool) {
        for (int i = threadIdx.x % kFetchers * 16; i < size; i += kFetchers * 16)
          copy_async<16>(shared(to + i), from + i);
      });
      box.arrive_after_copies();
    }
  }

  // Multipliers: waits for the current delivery, moves past it, and releases the one before.
  HASTE_DEVICE void await() const { full(count_).await(count_ / kStages); }
  HASTE_DEVICE void advance() { ++count_; }
  HASTE_DEVICE void release_previous() const {
    __syncwarp();
    empty(count_ - 1).arrive(lane_index() == 0);
  }

 private:
  HASTE_DEVICE Mailbox full(uint32_t delivery) const {
    return {mailboxes_ + 8 * (delivery % kStages)};
  }
  HASTE_DEVICE Mailbox empty(uint32_t delivery) const {
    return {full(delivery).address + 8 * kStages};
  }

  uint32_t mailboxes_, count_ = 0;
};

}  // namespace haste::cuda
