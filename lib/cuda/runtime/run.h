// The CUDA back end. Errors are thrown.
#pragma once

#include "cuda/planner/planner.h"
#include "cuda/runtime/device.h"
#include "cuda/runtime/kernel.h"

namespace haste::cuda {

// The program that runs a plan on a device, with the code of `card`.
Program program_of(const Variant& variant, const Plan& plan, const Device& device,
                   const Card& card);

// One pass of a problem, for any number of steps, with its kernel loaded on a device.
class LoadedPass {
 public:
  // Compiles the kernel unless it is cached. This allocates, and may wait for the device.
  LoadedPass(const Program& program, const Schedule& schedule, const Device& device);

  // Enqueues the pass on a stream of the device. Neither allocates nor waits.
  void run(const Call& call, Stream stream) const;

 private:
  Schedule schedule_;
  int device_;
  Kernel kernel_;
};

// The planner's choice for a problem that has sequences. Only the first call with these arguments
// is slow. `limits` is empty outside tests: see restrict_limits().
const LoadedPass& load_pass(const Problem& problem, int ordinal, std::string_view limits = {});

}  // namespace haste::cuda
