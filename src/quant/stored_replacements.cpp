#include "quant/stored_replacements.h"

namespace planish {
namespace {

// Each weight has these figures, its site's factors, and then its parts.
enum StoredFigure : uint8_t { kError, kTrouble, kRotationBlock, kFigures };

}  // namespace

std::vector<Tensor> tensors_to_store(const Replacement& replacement) {
  const InputTransform& transform = *replacement.transform;
  const std::vector figures{replacement.error, static_cast<double>(replacement.trouble),
                            static_cast<double>(transform.rotation_block())};
  std::vector tensors{make_tensor(DType::f64, {kFigures}, figures),
                      transform.factors() ? transform.factors()->decoded() : Tensor(DType::f32, {0})};
  tensors.insert(tensors.end(), replacement.rounded->parts().begin(), replacement.rounded->parts().end());
  return tensors;
}

std::vector<Tensor> tensors_to_store(std::span<const Site> sites, std::span<const Replacement> replacements) {
  std::vector<Tensor> tensors;
  for (const Site& site : sites)
    for (const Value* weight : site.weights)
      std::ranges::move(tensors_to_store(*std::ranges::find(replacements, weight, &Replacement::weight)),
                        std::back_inserter(tensors));
  return tensors;
}

std::vector<Replacement> stored_replacements(std::span<const Site> sites, const Mix& mix,
                                             std::span<const Tensor> tensors) {
  std::vector<Replacement> replacements;
  for (auto next = tensors.begin(); const Site& site : sites) {
    std::shared_ptr<const InputTransform> transform;
    for (const Value* weight : site.weights) {
      const std::span<const double> figures = next++->values<double>();
      std::vector<float> factors(next->values<float>().begin(), next->values<float>().end());
      for (float& factor : factors) factor = std::abs(factor);  // the transform draws the same signs again
      if (!transform)
        transform = std::make_shared<InputTransform>(weight->constant->columns(), std::move(factors),
                                                     figures[kRotationBlock] > 0);
      const auto parts = ++next;
      next += std::ssize(EncodedTensor::without_data(weight->constant->shape(), mix.at(weight)).parts());
      replacements.push_back(
          {weight, std::make_shared<EncodedTensor>(weight->constant->shape(), mix.at(weight), std::vector(parts, next)),
           transform, figures[kError], static_cast<Replacement::Trouble>(figures[kTrouble])});
    }
  }
  return replacements;
}

}  // namespace planish
