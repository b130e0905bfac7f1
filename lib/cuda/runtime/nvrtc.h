// NVRTC, NVIDIA's run-time compiler. It needs no toolkit, host compiler or GPU.
#pragma once

#include <string>
#include <vector>

namespace haste::cuda {

// Says where to look for NVRTC, as dlopen() takes it. When it is first needed, the first of these
// files with version 12.8 or later is opened, for the rest of the process. If none will do, that
// throws with every file's fault. By default the dynamic loader searches for CUDA 13's, then 12's.
void set_nvrtc_files(std::vector<std::string> files);

struct NvrtcInfo {
  int major, minor;
  std::string file;
  std::vector<int> architectures;  // that it compiles for, in ascending order
};
const NvrtcInfo& nvrtc_info();

// CUDA C++ that may include the library's own headers and no others, and what to compile it for.
struct Program {
  std::string source;
  int architecture;  // as in Card
  bool hopper;
  bool ptx;  // stop at PTX, which the driver compiles for this or any later architecture
};

// Returns a cubin, or PTX.
std::string compile(const Program& program);

// A text that differs whenever compile() might give another result.
std::string fingerprint(const Program& program);

}  // namespace haste::cuda
