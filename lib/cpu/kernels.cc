// The parts of the CPU kernels that are the same for every cell: packing R, and the product.
#include "cpu/kernels.h"

#include "cells/registry.h"
#include "cpu/generated.h"
#include "cpu/walk.h"

namespace haste::cpu::HASTE_ISA {
namespace {

// Packed R is [panel][depth][kPanel]: a panel's columns are two registers wide.
template <class Real>
constexpr int kPanel = 2 * kRegisterLanes<Real>;

constexpr int kTileRows = kRegisters == 32 ? 12 : 6;
constexpr int kTileDepth = 128;  // keeps a tile of R in the first cache, and rounding errors small

// Each round interleaves the first half of the lines with the second.
template <class X, size_t... kLane>
HASTE_INLINE void transpose(X (&lines)[X::kLanes], std::index_sequence<kLane...>) {
  constexpr int kHalf = X::kLanes / 2;
  HASTE_UNROLL
  for (int round = 1; round < X::kLanes; round *= 2) {
    X mixed[X::kLanes];
    HASTE_UNROLL
    for (int i = 0; i < X::kLanes; ++i) {
      mixed[i] =
          typename X::Values{lines[kLane % 2 * kHalf + i / 2].v[i % 2 * kHalf + kLane / 2]...};
    }
    HASTE_UNROLL
    for (int i = 0; i < X::kLanes; ++i) lines[i] = mixed[i];
  }
}

// Packs the columns from `first` to `end`, in squares.
template <class T, class Real = RealOf<T>>
void pack_columns(const Loop& loop, const Workspace& space, size_t group, size_t first,
                  size_t end) {
  using X = Simd<Real>;
  const size_t columns = loop.received * loop.width, depth = space.depth;
  const bool transposed = loop.transposed;
  const T* source = static_cast<const T*>(loop.recurrent) + group * depth * columns;
  Real* const packed = space.packed_at<Real>(group);
  for (size_t k = 0; k < depth; k += X::kLanes) {
    for (size_t column = first; column < end; column += X::kLanes) {
      const T* corner = source + (transposed ? column * depth + k : k * columns + column);
      X lines[X::kLanes];
      HASTE_UNROLL
      for (int i = 0; i < X::kLanes; ++i)
        lines[i] = column < columns ? X::load(corner + i * (transposed ? depth : columns)) : X(0);
      if (transposed) transpose(lines, std::make_index_sequence<X::kLanes>{});
      const size_t within = column % kPanel<Real>;
      HASTE_UNROLL
      for (int i = 0; i < X::kLanes; ++i)
        lines[i].store(packed + (column - within) * depth + (k + i) * kPanel<Real> + within);
    }
  }
}

template <class T>
void pack(const Loop& loop, Workers& workers) {
  if (!loop.sent) return;
  // Unless R is transposed, wide strips read long runs of each row of R.
  const size_t strip = loop.transposed ? kPanel<RealOf<T>> : 256;
  const Workspace space(loop);
  const size_t strips = ceil_div(space.columns, strip), all = strips * loop.groups;
  workers.run([&](int part) {
    for (size_t i = all * part / workers.size(); i < all * (part + 1) / workers.size(); ++i) {
      const size_t first = i % strips * strip;
      pack_columns<T>(loop, space, i / strips, first, smaller(first + strip, space.columns));
    }
  });
}

// Few rows take several panels at once, to keep enough independent sums in flight.
template <int kRows, int kPanels, class Real>
HASTE_INLINE void multiply_tile(const Workspace& space, const Real* packed, Real* rows,
                                size_t column, size_t begin, size_t end) {
  constexpr int kLanes = kRegisterLanes<Real>;
  using V = Vector<Real, kLanes>;
  const size_t depth = space.depth, pitch = space.row;
  const Real *panels = packed + column * depth, *sent = rows + space.columns;
  V sums[kRows][2 * kPanels] = {};
  for (size_t k = begin; k < end; ++k) {
    V weights[2 * kPanels];
    HASTE_UNROLL
    for (int j = 0; j < 2 * kPanels; ++j) {
      weights[j] = read<V>(panels + (j / 2 * depth + k) * kPanel<Real> + j % 2 * kLanes);
    }
    HASTE_UNROLL
    for (int i = 0; i < kRows; ++i) {
      HASTE_UNROLL
      for (int j = 0; j < 2 * kPanels; ++j) sums[i][j] += sent[i * pitch + k] * weights[j];
    }
  }
  HASTE_UNROLL
  for (int i = 0; i < kRows; ++i) {
    HASTE_UNROLL
    for (int j = 0; j < 2 * kPanels; ++j) {
      Real* received = rows + i * pitch + column + j * kLanes;
      write(received, begin == 0 ? sums[i][j] : sums[i][j] + read<V>(received));
    }
  }
}

// Multiplies `count` rows, at most kRows, by `panels` panels, at most kPanels.
template <int kRows, int kPanels, class Real>
void multiply_strip(const Workspace& space, const Real* packed, Real* rows, int count, int panels,
                    size_t column, size_t begin, size_t end) {
  if constexpr (kRows > 1) {
    if (count < kRows) {
      return multiply_strip<kRows - 1, kPanels>(space, packed, rows, count, panels, column, begin,
                                                end);
    }
  }
  if constexpr (kPanels > 1) {
    if (panels < kPanels) {
      return multiply_strip<kRows, kPanels - 1>(space, packed, rows, count, panels, column, begin,
                                                end);
    }
  }
  multiply_tile<kRows, kPanels>(space, packed, rows, column, begin, end);
}

template <int kRows, int kPanels, class Real>
void multiply_panels(const Workspace& space, const Real* packed, Real* rows, int count,
                     Columns columns, bool backwards) {
  const int panels = space.columns / kPanel<Real>, strips = ceil_div(panels, kPanels);
  const int first = strips * columns.part / columns.parts;
  const int last = strips * (columns.part + 1) / columns.parts - 1;
  const int tile_rows = ceil_div(count, ceil_div(count, kRows));
  for (int i = first; i <= last; ++i) {
    const int panel = (backwards ? first + last - i : i) * kPanels;
    for (size_t k = 0; k < space.depth; k += kTileDepth) {
      for (int row = 0; row < count; row += tile_rows) {
        multiply_strip<kRows, kPanels>(
            space, packed, rows + row * space.row, smaller(tile_rows, count - row), panels - panel,
            panel * kPanel<Real>, k, smaller(k + kTileDepth, space.depth));
      }
    }
  }
}

// One sequence of a generated step, and its row of the workspace.
struct GeneratedSequence {
  const GeneratedStep& code;
  GeneratedRow row;

