#pragma once

#include <string>
#include <vector>

#include "base/file.h"
#include "planish/batch.h"
#include "text/tokenizer.h"

namespace planish {

inline constexpr uint64_t kMaxTextBytes = 256'000'000;

/// A text, a conversation or tokens.
struct Document {
  std::string text;
  std::vector<ChatMessage> messages;
  std::vector<TokenId> tokens;
  /// With a text, for models other than language models.
  std::optional<std::string> second_text;
  std::optional<double> label;
};

struct TextData {
  std::string name;
  std::vector<Document> documents;
  /// The user did not choose it, so a chat template that fails on it is no reason to stop.
  bool is_builtin = false;
  /// Why the labels cannot be used though there are some, or empty.
  std::string label_fault;
};

/// A UTF-8 text file or, by its extension or its first line, JSON Lines. Nothing for a table, an .npz file, a folder or
/// an empty path.
std::optional<TextData> read_if_text(const Path& path);
/// The rows of input_ids, without what an attention_mask hides, from `batches` if they are set and otherwise from an
/// .npz file. Stops after about `limit` tokens.
TextData read_token_data(const Path& path, const BatchSource& batches, int64_t limit);
/// Each line is {"text": ...} or {"messages": [{"role": ..., "content": ...}, ...]}. One JSON list of these will do
/// too.
TextData parse_json_lines(std::string_view lines, std::string name);

TextData builtin_calibration_text();
TextData builtin_evaluation_text();

/// The same for the same documents, whatever the file is called. Recipes store it.
std::string fingerprint(const TextData& data);

using Window = std::vector<TokenId>;

/// Tokenizes as inference would, joins the documents with the end-of-text token, and cuts consecutive windows. If the
/// tokenizer starts texts with a token, that takes each window's first place. A last, shorter window is kept only if
/// it is the only one.
std::vector<Window> cut_windows(const TextData& data, const Tokenizer& tokenizer, int64_t length);

/// The share of `windows` that also lies in `others`, wherever the cuts fall: of its runs of 32 tokens.
double shared_share(const std::vector<Window>& windows, const std::vector<Window>& others);

/// At most `count`, from all over the list.
std::vector<Window> spread_sample(const std::vector<Window>& windows, int64_t count);

}  // namespace planish
