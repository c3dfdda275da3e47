#pragma once

#include "base/json.h"
#include "cli/commands.h"

namespace planish::cli {

/// `run` on a text or an image, for a model that gives labels, entities, answers, fillers or embeddings.
OrderedJson run_task(Model& model, const RunArguments& arguments, const Common& common);

}  // namespace planish::cli
