// The recurrent product on tensor cores. R is the 16-bit A operand, and a tile's rows are B.
//
// Of each 32 outputs by kSlab inputs, lane 4g + q of a warp takes outputs 4g to 4g + 3 and inputs
// 4q to 4q + 3. That permutes the instruction's own order, so that every access is a vector.
#pragma once

#include "cuda/device/common/scale.cuh"
#include "cuda/planner/plan.h"

namespace haste::cuda {

template <class T>
using Quad = Units<RealOf<T>, 4, true>;

constexpr int kChunkSlabs = kChunk / kSlab;

HASTE_DEVICE int lane_output() { return lane_index() / 4 * 4; }
HASTE_DEVICE int lane_input() { return lane_index() % 4 * 4; }

// A lane's part of one chunk of R.
struct Chunk {
  uint4 a[kChunkSlabs][2];

  // In memory a chunk is [4][lane] vectors. `address` is that of this lane's first.
  static HASTE_DEVICE Chunk load(const char* address) {
    const auto* from = reinterpret_cast<const uint4*>(address);
    return {{{from[0], from[kWarp]}, {from[2 * kWarp], from[3 * kWarp]}}};
  }

  HASTE_DEVICE void store(char* address) const {
    HASTE_UNROLL
    for (int i = 0; i < 4; ++i) reinterpret_cast<uint4*>(address)[i * kWarp] = a[i / 2][i % 2];
  }
};

// The columns of R for `units` units from `first_unit` on, with zeros beyond its edges. Forward
// its inputs are h and its outputs [gate][units]. Backward it is the other way round.
template <class T, bool kBackward>
struct Matrix {
  const T* values;
  int width, gates, units, first_unit;

  HASTE_DEVICE Matrix(const Call& call, int group, int units, int first_unit)
      : values(static_cast<const T*>(call.recurrent) +
               int64_t{group} * call.width * call.cell.gates * call.width),
        width(call.width),
        gates(call.cell.gates),
        units(units),
        first_unit(first_unit) {}

  // A lane's four outputs by four inputs, as rows of R.
  struct Patch {
    Quad<T> rows[4];
    HASTE_DEVICE RealOf<T> operator()(int output, int input) const {
      return kBackward ? rows[output].v[input] : rows[input].v[output];
    }
  };

  HASTE_DEVICE Patch patch(int output, int input) const {
    output += lane_output(), input += lane_input();
    const int row = kBackward ? output : input, column = kBackward ? input : output;
    const int gate = (column >= units) + (column >= 2 * units) + (column >= 3 * units);
    const int unit = column - gate * units;
    const bool inside = row < width && gate < gates && unit < units && first_unit + unit < width;
    const T* corner = values + (int64_t{row} * gates + gate) * width + first_unit + unit;
    Patch patch;
    HASTE_UNROLL
    for (int i = 0; i < 4; ++i) {
      patch.rows[i] = inside ? Quad<T>::load(corner + i * gates * width) : Quad<T>(0);
    }
    return patch;
  }

  // The scale of a warp's `count` chunks, whose corners are corner(i) = {output, input}.
  template <class Corner>
  HASTE_DEVICE Scale scale(int count, Corner corner) const {
    Scale scale;
    if constexpr (kScaled<T>) {
#pragma unroll 1
      for (int i = 0; i < count; ++i) {
        const int2 at = corner(i);
        HASTE_UNROLL
        for (int s = 0; s < kChunkSlabs; ++s) {
          for (const auto& row : patch(at.x, at.y + s * kSlab).rows) scale.include(row);
        }
      }
      scale.share_between_lanes<kWarp>();
    }
    return scale;
  }

  // Also includes its values in the scale `seen`.
  HASTE_DEVICE Chunk chunk(int2 corner, Scale scale, Scale* seen = nullptr) const {
    Chunk chunk;
    HASTE_UNROLL
    for (int s = 0; s < kChunkSlabs; ++s) {
      const Patch values = patch(corner.x, corner.y + s * kSlab);
      if constexpr (kScaled<T>) {
        HASTE_UNROLL
        for (int i = 0; seen && i < 4; ++i) seen->include(values.rows[i]);
      }
      const float factor = scale.factor<T>();
      const auto pair = [&](int output, int input) {
        return pack<HalfOf<T>>(values(output, input) * factor, values(output, input + 1) * factor);
      };
      HASTE_UNROLL
      for (int i = 0; i < 4; i += 2) {
        chunk.a[s][i / 2] = {pair(i, 0), pair(i + 1, 0), pair(i, 2), pair(i + 1, 2)};
      }
    }
    return chunk;
  }
};

// A lane's sums for eight rows: its four outputs of rows 2q and 2q + 1.
struct Sums {
  float d[2][4] = {};

  template <class T>
  HASTE_DEVICE void add_slab(const Chunk& chunk, int slab, uint2 operand) {
    mma<HalfOf<T>>(d[0], chunk.a[slab][0], operand),
        mma<HalfOf<T>>(d[1], chunk.a[slab][1], operand);
  }

  HASTE_DEVICE void add(const Sums& other) {
    HASTE_UNROLL
    for (int i = 0; i < 8; ++i) d[i / 4][i % 4] += other.d[i / 4][i % 4];
  }

  // `inverses` undo the scales of both rows.
  template <class T>
  HASTE_DEVICE Quad<float> row(int parity, float2 inverses) const {
    const auto sums = Quad<float>::each([&](int i) { return d[i / 2][i % 2 * 2 + parity]; });
    return kScaled<T> ? sums * Quad<float>(parity ? inverses.y : inverses.x) : sums;
  }
};

}  // namespace haste::cuda