  void begin() const { code.begin(row); }
  void step(int index) const { code.step(row, index); }
  void end() const { code.end(row); }
};

template <class Real>
void walk_generated(const GeneratedCall& call, const Loop& loop, Workers& workers) {
  pack<Real>(loop, workers);
  walk<Real>(loop, /*closing_product=*/false, workers,
             [&](const Workspace& space, Real* row, int, int sequence) {
               Real* const sent = row + space.columns;
               return GeneratedSequence{*call.code,
                                        {&call, sequence, row, sent, sent + space.depth}};
             });
}

}  // namespace

template <class Real>
void multiply(const Workspace& space, const Real* packed, Real* rows, int count, Columns columns,
              bool backwards) {
  const auto shaped = count == 1   ? multiply_panels<1, 4, Real>
                      : count == 2 ? multiply_panels<2, 2, Real>
                                   : multiply_panels<kTileRows, 1, Real>;
  shaped(space, packed, rows, count, columns, backwards);
}

template void multiply(const Workspace&, const float*, float*, int, Columns, bool);
template void multiply(const Workspace&, const double*, double*, int, Columns, bool);

void run(const Call& call, Workers& workers) {
  with_type(call.dtype, [&](auto type) { pack<decltype(type)>(loop_of(call, call), workers); });
  with_cell(call.cell, [&](auto cell) { run_cell<decltype(cell)>(call, workers); });
}

void run_generated(const GeneratedCall& call, const Loop& loop, Workers& workers) {
  (loop.dtype == DType::kFloat64 ? walk_generated<double> : walk_generated<float>)(call, loop,
                                                                                   workers);
}

}  // namespace haste::cpu::HASTE_ISA
