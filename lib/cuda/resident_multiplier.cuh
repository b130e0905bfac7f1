// The multiplier warps of a resident block. They hold R, and do one product per tile and step.
//
// A job sums `depth` chunks into 32 outputs. Warp w takes split w % splits of every sum it works on.
#pragma once

#include "cuda/resident_tile.cuh"

namespace haste::cuda {

template <class T, bool kBackward, int kNorms>
class ResidentMultiplier {
  using Tile = ResidentTile<T, kBackward>;
  static constexpr int kOutputBytes = 4;  // from one output to the next, in either kind of Wire

 public:
  HASTE_DEVICE ResidentMultiplier(const Team& team, int warp) : team_(team), at_(team.plan.layout), tile_(team, 0) {
    const Plan& plan = team.plan;
    const int split = warp % plan.splits, first_output = warp / plan.splits * kChunk;
    stride_ = uniform(kMultipliers / plan.splits * kChunk);
    count_ = uniform(ceil_div(max(at_.outputs - first_output, 0), stride_) * at_.depth);
    spilled_ = tile_.memory + at_.weights + lane_index() * 16 +
               (warp * (at_.chunks - at_.held) - kRegisterChunks) * kChunkBytes;
    load_weights(first_output, split * at_.depth * kChunk);

    const int row = lane_index() % 4 * 2, source = kBackward ? team.rank * plan.splits + split : split;
    const int2 offsets = Fragment<T>::offsets(plan.rows);
    tile_.memory = uniform(tile_.memory);
    operand_ = pinned(at_.operand + split * at_.depth * kChunkSlabs * at_.slab_bytes + offsets.x);
    to_scales_ = kScaled<T> ? pinned(offsets.y - offsets.x) : 0;
    product_ = pinned(source * at_.source_bytes + tile_.product_offset(row, 0));
    output_ = pinned(first_output + lane_output());
    rows_ = pinned(plan.rows - row);
  }

  HASTE_DEVICE void run() {
    const bool cluster = tile_.in(Family::kCluster);
    const uint32_t first_tile = tile_.memory;
    for (n_ = 0; n_ < team_.call.steps; ++n_) {
      tile_.memory = first_tile, tile_.index = 0;
#pragma unroll 1
      do {
        const uint32_t operand = tile_.memory + operand_ + (n_ & 1) * at_.operand_flip;
        if (!kBackward && cluster) {
          tile_.mailbox(n_ & 1).await(n_ >> 1);
        } else {
          tile_.operand_barrier().sync();
        }
        if (count_ > 0) multiply(operand);
        if (!(kBackward && cluster)) tile_.product_barrier().arrive();
        tile_.memory += at_.tile_bytes;
      } while (++tile_.index < team_.plan.tiles);
    }
  }

 private:
  HASTE_DEVICE void load_weights(int first_output, int first_input) {
    const Matrix<T, kBackward> matrix(team_.call, team_.group, at_.units, team_.rank * at_.units);
    const auto corner = [&](int i) {
      return int2{first_output + i / at_.depth * stride_, first_input + i % at_.depth * kChunk};
    };
    scale_ = matrix.scale(count_, corner);
#pragma unroll 1
    for (int i = 0; i < count_; ++i) {
      const Chunk chunk = matrix.chunk(corner(i), scale_);
      if (i >= kRegisterChunks) chunk.store(shared(spilled_ + i * kChunkBytes));
      HASTE_UNROLL
      for (int j = 0; j < kRegisterChunks; ++j) {
        if (i == j) held_[j] = chunk;
      }
    }
  }

  HASTE_DEVICE void multiply(uint32_t operand) const {
    const auto fragment_at = [&](uint32_t address) {
      return Fragment<T>::load(address, address + to_scales_, at_.slab_bytes);
    };
    uint32_t address = operand;
    int output = output_, job_end = at_.depth;
    Sums<T> sums;
    Fragment<T> next = fragment_at(address);
    // Returns whether chunk i ends a job.
    const auto take = [&](int i, const Chunk& chunk) {
      const Fragment<T> fragment = next;
      const bool ends = i + 1 == job_end;
      address = ends ? operand : address + kChunkSlabs * at_.slab_bytes;
      next = fragment_at(address);
      sums.add(chunk, fragment);
      return ends;
    };
    const auto finish_job = [&] {
      emit(output, sums);
      output += stride_, job_end += at_.depth, sums = {};
    };
    HASTE_UNROLL
    for (int i = 0; i < kRegisterChunks; ++i) {
      if (!take(i, held_[i])) continue;
      if (i + 1 == count_) return emit(output, sums);
      finish_job();
    }
#pragma unroll 1
    for (int i = kRegisterChunks; i < count_; ++i) {
      if (take(i, Chunk::load(shared(spilled_ + i * kChunkBytes)))) finish_job();
    }
  }

  // Hands a lane's sums to the block that owns their units.
  HASTE_DEVICE void emit(int output, const Sums<T>& sums) const {
    uint4 vectors[2];
    auto* wire = reinterpret_cast<typename Tile::Wire*>(vectors);
    sums.row(0, scale_).store(wire), sums.row(1, scale_).store(wire + 4);
    const int owner = kBackward ? __umulhi(output, at_.units_reciprocal) : 0;
    const int offset = product_ + (output - owner * at_.units) * kOutputBytes;
    const bool wanted = !kBackward || owner < team_.plan.team;
    // A grid fetches its mail whole, so it also writes the row after an odd last one.
    const bool both = rows_ > !(kBackward && tile_.in(Family::kGrid));
    const auto put = [&](auto write) {
      if (wanted && rows_ > 0) write(offset, vectors[0]);
      if (wanted && both && sizeof(*wire) == 4) write(offset + (at_.pair_bytes >> 1), vectors[1]);
    };
    const uint32_t product = tile_.memory + at_.product;
    if (kBackward && tile_.in(Family::kCluster)) {
      put([&](int offset, uint4 value) {
        tile_.mailbox(n_ & 1).send(owner, product + (n_ & 1) * at_.product_flip + offset, value);
      });
    } else if (kBackward && tile_.in(Family::kGrid)) {
      put([&](int offset, uint4 value) {
        char* mail = tile_.mail(n_ * (kNorms + 1u) + kNorms);
        *reinterpret_cast<uint4*>(displace(mail, owner * at_.product_bytes + offset, 1)) = value;
      });
    } else {
      put([&](int offset, uint4 value) { store_shared(product + offset, value); });
    }
  }

  const Team& team_;
  const Layout& at_;
  Tile tile_;
  int n_;                // the exchange
  int stride_, count_;   // between this warp's outputs, and of its chunks
  int operand_, to_scales_, product_;  // this lane's offsets
  int output_, rows_;    // this lane's first output, and how many rows there are from its first on
  uint32_t spilled_;     // where chunk 0 would be, if it were in shared memory
  Scale scale_;
  Chunk held_[kRegisterChunks];
};

}  // namespace haste::cuda
