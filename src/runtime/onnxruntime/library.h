#pragma once

#include <memory>
#include <string>

#include "runtime/onnxruntime/c_api.h"

namespace planish::ort {

/// ONNX Runtime, loaded on first use: the file that PLANISH_ONNXRUNTIME names, or the system's.
class Library {
 public:
  /// Throws if there is none.
  static const Library& get();

  template <class Signature>
  Signature* operator[](Entry<Signature> entry) const {
    return reinterpret_cast<Signature*>(table_[entry.place]);
  }
  /// Throws its message.
  template <class... Parameters, class... Arguments>
  void call(Entry<Status(Parameters...)> entry, Arguments... arguments) const {
    check((*this)[entry](arguments...));
  }
  /// For a function whose last parameter gets a new object.
  template <class Signature, class... Arguments>
  std::shared_ptr<void> make(Entry<void(Handle)> release, Entry<Signature> create, Arguments... arguments) const {
    Handle made = nullptr;
    call(create, arguments..., &made);
    return {made, (*this)[release]};
  }

  std::string version;
  Handle environment = nullptr;
  Handle host_memory = nullptr;

 private:
  Library();
  void check(Status status) const;

  void* const* table_ = nullptr;
};

}  // namespace planish::ort
