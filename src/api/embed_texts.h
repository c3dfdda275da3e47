#pragma once

#include "api/predict.h"

namespace planish {

/// As predict() gives them. They share a run if the model takes batches and a mask.
std::vector<std::vector<float>> embed_texts(const Graph& model, std::span<const EncodedText> texts,
                                            const RunNamed& run);

}  // namespace planish
