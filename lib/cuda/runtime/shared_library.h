// A library that is opened at run time, so that neither the build nor a machine without a GPU
// needs it.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace haste::cuda {

class SharedLibrary {
 public:
  // The library stays loaded until the process ends.
  explicit SharedLibrary(const std::string& file) : handle_(dlopen(file.c_str(), RTLD_NOW)) {
    if (!handle_) throw std::runtime_error(dlerror());
  }

  // Converts to a pointer to any function.
  struct Symbol {
    void* address;
    template <class Function>
    operator Function*() const {
      return reinterpret_cast<Function*>(address);
    }
  };

  Symbol operator[](const char* name) const {
    void* const address = dlsym(handle_, name);
    if (!address) throw std::runtime_error(dlerror());
    return {address};
  }

 private:
  void* handle_;
};

// The path of the library that has a function.
inline std::string file_of(const void* function) {
  Dl_info found{};
  dladdr(function, &found);
  return found.dli_fname;
}

}  // namespace haste::cuda
