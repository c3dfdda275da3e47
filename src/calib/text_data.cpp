#include "calib/text_data.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/json.h"

namespace planish {
namespace {

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// An editor's byte-order mark and line ends are no part of the text.
std::string without_editor_marks(std::string_view raw) {
  if (raw.starts_with("\xEF\xBB\xBF")) raw.remove_prefix(3);
  std::string text;
  text.reserve(raw.size());
  for (size_t i = 0; i < raw.size(); ++i)
    if (raw[i] != '\n' || i == 0 || raw[i - 1] != '\r') text += raw[i] == '\r' ? '\n' : raw[i];
  return text;
}

const Json* field(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  for (const auto& [key, value] : object.items())
    if (lower_case(key) == name && !value.is_null()) return &value;
  return nullptr;
}

Document parse_document(const Json& line, const std::string& where) {
  const auto string_in = [&](const Json& object, std::string_view name) {
    const Json* value = field(object, name);
    if (value && value->is_string()) return value->get<std::string>();
    fail(
        R"({} has no "{}" string. Each line must be {{"text": "..."}} or {{"messages": [{{"role": "...", "content": "..."}}]}}.)",
        where, name);
  };
  const Json* messages = field(line, "messages");
  if (!messages || !messages->is_array()) return {.text = string_in(line, "text")};
  Document document;
  for (const Json& message : *messages)
    document.messages.push_back({string_in(message, "role"), string_in(message, "content")});
  return document;
}

std::vector<TokenId> tokenize_document(const Document& document, const Tokenizer& tokenizer) {
  if (document.messages.empty()) return tokenizer.encode(document.text);
  std::string transcript;
  for (const ChatMessage& message : document.messages) transcript += message.role + ": " + message.content + "\n\n";
  if (!tokenizer.has_chat_template()) return tokenizer.encode(transcript);
  try {
    return tokenizer.encode_chat(document.messages, {.add_generation_prompt = false});
  } catch (const Interrupted&) {
    throw;
  } catch (const Error&) {
    // Some templates refuse a system turn. That is no reason to give up on the model.
    if (document.messages[0].role != "system") throw;
    return tokenize_document({.messages = {document.messages.begin() + 1, document.messages.end()}}, tokenizer);
  }
}

}  // namespace

TextData parse_json_lines(std::string_view lines, std::string name) {
  TextData data{std::move(name)};
  for (int64_t number = 1; !lines.empty(); ++number) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    lines.remove_prefix(std::min(lines.size(), line.size() + 1));
    if (line.find_first_not_of(" \t") == std::string_view::npos) continue;
    const std::string where = fmt::format("line {} of {}", number, data.name);
    data.documents.push_back(parse_document(parse_json(line, where), where));
  }
  return data;
}

TextData read_text_data(const Path& path) {
  const std::string extension = lower_case(path.extension().string());
  if (extension == ".csv" || extension == ".tsv" || extension == ".npz" || std::filesystem::is_directory(path))
    fail("{}: planish cannot read tables, tensors or folders as data. Give a text file or JSON Lines (.jsonl).",
         path.string());
  std::string text = without_editor_marks(read_file(path, kMaxTextBytes));
  if (text.find('\0') != std::string::npos)
    fail("{} holds zero bytes, so it is UTF-16 or not text at all. Save it as UTF-8 text.", path.string());
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json")
    return parse_json_lines(text, path.string());
  TextData data{path.string()};
  data.documents.push_back({.text = std::move(text)});
  return data;
}

std::vector<Window> cut_windows(const TextData& data, const Tokenizer& tokenizer, int64_t length) {
  std::vector<TokenId> tokens;
  for (const Document& document : data.documents) {
    if (document.text.empty() && document.messages.empty()) continue;
    if (!tokens.empty() && tokenizer.eos() && tokens.back() != *tokenizer.eos()) tokens.push_back(*tokenizer.eos());
    try {
      std::ranges::copy(tokenize_document(document, tokenizer), std::back_inserter(tokens));
    } catch (const Interrupted&) {
      throw;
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
    for (const Window& window : list)
      for (size_t start = 0; start + run <= window.size(); ++start)
        visit(std::string_view(reinterpret_cast<const char*>(&window[start]), run * sizeof(TokenId)));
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
