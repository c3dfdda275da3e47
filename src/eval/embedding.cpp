#include "eval/embedding.h"

#include <cmath>
#include <numeric>

#include "base/error.h"

namespace planish {

std::vector<float> text_embedding(const std::map<std::string, Tensor>& outputs, int64_t tokens) {
  auto found = outputs.find("sentence_embedding");
  if (found == outputs.end()) found = outputs.find("last_hidden_state");
  if (found == outputs.end()) fail("the model has no output sentence_embedding or last_hidden_state to embed with.");
  const Tensor states = converted(found->second, DType::f32);
  const TensorView view(states);
  const int64_t rows = std::min(view.rows(), tokens);
  std::vector<float> mean(view.columns());
  for (int64_t at = 0; at < rows * view.columns(); ++at)
    mean[at % view.columns()] += view.as<float>()[at] / static_cast<float>(rows);
  return mean;
}

double cosine(const std::vector<float>& a, const std::vector<float>& b) {
  if (a.size() != b.size()) fail("embeddings of {} and {} numbers cannot be compared.", a.size(), b.size());
  const auto dot = [](const auto& u, const auto& v) { return std::inner_product(u.begin(), u.end(), v.begin(), 0.0); };
  const double lengths = std::sqrt(dot(a, a) * dot(b, b));
  return lengths == 0 ? 0 : dot(a, b) / lengths;
}

}  // namespace planish
