#include "runtime/transcriber.h"

#include <fmt/ranges.h>

#include <cfloat>
#include <cmath>
#include <ranges>

#include "base/json.h"
#include "base/progress.h"
#include "base/strings.h"

namespace planish {
namespace {

constexpr int64_t kFramesPerTimestamp = 2;
constexpr float kForbidden = -FLT_MAX;

// Fine-tuned models name their language in English, and no file of theirs gives its code.
constexpr std::string_view kLanguageCodes =
    ",afrikaans=af,albanian=sq,amharic=am,arabic=ar,armenian=hy,assamese=as,azerbaijani=az,bashkir=ba,basque=eu,"
    "belarusian=be,bengali=bn,bosnian=bs,breton=br,bulgarian=bg,burmese=my,cantonese=yue,castilian=es,catalan=ca,"
    "chinese=zh,croatian=hr,czech=cs,danish=da,dutch=nl,english=en,estonian=et,faroese=fo,finnish=fi,flemish=nl,"
    "french=fr,galician=gl,georgian=ka,german=de,greek=el,gujarati=gu,haitian=ht,haitian creole=ht,hausa=ha,"
    "hawaiian=haw,hebrew=he,hindi=hi,hungarian=hu,icelandic=is,indonesian=id,italian=it,japanese=ja,javanese=jw,"
    "kannada=kn,kazakh=kk,khmer=km,korean=ko,lao=lo,latin=la,latvian=lv,letzeburgesch=lb,lingala=ln,lithuanian=lt,"
    "luxembourgish=lb,macedonian=mk,malagasy=mg,malay=ms,malayalam=ml,maltese=mt,mandarin=zh,maori=mi,marathi=mr,"
    "moldavian=ro,moldovan=ro,mongolian=mn,myanmar=my,nepali=ne,norwegian=no,nynorsk=nn,occitan=oc,panjabi=pa,"
    "pashto=ps,persian=fa,polish=pl,portuguese=pt,punjabi=pa,pushto=ps,romanian=ro,russian=ru,sanskrit=sa,serbian=sr,"
    "shona=sn,sindhi=sd,sinhala=si,sinhalese=si,slovak=sk,slovenian=sl,somali=so,spanish=es,sundanese=su,swahili=sw,"
    "swedish=sv,tagalog=tl,tajik=tg,tamil=ta,tatar=tt,telugu=te,thai=th,tibetan=bo,turkish=tr,turkmen=tk,"
    "ukrainian=uk,urdu=ur,uzbek=uz,valencian=ca,vietnamese=vi,welsh=cy,yiddish=yi,yoruba=yo,";

// "en" for "<|en|>", "EN" or "English".
std::string language_code(const std::string& name) {
  std::string word =
      lower_case(name.starts_with("<|") && name.ends_with("|>") ? name.substr(2, name.size() - 4) : name);
  const size_t entry = kLanguageCodes.find("," + word + "=");
  if (entry == std::string_view::npos) return word;
  const std::string_view rest = kLanguageCodes.substr(entry + word.size() + 2);
  return std::string(rest.substr(0, rest.find(',')));
}

void forbid(std::span<float> logits, int64_t first, int64_t end) {
  end = std::min(end, std::ssize(logits));
  std::fill(logits.begin() + std::min(first, end), logits.begin() + end, kForbidden);
}

// A phrase lies between two timestamps, and time runs forwards.
void keep_to_timestamp_rules(const SpeechTokens& tokens, std::span<const TokenId> generated, std::span<float> logits) {
  const TokenId zero = tokens.no_timestamps + 1;
  const auto is_time = [&](TokenId id) { return id >= zero; };
  logits[tokens.no_timestamps] = kForbidden;
  if (generated.empty()) {
    forbid(logits, 0, zero);
    if (tokens.latest_first_timestamp) forbid(logits, zero + *tokens.latest_first_timestamp + 1, INT64_MAX);
    return;
  }
  const bool after_time = is_time(generated.back());
  const bool phrase_ended = after_time && generated.size() > 1 && !is_time(generated[generated.size() - 2]);
  if (phrase_ended) forbid(logits, 0, tokens.end);
  if (after_time && !phrase_ended) forbid(logits, zero, INT64_MAX);
  if (const auto latest = std::find_if(generated.rbegin(), generated.rend(), is_time); latest != generated.rend())
    forbid(logits, zero, *latest + !phrase_ended);

  // Neighbouring times share their probability, so it is their sum that competes with the best word.
  const double best_word = std::ranges::max(logits.first(zero));
  double odds = 0;
  for (const float logit : logits.subspan(zero)) odds += std::exp(logit - best_word);
  if (odds > 1) forbid(logits, 0, zero);
}

// Drops a last phrase that the window cut short. Returns the frames that the rest covers, or 0 for the whole window.
int64_t keep_whole_phrases(std::vector<TokenId>& ids, TokenId zero) {
  if (ids.size() > 1 && ids.back() >= zero && ids[ids.size() - 2] < zero) return 0;
  for (int64_t index = std::ssize(ids) - 1; index > 0; --index) {
    if (ids[index] < zero || ids[index - 1] <= zero) continue;
    ids.resize(index + 1);
    return (ids[index - 1] - zero) * kFramesPerTimestamp;
  }
  return 0;
}

}  // namespace

SpeechTokens::SpeechTokens(const std::string& generation_config, const std::string& origin, int64_t start_token,
                           int64_t vocabulary) try {
  const Json config = parse_json(generation_config.empty() ? "{}" : generation_config, origin);
  const auto token = [&](const Json& id) {
    if (!id.is_number_integer() || id < 0 || id >= vocabulary) fail("{} is not a token", json_text(id).substr(0, 40));
    return id.get<TokenId>();
  };
  const auto part = [&](const char* key) { return config.contains(key) ? config[key] : Json(); };
  start = token(start_token);
  const Json& eos = config.at("eos_token_id");
  end = token(eos.is_array() ? eos.at(0) : eos);
  no_timestamps = token(config.at("no_timestamps_token_id"));
  for (const Json& id : part("suppress_tokens")) suppressed.push_back(token(id));
  for (const Json& id : part("begin_suppress_tokens")) suppressed_first.push_back(token(id));
  if (const Json latest = part("max_initial_timestamp_index"); !latest.is_null())
    latest_first_timestamp = token(latest);
  if (!config.value("is_multilingual", true)) return;

  for (const auto& entry : config.at("lang_to_id").items())
    languages[language_code(entry.key())] = token(entry.value());
  if (languages.empty()) fail("it lists no languages");
  for (const char* name : {"transcribe", "translate"}) tasks[name] = token(config.at("task_to_id").at(name));
  for (const Json& forced : part("forced_decoder_ids")) {
    for (const auto& [code, id] : languages)
      if (forced.at(1) == id) language = code;
    if (forced.at(1) == tasks["translate"]) task = "translate";
  }
  if (part("language").is_string()) language = part("language");
  if (part("task").is_string() && tasks.contains(part("task"))) task = part("task");
} catch (const std::exception& error) {
  fail("{} has no usable generation_config.json: {}. Copy that of the Whisper model that it was made from.", origin,
       error.what());
}

Transcriber::Transcriber(Runner& encoder, const Shape& features, Generator& generator, const Tokenizer& tokenizer,
                         SpeechTokens tokens, Framing framing, ThreadPool& threads)
    : encoder_(encoder),
      generator_(generator),
      tokenizer_(tokenizer),
      tokens_(std::move(tokens)),
      framing_(framing),
      threads_(threads),
      bins_(*features[1].known()),
      window_frames_(*features[2].known()) {}

Tensor Transcriber::features_of(std::vector<float> samples) const {
  samples.resize(std::max({std::ssize(samples), window_frames_ * framing_.hop, framing_.window + 1}));
  return log_mel_spectrogram(samples, framing_, bins_, threads_);
}

Tensor Transcriber::encode(const Tensor& features, int64_t first_frame) {
  const int64_t frames = features.shape()[1];
  Tensor window(DType::f32, {1, bins_, window_frames_});
  for (int64_t bin = 0; bin < bins_; ++bin)
    std::copy_n(&features.values<float>()[bin * frames + first_frame], std::min(window_frames_, frames - first_frame),
                &window.values<float>()[bin * window_frames_]);
  generator_.attend_to(encoder_.run(std::array{TensorView(window)}));
  return window;
}

std::string Transcriber::detect_language() {
  std::string likeliest;
  const auto look = [&](std::span<const TokenId>, std::span<float> logits) {
    likeliest =
        std::ranges::max_element(tokens_.languages, {}, [&](const auto& entry) { return logits[entry.second]; })->first;
  };
  generator_.generate({tokens_.start}, true, {.max_tokens = 1, .sampling = {.temperature = 0}}, look);
  return likeliest;
}

std::vector<TokenId> Transcriber::prompt_for(const TranscribeOptions& options, std::string& language) {
  language = language_code(options.language.empty() ? tokens_.language : options.language);
  if (tokens_.languages.empty()) {
    if (options.translate || (!language.empty() && language != "en"))
      fail<UsageError>("this model knows only English. Leave out --language and --translate.");
    language = "en";
    return {tokens_.start};
  }
  if (language.empty()) language = detect_language();
  if (!tokens_.languages.contains(language))
    fail<UsageError>("'{}' is no language that this model knows. Give --language one of: {}.", language.substr(0, 40),
                     fmt::join(std::views::keys(tokens_.languages), " "));
  return {tokens_.start, tokens_.languages.at(language),
          tokens_.tasks.at(options.translate ? "translate" : tokens_.task)};
}

std::vector<TokenId> Transcriber::decode(std::vector<TokenId> prompt, bool with_timestamps) {
  const auto constrain = [&](std::span<const TokenId> generated, std::span<float> logits) {
    for (const TokenId id : tokens_.suppressed) logits[id] = kForbidden;
    if (generated.empty())
      for (const TokenId id : tokens_.suppressed_first) logits[id] = kForbidden;
    if (with_timestamps) keep_to_timestamp_rules(tokens_, generated, logits);
  };
  if (!with_timestamps) prompt.push_back(tokens_.no_timestamps);
  const GenerateOptions greedy{.max_tokens = std::max<int64_t>(generator_.context() - std::ssize(prompt), 0),
                               .sampling = {.temperature = 0},
                               .speculate = false};  // speech has no text to quote
  Generation generation = generator_.generate(std::move(prompt), true, greedy, constrain);
  if (generation.stop_reason == StopReason::end_of_text)
    generation.ids.pop_back();
  else
    warn("the model did not come to an end in a stretch of the sound, so its text may repeat itself or be cut short");
  return generation.ids;
}

Transcript Transcriber::transcribe(std::vector<float> samples, const TranscribeOptions& options) {
  const Tensor features = features_of(std::move(samples));
  const int64_t frames = features.shape()[1];
  const bool is_long = frames > window_frames_;
  Progress progress("Transcribing", frames);
  Transcript transcript;
  std::vector<TokenId> prompt;
  for (int64_t first = 0; first < frames;) {
    encode(features, first);
    if (prompt.empty()) prompt = prompt_for(options, transcript.language);
    std::vector<TokenId> ids = decode(prompt, is_long);
    const int64_t covered = is_long ? keep_whole_phrases(ids, tokens_.no_timestamps + 1) : 0;
    const int64_t step = std::min(covered ? covered : window_frames_, frames - first);
    std::ranges::copy_if(ids, std::back_inserter(transcript.ids), [&](TokenId id) { return id < tokens_.end; });
    first += step;
    progress.advance(step);
  }
  transcript.text = tokenizer_.decode(transcript.ids);
  transcript.text.erase(0, transcript.text.find_first_not_of(' '));
  return transcript;
}

std::pair<Tensor, std::vector<TokenId>> Transcriber::first_window(std::vector<float> samples) {
  samples.resize(window_frames_ * framing_.hop);
  Tensor window = encode(features_of(std::move(samples)), 0);
  std::string language;
  std::vector<TokenId> ids = prompt_for({}, language);
  const std::vector<TokenId> said = decode(ids, false);
  ids.push_back(tokens_.no_timestamps);
  ids.insert(ids.end(), said.begin(), said.end());
  return {window, ids};
}

}  // namespace planish
