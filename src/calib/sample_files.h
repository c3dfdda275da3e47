#pragma once

#include "calib/text_data.h"
#include "ir/graph.h"
#include "media/preprocess.h"
#include "planish/batch.h"

// Each kind of file that holds samples, as a list of batches for one model.

namespace planish {

struct BatchList {
  int64_t count = 0;
  std::function<Batch(int64_t index)> at;
  /// Why there are no labels though the data has some, or empty.
  std::string label_fault;
  /// If labels are the ranks of the names of folders: how many there are.
  int64_t named_classes = 0;
  /// Such a list is always shuffled, since the user cannot choose its order.
  bool is_grouped_by_class = false;
};

inline constexpr const char* kLabelsKey = "labels";
/// Starts the keys of the inputs for a pair's second text, where the model embeds each text alone.
inline constexpr const char* kSecondTextKey = "second text/";

/// The inputs of a model that takes tokens, for one text or a joined pair.
Batch token_batch(const EncodedText& text, const Graph& model);

BatchList list_npz(const Path& path, const Graph& model);
BatchList list_images(const Path& folder, const Graph& model, const Preprocess& preprocess);
/// `tokenizer` is called only if the table holds text.
BatchList list_table(const Path& path, const Graph& model, const std::function<const Tokenizer&()>& tokenizer);
/// Each line is a sample, and a long one several. A document with a label or a second text is one sample.
BatchList list_lines(const TextData& data, const Graph& model, const Tokenizer& tokenizer);

}  // namespace planish
