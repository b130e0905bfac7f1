// The CUDA back end. Errors are thrown.
#pragma once

#include <cuda_runtime_api.h>

#include "cuda/planner/plan.h"

namespace haste::cuda {

// The limits of a device. Throws the cause if the kernels cannot run on it.
const Limits& device_limits(int device);
const Limits& current_limits();

// Enqueues the pass on a stream of the current device. Neither allocates nor waits.
void run(const Call& call, const Plan& plan, cudaStream_t stream);

}  // namespace haste::cuda
