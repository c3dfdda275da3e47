#pragma once

#include "serve/embedding_route.h"
#include "serve/scheduler.h"

namespace planish::serve {

struct ServedName {
  std::string name;
  /// Then a request for another model is refused.
  bool is_required = false;
};

// All arguments must outlast the routes.
std::vector<Route> generation_routes(const ServedName& name, const Lexicon& lexicon, int64_t context,
                                     Scheduler& scheduler, const Metrics& metrics);
std::vector<Route> embedding_routes(const ServedName& name, const EmbeddingModel& model, Embedder& embedder,
                                    const Metrics& metrics);

}  // namespace planish::serve
