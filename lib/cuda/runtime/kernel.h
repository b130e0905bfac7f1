// Kernels that are compiled, cached and loaded at run time.
#pragma once

#include "cuda/runtime/driver.h"
#include "cuda/runtime/nvrtc.h"

namespace haste::cuda {

// The program's cubin or PTX: from this process's memory, from disk, or else from NVRTC.
const std::string& image_of(const Program& program);

struct LaunchShape {
  unsigned blocks, threads;
  unsigned shared_bytes = 0;
  unsigned cluster = 1;      // blocks in each
  bool cooperative = false;  // all blocks start together, so that they may wait for each other
};

// An `extern "C"` kernel of a program, ready on one device. It stays loaded until the process ends,
// as a CUDA graph may refer to it.
class Kernel {
 public:
  // Loading allocates, and may wait for the device. Blocks may then have up to `shared_bytes`, and
  // with `clusters` form clusters of any size.
  Kernel(const Program& program, const char* name, int device, int shared_bytes = 0,
         bool clusters = false);

  // Only enqueues. A context of the device must be current.
  template <class... Arguments>
  void launch(const LaunchShape& shape, Stream stream, const Arguments&... arguments) const {
    const void* const addresses[] = {&arguments...};
    launch_with(shape, stream, addresses);
  }

  // How many clusters of this shape the device runs at once. 0 if it refuses their size.
  int clusters_at_once(const LaunchShape& shape) const;

 private:
  void launch_with(const LaunchShape& shape, Stream stream, const void* const* arguments) const;
  void* function() const;

  int device_;
  void* handle_;
};

}  // namespace haste::cuda
