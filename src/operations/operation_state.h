#pragma once

#include <list>
#include <mutex>

#include "operations/definition.h"

namespace planish::ops {

class Plan;

struct Operation::State {
  explicit State(Definition from) : definition(std::move(from)) {}

  const Definition definition;
  std::mutex mutex;
  /// The last used comes first.
  std::list<std::shared_ptr<Plan>> plans;
};

}  // namespace planish::ops
