// The planner's cost model. Only the order that it gives to the plans of one problem matters.
#pragma once

#include "cuda/planner/planner.h"

namespace haste::cuda {

// The model's numbers for one pass. cost.cc shows what each multiplies, and most are in cycles.
struct Coefficients {
#define HASTE_COEFFICIENT(name, forward, backward) double name;
#include "cuda/planner/coefficients.inc"
#undef HASTE_COEFFICIENT
};

// Forward's, and then backward's.
constexpr Coefficients kFitted[] = {{
#define HASTE_COEFFICIENT(name, forward, backward) forward,
#include "cuda/planner/coefficients.inc"
#undef HASTE_COEFFICIENT
                                    },
                                    {
#define HASTE_COEFFICIENT(name, forward, backward) backward,
#include "cuda/planner/coefficients.inc"
#undef HASTE_COEFFICIENT
                                    }};

double estimate_microseconds(const Problem& problem, const Card& card, const Schedule& schedule,
                             const Coefficients& coefficients);

}  // namespace haste::cuda
