#pragma once

#include <map>
#include <optional>

#include "base/file_lock.h"
#include "base/tensor.h"

namespace planish {

/// Keeps the results of a long job's steps, so that they take no memory and another run can go on from them. One
/// process at a time may use it.
class WorkFolder {
 public:
  /// `job` names all that the results depend on. Each job has a sub-folder of its own.
  WorkFolder(const Path& folder, std::string_view job);

  /// Throws unless there is room for that much, with what the job has stored already.
  void require_space(uint64_t bytes) const;
  /// Mapped. Nothing if they are absent, or damaged.
  std::optional<std::vector<Tensor>> load(const std::string& step) const;
  /// Gives them back mapped.
  std::vector<Tensor> save(const std::string& step, std::span<const Tensor> tensors) const;
  /// The same for tensors with names, which have no line feeds.
  std::optional<std::map<std::string, Tensor>> load_named(const std::string& step) const;
  void save_named(const std::string& step, const std::map<std::string, Tensor>& tensors) const;
  void remove(const std::string& step) const;

 private:
  Path path_of(const std::string& step) const { return folder_ / (step + ".safetensors"); }

  Path folder_;
  FileLock lock_;
};

}  // namespace planish
