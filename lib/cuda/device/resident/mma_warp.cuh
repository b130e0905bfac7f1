// The multiplier warps of a resident block. They hold R, and do one product per tile and step.
//
// A job sums `depth` chunks into 32 outputs. Warp w takes split w % splits of each sum it works on,
// so its jobs share their operand. Its chunks are numbered by column, then by job.
#pragma once

#include "cuda/device/resident/tile.cuh"

namespace haste::cuda {

template <class T, bool kBackward, int kRegisterChunks, int kLanes>
class ResidentMmaWarp {
  using Tile = ResidentTile<T, kBackward>;
  static constexpr uint32_t kFirstRow = 1, kSecondRow = 2, kOwner = 1 << 20;  // parts of a target

 public:
  HASTE_DEVICE ResidentMmaWarp(const Team& team, int warp)
      : team_(team), at_(team.plan.layout), tile_(team, 0) {
    const Plan& plan = team.plan;
    const int split = warp % plan.splits, first_output = warp / plan.splits * kChunk;
    stride_ = uniform(kMmaWarps / plan.splits * kChunk);
    jobs_ = uniform(compiled_jobs(ceil_div(max(at_.outputs - first_output, 0), stride_)));
    spilled_ = tile_.memory + at_.weights + lane_index() * 16 +
               (warp * (at_.chunks() - at_.held) - held(jobs_)) * kChunkBytes;
    load_weights(first_output, split * at_.depth * kChunk);

    const int own_row = min(lane_index() / 4, plan.rows - 1);
    tile_.pin();
    slab_bytes_ = uniform(at_.slab_bytes), row_bytes_ = uniform(at_.pair_bytes / 2),
    depth_ = uniform(at_.depth);
    operand_ = pinned(kTileHeader + split * at_.depth * kChunkSlabs * at_.slab_bytes +
                      (own_row * kSlab + lane_input()) * 2);
    split_ = split, first_output_ = first_output;
  }

  HASTE_DEVICE void run() {
    static_for<most_jobs(kBackward, kLanes) + 1>([&](auto jobs) {
      constexpr int kJobs = decltype(jobs)::value;
      if constexpr (compiled_jobs(kJobs) == kJobs) {
        if (jobs_ == kJobs) run_jobs<kJobs>();
      }
    });
  }

 private:
  static constexpr HASTE_DEVICE int held(int jobs) {
    return held_chunks(kRegisterChunks, kLanes, jobs);
  }

  HASTE_DEVICE void load_weights(int first_output, int first_input) {
    const Matrix<T, kBackward> matrix(team_.call, team_.group, at_.units, team_.rank * at_.units);
    const auto corner = [&](int i) {
      return int2{first_output + i % jobs_ * stride_, first_input + i / jobs_ * kChunk};
    };
    const int count = jobs_ * at_.depth;
    const Scale scale = matrix.scale(count, corner);
    inverse_ = __uint_as_float(uniform(scale.inverse()));
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const Chunk chunk = matrix.chunk(corner(i), scale);
      if (i >= held(jobs_)) chunk.store(shared(spilled_ + i * kChunkBytes));
      HASTE_UNROLL
      for (int j = 0; j < kRegisterChunks; ++j) {
        if (i == j) held_[j] = chunk;
      }
    }
  }

  // Where a lane's sums of a job go: their offset in the channel or in a tile's product, with flags
  // for the rows that exist. A cluster adds the block, in bits that no shared address has.
  HASTE_DEVICE uint32_t find_target(int job) const {
    const Plan& plan = team_.plan;
    const bool grid = kBackward && tile_.in(Family::kGrid);
    const int row = lane_index() % 4 * 2, output = first_output_ + job * stride_ + lane_output();
    const int owner = kBackward ? output / at_.units : 0;
    const int source = kBackward ? team_.rank * plan.splits + split_ : split_;
    const int offset =
        source * at_.source_bytes + tile_.product_offset(row, output - owner * at_.units);
    // A grid fetches its channel whole, so it also writes the row after an odd last one.
    const int rows = owner < team_.size ? (grid ? round_up(plan.rows, 2) : plan.rows) - row : 0;
    return pinned(offset + owner * (grid ? at_.scattered_bytes : kOwner) + (rows > 0) * kFirstRow +
                  (rows > 1) * kSecondRow);
  }

