#include "cuda/runtime/nvrtc.h"

#include <filesystem>
#include <memory>
#include <mutex>

#include "cuda/runtime/headers.h"
#include "cuda/runtime/shared_library.h"

namespace haste::cuda {
namespace {

// The functions are those of nvrtc.h, with void* for an nvrtcProgram.
struct Nvrtc {
  using GetSize = int (*)(void*, size_t*);
  using GetBytes = int (*)(void*, char*);

  SharedLibrary library;
  int (*version)(int*, int*) = library["nvrtcVersion"];
  const char* (*error_text)(int) = library["nvrtcGetErrorString"];
  int (*count_architectures)(int*) = library["nvrtcGetNumSupportedArchs"];
  int (*list_architectures)(int*) = library["nvrtcGetSupportedArchs"];
  int (*create)(void**, const char*, const char*, int, const char* const*,
                const char* const*) = library["nvrtcCreateProgram"];
  int (*compile)(void*, int, const char* const*) = library["nvrtcCompileProgram"];
  int (*destroy)(void**) = library["nvrtcDestroyProgram"];
  GetSize log_size = library["nvrtcGetProgramLogSize"], cubin_size = library["nvrtcGetCUBINSize"],
          ptx_size = library["nvrtcGetPTXSize"];
  GetBytes log = library["nvrtcGetProgramLog"], cubin = library["nvrtcGetCUBIN"],
           ptx = library["nvrtcGetPTX"];

  NvrtcInfo info{};
  std::string identity;

  explicit Nvrtc(const std::string& file) : library(file) {
    check(version(&info.major, &info.minor));
    info.file = file_of(reinterpret_cast<const void*>(version));
    const std::string number = std::to_string(info.major) + "." + std::to_string(info.minor);
    // 12.8 is the first that knows Blackwell, and the cheap fences between a cluster's blocks.
    if (!is_at_least(12, 8)) throw std::runtime_error(info.file + " is only version " + number);
    // NVRTC opens this by name, and some of NVIDIA's Python packages do not tell it where to look.
    const auto builtins =
        std::filesystem::path(info.file).replace_filename("libnvrtc-builtins.so." + number);
    if (std::filesystem::exists(builtins)) SharedLibrary{builtins};

    int count;
    check(count_architectures(&count));
    info.architectures.resize(count);
    check(list_architectures(info.architectures.data()));
    // NVRTC does not report its patch level, so the size of its file stands for that.
    identity = number + " " + std::to_string(std::filesystem::file_size(info.file));
  }

  bool is_at_least(int major, int minor) const {
    return std::pair(info.major, info.minor) >= std::pair(major, minor);
  }

  void check(int status) const {
    if (status) throw std::runtime_error(std::string("NVRTC failed: ") + error_text(status));
  }

  std::string read(void* program, GetSize get_size, GetBytes get_bytes) const {
    size_t size;
    check(get_size(program, &size));
    std::string bytes(size, 0);
    check(get_bytes(program, bytes.data()));
    return bytes;
  }
};

std::mutex opening;
std::vector<std::string> candidates = {"libnvrtc.so.13", "libnvrtc.so.12"};

const Nvrtc& nvrtc() {
  static const Nvrtc* opened =
      nullptr;  // never deleted, as a thread may still be compiling at exit
  const std::lock_guard lock(opening);
  std::string faults;
  for (auto file = candidates.begin(); !opened && file != candidates.end(); ++file) {
    try {
      opened = new Nvrtc(*file);
    } catch (const std::runtime_error& error) {
      faults += (faults.empty() ? "" : "; ") + std::string(error.what());
    }
  }
  if (!opened) throw std::runtime_error("NVRTC 12.8 or later was not found (" + faults + ")");
  return *opened;
}

std::vector<std::string> options_of(const Program& program) {
  std::vector<std::string> options = {
      std::string(program.ptx ? "-arch=compute_" : "-arch=sm_") +
          std::to_string(program.architecture) + (program.hopper ? "a" : ""),
      "-std=c++17", "-default-device", "-device-int128", "-minimal"};
  // Otherwise NVRTC starts the driver, to keep a second copy of the result in the driver's cache.
  if (nvrtc().is_at_least(12, 9)) options.push_back("-no-cache");
  return options;
}

}  // namespace

void set_nvrtc_files(std::vector<std::string> files) {
  const std::lock_guard lock(opening);
  candidates = std::move(files);
}

const NvrtcInfo& nvrtc_info() { return nvrtc().info; }

std::string compile(const Program& program) {
  const Nvrtc& api = nvrtc();
  void* handle;
  api.check(api.create(&handle, program.source.c_str(), "kernel.cu", headers::kCount,
                       headers::kTexts, headers::kNames));
  const std::unique_ptr<void*, int (*)(void**)> owner(&handle, api.destroy);
  const std::vector<std::string> options = options_of(program);
  std::vector<const char*> texts;
  for (const std::string& option : options) texts.push_back(option.c_str());
  if (const int status = api.compile(handle, texts.size(), texts.data())) {
    const std::string log = api.read(handle, api.log_size, api.log);
    throw std::runtime_error(std::string("NVRTC could not compile a kernel (") +
                             api.error_text(status) + "):\n" + log.c_str() + "\nIts source is:\n" +
                             program.source);
  }
  return program.ptx ? api.read(handle, api.ptx_size, api.ptx)
                     : api.read(handle, api.cubin_size, api.cubin);
}

std::string fingerprint(const Program& program) {
  std::string text = "NVRTC " + nvrtc().identity + "\nheaders " + headers::kDigest + "\n";
  for (const std::string& option : options_of(program)) text += option + " ";
  return text + "\n" + program.source;
}

}  // namespace haste::cuda
