#include "api/encoder_decoder.h"

#include <random>
#include <sstream>

#include "base/progress.h"
#include "base/strings.h"
#include "media/audio.h"

namespace planish {
namespace {

constexpr int64_t kLongestSampleText = 512;
constexpr int64_t kLongestSampleAnswer = 64;

Tensor token_row(const std::vector<TokenId>& ids) {
  return make_tensor(DType::i64, {1, std::ssize(ids)}, std::vector<int64_t>(ids.begin(), ids.end()));
}

Tensor full_mask(size_t length) { return token_row(std::vector<TokenId>(length, 1)); }

std::vector<std::string> sounds_in(const Path& folder) {
  std::vector<std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string name = lower_case(entry.path().filename().string());
    for (const char* extension : {".wav", ".flac", ".ogg", ".opus", ".mp3"})
      if (name.ends_with(extension) && !name.starts_with('.')) files.push_back(entry.path());
  }
  if (files.empty()) fail("{} holds no WAV, FLAC, Ogg or MP3 files. Give a folder of those.", folder.string());
  std::ranges::sort(files);
  return files;
}

std::vector<std::string> lines_in(const TextData& data) {
  std::vector<std::string> lines;
  for (const Document& document : data.documents) {
    std::istringstream text(document.text);
    for (std::string line; std::getline(text, line);)
      if (line.find_first_not_of(" \t") != std::string::npos) lines.push_back(line);
  }
  if (lines.empty()) fail("{} holds no text. Give a prompt on each line.", data.name);
  return lines;
}

}  // namespace

EncoderDecoder::EncoderDecoder(Engine& engine, int64_t context)
    : engine_(engine), encoder_(engine.make_encoder()), generator_(engine.make_generator(context)) {}

void EncoderDecoder::profile_into(Profile* profile) {
  encoder_->profile_into(profile);
  generator_->decoder().profile_into(profile);
}

Generation EncoderDecoder::answer(std::vector<TokenId> prompt, const GenerateOptions& options) {
  if (engine_.bundle().graph.inputs().size() != 3)
    fail<UsageError>("{} takes sound, not text. Give it some with --audio.", engine_.bundle().name);
  if (prompt.empty()) fail("the prompt is empty. Give some text.");
  engine_.check_length(std::ssize(prompt), "the prompt");
  check_token_ids<TokenId>(prompt, engine_.vocabulary());
  const Stopwatch watch;
  const std::array inputs{token_row(prompt), full_mask(prompt.size())};
  generator_->attend_to(encoder_->run(std::array{TensorView(inputs[0]), TensorView(inputs[1])}), prompt);
  const double speed = static_cast<double>(prompt.size()) / watch.seconds();
  Generation generation =
      generator_->generate({static_cast<TokenId>(engine_.bundle().facts.decoder_start)}, true, options);
  generation.prompt_ids = std::move(prompt);
  generation.prompt_tokens_per_s = speed;
  return generation;
}

Transcriber EncoderDecoder::transcriber() {
  const Bundle& bundle = engine_.bundle();
  const Shape& features = bundle.graph.inputs()[0]->shape();
  if (!takes_sound() || features.size() != 3 || features[1].known() < 1 || features[2].known() < 1)
    fail<UsageError>("{} takes no sound. Give a Whisper model that has its preprocessor_config.json.", bundle.name);
  SpeechTokens tokens(bundle.facts.generation_config, bundle.name, bundle.facts.decoder_start, engine_.vocabulary());
  return {*encoder_,        features, *generator_, engine_.tokenizer(), std::move(tokens), bundle.facts.framing,
          engine_.threads()};
}

Transcript EncoderDecoder::transcribe(const Path& audio, const TranscribeOptions& options) {
  return transcriber().transcribe(read_audio(audio, engine_.bundle().facts.framing.rate), options);
}

Batch EncoderDecoder::sample_of_text(const std::string& text) {
  const std::vector<TokenId> prompt = engine_.tokenizer().encode_texts(text, {}, kLongestSampleText).ids;
  std::vector<TokenId> ids = answer(prompt, {.max_tokens = kLongestSampleAnswer, .sampling = {.temperature = 0}}).ids;
  ids.insert(ids.begin(), static_cast<TokenId>(engine_.bundle().facts.decoder_start));
  ids.pop_back();
  return {{"input_ids", token_row(prompt)},
          {"attention_mask", full_mask(prompt.size())},
          {"decoder_input_ids", token_row(ids)}};
}

Batch EncoderDecoder::sample_of_sound(const Path& audio) {
  const auto [features, ids] = transcriber().first_window(read_audio(audio, engine_.bundle().facts.framing.rate));
  return {{"input_features", features}, {"decoder_input_ids", token_row(ids)}};
}

BatchSource EncoderDecoder::answered_samples(Engine& engine, const Path& path, const TextData* text) {
  if (!engine.is_encoder_decoder() || (!text && !is_directory(path))) return {};
  std::vector<std::string> items = text ? lines_in(*text) : sounds_in(path);
  std::ranges::shuffle(items, std::mt19937_64{});  // since only a part may be taken
  return [model = std::make_shared<EncoderDecoder>(engine, engine.bundle().facts.context), items = std::move(items),
          is_text = text != nullptr, next = size_t{0}]() mutable -> std::optional<Batch> {
    if (next == items.size()) return std::nullopt;
    return is_text ? model->sample_of_text(items[next++]) : model->sample_of_sound(items[next++]);
  };
}

}  // namespace planish