  template <int kJobs>
  HASTE_DEVICE void run_jobs() {
    uint32_t targets[kJobs + 1];  // no array may be empty
    HASTE_UNROLL
    for (int job = 0; job < kJobs; ++job) targets[job] = find_target(job);
    const Family family = team_.plan.family;
    const TagReader tag_reader(team_.plan);
    const int tiles = team_.plan.tiles, tile_bytes = at_.tile_bytes;
    const int flip = at_.operand_flip, last = team_.call.steps;
    // Jobs mostly go in pairs, which saves registers and sends the first sums sooner.
    constexpr int kTogether = kJobs == 3 && !kBackward && !kScaled<T> ? 3 : 2;
    constexpr int kTurns = ceil_div(kJobs, kTogether);
#pragma unroll 1
    for (n_ = 0; n_ <= last;) {
      const uint32_t whole = tile_.memory + (n_ & 1) * flip + kTileHeader;
      if (!kBackward && family == Family::kCluster) {
        tile_.mbarrier(n_ & 1).await(n_ >> 1);
      } else {
        tile_.operand_barrier().sync_apart();  // each number of jobs has its own loop
      }
      const auto settle_scales = [&](auto if_changed) {
        if (kScaled<T> && __builtin_expect(tag_reader.may_have_own(whole), false) &&
            tag_reader.has_own(whole)) {
          unify_scales(team_.plan, whole, tile_.references(), tile_.mma_barrier());
          if_changed();
        }
      };
      if constexpr (kTurns != 1) settle_scales([] {});
      static_for<kTurns>([&](auto turn) {
        constexpr int kFirst = kTogether * decltype(turn)::value,
                      kCount = smaller(kJobs - kFirst, kTogether);
        Sums sums[kTogether];
        float2 inverses;
        const auto product = [&](uint32_t memory) {
          for (Sums& each : sums) each = {};
          multiply<kJobs, kFirst, kCount>(memory + operand_ + (n_ & 1) * flip, sums);
          inverses = row_inverses();
        };
        product(tile_.memory);
        // Slabs seldom have scales of their own, so a short product does not wait to learn that.
        if constexpr (kTurns == 1) settle_scales([&] { product(uniform(tile_.memory)); });
        emit<kCount>(sums, inverses, targets + kFirst, family);
      });
      if (!kBackward || family != Family::kCluster) tile_.product_barrier().arrive();
      const bool wraps = tile_.index + 1 == tiles;
      const int hop = wraps ? 1 - tiles : 1;
      tile_.index += hop, tile_.memory += hop * tile_bytes, n_ += wraps;
    }
  }

  // What undoes the scales of a lane's two rows. Their references lie as far into a sector as the
  // lane's inputs do.
  HASTE_DEVICE float2 row_inverses() const {
    if constexpr (!kScaled<T>) return {};
    const uint2 references = load_early(tile_.references() + (operand_ & 24));
    return {__uint_as_float(references.x) * inverse_, __uint_as_float(references.y) * inverse_};
  }

