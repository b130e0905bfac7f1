// The list of cells. The build reads it too, and compiles each cell's CPU kernels on their own.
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

// Calls f(Cell{}) for every cell.
template <class F>
void for_each_cell(F&& f) {
  std::apply([&](auto... cells) { (f(cells), ...); }, Cells{});
}

// Calls f(Cell{}) for the cell that `info` describes.
template <class F>
void with_cell(const CellInfo& info, F&& f) {
  for_each_cell([&](auto cell) {
    if (std::string_view(cell.kName) == info.name) f(cell);
  });
}

inline CellInfo find_cell(std::string_view name) {
  CellInfo info{};
  for_each_cell([&](auto cell) {
    if (name == cell.kName) info = info_of<decltype(cell)>();
  });
  if (!info.name) throw std::invalid_argument("unknown cell '" + std::string(name) + "'");
  return info;
}

}  // namespace haste
