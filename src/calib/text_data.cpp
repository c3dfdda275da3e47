#include "calib/text_data.h"

#include <xxhash.h>

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"
#include "formats/npy.h"
#include "runtime/inputs.h"

namespace planish {
namespace {

const Json* field(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  for (const auto& [key, value] : object.items())
    if (lower_case(key) == name && !value.is_null()) return &value;
  return nullptr;
}

// A pipe has no extension to go by.
bool starts_as_json_lines(std::string_view text) {
  const size_t start = text.find_first_not_of(" \t\n");
  if (start == std::string_view::npos || text[start] != '{') return false;
  try {
    const Json line = parse_json(text.substr(start, text.find('\n', start) - start), "");
    return field(line, "text") || field(line, "messages");
  } catch (const Error&) {
    return false;
  }
}

std::optional<double> number_in(const Json* value) {
  if (!value) return std::nullopt;
  if (value->is_boolean()) return value->get<bool>() ? 1 : 0;
  if (value->is_string()) return parse_number(trimmed(value->get_ref<const std::string&>()));
  return value->is_number() ? std::optional(value->get<double>()) : std::nullopt;
}

Document parse_document(const Json& line, const std::string& where) {
  const auto string_in = [&](const Json& object, std::string_view name) {
    const Json* value = field(object, name);
    if (value && value->is_string()) return value->get<std::string>();
    fail(
        R"({} has no "{}" string. Each line must be {{"text": "..."}} or {{"messages": [{{"role": "...", "content": "..."}}]}}.)",
        where, name);
  };
  const auto content_of = [&](const Json& message) {
    const Json* parts = field(message, "content");
    if (!parts && field(message, "tool_calls")) return std::string();
    if (!parts || !parts->is_array()) return string_in(message, "content");
    std::string content;
    for (const Json& part : *parts) content += string_in(part, "text");
    return content;
  };
  const Json* messages = field(line, "messages");
  Document document;
  if (!messages || !messages->is_array()) {
    document.text = string_in(line, "text");
    if (field(line, "text_pair")) document.second_text = string_in(line, "text_pair");
    document.label = number_in(field(line, "label"));
    return document;
  }
  for (const Json& message : *messages)
    document.messages.push_back({lower_case(trimmed(string_in(message, "role"))), content_of(message)});
  return document;
}

std::vector<TokenId> tokenize_transcript(const std::vector<ChatMessage>& messages, const Tokenizer& tokenizer) {
  std::string transcript;
  for (const ChatMessage& message : messages) transcript += message.role + ": " + message.content + "\n\n";
  return tokenizer.encode(transcript);
}

std::vector<TokenId> tokenize_document(const Document& document, const Tokenizer& tokenizer, bool needs_template) {
  const std::vector<ChatMessage>& messages = document.messages;
  if (!document.tokens.empty()) return document.tokens;
  if (messages.empty()) return tokenizer.encode(document.text);
  if (!tokenizer.has_chat_template()) return tokenize_transcript(messages, tokenizer);
  try {
    return tokenizer.encode_chat(messages, {.add_generation_prompt = false});
  } catch (const Error&) {
    // Some templates refuse a system turn. That is no reason to give up on the model.
    if (messages[0].role == "system")
      return tokenize_document({.messages = {messages.begin() + 1, messages.end()}}, tokenizer, needs_template);
    if (needs_template) throw;
    return tokenize_transcript(messages, tokenizer);
  }
}

}  // namespace

TextData parse_json_lines(std::string_view lines, std::string name) {
  TextData data{std::move(name)};
  bool has_labels = false;
  const auto add = [&](const Json& entry, const std::string& where) {
    data.documents.push_back(parse_document(entry, where));
    has_labels |= field(entry, "label") != nullptr;
    if (!data.documents.back().label && data.label_fault.empty())
      data.label_fault = where + R"( has no number for its "label". Number the classes from 0.)";
  };
  if (const size_t start = lines.find_first_not_of(" \t\n"); start != std::string_view::npos && lines[start] == '[')
    for (const Json& item : parse_json(std::exchange(lines, {}), data.name))
      add(item, fmt::format("item {} of {}", data.documents.size() + 1, data.name));
  for (int64_t number = 1; !lines.empty(); ++number) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const std::string where = fmt::format("line {} of {}", number, data.name);
    add(parse_json(line, where), where);
  }
  if (!has_labels) data.label_fault.clear();
  return data;
}

