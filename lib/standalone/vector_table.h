#pragma once

namespace haste::standalone {

constexpr int kMaxVectors = 10;

// Each of a cell's vectors is the sum of up to two runs of H values of parameters.
struct VectorTable {
  void* parts[kMaxVectors][2];
};

}  // namespace haste::standalone
