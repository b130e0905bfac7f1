// Reads R for the tensor cores. R is their 16-bit A operand, and a tile's rows are B.
//
// Of each 32 outputs by kSlab inputs, lane 4g + q of a warp takes outputs 4g to 4g + 3 and inputs
// 4q to 4q + 3. That permutes the instruction's own order, so that every access is a vector.
#pragma once

#include "cuda/device/common/scale.cuh"
#include "cuda/device/ptx/tensor_cores.cuh"

namespace haste::cuda {

using Quad = Units<Real, 4, true>;

HASTE_INLINE int lane_output() { return lane_index() / 4 * 4; }
HASTE_INLINE int lane_input() { return lane_index() % 4 * 4; }

// A lane's part of one chunk of R.
struct Chunk {
  uint4 a[kChunkSlabs][2];

  // In memory a chunk is [4][lane] vectors. `address` is that of this lane's first.
  static HASTE_INLINE Chunk load(const char* address) {
    const auto* from = reinterpret_cast<const uint4*>(address);
    return {{{from[0], from[kWarp]}, {from[2 * kWarp], from[3 * kWarp]}}};
  }

  HASTE_INLINE void store(char* address) const {
    HASTE_UNROLL
    for (int i = 0; i < 4; ++i) reinterpret_cast<uint4*>(address)[i * kWarp] = a[i / 2][i % 2];
  }
};

// The columns of R for kUnits units from `first_unit` on, with zeros beyond its edges. Forward, its
// inputs are h and its outputs [gate][units]. Backward, it is the other way round.
template <int kUnits>
struct Matrix {
  static constexpr int64_t kPitch = Cell::kGates * kWidth;
  const T* values;
  int first_unit;

  HASTE_INLINE Matrix(const Call& call, int group, int first_unit)
      : values(static_cast<const T*>(call.recurrent) + int64_t{group} * kWidth * kPitch),
        first_unit(first_unit) {}

  // A lane's four outputs by four inputs, as rows of R.
  struct Patch {
    Quad rows[4];
    HASTE_INLINE Real operator()(int output, int input) const {
      return kBackward ? rows[output].v[input] : rows[input].v[output];
    }
  };

  // The elements are converted after the branch around their loads, so that the loads of several
  // patches can be in flight together.
  HASTE_INLINE Patch patch(int output, int input) const {
    output += lane_output(), input += lane_input();
    const unsigned row = kBackward ? output : input, column = kBackward ? input : output;
    const unsigned gate = column / kUnits, unit = first_unit + column % kUnits;
    const bool inside = row < kWidth && gate < Cell::kGates && unit < kWidth;
    const T* corner = values + row * kPitch + (gate * kWidth + unit);
    Patch patch;
    HASTE_UNROLL
    for (int i = 0; i < 4; ++i) {
      Packet<uint32_t, sizeof(T)> words{};
      if (inside) words = *reinterpret_cast<const decltype(words)*>(corner + i * kPitch);
      patch.rows[i] = Quad::load(reinterpret_cast<const T*>(&words));
    }
    return patch;
  }

  // The scale of a warp's `count` chunks, whose corners are corner(i) = {output, input}.
  template <class Corner>
  HASTE_INLINE Scale scale(int count, Corner corner) const {
    Scale scale;
    if constexpr (kScaled) {
#pragma unroll 2
      for (int i = 0; i < count; ++i) {
        const int2 at = corner(i);
        HASTE_UNROLL
        for (int s = 0; s < kChunkSlabs; ++s) scale.include(patch(at.x, at.y + s * kSlab).rows, 4);
      }
      scale.share_between_lanes<kWarp>();
    }
    return scale;
  }

  // Also includes its values in the scale `seen`.
  HASTE_INLINE Chunk chunk(int2 corner, Scale scale, Scale* seen = nullptr) const {
    Chunk chunk;
    HASTE_UNROLL
    for (int s = 0; s < kChunkSlabs; ++s) {
      const Patch values = patch(corner.x, corner.y + s * kSlab);
      if (kScaled && seen) seen->include(values.rows, 4);
      const float factor = scale.factor();
      const auto pair = [&](int output, int input) {
        return pack<Half>(values(output, input) * factor, values(output, input + 1) * factor);
      };
      HASTE_UNROLL
      for (int i = 0; i < 4; i += 2) {
        chunk.a[s][i / 2] = {pair(i, 0), pair(i + 1, 0), pair(i, 2), pair(i + 1, 2)};
      }
    }
    return chunk;
  }
};

}  // namespace haste::cuda
