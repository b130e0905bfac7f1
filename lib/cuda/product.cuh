// The recurrent product on tensor cores. R is the 16-bit A operand, and a tile's rows are B.
//
// A float32 layer uses float16, which has TF32's mantissa in half the space. Powers of two bring
// its values into range: one for each warp's part of R, and one for each slab of each row.
//
// Of each 32 outputs by kSlab inputs, lane 4g + q of a warp takes outputs 4g to 4g + 3 and inputs
// 4q to 4q + 3. That permutes the instruction's own order, so that every access is a vector.
#pragma once

#include "cuda/plan.h"
#include "cuda/units.cuh"

namespace haste::cuda {

template <class T>
constexpr bool kScaled = std::is_same_v<T, float>;
template <class T>
using HalfOf = std::conditional_t<kScaled<T>, __half, T>;
template <class T>
using Quad = Units<RealOf<T>, 4, true>;

constexpr int kChunkSlabs = kChunk / kSlab;

HASTE_DEVICE int lane_output() { return lane_index() / 4 * 4; }
HASTE_DEVICE int lane_input() { return lane_index() % 4 * 4; }

// Takes the largest of some magnitudes to just under 2^15. Any bits give a finite scale.
struct Scale {
  uint32_t largest = 0;

  template <class X>
  HASTE_DEVICE void include(X x) {
    HASTE_UNROLL
    for (int i = 0; i < X::kLanes; ++i) largest = max(largest, __float_as_uint(x.v[i]) & 0x7f800000u);
  }

  template <int kThreads>
  HASTE_DEVICE void share_between_lanes() {
    HASTE_UNROLL
    for (int distance = 1; distance < kThreads; distance *= 2) {
      largest = max(largest, __shfl_xor_sync(~0u, largest, distance));
    }
    largest = max(largest, 15u << 23);
  }

  HASTE_DEVICE float factor() const { return __uint_as_float((268u << 23) - largest); }
  HASTE_DEVICE float inverse() const { return __uint_as_float(largest - (14u << 23)); }
};

// Where a thread's units are in an operand, in bytes from its start.
struct OperandSlot {
  int value, scale;  // the scale's is counted from the value's; 0 if another thread writes it

  HASTE_DEVICE OperandSlot(const Plan& plan, int row, unsigned unit)
      : value(unit / kSlab * plan.layout.slab_bytes + (row * kSlab + unit % kSlab) * 2),
        scale(unit % kSlab ? 0 : (plan.rows - row) * kSlab * 2 + row * sizeof(float)) {}
};

// Writes a thread's values, given the address of the first and OperandSlot::scale. The whole warp
// calls this, and only threads that are `present` write.
template <class T, int kPlanes, class X>
HASTE_DEVICE void write_operand(char* to, int scale_offset, int plane_bytes, const X* values, bool present) {
  Scale scale;
  if constexpr (kScaled<T>) {
    HASTE_UNROLL
    for (int j = 0; j < kPlanes; ++j) scale.include(values[j]);
    scale.share_between_lanes<kSlab / X::kLanes>();
  }
  HASTE_UNROLL
  for (int j = 0; j < kPlanes; ++j, to += plane_bytes) {
    const X value = kScaled<T> ? values[j] * X(scale.factor()) : values[j];
    if (present) value.store(reinterpret_cast<HalfOf<T>*>(to));
    if (kScaled<T> && present && scale_offset) *reinterpret_cast<float*>(to + scale_offset) = scale.inverse();
  }
}

// A lane's part of one chunk of R.
struct Chunk {
  uint4 a[kChunkSlabs][2];

  // In memory a chunk is [4][lane] vectors. `address` is that of this lane's first.
  static HASTE_DEVICE Chunk load(const char* address) {
    const auto* from = reinterpret_cast<const uint4*>(address);
    return {{{from[0], from[kWarp]}, {from[2 * kWarp], from[3 * kWarp]}}};
  }

  HASTE_DEVICE void reload(const char* address, int condition) {
    HASTE_UNROLL
    for (int i = 0; i < 4; ++i) load_if(a[i / 2][i % 2], address + i * kWarp * 16, condition);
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

  HASTE_DEVICE Chunk chunk(int2 corner, Scale scale) const {
    Chunk chunk;
    HASTE_UNROLL
    for (int s = 0; s < kChunkSlabs; ++s) {
      const Patch values = patch(corner.x, corner.y + s * kSlab);
      const float factor = kScaled<T> ? scale.factor() : 1;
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

// A lane's part of eight rows of one chunk of the operand.
template <class T>
struct Fragment {
  uint2 b[kChunkSlabs], scales[kChunkSlabs];

  // Where in a slab this lane's values and scales are, for the first eight rows.
  static HASTE_DEVICE int2 offsets(int rows) {
    return {min(lane_index() / 4, rows - 1) * kSlab * 2 + lane_input() * 2,
            rows * kSlab * 2 + lane_input() * 2};
  }

  // Takes the shared addresses of both in a chunk's first slab.
  template <bool kEarly = false>
  static HASTE_DEVICE Fragment load(uint32_t values, uint32_t scales, int slab_bytes) {
    const auto read = [](uint32_t address) { return kEarly ? load_early(address) : *shared<uint2>(address); };
    Fragment fragment;
    HASTE_UNROLL
    for (int s = 0; s < kChunkSlabs; ++s) {
      fragment.b[s] = read(values + s * slab_bytes);
      if constexpr (kScaled<T>) fragment.scales[s] = read(scales + s * slab_bytes);
    }
    return fragment;
  }
};

// A lane's sums: its four outputs of rows 2q and 2q + 1.
template <class T>
struct Sums {
  float d[2][4] = {};

  HASTE_DEVICE void add_slab(const Chunk& chunk, const Fragment<T>& fragment, int s) {
    HASTE_UNROLL
    for (int i = 0; i < 2; ++i) {
      if constexpr (kScaled<T>) {
        float part[4] = {};
        mma<__half>(part, chunk.a[s][i], fragment.b[s]);
        HASTE_UNROLL
        for (int j = 0; j < 4; ++j) {
          d[i][j] += part[j] * __uint_as_float(j % 2 ? fragment.scales[s].y : fragment.scales[s].x);
        }
      } else {
        mma<T>(d[i], chunk.a[s][i], fragment.b[s]);
      }
    }
  }

  HASTE_DEVICE void add(const Sums& other) {
    HASTE_UNROLL
    for (int i = 0; i < 8; ++i) d[i / 4][i % 4] += other.d[i / 4][i % 4];
  }

  HASTE_DEVICE Quad<float> row(int parity, Scale scale) const {
    const auto sums = Quad<float>::each([&](int i) { return d[i / 2][i % 2 * 2 + parity]; });
    return kScaled<T> ? sums * Quad<float>(scale.inverse()) : sums;
  }
};

}  // namespace haste::cuda
