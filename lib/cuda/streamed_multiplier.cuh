// The multiplier warps of the streamed and plain families.
//
// The product is cut into panels and splits. Each such job is one block's: its warps take 32
// outputs each, and share the operand, which comes from L2 through a ring of kStages chunks.
#pragma once

#include "cuda/product.cuh"
#include "cuda/team.cuh"

namespace haste::cuda {

// A tile's memory in the workspace, and the signals that guard it.
template <class T>
struct StreamedTile {
  const Team& team;
  int index;

  HASTE_DEVICE const Layout& at() const { return team.plan.layout; }
  HASTE_DEVICE char* operand() const { return team.workspace(at().tiles_at, at().mail_bytes, index); }
  HASTE_DEVICE char* scratch() const { return team.workspace(at().zeroed_bytes, at().tile_workspace, index); }
  HASTE_DEVICE T* partials(int split, int row) const {
    return reinterpret_cast<T*>(scratch()) + int64_t{split * team.plan.rows + row} * at().outputs;
  }

  HASTE_DEVICE uint32_t* operand_counter() const { return team.counter(index, 0); }
  HASTE_DEVICE uint32_t* product_counter() const { return team.counter(index, 1); }
  HASTE_DEVICE Barrier product_barrier() const { return {3 + index, kBlockThreads}; }
};

// A block's jobs, as one list of chunks per warp.
struct Jobs {
  const Team& team;
  int warp, chunks;

  HASTE_DEVICE Jobs(const Team& team, int warp) : team(team), warp(warp) {
    const Plan& plan = team.plan;
    const int all = ceil_div(plan.layout.outputs, kPanel) * plan.splits;
    chunks = ceil_div(all - team.rank, plan.team) * plan.layout.depth;
  }

  struct Job {
    int output, split;
  };

  HASTE_DEVICE Job job(int chunk) const {
    const int index = team.rank + chunk / team.plan.layout.depth * team.plan.team;
    return {index / team.plan.splits * kPanel + warp * kChunk, index % team.plan.splits};
  }

  HASTE_DEVICE int2 corner(int chunk) const {
    const int depth = team.plan.layout.depth;
    return {job(chunk).output, (job(chunk).split * depth + chunk % depth) * kChunk};
  }
};

// Packs a warp's chunks once. The first stay in shared memory, and the rest go to the workspace.
template <class T, bool kBackward>
class TensorEngine {
  static constexpr int kStepBytes = kMultipliers * kChunkBytes, kBands = kStreamedRows / 8;

 public:
  struct Totals {
    Sums<T> bands[kBands];
  };

  HASTE_DEVICE explicit TensorEngine(const Jobs& jobs) : plan_(jobs.team.plan), at_(plan_.layout) {
    const int own = jobs.warp * kChunkBytes + lane_index() * 16;
    shared_ = shared_memory() + own;
    packed_ = static_cast<char*>(jobs.team.call.workspace) + at_.packed_at + own +
              (int64_t{blockIdx.x} * (at_.chunks - at_.held) - at_.held) * kStepBytes;
    offsets_ = Fragment<T>::offsets(plan_.rows);
    const Matrix<T, kBackward> matrix(jobs.team.call, jobs.team.group, at_.units, 0);
    scale_ = matrix.scale(jobs.chunks, [&](int i) { return jobs.corner(i); });
#pragma unroll 2
    for (int i = 0; i < jobs.chunks; ++i) {
      matrix.chunk(jobs.corner(i), scale_).store(i < at_.held ? held(i) : packed(i));
    }
  }

  HASTE_DEVICE void fetch(int chunk, int stage) const {
    if (chunk < at_.held) return;
    HASTE_UNROLL
    for (int i = 0; i < kChunkBytes; i += kWarp * 16) copy_async<16>(staged(stage) + i, packed(chunk) + i);
  }

  HASTE_DEVICE void add(Totals& totals, int chunk, int stage, int2, const char* operand) const {
    const Chunk weights = Chunk::load(chunk < at_.held ? held(chunk) : staged(stage));
    const uint32_t first = shared_address(operand);
    const auto fragment = [&](int band) {
      return Fragment<T>::load(first + offsets_.x + band * 8 * kSlab * 2, first + offsets_.y + band * 32, at_.slab_bytes);
    };
    // Bands go in pairs for the sake of overlap. One too many reads memory that is there.
    HASTE_UNROLL
    for (int band = 0; band < kBands; band += 2) {
      if (band * 8 >= plan_.rows) break;
      const Fragment<T> even = fragment(band), odd = fragment(band + 1);
      totals.bands[band].add(weights, even), totals.bands[band + 1].add(weights, odd);
    }
  }

  template <class Put>
  HASTE_DEVICE void emit(const Totals& totals, Put put) const {
    HASTE_UNROLL
    for (int i = 0; i < 2 * kBands; ++i) {
      put(i / 2 * 8 + lane_index() % 4 * 2 + i % 2, totals.bands[i / 2].row(i % 2, scale_));
    }
  }

 private:
  HASTE_DEVICE char* held(int chunk) const { return shared_ + at_.weights + chunk * kStepBytes; }
  HASTE_DEVICE char* staged(int stage) const { return shared_ + at_.ring + stage * kStepBytes; }
  HASTE_DEVICE char* packed(int chunk) const { return packed_ + int64_t{chunk} * kStepBytes; }

