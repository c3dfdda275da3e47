#pragma once

#include <dlfcn.h>

#include <string>

#include "planish/error.h"

namespace planish::cuda {

/// One of NVIDIA's that is no part of the toolkit, and so is loaded when it is first needed.
struct OptionalLibrary {
  const char* file;
  /// For messages.
  const char* product;
  void* handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);
  std::string obstacle = handle ? "" : dlerror();

  void* symbol(const char* name) const {
    void* address = dlsym(handle, name);
    if (!address)
      throw Error(std::string(file) + " lacks " + name + ". Install " + product + ", or use --backend cpu.");
    return address;
  }
};

#define PLANISH_FUNCTION_OF(library, function)                                                        \
  [] {                                                                                                \
    static const auto address = reinterpret_cast<decltype(&(function))>((library).symbol(#function)); \
    return address;                                                                                   \
  }()

}  // namespace planish::cuda
