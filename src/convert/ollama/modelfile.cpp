#include "convert/ollama/modelfile.h"

#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "base/progress.h"
#include "base/strings.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr uint64_t kMaxModelfileBytes = 10'000'000;

// A Modelfile has no escapes, and Ollama drops what it takes for unprintable.
bool is_plain_in_modelfile(char32_t code) { return code >= ' ' && code <= '~' && code != '"'; }

// Go's template for that text and nothing else.
std::string go_literal(std::string_view text) {
  const auto is_plain = [](unsigned char byte) { return byte == '\n' || (is_plain_in_modelfile(byte) && byte != '{'); };
  if (std::ranges::all_of(text, is_plain)) return std::string(text);
  std::string escaped;
  while (!text.empty()) {
    const auto code = static_cast<uint32_t>(code_point(take_first_character(text)));
    if (code == '\n')
      escaped += "\\n";
    else if (is_plain_in_modelfile(code) && code != '\\')
      escaped += static_cast<char>(code);
    else
      escaped += code > 0xffff ? fmt::format("\\U{:08x}", code) : fmt::format("\\u{:04x}", code);
  }
  return fmt::format(R"({{{{ "{}" }}}})", escaped);
}

// What the template writes before, between and after messages of these roles. Nothing if it drops or refuses one.
std::vector<std::string> texts_around(const Tokenizer& tokenizer, const std::vector<const char*>& roles) try {
  std::vector<ChatMessage> messages;
  messages.reserve(roles.size());
  for (const char* role : roles) messages.push_back({role, fmt::format("Planish{}Message", messages.size())});
  const std::string chat = tokenizer.render_chat(messages);
  require_utf8(chat, "the chat");
  std::vector<std::string> texts;
  size_t done = 0;
  for (const ChatMessage& message : messages) {
    const size_t at = chat.find(message.content, done);
    if (at == std::string::npos) return {};
    texts.push_back(chat.substr(done, at - done));
    done = at + message.content.size();
  }
  texts.push_back(chat.substr(done));
  return texts;
} catch (const Error&) {
  return {};
}

// The first line tells a later run whether the rest is still as planish wrote it.
std::string signed_modelfile(std::string_view body) {
  return fmt::format("# Written by planish, which leaves this file alone once it is edited. {:016x}\n{}",
                     XXH3_64bits(body.data(), body.size()), body);
}

std::optional<std::string> unedited_modelfile(const Path& path) {
  if (!is_regular_file(symlink_status(path)) || file_size(path) > kMaxModelfileBytes) return std::nullopt;
  const std::string text = read_file(path, kMaxModelfileBytes);
  return text == signed_modelfile(text.substr(text.find('\n') + 1)) ? std::optional(text) : std::nullopt;
}

// NAME.Modelfile for NAME.gguf.
Path modelfile_path(const Path& gguf) {
  Path path = gguf;
  return gguf.extension() == ".gguf" ? path.replace_extension(".Modelfile") : path += ".Modelfile";
}

}  // namespace

std::string modelfile_template(const Tokenizer& tokenizer, std::string_view added_start) {
  if (!tokenizer.has_chat_template()) return "";
  const std::vector<std::string> plain = texts_around(tokenizer, {"user", "assistant", "user"});
  if (plain.empty()) {
    warn("the chat template cannot be put in Ollama's terms, so the Modelfile has no TEMPLATE");
    return "";
  }
  const std::string& before_answer = plain[1];
  const std::string& after_answer = plain[2];
  const std::string& prompt_end = plain[3];
  std::vector<std::string> system = texts_around(tokenizer, {"system", "user"});
  const bool takes_system = !system.empty();
  if (!takes_system) system = {plain[0], "\n\n"};
  const std::vector<std::string> longer{system[0],     system[1],    before_answer, after_answer,
                                        before_answer, after_answer, prompt_end};
  if (texts_around(tokenizer, {"user"}) != std::vector{plain[0], prompt_end} ||
      (takes_system && texts_around(tokenizer, {"system", "user", "assistant", "user", "assistant", "user"}) != longer))
    warn("the chat template treats some turns specially, so the Modelfile's TEMPLATE only comes close to it");

  const auto opening = [&](std::string_view text) {
    return go_literal(text.substr(text.starts_with(added_start) ? added_start.size() : 0));
  };
  return R"(TEMPLATE """{{ if .System }})" + opening(system[0]) + "{{ .System }}" + go_literal(system[1]) +
         "{{ else }}" + opening(plain[0]) + "{{ end }}" +
         "{{ range $i, $_ := .Messages }}{{ $last := eq (len (slice $.Messages $i)) 1 }}" +
         R"({{ if eq .Role "assistant" }}{{ .Content }}{{ if not $last }})" + go_literal(after_answer) + "{{ end }}" +
         R"({{ else if eq .Role "user" }}{{ .Content }}{{ if $last }})" + go_literal(prompt_end) + "{{ else }}" +
         go_literal(before_answer) + "{{ end }}{{ end }}{{ end }}\"\"\"\n";
}

std::string modelfile_stops(const std::vector<std::string>& stops) {
  std::string lines;
  // The file names them all by their ids too.
  for (const std::string& stop : stops)
    if (std::ranges::all_of(stop, [](unsigned char byte) { return is_plain_in_modelfile(byte); }))
      lines += fmt::format("PARAMETER stop \"{}\"\n", stop);
  return lines;
}

std::string modelfile_text(const Path& gguf, const std::string& lines) {
  const std::string name = gguf.filename();
  if (valid_utf8_length(name) < name.size() ||
      std::ranges::any_of(name, [](unsigned char byte) { return byte < 0x80 && !is_plain_in_modelfile(byte); }))
    fail<UsageError>("a Modelfile cannot name {}. Choose a name without quotes or control characters.",
                     printable(name));
  return signed_modelfile(fmt::format("FROM \"./{}\"\n{}", name, lines));
}

void commit_with_modelfile(OutputFile& gguf, const std::string& modelfile) {
  const Path path = modelfile_path(gguf.path());
  std::error_code ignored;
  const bool is_there = exists(symlink_status(path, ignored));
  const std::optional<std::string> older = is_there ? unedited_modelfile(path) : std::nullopt;
  if (is_there && !older) {
    gguf.commit();
    return warn(path.string() + " is not as planish wrote it, and stays as it is. Remove it to get a new one.");
  }
  write_file(path, modelfile);
  try {
    gguf.commit();
  } catch (...) {
    std::filesystem::remove(path, ignored);
    if (older) write_file(path, *older);
    throw;
  }
}

}  // namespace planish
