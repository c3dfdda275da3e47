#include "calib/dataset.h"

#include <xxhash.h>

#include <cmath>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/strings.h"
#include "calib/shuffle.h"
#include "formats/npy.h"
#include "ops/indexing.h"
#include "ops/numbers.h"
#include "runtime/inputs.h"

namespace planish {
namespace {

// Whether the first axis of every input can be that of the samples.
bool takes_batches(const Graph& model) {
  return !model.inputs().empty() && std::ranges::all_of(model.inputs(), [&](const Value* input) {
    return input->type.rank() > 0 && input->shape()[0].known() == model.inputs()[0]->shape()[0].known();
  });
}

const Tensor* labels_of(const Batch& batch, const Graph& model) {
  for (const char* key : {kLabelsKey, "label"})
    if (batch.contains(key) && !std::ranges::count(model.inputs(), key, &Value::name)) return &batch.at(key);
  return nullptr;
}

Sample inputs_of(const Batch& batch, const Graph& model) {
  const Tensor* labels = labels_of(batch, model);
  Sample inputs;
  for (const Value* input : model.inputs()) {
    auto found = batch.find(input->name);
    if (found == batch.end() && model.inputs().size() == 1 &&
        batch.size() == (labels ? 2 : 1))  // such as numpy.savez's arr_0
      found = std::ranges::find_if(batch, [&](const auto& entry) { return &entry.second != labels; });
    if (found == batch.end()) fail("it has no '{}', which the model needs as {}", input->name, input->type.text());
    inputs.push_back(as_input_type(found->second, input->type.dtype, input->name));
  }
  return inputs;
}

// How samples lie in tensors, which their number of axes tells.
struct Stacking {
  int64_t count = 1;
  bool has_sample_axis = false;
  bool is_row = false;

  Stacking(const Sample& inputs, const Graph& model) {
    if (inputs.empty()) fail("the model has no inputs");
    const int64_t further_axes = std::ssize(inputs[0].shape()) - model.inputs()[0]->type.rank();
    is_row = takes_batches(model) && further_axes <= 0;
    has_sample_axis = further_axes == (is_row ? 0 : 1);
    if (has_sample_axis) count = inputs[0].shape()[0];
    for (const Tensor& input : inputs)
      if (has_sample_axis && (input.shape().empty() || input.shape()[0] != count))
        fail("its tensors do not hold equally many samples along their first axis");
  }

