// The multiplier warps of the streamed family.
#pragma once

#include "cuda/streamed_ring.cuh"

namespace haste::cuda {

template <class T, bool kBackward>
class StreamedMultiplier {
 public:
  HASTE_DEVICE StreamedMultiplier(const Team& team, int warp)
      : team_(team),
        at_(team.plan.layout),
        jobs_(team, warp),
        warp_(warp),
        ring_(team, jobs_),
        deliveries_(ring_.deliveries()) {}

  HASTE_DEVICE void run() {
    pack();
    static_for<kStreamedRows / kBandRows>([&](auto index) {
      constexpr int kRows = (decltype(index)::value + 1) * kBandRows;
      if (team_.plan.rows != kRows) return;
      for_each_product<T>(team_, [&](const StreamedTile<T>& tile, int n) {
        multiply<kRows>(tile, n);
        ring_.turn();
      });
    });
  }

 private:
  HASTE_DEVICE void pack() {
    const Matrix<T, kBackward> matrix(team_.call, team_.group, at_.units, 0);
    const auto corner = [&](int i) {
      return int2{jobs_.first_output + i / at_.depth * jobs_.stride,
                  jobs_.first_input + i % at_.depth * kChunk};
    };
    const Scale scale = matrix.scale(ring_.stages * kStageChunks, corner);
    inverse_ = __uint_as_float(scale.inverse());
#pragma unroll 1
    for (int stage = ring_.stages - 1; stage >= 0; --stage) {
      Chunk chunks[kStageChunks];
      HASTE_UNROLL
      for (int c = 0; c < kStageChunks; ++c)
        chunks[c] = matrix.chunk(corner(stage * kStageChunks + c), scale);
      HASTE_UNROLL
      for (int c = 0; c < kStageChunks; ++c) {
        if (stage < ring_.slots) write_chunk(shared(ring_.weights_at(stage)), warp_, c, chunks[c]);
        if (ring_.stages > ring_.slots)
          write_chunk(displace(ring_.packed, stage, kStageBytes), warp_, c, chunks[c]);
      }
    }
    Deliveries::fence();
    packed_barrier().arrive();
  }

  // In float32, all of this block's slabs of a row are brought to the largest one's scale. Mostly
  // they have it already. A thread rescales one vector of each chunk, always of the same row.
  struct Rescaler {
    const uint32_t* inverses;  // of its slab of the first chunk
    uint32_t common;
    bool needed;  // by any thread
  };

  // Each row's common inverse. Products use two copies in turn.
  HASTE_DEVICE uint32_t* row_inverses() const {
    return shared<uint32_t>(ring_.memory + at_.inverses) + (ring_.direction > 0) * kStreamedRows;
  }

  template <int kRows>
  HASTE_DEVICE Rescaler find_scales(const StreamedTile<T>& tile) const {
    constexpr int kRowThreads = kRoleThreads / kStreamedRows, kBatch = 4;
    static_assert(kStageSlabs == 4);
    const auto inverses = [&](int row) {
      return tile.scales(row) + jobs_.split * ring_.job_stages * kStageSlabs;
    };
    const int row = min(threadIdx.x / kRowThreads, kRows - 1);
    Scale common;
    uint32_t smallest = ~0u;  // less one, which puts slabs of zeros last
#pragma unroll 1
    for (int first = 0; first < ring_.job_stages; first += kBatch * kRowThreads) {
      HASTE_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const int stage =
            min(first + i * kRowThreads + int(threadIdx.x % kRowThreads), ring_.job_stages - 1);
        const uint4 four = reinterpret_cast<const uint4*>(inverses(row))[stage];
        for (const uint32_t each : {four.x, four.y, four.z, four.w})
          common.largest = max(common.largest, each), smallest = min(smallest, each - 1);
      }
    }
    common.share_between_lanes<kRowThreads>();
    if (threadIdx.x == row * kRowThreads) row_inverses()[row] = common.largest;
    const bool needed = multiplier_barrier().any(smallest < common.largest - 1);
    const int own = threadIdx.x / 2 % kRows;
    return {inverses(own) + threadIdx.x / (2 * kRows) % kChunkSlabs, row_inverses()[own], needed};
  }

  template <int kChunkSize>
  HASTE_DEVICE void rescale_stage(const Rescaler& rescaler, uint32_t operand) const {
    HASTE_UNROLL
    for (int c = 0; c < kStageChunks && threadIdx.x * 16 < kChunkSize; ++c) {
      rescale(shared<Packet<uint32_t, 4>>(operand + c * kChunkSize)[threadIdx.x],
              rescaler.inverses[ring_.part * kStageSlabs + c * kChunkSlabs], rescaler.common);
    }
    Deliveries::fence();
    multiplier_barrier().sync();
  }

  template <int kRows>
  HASTE_DEVICE void multiply(const StreamedTile<T>& tile, int n) {
    constexpr int kBytes = kStageSlabs * kRows * kRowBytes;  // of a stage of the operand
    Rescaler rescaler{};
    if constexpr (kScaled<T>) tile.await_operand(n), rescaler = find_scales<kRows>(tile);
#pragma unroll 1
    for (int i = 0; i < jobs_.count; ++i) {
      Sums sums[kStreamedRows / 8];
#pragma unroll 1
      for (int done = 0; done < ring_.job_stages; ++done) {
        const uint32_t operand = ring_.memory + at_.operand + deliveries_.place() * kBytes;
        deliveries_.await();
        if (rescaler.needed) rescale_stage<kBytes / kStageChunks>(rescaler, operand);
        multiply_stage<T, kRows>(sums, warp_, ring_.weights_at(ring_.slot), operand);
        await_stages<1>();
        if (done > 0) deliveries_.release_previous();
        deliveries_.advance(), ring_.advance();
      }
      await_sums<kRows>(sums);
      deliveries_.release_previous();
      if (threadIdx.x == 0 && i + 1 == jobs_.count) tile.announce();
      emit<kRows>(tile, n, ring_.direction > 0 ? i : jobs_.count - 1 - i, sums);
    }
  }

  template <int kRows>
  HASTE_DEVICE void emit(const StreamedTile<T>& tile, int n, int job, const Sums* sums) const {
    const int output = jobs_.first_output + job * jobs_.stride + lane_output(),
              pair = lane_index() % 4;
    if (output >= at_.outputs) return;
    const Mail first = tile.partials(n, 2 * pair);
    HASTE_UNROLL
    for (int band = 0; band < kRows / 8; ++band) {
      const float2 rows =
          kScaled<T> ? reinterpret_cast<float2*>(row_inverses())[band * 4 + pair] : float2{};
      HASTE_UNROLL
      for (int parity = 0; parity < 2; ++parity) {
        tile.post(first.from(band * 8 + parity, at_.partial_row_bytes), jobs_.split, output,
                  sums[band].template row<T>(parity, {rows.x * inverse_, rows.y * inverse_}), true);
      }
    }
  }

  const Team& team_;
  const Layout& at_;
  Jobs jobs_;
  int warp_;
  Ring ring_;
  Deliveries deliveries_;
  float inverse_;  // of the scale of this warp's part of R
};

}  // namespace haste::cuda
