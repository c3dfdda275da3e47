#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace planish {

/// A text or an image for Model::predict().
struct TaskInput {
  std::optional<std::string> text;
  /// The second of a pair. For question answering, the passage that `text` asks about.
  std::optional<std::string> text_pair;
  std::string image;  ///< A JPEG or PNG file.
  /// How the image becomes an input, as for --preprocess. By default what the model holds.
  std::string preprocess;
  /// The most labels or answers to give, and fillers for each mask.
  int64_t top = 5;
};

/// A label, an entity, an answer or a filler for a mask. What does not apply is empty or -1.
struct Finding {
  std::string label;
  std::string text;
  double score = 0;
  int64_t id = -1;  ///< Of the class or the token.
  /// Where the entity, the answer or the mask is in its text, in Unicode characters.
  int64_t start = -1;
  int64_t end = -1;
};

struct TaskResult {
  std::string task;
  /// The best first, but entities and masks in the order of the text.
  std::vector<Finding> findings;
  std::vector<float> embedding;
};

}  // namespace planish