  // Multiplies kCount jobs from job kFirst on. So that more products overlap, one job keeps two
  // sums, and if it is the warp's only one it takes its columns in pairs.
  template <int kJobs, int kFirst, int kCount>
  HASTE_DEVICE void multiply(uint32_t operand, Sums* sums) const {
    constexpr int kColumns = kJobs == 1 ? 2 : 1;
    constexpr int kHeldColumns = round_up(ceil_div(held(kJobs) - kFirst, kJobs), kColumns);
    constexpr bool kTwoSums = kCount == 1;
    struct Fragment {
      uint2 slabs[kChunkSlabs];
    } next[kColumns];
    const auto load = [&](Fragment& fragment) {
      for (uint2& slab : fragment.slabs) slab = load_early(operand), operand += slab_bytes_;
    };
    const auto take = [&](int column, const Fragment& fragment, bool may_be_held) {
      HASTE_UNROLL
      for (int j = 0; j < kCount; ++j) {
        const int i = column * kJobs + kFirst + j;
        const bool is_held = may_be_held && i < held(kJobs);
        const Chunk chunk = is_held ? held_[i] : Chunk::load(shared(spilled_ + i * kChunkBytes));
        HASTE_UNROLL
        for (int s = 0; s < kChunkSlabs; ++s)
          sums[kTwoSums ? s : j].template add_slab<T>(chunk, s, fragment.slabs[s]);
      }
    };
    for (Fragment& fragment : next) load(fragment);
    [&] {
      HASTE_UNROLL
      for (int column = 0; column < kHeldColumns; ++column) {
        const Fragment fragment = next[column % kColumns];
        load(next[column % kColumns]);
        take(column, fragment, true);
        if ((column + 1) % kColumns == 0 && depth_ == column + 1) return;
      }
      int column = kHeldColumns;
#pragma unroll 1
      do {
        for (Fragment& fragment : next) take(column++, fragment, false), load(fragment);
      } while (column < depth_);
    }();
    if constexpr (kTwoSums) sums[0].add(sums[1]);
  }

  // Hands a lane's sums to the blocks that own their units.
  template <int kCount>
  HASTE_DEVICE void emit(const Sums* sums, float2 inverses, const uint32_t* targets,
                         Family family) const {
    constexpr bool kTwoVectors = sizeof(typename Tile::Wire) == 4;
    uint4 vectors[kCount][2];
    HASTE_UNROLL
    for (int j = 0; j < kCount; ++j) {
      auto* wire = reinterpret_cast<typename Tile::Wire*>(vectors[j]);
      sums[j].template row<T>(0, inverses).store(wire),
          sums[j].template row<T>(1, inverses).store(wire + 4);
    }
    // Targets are taken apart after this is added, or each part would hold a register.
    const uint32_t product =
        tile_.memory + at_.product + (kBackward ? n_ & 1 : 0) * at_.product_flip;
    const auto scatter = [&](auto write) {
      HASTE_UNROLL
      for (int j = 0; j < kCount; ++j) {
        const uint32_t target = product + targets[j], to = target & ~(kFirstRow | kSecondRow);
        write(to, vectors[j][0], target & kFirstRow);
        if (kTwoVectors) write(to + row_bytes_, vectors[j][1], target & kSecondRow);
      }
    };
    if (kBackward && kHasClusters && family == Family::kCluster) {
      scatter([&](uint32_t to, uint4 value, int exists) {
        const uint32_t owner = to & (kMaxCluster - 1) * kOwner;
        tile_.mbarrier(n_ & 1).send(owner / kOwner, to ^ owner, value, exists);
      });
    } else if (kBackward && family == Family::kGrid) {
      const L2Channel channel = tile_.channel(n_);
      scatter(
          [&](uint32_t to, uint4 value, int exists) { channel.post(to - product, value, exists); });
    } else {
      scatter(store_shared);
    }
  }

  const Team& team_;
  const Layout& at_;
  Tile tile_;
  int n_;  // the exchange
  int jobs_, stride_, depth_, slab_bytes_,
      row_bytes_;  // `stride_` outputs lie between one job and the next
  int split_, first_output_;
  int operand_;       // this lane's offset
  uint32_t spilled_;  // where chunk 0 would be, if it were in shared memory
  float inverse_;     // of the scale of this warp's part of R
  Chunk held_[kRegisterChunks];
};

}  // namespace haste::cuda
