// What each instruction set's build provides to its cells.
#pragma once

#include "cpu/simd.h"
#include "cpu/workers.h"
#include "cpu/workspace.h"

namespace haste::cpu::HASTE_ISA {

// Part `part` of `parts` of the columns of packed R.
struct Columns {
  int part = 0, parts = 1;
};

// For `count` rows of the workspace, sets what each receives to what it sent times R. `backwards`
// visits R from its end, which is what the cache still holds of it after the step before. Each sum
// is taken in one fixed order, however the rows and columns are divided.
template <class Real>
void multiply(const Workspace& space, const Real* packed, Real* rows, int count, Columns columns,
              bool backwards);

template <class Cell>
void run_cell(const Call& call, Workers& workers);

}  // namespace haste::cpu::HASTE_ISA
