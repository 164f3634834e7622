#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>
#include <type_traits>

namespace lockstep::cuda {

// The first of several names that opens. It is never closed, since NVIDIA's libraries keep threads
// and exit handlers.
class SharedLibrary {
 public:
  explicit SharedLibrary(std::initializer_list<const char*> names, int mode = 0) {
    for (const char* name : names) {
      handle_ = ::dlopen(name, RTLD_NOW | RTLD_LOCAL | mode);
      if (handle_ != nullptr) return;
      const char* reason = ::dlerror();
      error_ = reason != nullptr ? reason : "not loaded";
    }
  }

  explicit operator bool() const { return handle_ != nullptr; }
  const std::string& error() const { return error_; }

  // Leaves `function` null, and gives false, if the library lacks it.
  template <typename Function>
  bool find(const char* symbol, Function& function) const {
    static_assert(std::is_function_v<std::remove_pointer_t<Function>>);
    function = handle_ != nullptr ? reinterpret_cast<Function>(::dlsym(handle_, symbol)) : nullptr;
    return function != nullptr;
  }

 private:
  void* handle_ = nullptr;
  std::string error_;
};

}  // namespace lockstep::cuda
