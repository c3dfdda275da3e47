#include "api/sample_judge.h"

#include "eval/embedding.h"
#include "ops/indexing.h"
#include "ops/numbers.h"
#include "runtime/inputs.h"

namespace planish {
namespace {

std::vector<std::string> input_names(const Engine& engine) {
  std::vector<std::string> names;
  for (const Value* input : engine.bundle().graph.inputs()) names.push_back(input->name);
  return names;
}

std::vector<std::string> output_names(const Engine& engine) {
  std::vector<std::string> names;
  for (const Output& output : engine.bundle().graph.outputs()) names.push_back(output.name);
  return names;
}

// Where each of `wanted` is in `names`. If each side has only one, its name does not matter.
std::optional<std::vector<size_t>> places_of(const std::vector<std::string>& wanted,
                                             const std::vector<std::string>& names) {
  if (wanted.size() == 1 && names.size() == 1) return std::vector<size_t>{0};
  std::vector<size_t> places;
  for (const std::string& name : wanted)
    if (places.emplace_back(std::ranges::find(names, name) - names.begin()) == names.size()) return std::nullopt;
  return places;
}

}  // namespace

std::optional<Preprocess> preprocess_for(const std::string& argument, std::span<Engine* const> models) {
  if (!argument.empty()) return Preprocess::from_argument(argument);
  const Bundle* holder = nullptr;
  for (const Engine* model : models) {
    const Bundle& bundle = model->bundle();
    if (bundle.facts.preprocess.empty()) continue;
    if (holder && holder->facts.preprocess != bundle.facts.preprocess)
      fail("{} and {} prepare images differently. Evaluate each alone, or pass --preprocess.", holder->name,
           bundle.name);
    holder = &bundle;
  }
  return holder ? std::optional(Preprocess::parse(holder->facts.preprocess)) : std::nullopt;
}

SampleJudge::SampleJudge(std::span<Engine* const> models, Engine* reference, int64_t named_classes)
    : has_reference_(reference != nullptr) {
  std::vector<Engine*> all(models.begin(), models.end());
  if (reference) all.push_back(reference);
  for (Engine* engine : all) {
    const std::vector<std::string> scored = output_names(reference ? *reference : *engine);
    const auto inputs = places_of(input_names(*engine), input_names(*models[0]));
    const auto outputs = places_of(scored, output_names(*engine));
    if (!inputs || !outputs)
      fail("{} and {} have different {}, so they cannot be compared. Evaluate each alone.", engine->bundle().name,
           (inputs ? reference : models[0])->bundle().name, inputs ? "outputs" : "inputs");
    entrants_.push_back({engine, *inputs, *outputs, SampleScorer(scored, named_classes)});
  }
}

std::vector<Tensor> SampleJudge::run(const Entrant& entrant, const Example& example) {
  const Bundle& bundle = entrant.engine->bundle();
  Example own{.is_row = example.is_row};
  for (const Value* input : bundle.graph.inputs())
    own.inputs.push_back(
        as_input_type(example.inputs[entrant.inputs[own.inputs.size()]], input->type.dtype, input->name));
  const Sample inputs = joined({&own, 1}, bundle.graph);
  const Views results = entrant.engine->runner().run(views_of(inputs));

  std::vector<Tensor> outputs;
  for (const size_t index : entrant.outputs) {
    TensorView result = results[index];
    std::vector<int64_t> shape(result.shape.begin(), result.shape.end());
    // A batch of fixed size holds the sample several times.
    if (example.is_row && !shape.empty() && shape[0] == inputs[0].shape()[0]) shape[0] = 1;
    result.shape = shape;
    outputs.push_back(result.copy());
  }
  return outputs;
}

double SampleJudge::similarity(const Entrant& entrant, const Example& example, const std::vector<Tensor>& outputs,
                               const Engine& first) {
  const std::vector<std::string> names = output_names(*entrant.engine);
  const auto mask = places_of({"attention_mask"}, input_names(first));
  const auto embedding = [&](const Sample& inputs, const std::vector<Tensor>& results) {
    std::map<std::string, Tensor> by_name;
    for (size_t index = 0; index < results.size(); ++index) by_name[names[entrant.outputs[index]]] = results[index];
    const bool is_masked = mask && inputs.size() > 1;
    return text_embedding(by_name,
                          is_masked ? std::ranges::count(load<double>(TensorView(inputs[mask->at(0)])), 1) : INT64_MAX);
  };
  return cosine(embedding(example.inputs, outputs),
                embedding(example.second, run(entrant, {example.second, example.is_row})));
}

// Sequences with time first, and images without a batch axis, look like batches too.
bool SampleJudge::mixes_rows(Engine& engine, const std::array<Example, 2>& rows) {
  constexpr double kRounding = 0.05;  // a model may round a whole batch with one scale
  const Graph& model = engine.bundle().graph;
  const std::optional<int64_t> fixed = model.inputs()[0]->shape()[0].known();
  if (fixed == 1 || !can_share_a_run(rows[0], rows[1])) return false;
  const auto second_rows = [&](const Example& first) {
    const Sample inputs = joined(std::array{first, rows[1]}, model);
    std::vector<Tensor> seconds;
    for (const TensorView& result : engine.runner().run(views_of(inputs))) {
      if (result.shape.empty() || result.shape[0] != inputs[0].shape()[0]) continue;
      const int64_t size = result.size() / result.shape[0];
      copy_elements(result, size, TensorView(seconds.emplace_back(result.dtype, std::vector{size})), 0, size);
    }
    return seconds;
  };
  try {
    const std::vector<Tensor> alone = second_rows(rows[1]);
    return (fixed && alone.empty()) ||
           !std::ranges::equal(second_rows(rows[0]), alone,
                               [](const Tensor& a, const Tensor& b) { return relative_distance(a, b) < kRounding; });
  } catch (const Error&) {
    return false;  // a model that takes only one row, though it does not say so
  }
}

void SampleJudge::add(const Example& example) {
  Engine& first = *entrants_[0].engine;
  if (++count_ == 1) first_example_ = example;
  if (count_ == 2 && example.is_row && mixes_rows(first, {first_example_, example}))
    warn(fmt::format(
        "the result of {} for one sample depends on the others in its batch, so these figures may be wrong. If its "
        "first axis is not that of the samples, give tensors with one more axis in front",
        first.bundle().name));
  std::vector<Tensor> expected;
  for (auto entrant = entrants_.rbegin(); entrant != entrants_.rend(); ++entrant) {
    try {
      std::vector<Tensor> outputs = run(*entrant, example);
      const bool is_pair = !example.second.empty() && example.labels.size() == 1;
      entrant->scorer.add(outputs, expected, std::span(example.labels).first(is_pair ? 0 : example.labels.size()));
      if (is_pair) entrant->scorer.rank(similarity(*entrant, example, outputs, first), example.labels[0]);
      if (has_reference_ && entrant == entrants_.rbegin()) expected = std::move(outputs);
    } catch (const Error& error) {
      fail("{}, on sample {}: {}", entrant->engine->bundle().name, count_, error.what());
    }
  }
}

std::vector<Scores> SampleJudge::scores() const {
  std::vector<Scores> all;
  all.reserve(entrants_.size());
  for (const Entrant& entrant : entrants_) all.push_back(entrant.scorer.scores());
  return all;
}

std::string SampleJudge::label_fault() const {
  for (const Entrant& entrant : entrants_)
    if (!entrant.scorer.label_fault().empty()) return entrant.scorer.label_fault();
  return {};
}

}  // namespace planish
