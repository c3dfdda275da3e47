#pragma once

#include <deque>

#include "calib/block_walk.h"
#include "calib/sample_files.h"

namespace planish {

/// One sample, in memory of its own.
struct Example {
  Sample inputs;
  /// Whether the inputs are rows of a batch, with a first axis of 1, rather than those of a whole run.
  bool is_row = false;
  /// Empty, or one for the sample or for each of its positions.
  std::vector<double> labels;
  /// How many come before it in Order::as_stored.
  int64_t place = 0;
  /// For a pair of texts that the model embeds one by one: the inputs for the second.
  Sample second;

  /// Of the inputs.
  std::string fingerprint() const;
};

/// Where samples come from: `batches` if that is set, and otherwise the file or folder.
struct DataSource {
  std::string path;
  BatchSource batches;
  std::optional<Preprocess> preprocess;
  std::function<const Tokenizer&()> tokenizer;
  /// Read already, if `path` is text.
  const TextData* text = nullptr;

  std::string name() const { return path.empty() ? "the given batches" : path; }
};

/// Samples for a model, one at a time and checked against its inputs.
class Dataset {
 public:
  /// A file's samples are often sorted by class, so a part of them should be taken shuffled. Batches come as they do.
  enum class Order : uint8_t { as_stored, shuffled };

  Dataset(const DataSource& source, const Graph& model, Order order);

  const std::string& name() const { return name_; }
  /// 0 if unknown.
  int64_t size() const { return list_.count; }
  const std::string& label_fault() const { return list_.label_fault; }
  int64_t named_classes() const { return list_.named_classes; }

  /// Nothing at the end. Throws if there was none at all.
  std::optional<Example> next();
  /// The next `count`, or as many as are left.
  std::vector<Example> take(int64_t count);
  /// For when no more will be read: a part that is sorted by label says little of the whole.
  void warn_if_a_sorted_part() const;

 private:
  void split(const Batch& batch);

  std::string name_;
  const Graph& model_;
  BatchList list_;
  BatchSource source_;
  std::deque<Example> ready_;
  /// Of all samples, the last to come first; empty if they come as stored.
  std::vector<int64_t> places_;
  int64_t given_ = 0;
  bool is_sorted_ = true;
  double last_label_ = 0;
};

/// Throws unless it has the input's type and shape, and no NaN. A row's first axis may have any length.
void check_sample(const Tensor& sample, const Value& input, bool is_row);

bool can_share_a_run(const Example& a, const Example& b);

/// The inputs of one run on rows of one shape, or on one other example. Rows repeat to fill a batch of fixed size.
Sample joined(std::span<const Example> examples, const Graph& model);

/// Runs of a few megabytes that hold all the examples.
std::vector<Sample> in_batches(std::span<const Example> examples, const Graph& model);

}  // namespace planish
