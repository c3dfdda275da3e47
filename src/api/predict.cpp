#include "api/predict.h"

#include <cmath>

#include "api/findings.h"
#include "base/plain_text.h"
#include "base/progress.h"
#include "calib/sample_files.h"
#include "eval/embedding.h"
#include "media/image.h"
#include "text/unicode.h"

namespace planish {
namespace {

// Takes the findings' texts from `text` unless they have one, and counts their places in characters.
void place_in_characters(std::vector<Finding>& findings, std::string_view text) {
  std::vector<int64_t> before{0};
  for (const char byte : text) before.push_back(before.back() + (is_continuation_byte(byte) ? 0 : 1));
  for (Finding& finding : findings) {
    if (finding.id < 0) finding.text = text.substr(finding.start, finding.end - finding.start);
    finding.start = before[finding.start];
    finding.end = before[finding.end];
  }
}

class Predictor {
 public:
  Predictor(const Engine& engine, const TaskInput& input, const RunNamed& run)
      : engine_(engine), bundle_(engine.bundle()), head_(bundle_.facts.head), input_(input), run_(run) {}

  TaskResult predict() {
    check_input();
    const std::string& task = head_.task;
    TaskResult result{task};
    if (task == kImageFeatures) {
      result.embedding = image_embedding();
    } else if (task == kFeatureExtraction) {
      result.embedding = embedding(*input_.text);
      if (input_.text_pair)
        result.findings.push_back(
            {.label = "similarity", .score = cosine(result.embedding, embedding(*input_.text_pair))});
    } else if (task == kImageClassification || task == kTextClassification) {
      head_.takes_images() ? run_on_image() : run_on(cut_to_fit(*input_.text, input_.text_pair));
      result.findings = best_labels(output("logits"), head_, input_.top);
    } else {
      result.findings = task == kQuestionAnswering ? answers() : task == kFillMask ? fillers() : entities();
      place_in_characters(result.findings, input_.text_pair.value_or(*input_.text));
    }
    return result;
  }

 private:
  void check_input() const {
    const std::string& task = head_.task;
    if (task.empty())
      fail("planish knows no task of {} that gives labels or embeddings. `planish run --input` runs it on tensors.",
           bundle_.name);
    const auto require = [&](bool holds, const char* what) {
      if (!holds) fail<UsageError>("{} does {}, which takes {}.", bundle_.name, task, what);
    };
    if (input_.top < 1) fail<UsageError>("top is {}, and must be 1 or more.", input_.top);
    if (head_.takes_images())
      return require(!input_.image.empty() && !input_.text && !input_.text_pair, "an image (--image) and no text");
    require(input_.text && input_.image.empty() && input_.preprocess.empty(), "a text (-p) and no image");
    if (task == kQuestionAnswering)
      require(input_.text_pair.has_value(), "a question (-p) and a passage (--text-pair)");
    if (task == kFillMask || task == kTokenClassification) require(!input_.text_pair, "one text, and no second");
  }

  const Tokenizer& tokenizer() const { return engine_.tokenizer(); }
  int64_t longest() const { return tokenizer().longest_input().value_or(INT32_MAX); }

  void run_on(const EncodedText& text) {
    if (text.ids.empty()) fail("the text has no tokens. Give a longer one.");
    outputs_ = run_(token_batch(text, bundle_.graph));
  }

  void run_on_image() {
    if (input_.preprocess.empty() && bundle_.facts.preprocess.empty())
      fail<UsageError>("{} does not say how to prepare images in a way that planish knows. Say so, as in: {}",
                       bundle_.name, kPreprocessExample);
    const Preprocess how = input_.preprocess.empty() ? Preprocess::parse(bundle_.facts.preprocess)
                                                     : Preprocess::from_argument(input_.preprocess);
    outputs_ = run_({{"pixel_values", how.apply(read_image(input_.image))}});
  }