  const Plan& plan_;
  const Layout& at_;
  char *shared_, *packed_;
  int2 offsets_;
  Scale scale_;
};

// Multiplies in Real, straight from R. The operand's slabs hold reals.
template <class T, bool kBackward>
class PlainEngine {
  using Real = RealOf<T>;
  static constexpr int kRows = kPlainRowBytes / sizeof(Real);

 public:
  struct Totals {
    Quad<T> rows[kRows] = {};
  };

  HASTE_DEVICE explicit PlainEngine(const Jobs& jobs)
      : plan_(jobs.team.plan), matrix_(jobs.team.call, jobs.team.group, plan_.layout.units, 0) {}

  HASTE_DEVICE void fetch(int, int) const {}

  HASTE_DEVICE void add(Totals& totals, int, int, int2 corner, const char* operand) const {
#pragma unroll 1
    for (int s = 0; s < kChunkSlabs; ++s) {
      const auto weights = matrix_.patch(corner.x, corner.y + s * kSlab);
      const auto* slab = reinterpret_cast<const Real*>(operand + s * plan_.layout.slab_bytes);
      HASTE_UNROLL
      for (int row = 0; row < kRows; ++row) {
        if (row % kResidentRows == 0 && row >= plan_.rows) break;
        const auto values = Quad<T>::load(slab + row * kSlab + lane_input());
        HASTE_UNROLL
        for (int i = 0; i < 16; ++i) totals.rows[row].v[i % 4] += weights(i % 4, i / 4) * values.v[i / 4];
      }
    }
  }

  template <class Put>
  HASTE_DEVICE void emit(const Totals& totals, Put put) const {
    const auto fold = [](Quad<T> x, int distance) {
      return Quad<T>::each([&](int i) { return x.v[i] + __shfl_xor_sync(~0u, x.v[i], distance); });
    };
    HASTE_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Quad<T> sums = fold(fold(totals.rows[row], 1), 2);
      if (lane_input() == 0) put(row, sums);
    }
  }

 private:
  const Plan& plan_;
  Matrix<T, kBackward> matrix_;
};

// Goes through a block's chunks in either direction, without a division inside a job.
struct Cursor {
  int chunk, direction, left = 0;  // `left` chunks of the job follow this one
  int2 corner;

  HASTE_DEVICE Cursor(const Jobs& jobs, bool backwards)
      : chunk(backwards ? jobs.chunks : -1), direction(backwards ? -1 : 1) {}

  HASTE_DEVICE void advance(const Jobs& jobs) {
    chunk += direction, corner.y += direction * kChunk;
    if (left-- == 0) corner = jobs.corner(chunk), left = jobs.team.plan.layout.depth - 1;
  }
};

// `backwards` starts with the part of R that the product before left in L2.
template <class T, class Engine>
HASTE_DEVICE void multiply_tile(const Engine& engine, const Jobs& jobs, const Party& party,
                                const StreamedTile<T>& tile, bool backwards) {
  const Layout& at = tile.at();
  const auto staged = [&](int i) { return shared_memory() + at.operand + i % kStages * at.operand_bytes; };
  const char* const operand = tile.operand();
  Cursor ahead(jobs, backwards), cursor = ahead;
  const auto fetch = [&](unsigned i) {
    if (i < jobs.chunks) {
      ahead.advance(jobs);
      party.copy(staged(i), operand + size_t(ahead.corner.y / kChunk) * at.operand_bytes, at.operand_bytes);
      engine.fetch(ahead.chunk, i % kStages);
    }
    commit_copies();
  };
#pragma unroll 1
  for (int i = 0; i < kStages - 1; ++i) fetch(i);
  typename Engine::Totals totals;
#pragma unroll 1
  for (unsigned i = 0; i < jobs.chunks; ++i) {
    await_copies<kStages - 2>();
    party.barrier.sync();
    fetch(i + kStages - 1);
    cursor.advance(jobs);
    if (cursor.corner.x >= at.outputs) continue;
    engine.add(totals, cursor.chunk, i % kStages, cursor.corner, staged(i));
    if (cursor.left > 0) continue;
    T* const partials = tile.partials(jobs.job(cursor.chunk).split, 0) + cursor.corner.x + lane_output();
    const int rows = tile.team.live_rows(tile.index);
    engine.emit(totals, [&](int row, auto sums) {
      if (row < rows) sums.store(partials + int64_t{row} * at.outputs);
    });
    totals = {};
  }
}

template <class T, class Engine>
HASTE_DEVICE void multiply_streamed(const Team& team, int warp) {
  const Jobs jobs(team, warp);
  const Engine engine(jobs);
  const Party party{{1, kRoleThreads}, int(threadIdx.x)};
  bool backwards = true;
  for (int n = 0; n < team.call.steps; ++n) {
    for (int index = 0; index < team.plan.tiles; ++index, backwards = !backwards) {
      const StreamedTile<T> tile{team, index};
      party.await(team, tile.operand_counter(), n + 1);
      multiply_tile(engine, jobs, party, tile, backwards);
      tile.product_barrier().arrive();
    }
  }
}

}  // namespace haste::cuda
