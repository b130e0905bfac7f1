#include "cuda/runtime/driver.h"

namespace haste::cuda {
namespace {

std::string reason(const Driver& api, int status) {
  const char* text = nullptr;
  api.cuGetErrorString(status, &text);
  return text ? text : "error " + std::to_string(status);
}

Driver open_driver() {
  try {
    const Driver api;
    if (const int status = api.cuInit(0)) throw std::runtime_error(reason(api, status));
    return api;
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(
        std::string("there is no working NVIDIA driver for CUDA 12 or later: ") + error.what());
  }
}

}  // namespace

const Driver& driver() {
  static const Driver api = open_driver();
  return api;
}

void check(int status, const char* action) {
  if (status == 0) return;
  throw std::runtime_error(std::string("CUDA could not ") + action + ": " +
                           reason(driver(), status));
}

ContextScope::ContextScope(int device) {
  // Asking for the device without a context is an error, which compute-sanitizer would report.
  void* context = nullptr;
  int current = -1;
  check(driver().cuCtxGetCurrent(&context), "find the context");
  if (context) check(driver().cuCtxGetDevice(&current), "find the context's device");
  if (current == device) return;
  // The context is never released. If nothing else held it, that would unload the kernels.
  check(driver().cuDevicePrimaryCtxRetain(&context, device), "create a context");
  check(driver().cuCtxPushCurrent(context), "select the device");
  pushed_ = true;
}

ContextScope::~ContextScope() {
  void* context;
  if (pushed_) driver().cuCtxPopCurrent(&context);
}

}  // namespace haste::cuda
