#pragma once

#include "api/engine.h"
#include "planish/task.h"

namespace planish {

using NamedTensors = std::map<std::string, Tensor>;
using RunNamed = std::function<NamedTensors(const NamedTensors&)>;

/// Prepares the text or the image, runs the model through `run`, and reads its outputs as its task says.
TaskResult predict_with(const Engine& engine, const TaskInput& input, const RunNamed& run);

/// For a model with a task on text: adds the attention_mask and the token_type_ids that transformers assumes where
/// they are absent. Throws if there are more tokens than it has positions.
NamedTensors with_usual_inputs(const Bundle& bundle, NamedTensors inputs);

}  // namespace planish