TextData read_token_data(const Path& path, const BatchSource& batches, int64_t limit) {
  TextData data{batches ? "the given batches" : path.string()};
  if (!batches && lower_case(path.extension().string()) != ".npz")
    fail("{}: a language model takes no tables or folders. Give a text file or JSON Lines (.jsonl).", data.name);
  for (std::optional<Batch> batch = batches ? batches() : read_npz(path); batch;
       batch = batches && limit > 0 ? batches() : std::nullopt) {
    check_interrupt();
    const auto ids = batch->size() == 1 ? batch->begin() : batch->find("input_ids");
    const auto mask = batch->find("attention_mask");
    if (ids == batch->end() || is_float(ids->second.dtype()) ||
        (mask != batch->end() && mask->second.shape() != ids->second.shape()))
      fail("{} must hold integer input_ids and, if any, an attention_mask of their shape.", data.name);
    const Tensor tokens = as_input_type(ids->second, DType::i32, "input_ids");
    const Tensor shown = mask == batch->end() ? Tensor() : converted(mask->second, DType::f32);
    for (int64_t index = 0; index < tokens.size(); ++index) {
      if (index % TensorView(tokens).columns() == 0) data.documents.emplace_back();
      if (shown.size() == 0 || shown.values<float>()[index] != 0)
        data.documents.back().tokens.push_back(tokens.values<TokenId>()[index]);
    }
    limit -= std::max<int64_t>(tokens.size(), 1);
  }
  return data;
}

std::optional<TextData> read_if_text(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (path.empty() || std::filesystem::is_directory(path)) return std::nullopt;
  if (exists(path) && (extension == ".csv" || extension == ".tsv" || extension == ".npz")) return std::nullopt;
  std::string text = read_text_file(path, kMaxTextBytes);
  if (text.find('\0') != std::string::npos)
    fail("{} holds zero bytes, so it is UTF-16 or not text at all. Save it as UTF-8 text, or tensors as .npz.",
         path.string());
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json" || starts_as_json_lines(text))
    return parse_json_lines(text, path.string());
  TextData data{path.string()};
  data.documents.push_back({.text = std::move(text)});
  return data;
}

std::string fingerprint(const TextData& data) {
  uint64_t hash = 0;
  const auto add = [&](const std::string& text) { hash = XXH3_64bits_withSeed(text.data(), text.size(), hash); };
  for (const Document& document : data.documents) {
    add(document.text);
    if (!document.tokens.empty())
      hash = XXH3_64bits_withSeed(document.tokens.data(), document.tokens.size() * sizeof(TokenId), hash);
    for (const ChatMessage& message : document.messages) add(message.content);
  }
  return fmt::format("{:016x}", hash);
}

std::vector<Window> cut_windows(const TextData& data, const Tokenizer& tokenizer, int64_t length) {
  std::vector<TokenId> tokens;
  for (const Document& document : data.documents) {
    if (document.text.empty() && document.messages.empty() && document.tokens.empty()) continue;
    if (!tokens.empty() && tokenizer.eos() && tokens.back() != *tokenizer.eos()) tokens.push_back(*tokenizer.eos());
    try {
      std::ranges::copy(tokenize_document(document, tokenizer, !data.is_builtin), std::back_inserter(tokens));
    } catch (const Error& error) {
      fail("cannot tokenize {}: {}", data.name, error.what());
    }
  }
  if (tokens.size() < 2) fail("{} has no text to speak of. Give a file with some pages of it.", data.name);

  const std::vector<TokenId> marks = tokenizer.encode("");
  const bool starts_with_mark = !marks.empty() && marks[0] == tokenizer.bos();
  length = std::min(length, std::ssize(tokens));
  std::vector<Window> windows;
  for (auto start = tokens.begin(); tokens.end() - start >= length; start += length) {
    windows.emplace_back(start, start + length);
    if (starts_with_mark) windows.back()[0] = marks[0];
  }
  return windows;
}

double shared_share(const std::vector<Window>& windows, const std::vector<Window>& others) {
  const size_t run = std::min<size_t>(32, windows.at(0).size());
  const auto for_each_run = [&](const std::vector<Window>& list, const auto& visit) {
    for (const Window& window : list) {
      check_interrupt();
      for (size_t start = 0; start + run <= window.size(); ++start)
        visit(std::string_view(reinterpret_cast<const char*>(&window[start]), run * sizeof(TokenId)));
    }
  };
  std::unordered_set<std::string_view> unseen;
  for_each_run(windows, [&](std::string_view tokens) { unseen.insert(tokens); });
  const auto all = static_cast<double>(unseen.size());
  for_each_run(others, [&](std::string_view tokens) { unseen.erase(tokens); });
  return 1 - static_cast<double>(unseen.size()) / all;
}

std::vector<Window> spread_sample(const std::vector<Window>& windows, int64_t count) {
  count = std::min(count, std::ssize(windows));
  std::vector<Window> chosen;
  chosen.reserve(count);
  for (int64_t index = 0; index < count; ++index) chosen.push_back(windows[index * std::ssize(windows) / count]);
  return chosen;
}

}  // namespace planish
