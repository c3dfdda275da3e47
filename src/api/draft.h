#pragma once

#include "api/engine.h"

namespace planish {

/// The small model that proposes tokens for `target`, which must outlast it.
class Draft {
 public:
  /// Throws unless both are language models that give their ids the same meaning. `context` is the target's.
  Draft(const std::string& name, const RuntimeOptions& runtime, Engine& target, int64_t context);

  /// Throws if its cache cannot hold a text of that length in the memory that the target has not `taken`.
  DraftModel& model_for(int64_t tokens, uint64_t taken);

 private:
  Engine& target_;
  Engine engine_;
  int64_t context_;
  std::optional<DraftModel> model_;
};

}  // namespace planish
