// Stands in for the header of this name, so that a host compiler takes a generated float32 cell.
#pragma once

#include <math.h>

namespace haste::cuda {
struct BFloat16;
struct Float16;
}  // namespace haste::cuda
