#include "calib/generated_pictures.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "calib/blocks.h"
#include "ops/convolution.h"

namespace planish {
namespace {

constexpr int64_t kPictureSide = 256;
using Colour = std::array<float, 3>;

class Painter {
 public:
  Tensor paint() {
    constexpr int kShapes = 1500;
    constexpr float kGrain = 7;
    std::vector<Colour> pixels(kPictureSide * kPictureSide, colour());
    // Later shapes are smaller, so that some of every size stay in sight.
    for (int shape = 0; shape < kShapes; ++shape)
      add_ellipse(pixels, 120 / std::pow(1 + static_cast<float>(shape) * between(0.05F, 0.3F), 0.7F));

    Tensor picture(DType::u8, {kPictureSide, kPictureSide, 3});
    auto* out = static_cast<uint8_t*>(picture.data());
    for (const Colour& pixel : pixels)
      for (const float value : pixel)
        *out++ = static_cast<uint8_t>(std::clamp(value + between(-kGrain, kGrain), 0.0F, 255.0F));
    return picture;
  }

 private:
  // The standard distributions differ between libraries.
  float between(float low, float high) { return low + (high - low) * 0x1p-32F * static_cast<float>(random_()); }

  // A photograph's pixels differ more in brightness than in hue.
  Colour colour() {
    constexpr float kTint = 45;
    const float grey = between(0, 255);
    return {grey + between(-kTint, kTint), grey + between(-kTint, kTint), grey + between(-kTint, kTint)};
  }

  void add_ellipse(std::vector<Colour>& pixels, float radius) {
    const float across = between(0, kPictureSide);
    const float down = between(0, kPictureSide);
    const float aspect = between(0.4F, 1);
    const Colour fill = colour();
    const auto inside = [](float place) { return std::clamp<int64_t>(std::lround(place), 0, kPictureSide); };
    for (int64_t y = inside(down - radius); y < inside(down + radius); ++y) {
      const float height = static_cast<float>(y) + 0.5F - down;
      const float reach = aspect * std::sqrt(std::max(radius * radius - height * height, 0.0F));
      const auto row = pixels.begin() + y * kPictureSide;
      std::fill(row + inside(across - reach), row + inside(across + reach), fill);
    }
  }

  std::mt19937 random_{1};
};

}  // namespace

BatchSource generated_pictures(const Preprocess& preprocess) {
  return [preprocess, painter = Painter()]() mutable { return Batch{{"picture", preprocess.apply(painter.paint())}}; };
}

bool suits_generated_pictures(const Graph& model, const Preprocess& preprocess) {
  const Tensor picture = preprocess.apply(Tensor(DType::u8, {kPictureSide, kPictureSide, 3}));
  const Values& inputs = model.inputs();
  if (inputs.size() != 1 || inputs[0]->type.dtype != DType::f32 || inputs[0]->type.rank() != 4) return false;
  for (int axis = 1; axis < 4; ++axis)
    if (inputs[0]->shape()[axis].known().value_or(picture.shape()[axis]) != picture.shape()[axis]) return false;

  int64_t convolutions = 0;
  for (const Node& node : model.nodes()) {
    const bool is_convolution = node.op.as<Conv>() != nullptr;
    convolutions += is_convolution;
    const Value* weight = is_convolution ? node.inputs[1] : weight_of(node);
    if (weight && weight->constant && weight->constant->size() > kWidestUnaskedHessian * weight->constant->shape()[0])
      return false;
  }
  // A vision transformer has one. Its other inputs are rotated, which evens them out without data.
  return convolutions > 1;
}

}  // namespace planish
