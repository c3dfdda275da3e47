#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/plain_text.h"
#include "report/results.h"

// How figures and names are written, in every format.

namespace planish::report {

/// "0.0123", "12.3", "12,345"
std::string number_text(double value);
std::string whole_text(double value);
std::string size_text(double bytes);
/// "91.2% ± 0.9"
std::string score_text(const ScoreKind& kind, const Score& score);
std::string capitalized(std::string text);
/// Leaves out the empty parts.
std::string joined(const std::vector<std::string>& parts, std::string_view separator);
/// "a, b, c and 4 more"
std::string listed(std::vector<std::string> items);
/// At most so many characters, with an ellipsis in the middle.
std::string elided(std::string_view text, size_t most);
/// For HTML and SVG, in text and in attributes.
std::string markup_escaped(std::string_view text);

/// Empty if the model's name already tells it.
std::string untold_precision(const Case& each);
/// "bert.onnx (int8)"
std::string model_text(const Case& each);
/// "bert.onnx (int8) on ort", for the back end that gave the score.
std::string scored_text(const Case& each, const Score& score);
/// "bert.onnx (int8) on ort at batch 8"
std::string case_text(const Case& each);
/// "on sst2.tsv (n = 872)", "against bert on sst2.tsv"
std::string basis_text(const Results& results, const Measure& measure);
const char* damage_text(Damage damage);

}  // namespace planish::report
