#pragma once

#include <string>
#include <vector>

#include "base/json.h"
#include "base/plain_text.h"
#include "planish/evaluate.h"

namespace planish::cli {

/// Writes to stdout at once, and throws if that fails.
void print(std::string_view text);
void print_json(const OrderedJson& object);

/// Sets `name` and `name_stderr`, to null if there is no estimate.
void put_estimate(OrderedJson& object, const std::string& name, const std::optional<Estimate>& estimate);
std::string estimate_text(const Estimate& estimate, int decimals);
std::string percent_text(const Estimate& share);

/// Throws if writing `output` would replace a file of one of the models, or one of the other files.
void require_distinct(const std::string& output, const std::vector<std::string>& models, const RuntimeOptions& runtime,
                      std::vector<std::string> files = {});

/// What follows "on the".
inline std::string hardware_of(const std::string& backend) { return backend == "cuda" ? "GPU" : backend; }

}  // namespace planish::cli
