#include "fuzz/targets.h"

#include <chrono>
#include <fstream>

#include "api/quantize_settings.h"
#include "base/json.h"
#include "convert/ollama/chat.h"
#include "formats/checksum.h"
#include "formats/npy.h"
#include "formats/safetensors.h"
#include "formats/table.h"
#include "formats/torch_file.h"
#include "grammar/json_schema.h"
#include "planish/planish.h"
#include "text/chat_template.h"
#include "text/sentence_piece.h"
#include "text/text_stream.h"

namespace planish::fuzz {
namespace {

constexpr std::string_view kText = "  The cat's 12345 passes, <s>é é 漢字🌍\r\n\taaaaaaaa<mask> </s>[MASK] ";

std::string contents_of(const Path& file) { return read_file(file, UINT64_MAX); }

// A sound model may run for ever. Ctrl-C must then stop it.
class Impatience {
 public:
  Impatience() {
    deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    exchange_stop_check([]() noexcept { return std::chrono::steady_clock::now() > deadline; });
  }
  ~Impatience() { exchange_stop_check(nullptr); }

 private:
  static inline std::chrono::steady_clock::time_point deadline;
};

void read_all(const std::map<std::string, Tensor>& tensors) {
  for (const auto& entry : tensors) checksum(entry.second);
}

void use_model(const Path& file) {
  Model model(file, {.runtime = {.threads = 1}});
  const ModelInfo info = model.info();
  const Impatience impatience;
  std::map<std::string, Tensor> inputs;
  for (TensorInfo input : info.inputs) {
    std::ranges::replace(input.shape, -1, 2);
    const Tensor& tensor = inputs[input.name] = Tensor(input.dtype, input.shape);
    // Ones for integers, and tiny floats.
    for (size_t byte = 0; byte < std::min<size_t>(tensor.bytes(), 4096); byte += size_of(input.dtype))
      static_cast<char*>(tensor.data())[byte] = 1;
  }
  read_all(model.run(inputs));
  if (!info.has_tokenizer) return;
  if (!info.task.empty())
    model.predict({.text = "a cat"});
  else
    model.generate("a cat", {.max_tokens = 2});
}

// Its metadata may hold the config.json that makes it a checkpoint.
void use_safetensors(const Path& file) {
  const SafetensorsFile weights(file);
  read_all(weights.tensors());
  const auto config = weights.metadata().find("config");
  if (config == weights.metadata().end()) return;
  std::ofstream(file.parent_path() / "config.json") << config->second;
  use_model(file.parent_path());
}

void use_numpy(const Path& file) {
  if (contents_of(file).starts_with("PK")) return read_all(read_npz(file));
  checksum(read_npy(file));
}

// It holds tokenizer.json and tokenizer_config.json, or else is a SentencePiece model.
void use_tokenizer(const Path& file) {
  const std::string contents = contents_of(file);
  if (!contents.starts_with('[')) return void(SentencePieceModel::parse(contents, file));
  const Json files = parse_json(contents, "");
  if (files.size() != 2) return;
  const Tokenizer tokenizer({file, json_text(files[0]), json_text(files[1])});
  std::vector<TokenId> ids = tokenizer.encode(kText);
  ids.insert(ids.end(), {0, 1, 2, 300});
  tokenizer.decode(ids);
  TextStream stream(tokenizer, {}, {"stop"});
  for (const TokenId id : ids) stream.push(id);
  stream.finish();
  tokenizer.encode_located(kText);
  tokenizer.encode_texts(kText, "b", 8);
}

void render(const std::string& source) {
  const char* variables =
      R"({"tools": [{"name": "a", "parameters": {"b": [1.5, true, null]}}], "n": 7, "s": " a,B ,é"})";
  ChatTemplate("", {{"default", source}}, {{"bos_token", "<s>"}})
      .render({{"system", " Be brief."}, {"user", std::string(kText)}, {"assistant", "Hi"}, {"user", ""}},
              {.variables_json = variables});
}

// Takes a random way through the grammar, as sampling would.
void use_schema(const Path& file) {
  const std::string text = contents_of(file);
  parse_json(text, "");
  Grammar grammar;
  Grammar::Language rest = json_schema_language(grammar, OrderedJson::parse(text));
  Random random(text.size());
  for (int tries = 0; tries < 2000 && rest != Grammar::kEmptyText; ++tries) {
    const char byte = static_cast<char>(' ' + random() % 95);
    if (const Grammar::Language next = grammar.after(rest, {&byte, 1}); next != Grammar::kNothing) rest = next;
  }
}

void use_table(const Path& file) {
  const Table table(file);
  const size_t column = table.label_column().value_or(0);
  for (int64_t row = 0; row < table.size(); ++row) table.number(row, column);
}

}  // namespace

std::span<const Target> targets() {
  static constexpr Target kAll[] = {
      {"safetensors", "model.safetensors", use_safetensors, mutated_safetensors},
      {"planish", "model.planish", use_model, mutated_planish},
      {"gguf", "model.gguf", use_model, overwritten_bytes},
      {"onnx", "model.onnx", use_model, mutated_protobuf},
      {"pickle", "model.pt", [](const Path& file) { read_all(read_torch_file(file)); }, overwritten_bytes},
      {"npy", "array", use_numpy, overwritten_bytes},
      {"tokenizer", "tokenizer", use_tokenizer, mutated_json},
      {"template", "template", [](const Path& file) { render(contents_of(file)); }, mutated_bytes},
      {"go-template", "template", [](const Path& file) { render(ollama_chat_template(contents_of(file), false)); },
       mutated_bytes},
      {"schema", "schema.json", use_schema, mutated_json},
      {"recipe", "recipe.json", [](const Path& file) { const QuantizeSettings settings({.recipe = file}, {}); },
       mutated_json},
      {"table", "table.csv", use_table, mutated_bytes},
  };
  return kAll;
}

}  // namespace planish::fuzz
