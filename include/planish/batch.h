#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "planish/tensor.h"

namespace planish {

/// A model's inputs by name, with samples along the first axis, and perhaps their "labels".
using Batch = std::map<std::string, Tensor>;

/// Gives the next batch, or nothing at the end. It is called on the caller's thread, and may be left before its end.
/// A batch's memory may be used again for the next one.
using BatchSource = std::function<std::optional<Batch>()>;

}  // namespace planish
