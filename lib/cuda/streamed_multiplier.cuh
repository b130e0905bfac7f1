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
      for_each_product<T>(team_, [&](const StreamedTile<T>& tile, int) {
        multiply<kRows>(tile);
        tile.product_barrier().arrive();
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
  // they have it already. A thread looks after one vector of each chunk, always of the same row.
  struct Rescaler {
    const uint32_t* inverses;  // of its slab of the first chunk
    uint32_t common;
    bool needed;  // by any thread
  };

  template <int kRows>
  HASTE_DEVICE Rescaler find_scales(const StreamedTile<T>& tile) const {
    static_assert(kStageSlabs == 4);
    const int row = threadIdx.x / 2 % kRows;
    const uint32_t* inverses = tile.scales(row) + jobs_.split * ring_.job_stages * kStageSlabs;
    uint32_t largest = 0, smallest = ~0u;  // less one, which puts slabs of zeros last
#pragma unroll 4
    for (int i = threadIdx.x % 2; i < ring_.job_stages; i += 2) {
      const uint4 four = reinterpret_cast<const uint4*>(inverses)[i];
      for (const uint32_t each : {four.x, four.y, four.z, four.w})
        largest = max(largest, each), smallest = min(smallest, each - 1);
    }
    largest = max(largest, __shfl_xor_sync(~0u, largest, 1));
    const bool needed = multiplier_barrier().any(smallest < largest - 1);
    if (threadIdx.x == 2 * row) shared<uint32_t>(ring_.memory + at_.inverses)[row] = largest;
    multiplier_barrier().sync();
    return {inverses + threadIdx.x / (2 * kRows) % kChunkSlabs, largest, needed};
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
  HASTE_DEVICE void multiply(const StreamedTile<T>& tile) {
    constexpr int kBytes = kStageSlabs * kRows * kRowBytes;  // of a stage of the operand
    Rescaler rescaler{};
    if constexpr (kScaled<T>) deliveries_.await(), rescaler = find_scales<kRows>(tile);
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
      emit<kRows>(tile, ring_.direction > 0 ? i : jobs_.count - 1 - i, sums);
    }
  }

  template <int kRows>
  HASTE_DEVICE void emit(const StreamedTile<T>& tile, int job, const Sums* sums) const {
    const int output = jobs_.first_output + job * jobs_.stride, pair = lane_index() % 4;
    if (output >= at_.outputs) return;
    T* const partials = tile.partials(jobs_.split, 2 * pair) + output + lane_output();
    HASTE_UNROLL
    for (int band = 0; band < kRows / 8; ++band) {
      const float2 rows =
          kScaled<T> ? shared<float2>(ring_.memory + at_.inverses)[band * 4 + pair] : float2{};
      HASTE_UNROLL
      for (int parity = 0; parity < 2; ++parity) {
        sums[band]
            .template row<T>(parity, {rows.x * inverse_, rows.y * inverse_})
            .store(displace(partials, at_.outputs, (band * 8 + parity) * sizeof(T)));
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
