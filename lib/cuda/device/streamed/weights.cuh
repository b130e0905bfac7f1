// Where a streamed block keeps its part of R.
//
// The block packs it once, as a list of stages in the workspace. Shared memory has a ring of as
// many as fit. Products go through the list forwards and backwards in turn, so each starts with a
// full ring and copies only the rest.
#pragma once

#include "cuda/device/streamed/stage.cuh"

namespace haste::cuda {

constexpr int kJobStages = kLayout.depth / kLayout.kStageChunks;

struct WeightRing {
  static constexpr int kSlots = kLayout.weight_slots, kStageBytes = kLayout.kStageBytes;

  int stages;  // of this block
  // Teams of one group share this list. Each writes all of it, with the same bytes.
  char* packed;
  Cycle<kSlots, kStageBytes / kLineBytes> slot{shared_line(kLayout.weights)};  // the current line

  HASTE_INLINE WeightRing(const Team& team, const Jobs& jobs) : stages(jobs.count * kJobStages) {
    const int list = (team.group - team.first_group) * kLayout.multiplying + team.rank;
    packed = static_cast<char*>(team.call.workspace) +
             size_t(team.launch.teams) * kLayout.packed_at(kPlan.tiles) +
             list * kLayout.packed_bytes;
  }

  HASTE_INLINE bool streams() const { return kLayout.packed_bytes > 0 && stages > kSlots; }
  HASTE_INLINE bool forwards() const { return slot.step > 0; }
};

// An MMA warp fills its part of the ring and of the list, and returns its inverse scale.
HASTE_INLINE float pack_stages(const Team& team, const Jobs& jobs, const WeightRing& ring,
                               int warp) {
  constexpr int kBatch = 2;  // stages whose loads overlap
  const Matrix<kLayout.units> matrix(team.call, team.group, 0);
  const auto corner = [&](int stage) {
    return Jobs::corner(
        jobs.first_output + stage / larger(+kJobStages, 1) * jobs.kStride,
        jobs.first_input + stage % larger(+kJobStages, 1) * kLayout.kStageChunks * kChunk, kChunk);
  };
  // To read R only once, the first stage gives the scale, and the work is repeated if that proves
  // too small. That trial is not for a list that another team may be reading by then.
  const bool shared = team.launch.teams > 1 && ring.streams();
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
        if (stage < ring.kSlots)
          write_stage(shared_memory() + kLayout.weights + stage * ring.kStageBytes, warp,
                      chunks[i]);
        if (ring.streams())
          write_stage(displace(ring.packed, stage, ring.kStageBytes), warp, chunks[i]);
      }
    }
    if (kScaled) seen.share_between_lanes<kWarp>();
  } while (kScaled && seen.largest != scale.largest && !seen.suits(scale.inverse()));
  fence_async();
  packed_barrier().arrive();
  return __uint_as_float(scale.inverse());
}

}  // namespace haste::cuda
