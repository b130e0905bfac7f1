// The producer warps, which keep the pipeline filled with stages of the operand and of R.
#pragma once

#include "cuda/device/streamed/scales.cuh"
#include "cuda/device/streamed/weights.cuh"

namespace haste::cuda {

HASTE_INLINE void run_producer(const Team& team) {
  constexpr int kSlots = kLayout.operand_slots;
  const Jobs jobs(team, 0);
  WeightRing ring(team, jobs);
  Producer producer(ring.streams() ? smaller(+ring.kSlots, kSlots) : kSlots);
  const int first = jobs.split * kJobStages, l2_stages = team.launch.l2_stages;
  Cycle<kJobStages, 1> part(first);  // the operand's stage
  packed_barrier().sync();
  if (kCard.hopper && lane_index() > 0) return;
  for_each_product(team, [&](const Tile& tile, int n) {
    tile.wait_for_operand(n);
    fence_async_global();
    const char *const operand = tile.operand(), *const scales = tile.scales();
    // A float32 product opens with all its scales: see RowScales::find().
#pragma unroll 1
    for (int i = 0; kScaled && i < kJobStages; i += kListedStages) {
      const int bytes = min(kJobStages - i, kListedStages) * kStageScalesBytes;
      producer.fill(bytes, [&] {
        producer.copy_operand(line_address(producer.operand()),
                              displace(scales, first + i, kStageScalesBytes), bytes);
      });
    }
#pragma unroll 1
    for (int i = 0; i < ring.stages; ++i, part.advance(), ring.slot.advance()) {
      const bool streams = ring.streams() && i >= ring.kSlots;
      producer.fill(kOperandStageBytes + kStageScalesBytes + streams * ring.kStageBytes, [&] {
        producer.copy_operand(line_address(producer.operand()),
                              displace(operand, part.now, kOperandStageBytes), kOperandStageBytes);
        if (kScaled) {
          producer.copy_operand(producer.scales(), displace(scales, part.now, kStageScalesBytes),
                                kStageScalesBytes);
        }
        if (!streams) return;
        const int stage = ring.forwards() ? i : ring.stages - 1 - i;
        const bool keep_in_l2 =
            l2_stages == kLayout.stages() || unsigned(stage - ring.kSlots) < l2_stages;
        producer.copy(line_address(ring.slot.now), displace(ring.packed, stage, ring.kStageBytes),
                      ring.kStageBytes, keep_in_l2);
      });
    }
    part.turn(), ring.slot.turn();
  });
  producer.finish();
}

}  // namespace haste::cuda
