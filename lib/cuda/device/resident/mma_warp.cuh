// The MMA warps of a resident block. They hold R, and do one product for each tile and step.
//
// A job sums `depth` chunks into 32 outputs. Warp w takes split w % splits of each sum it works on,
// so its jobs share their operand. Its chunks are numbered by column, then by job.
#pragma once

#include "cuda/device/common/product.cuh"
#include "cuda/device/resident/scales.cuh"

namespace haste::cuda {

constexpr int kJobStride = kMmaWarps / kPlan.splits * kChunk;  // outputs between a warp's jobs

// A lane's sums of one job: its four outputs of rows 2q and 2q + 1.
struct Sums {
  float d[2][4] = {};

  HASTE_INLINE void add_slab(const Chunk& chunk, int slab, uint2 operand) {
    mma<Half>(d[0], chunk.a[slab][0], operand), mma<Half>(d[1], chunk.a[slab][1], operand);
  }

  HASTE_INLINE void add(const Sums& other) {
    HASTE_UNROLL
    for (int i = 0; i < 8; ++i) d[i / 4][i % 4] += other.d[i / 4][i % 4];
  }

  // `inverses` undo the scales of both rows.
  HASTE_INLINE Quad row(int parity, float2 inverses) const {
    const Quad sums = Quad::each([&](int i) { return d[i / 2][i % 2 * 2 + parity]; });
    return kScaled ? sums * Quad(parity ? inverses.y : inverses.x) : sums;
  }
};

template <int kJobs>
class MmaWarp {
  static constexpr int kChunks = kJobs * kLayout.depth, kHeld = smaller(kChunks, +kLayout.held);
  // Jobs mostly go in pairs, which saves registers and sends the first sums sooner.
  static constexpr int kTogether = kJobs == 3 && !kBackward && !kScaled ? 3 : 2;
  static constexpr bool kToChannel = kScatters && kGrid, kToCluster = kScatters && kCluster;
  // A channel is read whole, so the row after an odd last one is written too.
  static constexpr int kRows = round_up(+kPlan.rows, kToChannel ? 2 : 1);
  // Backward, the last chunk may have a slab of outputs that no block owns.
  static constexpr bool kAllOwned = !kBackward || kLayout.outputs == kPlan.team * kLayout.units;
  static constexpr uint32_t kOwner = 1 << 20;  // a bit that no address in shared memory has
  static constexpr uint32_t kOwnerBytes = kToChannel ? kLayout.scattered_bytes : kOwner;

 public:
  HASTE_INLINE MmaWarp(const Team& team, int warp) : team_(team), first_(Tile::first(team)) {
    const int split = warp % kPlan.splits, first_output = warp / kPlan.splits * kChunk;
    rest_ = shared_address() + kLayout.weights + lane_index() * 16 +
            warp * (kLayout.chunks() - kLayout.held) * kChunkBytes;
    if constexpr (kJobs > 0) load_weights(first_output, split * kLayout.depth * kChunk);
    // Loading R takes every spare register, and would spill what the loop needs if that came first.
    rest_ = pinned(rest_), first_.memory = uniform(first_.memory);
    if (kToChannel) pin(first_.channels);
    tags_ = pinned(own_tags_offset());
    const int own_row = min(lane_index() / 4, kPlan.rows - 1);
    operand_ = pinned(split * kLayout.depth * kChunkSlabs * kLayout.slab_bytes +
                      (own_row * kSlab + lane_input()) * 2);
    HASTE_UNROLL
    for (int job = 0; job < (kBackward ? kJobs : 1); ++job)
      targets_[job] = find_target(split, first_output + job * kJobStride);
  }

  HASTE_INLINE void run() const {
    const int last = uniform(team_.call.steps);
#pragma unroll 1
    for (int n = 0; n <= last; ++n) {
#pragma unroll 1
      for (int index = 0; index < kPlan.tiles; ++index) exchange(first_.after(index), n);
    }
  }

