#pragma once

#include "ir/graph.h"
#include "media/preprocess.h"
#include "planish/batch.h"

namespace planish {

/// Endless pictures of overlapping shapes of every size, the same in each run. They have the edges, flat areas and
/// colours of photographs, and so wake a network's channels much as those do.
BatchSource generated_pictures(const Preprocess& preprocess);

/// Whether `model` is a convolutional network that takes just such a picture, and is cheap to calibrate unasked.
bool suits_generated_pictures(const Graph& model, const Preprocess& preprocess);

}  // namespace planish