  // Shares the memory.
  Tensor part(const Tensor& all, int64_t index, bool as_row) const {
    Index shape(all.shape().begin() + has_sample_axis, all.shape().end());
    if (as_row) shape.insert(shape.begin(), 1);
    return {all.dtype(), shape, static_cast<std::byte*>(all.data()) + index * (all.bytes() / count),
            std::make_shared<Tensor>(all)};
  }
  void check_labels(const Tensor& labels) const {
    if (has_sample_axis && (labels.shape().empty() || labels.shape()[0] != count))
      fail("it has {} samples and labels of shape {}", count, shape_text(labels.shape()));
  }
};

BatchList list_batches(const DataSource& source, const Graph& model) {
  const Path path = source.path;
  const std::string extension = lower_case(path.extension().string());
  if (source.text) return list_lines(*source.text, model, source.tokenizer());
  if (!is_directory(path))
    return extension == ".npz" ? list_npz(path, model) : list_table(path, model, source.tokenizer);
  if (!source.preprocess)
    fail<UsageError>("{} is a folder of images, and the model does not say how to prepare them. Say so, as in: {}",
                     source.path, kPreprocessExample);
  return list_images(path, model, *source.preprocess);
}

}  // namespace

BatchList list_npz(const Path& path, const Graph& model) {
  const Batch all = read_npz(path);
  try {
    const Sample inputs = inputs_of(all, model);
    const Stacking stacking(inputs, model);
    const std::optional<Tensor> labels = labels_of(all, model) ? std::optional(*labels_of(all, model)) : std::nullopt;
    if (labels) stacking.check_labels(*labels);
    return {stacking.count, [=, &model](int64_t index) {
              Batch batch;
              for (size_t input = 0; input < inputs.size(); ++input)
                batch[model.inputs()[input]->name] = stacking.part(inputs[input], index, true);
              if (labels) batch.emplace(kLabelsKey, stacking.part(*labels, index, true));
              return batch;
            }};
  } catch (const Error& error) {
    fail("cannot use {}: {}. Name its tensors after the inputs, with samples along the first axis.", path.string(),
         error.what());
  }
}

std::string Example::fingerprint() const {
  uint64_t hash = 0;
  for (const Sample* sample : {&inputs, &second})
    for (const Tensor& input : *sample) hash = XXH3_64bits_withSeed(input.data(), input.bytes(), hash);
  return fmt::format("{:016x}", hash);
}

Dataset::Dataset(const DataSource& source, const Graph& model, Order order)
    : name_(source.name()), model_(model), source_(source.batches) {
  if (source_) return;
  list_ = list_batches(source, model);
  std::vector<int64_t> indices(list_.count);
  std::iota(indices.rbegin(), indices.rend(), 0);
  if (order == Order::shuffled || list_.is_grouped_by_class) shuffle_portably(indices, std::mt19937_64(1));
  if (order == Order::shuffled && !list_.is_grouped_by_class) places_ = indices;
  source_ = [indices = std::move(indices), at = std::move(list_.at)]() mutable -> std::optional<Batch> {
    if (indices.empty()) return std::nullopt;
    const int64_t index = indices.back();
    indices.pop_back();
    return at(index);
  };
}

void Dataset::split(const Batch& batch) {
  const Sample inputs = inputs_of(batch, model_);
  const Stacking stacking(inputs, model_);
  const Tensor* labels = labels_of(batch, model_);
  if (labels) stacking.check_labels(*labels);
  for (int64_t index = 0; index < stacking.count; ++index) {
    Example& example = ready_.emplace_back(Example{.is_row = stacking.is_row});
    for (size_t input = 0; input < inputs.size(); ++input) {
      const Tensor sample = stacking.part(inputs[input], index, stacking.is_row);
      check_sample(sample, *model_.inputs()[input], stacking.is_row);
      example.inputs.push_back(TensorView(sample).copy());
      if (const auto second = batch.find(kSecondTextKey + model_.inputs()[input]->name); second != batch.end())
        example.second.push_back(second->second);
    }
    if (labels) example.labels = load<double>(TensorView(stacking.part(*labels, index, false)));
  }
}

std::optional<Example> Dataset::next() {
  while (ready_.empty() && source_) {
    check_interrupt();
    const std::optional<Batch> batch = source_();
    try {
      if (batch)
        split(*batch);
      else
        source_ = nullptr;
    } catch (const Error& error) {
      fail("cannot use {}: {}. Check the data, and any --preprocess.", name_, error.what());
    }
  }
  if (ready_.empty() && given_ == 0) fail("there are no samples in {}. Give some.", name_);
  if (ready_.empty()) return std::nullopt;
  Example example = std::move(ready_.front());
  ready_.pop_front();
  is_sorted_ = is_sorted_ && example.labels.size() == 1 && (given_ == 0 || example.labels[0] >= last_label_);
  if (is_sorted_) last_label_ = example.labels[0];
  example.place = given_ < std::ssize(places_) ? places_.rbegin()[given_] : given_;
  ++given_;
  return example;
}

void Dataset::warn_if_a_sorted_part() const {
  constexpr int64_t kBeyondChance = 20;
  const bool has_more = size() ? given_ < size() : !ready_.empty() || source_;
  if (is_sorted_ && has_more && given_ >= kBeyondChance)
    warn(fmt::format("only the first {} samples of {} are used, and they are sorted by label. Shuffle them", given_,
                     name_));
}

std::vector<Example> Dataset::take(int64_t count) {
  std::vector<Example> examples;
  Progress progress("Reading " + name_, size() ? std::min(count, size()) : count);
  for (std::optional<Example> example; std::ssize(examples) < count && (example = next()); progress.advance())
    examples.push_back(std::move(*example));
  return examples;
}

void check_sample(const Tensor& sample, const Value& input, bool is_row) {
  bool fits = sample.dtype() == input.type.dtype && std::ssize(sample.shape()) == input.type.rank();
  for (int64_t axis = is_row ? 1 : 0; fits && axis < input.type.rank(); ++axis)
    fits = input.shape()[axis].known().value_or(sample.shape()[axis]) == sample.shape()[axis];
  if (!fits)
    fail("a sample is {}{}, but the model takes {} for '{}'", name_of(sample.dtype()), shape_text(sample.shape()),
         input.type.text(), input.name);
  if (is_float(sample.dtype()) &&
      std::ranges::any_of(load<double>(TensorView(sample)), [](double x) { return std::isnan(x); }))
    fail("a sample holds NaN in '{}'", input.name);
}

bool can_share_a_run(const Example& a, const Example& b) {
  return a.is_row && b.is_row && std::ranges::equal(a.inputs, b.inputs, {}, &Tensor::shape, &Tensor::shape);
}

Sample joined(std::span<const Example> examples, const Graph& model) {
  if (!examples[0].is_row) return examples[0].inputs;
  const int64_t rows = model.inputs()[0]->shape()[0].known().value_or(std::ssize(examples));
  if (rows == 1) return examples[0].inputs;
  Sample run;
  for (const Tensor& first : examples[0].inputs) {
    Index shape = first.shape();
    shape[0] = rows;
    const Tensor all(first.dtype(), shape);
    for (int64_t row = 0; row < rows; ++row)
      copy_elements(TensorView(examples[row % examples.size()].inputs[run.size()]), 0, TensorView(all),
                    row * first.size(), first.size());
    run.push_back(all);
  }
  return run;
}

std::vector<Sample> in_batches(std::span<const Example> examples, const Graph& model) {
  constexpr size_t kBatchBytes = 4'000'000;
  constexpr size_t kMostRows = 8;
  std::vector<Sample> runs;
  while (!examples.empty()) {
    const Example& first = examples[0];
    const size_t wanted = std::clamp<size_t>(kBatchBytes / (first.inputs[0].bytes() + 1), 1, kMostRows);
    const size_t limit = first.is_row ? model.inputs()[0]->shape()[0].known().value_or(wanted) : 1;
    size_t count = 1;
    while (count < std::min(limit, examples.size()) && can_share_a_run(first, examples[count])) ++count;
    runs.push_back(joined(examples.first(count), model));
    examples = examples.subspan(count);
  }
  return runs;
}

}  // namespace planish
