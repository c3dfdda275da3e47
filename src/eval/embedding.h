#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace planish {

/// Of one text: its sentence_embedding or, without that output, the mean of last_hidden_state over its first `tokens`.
std::vector<float> text_embedding(const std::map<std::string, Tensor>& outputs, int64_t tokens);

/// 0 if either is all zeros.
double cosine(const std::vector<float>& a, const std::vector<float>& b);

}  // namespace planish
