#include "api/stand_in_inputs.h"

#include <random>

#include "base/strings.h"
#include "calib/generated_pictures.h"
#include "eval/timing.h"
#include "ops/indexing.h"

namespace planish {
namespace {

// Each row is a text of its own, with the special tokens that the model was trained with.
Tensor token_rows(const Engine& engine, const TextData& text, const Index& shape) {
  Tensor rows(DType::i64, shape);
  const std::vector<TokenId> tokens = stand_in_tokens(engine, text, rows.size());
  const int64_t length = TensorView(rows).columns();
  const bool is_encoder = has_usable_tokenizer(engine) && !engine.is_language_model();
  const auto joined = [&](std::vector<TokenId> ids) {
    return is_encoder ? engine.tokenizer().join({&ids, 1}).ids : ids;
  };
  const int64_t words = std::max<int64_t>(length - std::ssize(joined({})), 0);
  for (int64_t start = 0; start < rows.size(); start += length)
    std::copy_n(joined({&tokens[start], &tokens[start] + words}).begin(), length, &rows.values<int64_t>()[start]);
  return rows;
}

Tensor integer_input(const Engine& engine, const TextData& text, const Value& input, const Index& shape,
                     int64_t length) {
  const auto holds = [lower = lower_case(input.name)](const char* part) {
    return lower.find(part) != std::string::npos;
  };
  const bool is_constant = holds("mask") || holds("type") || holds("segment") || shape.size() < 2;
  const bool holds_bytes = input.type.dtype == DType::u8 || input.type.dtype == DType::i8;
  if (!is_constant && !holds("position") && !holds_bytes && input.type.dtype != DType::boolean)
    return token_rows(engine, text, shape);
  Tensor numbers(DType::i64, shape);
  std::mt19937_64 random(1);
  for (int64_t index = 0; int64_t& number : numbers.values<int64_t>())
    number = holds("position") ? index++ % TensorView(numbers).columns()
             : is_constant     ? (holds("len") ? length : holds("mask"))
             : holds_bytes     ? static_cast<int64_t>(random() % 256) - (input.type.dtype == DType::i8 ? 128 : 0)
                               : static_cast<int64_t>(random() % 2);
  return numbers;
}

std::optional<Tensor> picture_input(const Engine& engine, const TensorType& type, int64_t batch) {
  if (engine.bundle().facts.preprocess.empty() || type.rank() != 4) return std::nullopt;
  const BatchSource pictures = generated_pictures(Preprocess::parse(engine.bundle().facts.preprocess));
  std::optional<Tensor> all;
  for (int64_t row = 0; row < batch; ++row) {
    const Tensor picture = converted(pictures()->begin()->second, DType::f32);
    Index shape(picture.shape().end() - 3, picture.shape().end());
    shape.insert(shape.begin(), batch);
    if (!all) all.emplace(DType::f32, shape);
    copy_elements(TensorView(picture), 0, TensorView(*all), row * picture.size(), picture.size());
  }
  return all;
}

Tensor seeded_noise(const Index& shape, uint64_t seed) {
  Tensor noise(DType::f32, shape);
  std::mt19937_64 random(seed);
  for (float& value : noise.values<float>()) value = static_cast<float>(random() >> 40) * 0x1p-23F - 1;
  return noise;
}

}  // namespace

bool has_usable_tokenizer(const Engine& engine) try {
  return engine.has_tokenizer() && engine.tokenizer().size() > 0;
} catch (const Error&) {
  return false;
}

std::vector<TokenId> stand_in_tokens(const Engine& engine, const TextData& text, int64_t count) {
  constexpr int64_t kFewestEmbeddings = 10;
  if (!has_usable_tokenizer(engine))
    return random_tokens(
        count, engine.is_language_model() || engine.is_encoder_decoder() ? engine.vocabulary() : kFewestEmbeddings);
  std::vector<TokenId> tokens;
  for (size_t index = 0; std::ssize(tokens) < count && index < text.documents.size(); ++index)
    std::ranges::copy(engine.tokenizer().encode(text.documents[index].text, false), std::back_inserter(tokens));
  if (tokens.empty()) tokens.push_back(0);
  for (size_t index = 0; std::ssize(tokens) < count; ++index) tokens.push_back(tokens[index]);
  return tokens;
}

std::optional<int64_t> batch_axis(const Value& input) {
  for (int64_t axis = 0; axis < input.type.rank(); ++axis)
    if (lower_case(input.shape()[axis].text()).find("batch") != std::string::npos) return axis;
  return input.type.rank() > 0 && !input.shape()[0].known() ? std::optional<int64_t>(0) : std::nullopt;
}

Sample stand_in_inputs(const Engine& engine, const TextData& text, int64_t batch, int64_t length) {
  Sample sample;
  for (const Value* input : engine.bundle().graph.inputs()) {
    Index shape;
    for (const Dim& dim : input->shape())
      shape.push_back(dim.known().value_or(batch_axis(*input) == std::ssize(shape) ? batch : length));
    const bool takes_numbers = is_float(input->type.dtype) && input->name.find("mask") == std::string::npos;
    const std::optional<Tensor> pictures =
        takes_numbers && !shape.empty() ? picture_input(engine, input->type, shape[0]) : std::nullopt;
    sample.push_back(converted(pictures        ? *pictures
                               : takes_numbers ? seeded_noise(shape, sample.size())
                                               : integer_input(engine, text, *input, shape, length),
                               input->type.dtype));
  }
  return sample;
}

}  // namespace planish
