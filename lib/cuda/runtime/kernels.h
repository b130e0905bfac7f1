// The host's view of the kernels.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "cuda/planner/plan.h"

namespace haste::cuda {

// The kernel takes a Call, a Plan and the int64_t index of its first task.
template <class Cell>
const void* find_kernel(const Problem& problem, const Plan& plan);

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that it is not reported again
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           cudaGetErrorString(status));
}

// Lets a kernel have all of a block's shared memory and any cluster size. Every caller sets the
// same values, so that threads cannot undo each other's.
void allow_large_launches(const void* kernel, const Limits& device);

}  // namespace haste::cuda