  // All of an output, or with a `row`, its numbers for that token.
  std::span<const float> output(const std::string& name, std::optional<size_t> row = {}) const {
    const auto found = outputs_.find(name);
    if (found == outputs_.end() || found->second.dtype() != DType::f32 || found->second.size() == 0 ||
        (row && std::cmp_greater_equal(*row, TensorView(found->second).rows())))
      fail("{} has no output '{}' that suits {}. Run it on tensors.", bundle_.name, name, head_.task);
    std::span<const float> values = found->second.values<float>();
    if (const size_t width = TensorView(found->second).columns(); row) values = values.subspan(*row * width, width);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail("the output '{}' of {} holds NaN or infinity. Check its weights.", name, bundle_.name);
    return values;
  }

  EncodedText cut_to_fit(std::string_view first, std::optional<std::string_view> second) const {
    EncodedText text = tokenizer().encode_texts(first, second);
    if (std::ssize(text.ids) <= longest()) return text;
    warn(fmt::format("the text has {} tokens and {} takes {}, so part of it is left out", text.ids.size(), bundle_.name,
                     longest()));
    return tokenizer().encode_texts(first, second, longest());
  }

  std::vector<float> embedding(std::string_view text) {
    const bool is_first = outputs_.empty();
    const EncodedText tokens = cut_to_fit(text, std::nullopt);
    run_on(tokens);
    const bool is_pooled = outputs_.contains("sentence_embedding");
    output(is_pooled ? "sentence_embedding" : "last_hidden_state");
    if (!is_pooled && is_first)
      note(fmt::format("{} has no modules.json, so the embedding is the mean over the tokens", bundle_.name));
    return text_embedding(outputs_, std::ssize(tokens.ids));
  }

  // What the family's classifier reads: ViT's first token, or ResNet's mean over the image.
  std::vector<float> image_embedding() {
    run_on_image();
    output("last_hidden_state");
    const bool has_tokens = outputs_.at("last_hidden_state").shape().size() == 3;
    const std::span<const float> values = has_tokens ? output("last_hidden_state", 0) : output("pooler_output");
    return {values.begin(), values.end()};
  }

  std::vector<Finding> fillers() {
    const std::optional<TokenId> mask = tokenizer().mask();
    if (!mask) fail("the tokenizer of {} has no mask token. Name one in tokenizer_config.json.", bundle_.name);
    const LocatedTokens tokens = tokenizer().encode_located(*input_.text);
    if (!std::ranges::count(tokens.ids, *mask))
      fail<UsageError>("the text has no {} to fill. Put one where a word is missing, or choose another --task.",
                       trim_start(tokenizer().decode(std::array{*mask})));
    const EncodedText text = tokenizer().join(std::array{tokens.ids});
    run_on(text);
    std::vector<Finding> findings;
    for (size_t at = 0; at < tokens.ids.size(); ++at) {
      if (tokens.ids[at] != *mask) continue;
      std::vector<double> scores = softmax_scores(output("logits", text.last_text + at));
      scores.resize(std::min(std::ssize(scores), tokenizer().size()));
      for (const Finding& best : best_scores(scores, input_.top))
        findings.push_back(
            {.text = std::string(trim_start(tokenizer().decode(std::array{static_cast<TokenId>(best.id)}))),
             .score = best.score,
             .id = best.id,
             .start = static_cast<int64_t>(tokens.spans[at].start),
             .end = static_cast<int64_t>(tokens.spans[at].end)});
    }
    return findings;
  }

  /// The tokens from `start` to `end` of a long text lie from `first_row` on in the outputs.
  struct Stretch {
    size_t start, end, overlap, first_row;
  };

