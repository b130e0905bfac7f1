// How a streamed block's shared memory is kept filled.
//
// A block packs its part of R once, as a list of stages. Shared memory has a ring of as many as
// fit. Products go through the list forwards and backwards in turn, so each starts with a full ring
// and fetches only the rest. The operand comes through a small ring of its own.
#pragma once

#include "cuda/deliveries.cuh"
#include "cuda/stage.cuh"
#include "cuda/streamed_tile.cuh"

namespace haste::cuda {

struct Ring {
  const Layout& at;
  uint32_t memory;  // shared
  int job_stages, stages, slots;
  char* packed;

  // The current stage of R, the stage of the operand that it takes, and its slot.
  int stage = 0, part = 0, slot = 0, direction = 1;

  HASTE_DEVICE Ring(const Team& team, const Jobs& jobs)
      : at(team.plan.layout),
        memory(uniform(shared_address(shared_memory()))),
        job_stages(uniform(at.depth / kStageChunks)),
        stages(jobs.count * job_stages),
        slots(uniform(at.held / kStageChunks)),
        packed(static_cast<char*>(team.call.workspace) + at.packed_at +
               (team.index * at.multiplying + team.rank) * at.packed_bytes) {}

  HASTE_DEVICE uint32_t weights_at(int index) const {
    return memory + at.weights + index * kStageBytes;
  }
  HASTE_DEVICE Deliveries deliveries() const { return Deliveries(memory + at.mailboxes); }

  HASTE_DEVICE void advance() {
    const auto next = [&](int i, int count) {
      return (i += direction) < 0 ? count - 1 : i == count ? 0 : i;
    };
    stage += direction, part = next(part, job_stages), slot = next(slot, slots);
  }

  // After a product, goes back to its last stage.
  HASTE_DEVICE void turn() { direction = -direction, advance(); }
};

// The multipliers arrive here once R is packed, and the fetchers wait.
HASTE_DEVICE Barrier packed_barrier() { return {3, kRoleThreads + kFetcherThreads}; }

// The fetchers' loop.
template <class T>
HASTE_DEVICE void fetch_stages(const Team& team) {
  const Jobs jobs(team, 0);
  Ring ring(team, jobs);
  Deliveries deliveries = ring.deliveries();
  const Layout& at = ring.at;
  const int bytes = kStageSlabs * at.slab_bytes,
            pending = min(ring.stages > ring.slots ? ring.slots : kStages, kStages) - 1;
  packed_barrier().sync();
  if (threadIdx.x % kFetcherThreads >= Deliveries::kFetchers) return;
  for_each_product<T>(team, [&](const StreamedTile<T>& tile, int n) {
    tile.await_release(n);
    Deliveries::fence_acquired();
#pragma unroll 1
    for (int i = 0; i < ring.stages; ++i, ring.advance()) {
      const bool streams = i >= ring.slots;
      const uint32_t operand = ring.memory + at.operand + deliveries.place() * bytes;
      deliveries.await_room(pending);
      deliveries.start(bytes + streams * kStageBytes, [&](auto copy) {
        copy(operand, displace(tile.operand(), jobs.split * ring.job_stages + ring.part, bytes),
             bytes, true);
        const bool keeps =
            at.kept == at.chunks() || unsigned(ring.stage - ring.slots) < at.kept / kStageChunks;
        if (streams)
          copy(ring.weights_at(ring.slot), displace(ring.packed, ring.stage, kStageBytes),
               kStageBytes, keeps);
      });
    }
    ring.turn();
  });
  deliveries.await_room(0);  // no copy outlives the thread that started it
}

}  // namespace haste::cuda
