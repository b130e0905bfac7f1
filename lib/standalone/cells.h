// How the parameters of each public cell become the kernels' vectors. lib/cells gives their order.
#pragma once

#include "cells/registry.h"
#include "haste/haste.h"
#include "standalone/surround.h"

namespace haste::standalone {

struct CellTraits {
  const char* name;  // in the registry
  bool normalizes_input;
};

constexpr CellTraits kCellTraits[] = {// in Cell's order
                                      {Lstm::kName, false},         {Gru::kName, false},
                                      {SimpleRnn::kName, false},    {IndRnn::kName, false},
                                      {LayerNormLstm::kName, true}, {LayerNormGru::kName, true},
                                      {IndRnn::kName, true}};

// Throws if something that the cell needs is null.
template <class Pointer>
VectorTable vector_table(const Config& config, const CellInfo& cell,
                         const ParametersOf<Pointer>& given) {
  const auto run = [&](Pointer parameter, int index = 0) -> void* {
    const size_t offset = size_t(index) * config.hidden_size * size_of(config.dtype);
    return parameter ? const_cast<char*>(static_cast<const char*>(parameter)) + offset : nullptr;
  };
  const auto needed = [](Pointer parameter, const char* name) {
    if (!parameter)
      throw std::invalid_argument(std::string(name) +
                                  " or its gradient is null, but the cell has it");
    return parameter;
  };
  needed(given.kernel, "kernel"), needed(given.recurrent, "recurrent");
  if (kCellTraits[int(config.cell)].normalizes_input) needed(given.gamma, "gamma");

  VectorTable table{};
  auto* next = table.parts;
  for (int gate = 0; gate < cell.gates; ++gate) (*next++)[0] = run(given.bias, gate);
  if (config.cell == Cell::kGru || config.cell == Cell::kLayerNormGru) {
    table.parts[0][1] = run(given.recurrent_bias, 0),
    table.parts[1][1] = run(given.recurrent_bias, 1);
    (*next++)[0] = run(given.recurrent_bias, 2);
  }
  if (config.cell == Cell::kLayerNormLstm) {
    (*next++)[0] = run(needed(given.gamma_h, "gamma_h"));
    (*next++)[0] = run(needed(given.beta_h, "beta_h"));
  }
  if (!cell.dense) (*next++)[0] = run(given.recurrent);
  for (int gate = 0; cell.norms && gate < cell.gates; ++gate)
    (*next++)[0] = run(given.gamma, cell.gates + gate);
  return table;
}

}  // namespace haste::standalone
