#pragma once

#include <dlfcn.h>

#include <bit>

#include "core/check.hpp"

namespace kiln {

/// A driver's library, opened at run time so that Kiln builds and runs without it. It is never closed.
class SharedLibrary {
 public:
  /// A function of the library. Its name is kept for errors.
  template <class Signature>
  struct Function {
    Function(const SharedLibrary& library, const char* symbol)
        : name(symbol), call(std::bit_cast<Signature*>(library.find(symbol))) {}

    const char* name;
    Signature* call;
  };

  SharedLibrary(const char* driver, const char* file) : driver_(driver), handle_(dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ == nullptr) fail(Error::Kind::system, "cannot load the {} driver: {}", driver_, dlerror());
  }

 private:
  void* find(const char* symbol) const {
    void* const address = dlsym(handle_, symbol);
    if (address == nullptr) fail(Error::Kind::system, "the {} driver is too old: {}", driver_, dlerror());
    return address;
  }

  const char* driver_;
  void* handle_;
};

}  // namespace kiln
