// The multiplier warps of the streamed family.
//
// Each warp packs its chunks of R once, stage by stage: some stages into shared memory and the rest
// into the workspace. It holds one stage in registers, and replaces each chunk with the next stage's
// as soon as it is used. Products go through the stages forwards and backwards in turn, so that each
// starts with what the one before left in the registers and in L2.
#pragma once

#include "cuda/streamed_tile.cuh"

namespace haste::cuda {

template <class T, bool kBackward>
class StreamedMultiplier {
 public:
  HASTE_DEVICE StreamedMultiplier(const Team& team, int warp) : team_(team), at_(team.plan.layout), jobs_(team, warp) {
    job_stages_ = uniform(at_.depth / kStageChunks), held_ = uniform(at_.held / kStageChunks);
    const int all = at_.jobs * job_stages_, own = warp * kStageChunks * kChunkBytes + lane_index() * 16;
    // The first and last stages are loaded only for every other product, so they gain least.
    first_held_ = held_ < all;
    shared_ = shared_memory() + at_.weights + own;
    packed_ = static_cast<char*>(team.call.workspace) + at_.packed_at + own + int64_t{blockIdx.x} * (all - held_) * kStageBytes;

    const Matrix<T, kBackward> matrix(team.call, team.group, at_.units, 0);
    const auto corner = [&](int i) {
      return int2{jobs_.first_output + i / at_.depth * jobs_.stride, jobs_.first_input + i % at_.depth * kChunk};
    };
    const int count = jobs_.count * at_.depth;
    scale_ = matrix.scale(count, corner);
#pragma unroll 2
    for (int i = count - 1; i >= 0; --i) {
      matrix.chunk(corner(i), scale_).store(stage_at(i / kStageChunks) + i % kStageChunks * kChunkBytes);
    }
    HASTE_UNROLL
    for (int c = 0; c < kStageChunks; ++c) window_[c] = Chunk::load(stage_at(0) + c * kChunkBytes);
  }

  HASTE_DEVICE void run() {
    static_for<kStreamedRows / kBandRows / (kMovesRegisters ? 1 : 2)>([&](auto index) {
      constexpr int kRows = (decltype(index)::value + 1) * kBandRows;
      if (team_.plan.rows != kRows) return;
      int direction = 1;
      for_each_product<T>(team_, [&](const StreamedTile<T>& tile, const Party& party) {
        multiply<kRows>(tile, party, direction);
        direction = -direction;
      });
    });
  }

 private:
  HASTE_DEVICE char* stage_at(int stage) const {
    const unsigned slot = stage - first_held_;
    if (slot < held_) return shared_ + slot * kStageBytes;
    return packed_ + int64_t{stage == 0 ? 0 : stage - held_} * kStageBytes;
  }

  template <int kRows>
  HASTE_DEVICE void multiply(const StreamedTile<T>& tile, const Party& party, int direction) {
    constexpr int kSlabBytes = tensor_slab_bytes(kRows, kScaled<T>);
    constexpr int kBytes = kStageChunks * kChunkSlabs * kSlabBytes;  // of a stage of the operand
    const int stages = jobs_.count * job_stages_;
    const uint32_t ring = shared_address(shared_memory()) + at_.operand;
    const char* const source = displace(tile.operand(), jobs_.split * job_stages_, kBytes) + party.thread * 16;

    // All jobs go through the same stages of the operand.
    const int first = direction > 0 ? 0 : job_stages_ - 1, last = job_stages_ - 1 - first;
    const auto after = [](int slot) { return slot == (kStages - 1) * kBytes ? 0 : slot + kBytes; };
    int fetched = first, fetch_slot = 0;
    const auto fetch = [&](bool wanted) {
      const char* from = displace(source, fetched, kBytes);
      HASTE_UNROLL
      for (int i = 0; i < kBytes; i += kRoleThreads * 16) {
        const bool inside = i + kRoleThreads * 16 <= kBytes || i + party.thread * 16 < kBytes;
        copy_async<16>(shared(ring + fetch_slot + party.thread * 16 + i), from + i, wanted && inside);
      }
      commit_copies();
      fetched = fetched == last ? first : fetched + direction, fetch_slot = after(fetch_slot);
    };
    HASTE_UNROLL
    for (int i = 0; i < kStages - 1; ++i) fetch(i < stages);

    const int2 offsets = Fragment<T>::offsets(kRows);
    int left = stages, stage = direction > 0 ? 0 : stages - 1, slot = 0;
#pragma unroll 1
    for (int job = direction > 0 ? 0 : jobs_.count - 1; left > 0; job += direction) {
      Sums<T> sums[kRows / 8];
#pragma unroll 1
      for (const int end = left - job_stages_; left > end; slot = after(slot)) {
        const char* const next = stage_at(stage += direction);
        await_copies<kStages - 2>();
        party.barrier.sync();
        fetch(--left >= kStages - 1);
        HASTE_UNROLL
        for (int c = 0; c < kStageChunks; ++c) {
          HASTE_UNROLL
          for (int band = 0; band < kRows / 8; ++band) {
            const uint32_t slabs = ring + slot + c * kChunkSlabs * kSlabBytes;
            const auto fragment = Fragment<T>::load(slabs + offsets.x + band * 8 * kSlab * 2,
                                                    slabs + offsets.y + band * 8 * sizeof(float), kSlabBytes);
            HASTE_UNROLL
            for (int s = 0; s < kChunkSlabs; ++s) sums[band].add_slab(window_[c], fragment, s);
          }
          window_[c].reload(next + c * kChunkBytes, left);
        }
      }
      const int output = jobs_.first_output + job * jobs_.stride;
      if (output >= at_.outputs) continue;
      T* const partials = tile.partials(jobs_.split, lane_index() % 4 * 2) + output + lane_output();
      HASTE_UNROLL
      for (int i = 0; i < kRows / 4; ++i) {
        sums[i / 2].row(i % 2, scale_).store(displace(partials, at_.outputs, (i / 2 * 8 + i % 2) * sizeof(T)));
      }
    }
  }

  const Team& team_;
  const Layout& at_;
  Jobs jobs_;
  int job_stages_, first_held_, held_;  // the stages from first_held_ on are in shared memory
  char *shared_, *packed_;
  Scale scale_;
  Chunk window_[kStageChunks];
};

}  // namespace haste::cuda