 private:
  HASTE_INLINE void load_weights(int first_output, int first_input) {
    const Matrix<kLayout.units> matrix(team_.call, team_.group, team_.rank * kLayout.units);
    const auto corner = [&](int i) {
      return int2{first_output + i % kJobs * kJobStride, first_input + i / kJobs * kChunk};
    };
    const Scale scale = matrix.scale(kChunks, corner);
    inverse_ = __uint_as_float(scale.inverse());
#pragma unroll 2
    for (int i = kHeld; i < kChunks; ++i) matrix.chunk(corner(i), scale).store(stored_chunk(i));
    HASTE_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      held_[i] = matrix.chunk(corner(i), scale);
      if (kScaled && i % 2) __syncwarp();  // This limits the loads in flight, as in multiply().
    }
  }

  HASTE_INLINE char* stored_chunk(int i) const { return shared(rest_ + (i - kHeld) * kChunkBytes); }

  // Where a lane's sums of a job go: their offset in the channel or in a tile's product. A cluster
  // adds kOwner times the block.
  HASTE_INLINE uint32_t find_target(int split, int first_output) const {
    const int output = first_output + lane_output(), owner = kBackward ? output / kLayout.units : 0;
    const int source = kBackward ? team_.rank * kPlan.splits + split : split;
    const int offset = source * kLayout.source_bytes +
                       Tile::sum_offset(lane_index() % 4 * 2, output - owner * kLayout.units);
    return pinned(offset + owner * kOwnerBytes);
  }

  HASTE_INLINE void exchange(const Tile& tile, int n) const {
    if constexpr (kGathers && kCluster) {
      tile.mbarrier(n & 1).wait(n >> 1);
    } else if constexpr (kLayout.outputs % kJobStride == 0) {
      tile.operand_barrier().sync();
    } else {
      tile.operand_barrier().sync_unaligned();  // Warps with fewer jobs have a loop of their own.
    }
    const uint32_t operand = tile.operand(n);
    uint32_t own_scales = kScaled ? read_own_scales(operand + tags_) : 0;
    static_for<larger(ceil_div(kJobs, +kTogether), 1)>([&](auto turn) {
      constexpr int kFirst = kTogether * decltype(turn)::value;
      constexpr int kCount = smaller(kJobs - kFirst, +kTogether);
      Sums sums[kTogether];
      float2 inverses;
      // Slabs seldom have scales of their own, so the first product starts without waiting to learn
      // that, and is repeated if they do.
#pragma unroll 1
      for (;; own_scales = 0) {
        multiply<kFirst, kCount>(operand + operand_, sums);
        inverses = row_inverses(tile);
        if (!kScaled || kFirst > 0 || __builtin_expect(!__any_sync(~0u, own_scales), true)) break;
        unify_scales(tile, operand);
      }
      emit<kFirst, kCount>(tile, n, sums, inverses);
    });
    if constexpr (!kToCluster) tile.product_barrier().arrive();
  }

  // A lane's sums are of this row and the next. It follows from the lane's inputs, and so needs no
  // register of its own.
  HASTE_INLINE int first_row() const { return (operand_ & 24) / 4; }

  // What undoes the scales of those two rows.
  HASTE_INLINE float2 row_inverses(const Tile& tile) const {
    if (!kScaled || kJobs == 0) return {};
    const uint2 references = load_early(tile.references() + first_row() * 4);
    return {__uint_as_float(references.x) * inverse_, __uint_as_float(references.y) * inverse_};
  }

