#pragma once

#include "api/engine.h"
#include "comm/group.h"

namespace planish {

/// The small model that proposes tokens for `target`, which must outlast it.
class Draft {
 public:
  /// Throws unless both are language models that give their ids the same meaning. `context` is the target's.
  /// If that is split over `ranks`, each has the whole draft.
  Draft(const std::string& name, const RuntimeOptions& runtime, Engine& target, int64_t context, comm::Group* ranks);

  /// Throws if its cache cannot hold a text of that length in the memory that the target has not `taken`.
  DraftModel& model_for(int64_t tokens, uint64_t taken);

 private:
  Engine& target_;
  Engine engine_;
  int64_t context_;
  /// Of a step, beside one of the target's.
  double cost_;
  std::optional<DraftModel> model_;
};

}  // namespace planish
