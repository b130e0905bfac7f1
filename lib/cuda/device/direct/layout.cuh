#pragma once

#include "cuda/device/common/team.cuh"
#include "cuda/planner/direct_layout.h"

namespace haste::cuda {

constexpr DirectLayout kLayout{kVariant, kPlan, kCard};

}  // namespace haste::cuda
