// What a GPU can do, and what to compile for it.
#pragma once

#include "cuda/planner/limits.h"
#include "cuda/runtime/nvrtc.h"

namespace haste::cuda {

struct Device {
  int handle;  // the driver's
  Limits limits;

  // `source` for the code of `card`, which may be this device's or an earlier one.
  Program program(std::string source, const Card& card) const;
};

// Throws the cause if the kernels cannot run on the device.
const Device& device_at(int ordinal);

// Whether any GPU is shared through the Multi-Process Service. False if there is no driver.
bool uses_mps();

}  // namespace haste::cuda