  // Multiplies kCount jobs from job kFirst on. The operand's loads run a few slabs ahead of their
  // use. A lone job keeps two sums, so that more of its products overlap.
  template <int kFirst, int kCount>
  HASTE_INLINE void multiply(uint32_t operand, Sums (&sums)[kTogether]) const {
    constexpr int kSlabs = kCount ? kLayout.depth * kChunkSlabs : 0, kAhead = 4;
    for (Sums& each : sums) each = {};
    uint2 slabs[kAhead];
    const auto load = [&](int slab) {
      if (slab < kSlabs) slabs[slab % kAhead] = load_early(operand + slab * kLayout.slab_bytes);
    };
    HASTE_UNROLL
    for (int slab = 0; slab < kAhead; ++slab) load(slab);
    HASTE_UNROLL
    for (int slab = 0; slab < kSlabs; ++slab) {
      const int s = slab % kChunkSlabs;
      HASTE_UNROLL
      for (int j = 0; j < kCount; ++j) {
        const int i = slab / kChunkSlabs * kJobs + kFirst + j;
        const Chunk chunk = i < kHeld ? held_[i] : Chunk::load(stored_chunk(i));
        sums[kCount == 1 ? s : j].add_slab(chunk, s, slabs[slab % kAhead]);
      }
      load(slab + kAhead);
      // ptxas would load so many chunks from shared memory at once that it had to spill. It moves
      // no load across this.
      const int next = (slab / kChunkSlabs + 1) * kJobs + kFirst;
      if (s == kChunkSlabs - 1 && next >= kHeld && next < kChunks) __syncwarp();
    }
    if (kCount == 1) sums[0].add(sums[1]);
  }

  // Hands a lane's sums of kCount jobs to the blocks that own their units.
  template <int kFirst, int kCount>
  HASTE_INLINE void emit(const Tile& tile, int n, const Sums* sums, float2 inverses) const {
    // A lane's two rows of a job fill one vector if they are 16-bit, and otherwise one each.
    const auto write = [&](int which, bool exists) {
      // st.async cannot be predicated, so all jobs share one branch.
      if (kToCluster && !exists) return;
      HASTE_UNROLL
      for (int j = 0; j < kCount; ++j) {
        uint4 vectors[2];
        auto* const partials = reinterpret_cast<Partial*>(vectors);
        sums[j].row(0, inverses).store(partials), sums[j].row(1, inverses).store(partials + 4);
        // Forward, all jobs have the same owner, and one target serves them.
        const uint32_t target = targets_[kBackward ? kFirst + j : 0];
        const int offset = Tile::sum_offset(which, kBackward ? 0 : (kFirst + j) * kJobStride);
        const bool owned = kAllOwned || kFirst + j < kJobs - 1 || target < kPlan.team * kOwnerBytes;
        if constexpr (kToCluster) {
          const uint32_t to = tile.product(n) + target % kOwner + offset;
          if (owned) tile.mbarrier(n & 1).store_async(target / kOwner, to, vectors[which]);
        } else if constexpr (kToChannel) {
          tile.channel(n).from(target).store(offset, vectors[which], exists && owned);
        } else {
          store_shared(tile.product(n) + target + offset, vectors[which], exists && owned);
        }
      }
    };
    const int row = first_row();
    write(0, kRows > 6 || row < kRows);
    if (sizeof(Partial) == 4 && kRows > 1) write(1, kRows > 7 || row + 1 < kRows);
  }

  const Team& team_;
  Tile first_;
  int operand_, tags_;  // this lane's offsets in the operand
  uint32_t rest_;       // the address of its part of the chunks that are in shared memory
  float inverse_;       // of the scale of this warp's part of R
  uint32_t targets_[larger(kJobs, 1)];
  Chunk held_[larger(kHeld, 1)];
};

// If the jobs do not divide evenly, the last warps have one fewer.
HASTE_INLINE void run_mma_warp(const Team& team, int warp) {
  const int last_output = warp / kPlan.splits * kChunk + (kLayout.jobs - 1) * kJobStride;
  if (kLayout.outputs % kJobStride == 0 || last_output < kLayout.outputs) {
    MmaWarp<kLayout.jobs>(team, warp).run();
  } else if constexpr (kLayout.outputs % kJobStride != 0) {
    MmaWarp<kLayout.jobs - 1>(team, warp).run();
  }
}

}  // namespace haste::cuda
