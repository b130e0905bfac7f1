// How a streamed block's shared memory is kept filled.
//
// A block packs its part of R once, as a list of stages. Shared memory has a ring of as many as
// fit. Products go through the list forwards and backwards in turn, so each starts with a full ring
// and fetches only the rest. The operand comes through a small ring of its own.
#pragma once

#include "cuda/device/streamed/pipeline.cuh"
#include "cuda/device/streamed/scales.cuh"
#include "cuda/device/streamed/stage.cuh"
#include "cuda/device/streamed/tile.cuh"

namespace haste::cuda {

struct Ring {
  int job_stages, stages, slots;
  // Teams of one group share this list. Each writes all of it, with the same bytes.
  char* packed;
  Cycle slot;  // the line of the current stage

  HASTE_DEVICE Ring(const Team& team, const Jobs& jobs)
      : job_stages(uniform(team.plan.layout.depth / kStageChunks)),
        stages(jobs.count * job_stages),
        slots(uniform(team.plan.layout.held / kStageChunks)),
        slot(shared_line(team.plan.layout.weights), slots, kStageBytes / kLineBytes) {
    const Layout& at = team.plan.layout;
    packed = static_cast<char*>(team.call.workspace) + at.packed_at +
             ((team.group - team.first_group) * at.multiplying + team.rank) * at.packed_bytes;
  }

  HASTE_DEVICE bool forwards() const { return int(slot.step) > 0; }
};

// The multipliers arrive here once R is packed, and the fetchers wait.
HASTE_DEVICE Barrier packed_barrier() { return {3, kRoleThreads + kProducerThreads}; }

// A multiplier warp fills its part of the ring and of the list, and returns its inverse scale.
template <class T, bool kBackward>
HASTE_DEVICE float pack_stages(const Team& team, const Jobs& jobs, const Ring& ring, int warp) {
  const Layout& at = team.plan.layout;
  constexpr int kBatch = 2;  // stages whose loads overlap
  const Matrix<T, kBackward> matrix(team.call, team.group, at.units, 0);
  const auto corner = [&](int stage) {
    return Jobs::corner(jobs.first_output + stage / ring.job_stages * jobs.stride,
                        jobs.first_input + stage % ring.job_stages * kStageChunks * kChunk, kChunk);
  };
  // To read R only once, the first stage gives the scale unless it proves too small. That trial
  // is not for a list that another team may be reading by then.
  const bool shared = team.plan.teams > 1 && ring.stages > ring.slots;
  Scale seen = matrix.scale(shared ? ring.stages : 1, corner), scale;
  do {
    scale = seen;
#pragma unroll 1
    for (int last = ring.stages - 1; last >= 0; last -= kBatch) {
      Chunk chunks[kBatch];
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i)
        chunks[i] = matrix.chunk(corner(max(last - i, 0)), scale, &seen);
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int stage = max(last - i, 0);
        if (stage < ring.slots)
          write_stage(shared_memory() + at.weights + stage * kStageBytes, warp, chunks[i]);
        if (ring.stages > ring.slots)
          write_stage(displace(ring.packed, stage, kStageBytes), warp, chunks[i]);
      }
    }
    if (kScaled<T>) seen.share_between_lanes<kWarp>();
  } while (kScaled<T> && seen.largest != scale.largest && !seen.suits(scale.inverse()));
  fence_async();
  packed_barrier().arrive();
  return __uint_as_float(scale.inverse());
}

// The fetchers' loop.
template <class T>
HASTE_DEVICE void fetch_stages(const Team& team) {
  const Layout& at = team.plan.layout;
  const Jobs jobs(team, 0);
  Ring ring(team, jobs);
  Producer producer(team.plan, ring.stages > ring.slots ? min(ring.slots, at.places) : at.places);
  const int bytes = kStageSlabs * at.slab_bytes;
  const int scale_bytes = kScaled<T> * team.plan.rows * kStageScaleBytes;
  const int first = jobs.split * ring.job_stages;
  Cycle part(first, ring.job_stages, 1);  // the operand's stage
  packed_barrier().sync();
  if (kIsHopper && lane_index() > 0) return;
  for_each_product<T>(team, [&](const StreamedTile<T>& tile, int n) {
    tile.await_release(n);
    fence_async_global();
    const char *const operand = tile.operand(), *const scales = tile.scales();
#pragma unroll 1
    for (int i = 0; kScaled<T> && i < ring.job_stages; i += kListedStages) {
      const int size = min(ring.job_stages - i, kListedStages) * scale_bytes;
      producer.start(size, [&] {
        producer.share(line_address(producer.operand()), displace(scales, first + i, scale_bytes),
                       size);
      });
    }
#pragma unroll 1
    for (int i = 0; i < ring.stages; ++i, part.advance(), ring.slot.advance()) {
      const bool streams = i >= ring.slots;
      producer.start(bytes + scale_bytes + streams * kStageBytes, [&] {
        producer.share(line_address(producer.operand()), displace(operand, part.now, bytes), bytes);
        if (kScaled<T>)
          producer.share(producer.scales(), displace(scales, part.now, scale_bytes), scale_bytes);
        if (!streams) return;
        const int stage = ring.forwards() ? i : ring.stages - 1 - i;
        const bool keeps =
            at.kept == at.chunks() || unsigned(stage - ring.slots) < at.kept / kStageChunks;
        producer.copy(line_address(ring.slot.now), displace(ring.packed, stage, kStageBytes),
                      kStageBytes, keeps);
      });
    }
    part.turn(), ring.slot.turn();
  });
  producer.finish();
}

}  // namespace haste::cuda
