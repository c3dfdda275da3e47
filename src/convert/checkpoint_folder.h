#pragma once

#include <optional>
#include <string>
#include <vector>

#include "hub/locate.h"
#include "text/tokenizer.h"

namespace planish {

/// The small files of a checkpoint, which is a folder or one file of weights that they lie beside.
class CheckpointFolder {
 public:
  CheckpointFolder(std::string model, ModelLocation location);

  const std::string& model() const { return model_; }
  const ModelLocation& location() const { return location_; }
  const Path& path() const { return path_; }
  /// Fetches the file if need be.
  std::optional<Path> find(const std::string& name);
  /// All that find() has found.
  const std::vector<Path>& files() const { return files_; }
  /// `inherited` supplies what the folder lacks.
  TokenizerFiles tokenizer(const TokenizerFiles& inherited = {});

 private:
  std::string model_;
  ModelLocation location_;
  Path path_;
  std::vector<Path> files_;
};

}  // namespace planish