  // Runs the model on stretches of `ids` that overlap, each after any texts in `before`.
  void for_each_stretch(std::vector<std::vector<TokenId>> before, const std::vector<TokenId>& ids,
                        const std::function<void(const Stretch&)>& read) {
    constexpr int64_t kOverlap = 128;
    before.emplace_back();
    const int64_t taken = std::ssize(tokenizer().join(before).ids);
    const int64_t room = longest() - taken;
    if (room < std::min(std::ssize(ids), (longest() + 3) / 4))
      fail("{} takes {} tokens, and {} of those are needed beside the passage. Shorten the question.", bundle_.name,
           longest(), taken);
    const size_t overlap = std::clamp<int64_t>(room / 2, 0, kOverlap);
    Progress progress("Reading the text", ids.size());
    for (size_t start = 0, end = 0; end < ids.size(); start = end - overlap) {
      const size_t done = std::exchange(end, std::min(start + room, ids.size()));
      const std::span<const TokenId> part = std::span(ids).subspan(start, end - start);
      before.back().assign(part.begin(), part.end());
      const EncodedText text = tokenizer().join(before);
      run_on(text);
      read({start, end, done - start, text.last_text});
      progress.advance(end - done);
    }
  }

  std::vector<Finding> entities() {
    const LocatedTokens tokens = tokenizer().encode_located(*input_.text);
    std::vector<Finding> tags(tokens.ids.size());
    for_each_stretch({}, tokens.ids, [&](const Stretch& stretch) {
      // A token keeps the tag from the stretch in which it is further from the edge.
      for (size_t at = stretch.start + stretch.overlap / 2; at < stretch.end; ++at)
        tags[at] = best_labels(output("logits", stretch.first_row + at - stretch.start), head_, 1)[0];
    });
    return entities_of(tags, words_of_tokens(*input_.text, tokens.spans));
  }

  // The first token, which stands for no answer, shares in the chances.
  std::vector<double> chances(const std::string& name, const Stretch& stretch) const {
    const std::span<const float> all = output(name);
    if (all.size() < stretch.first_row + stretch.end - stretch.start)
      fail("the output '{}' of {} is shorter than its input. Run it on tensors.", name, bundle_.name);
    const std::span<const float> passage = all.subspan(stretch.first_row, stretch.end - stretch.start);
    std::vector<float> logits(passage.begin(), passage.end());
    logits.push_back(all[0]);
    return softmax_scores(logits);
  }

  std::vector<Finding> answers() {
    const LocatedTokens tokens = tokenizer().encode_located(*input_.text_pair);
    const std::vector<TextSpan> words = words_of_tokens(*input_.text_pair, tokens.spans);
    std::vector<Finding> findings;
    for_each_stretch({tokenizer().encode(*input_.text, false)}, tokens.ids, [&](const Stretch& stretch) {
      std::ranges::move(best_answers(chances("start_logits", stretch), chances("end_logits", stretch),
                                     std::span(words).subspan(stretch.start, stretch.end - stretch.start), input_.top),
                        std::back_inserter(findings));
    });
    keep_best_places(findings, input_.top);
    return findings;
  }

  const Engine& engine_;
  const Bundle& bundle_;
  const HeadFacts& head_;
  const TaskInput& input_;
  const RunNamed& run_;
  NamedTensors outputs_;
};

}  // namespace

TaskResult predict_with(const Engine& engine, const TaskInput& input, const RunNamed& run) {
  return Predictor(engine, input, run).predict();
}

NamedTensors with_usual_inputs(const Bundle& bundle, NamedTensors inputs) {
  const HeadFacts& head = bundle.facts.head;
  const auto ids = inputs.find("input_ids");
  if (head.task.empty() || ids == inputs.end()) return inputs;
  if (const int64_t length = TensorView(ids->second).columns(); head.positions > 0 && length > head.positions)
    fail("the input is too long: it has {} tokens and {} takes {}. Shorten it.", length, bundle.name, head.positions);
  for (const auto& [name, value] : {std::pair{"attention_mask", 1}, {"token_type_ids", 0}})
    if (std::ranges::count(bundle.graph.inputs(), name, &Value::name))
      inputs.emplace(name,
                     make_tensor(DType::i64, ids->second.shape(), std::vector<int64_t>(ids->second.size(), value)));
  return inputs;
}

}  // namespace planish
