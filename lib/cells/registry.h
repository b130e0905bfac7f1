// The list of cells. The build reads it too, and compiles each cell's kernels on their own.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>

#include "cells/gru.h"
#include "cells/indrnn.h"
#include "cells/layer_norm.h"
#include "cells/lstm.h"
#include "cells/simple_rnn.h"
#include "core/problem.h"

namespace haste {

using Cells = std::tuple<Lstm, Gru, SimpleRnn, IndRnn, LayerNormLstm, LayerNormGru>;

// Calls f(Cell{}, index) for every cell.
template <class F>
void for_each_cell(F&& f) {
  int index = 0;
  std::apply([&](auto... cells) { (f(cells, index++), ...); }, Cells{});
}

// Calls f(Cell{}) for the cell that `info` describes.
template <class F>
void with_cell(const CellInfo& info, F&& f) {
  for_each_cell([&](auto cell, int index) {
    if (index == info.index) f(cell);
  });
}

inline CellInfo find_cell(std::string_view name) {
  CellInfo info{};
  for_each_cell([&](auto cell, int index) {
    using C = decltype(cell);
    if (name != C::kName) return;
    info = {index,     C::kName,  C::kGates, C::kStates,         C::kVectors,
            C::kSaved, C::kNorms, C::kDense, C::kSplitsGradient, C::kReadsPrevious};
  });
  if (!info.name) throw std::invalid_argument("unknown cell '" + std::string(name) + "'");
  return info;
}

}  // namespace haste
