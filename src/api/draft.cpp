#include "api/draft.h"

#include "base/progress.h"
#include "compiler/paging.h"

namespace planish {
namespace {

// A larger draft cannot pay. Counting it as this large still uses it where it is nearly always right, as was asked.
constexpr double kCostliestDraft = 0.5;

Bundle load_draft(const std::string& name, RuntimeOptions runtime, const Engine& target) {
  if (!target.is_language_model())
    fail<UsageError>("a draft proposes tokens for a decoder-only language model, which {} is not. Leave out --draft.",
                     target.bundle().name);
  runtime.task.clear();
  runtime.base.clear();
  return load_to_run(name, runtime);
}

// Either may have tokens that the other lacks, and its own names for special ones, as a model's variants often do.
void require_same_tokens(const Engine& draft, const Engine& target) {
  const Tokenizer& ours = draft.tokenizer();
  const Tokenizer& theirs = target.tokenizer();
  if (draft.bundle().tokenizer.tokenizer_json == target.bundle().tokenizer.tokenizer_json) return;
  for (TokenId id = 0; id < std::min(ours.size(), theirs.size()); ++id) {
    const std::span<const TokenId> token(&id, 1);
    if (!ours.has_token(id) || !theirs.has_token(id) || ours.decode(token) == theirs.decode(token)) continue;
    if (ours.decode(token, true).empty() && theirs.decode(token, true).empty()) continue;
    fail("the draft {} has another tokenizer than {}: their token {} differs. Choose a draft from the same family.",
         draft.bundle().name, target.bundle().name, id);
  }
}

// A step's time goes to reading them.
double weight_bytes_of(const Engine& engine) {
  if (engine.bundle().onnx.is_interface) return static_cast<double>(engine.bundle().bytes);
  double bytes = 0;
  for (const Value* value : engine.bundle().graph.constants()) bytes += static_cast<double>(value->constant->bytes());
  return bytes;
}

}  // namespace

Draft::Draft(const std::string& name, const RuntimeOptions& runtime, Engine& target, int64_t context,
             comm::Group* ranks)
    : target_(target),
      engine_(load_draft(name, runtime, target), target.threads(), runtime),
      context_(std::min(context, engine_.bundle().facts.context)),
      cost_(weight_bytes_of(engine_) / weight_bytes_of(target)) {
  if (!engine_.is_language_model())
    fail<UsageError>("the draft {} is not a decoder-only language model. Choose a small model of the family of {}.",
                     engine_.bundle().name, target.bundle().name);
  require_same_tokens(engine_, target);
  // Beyond it, the keys and values so far would no longer hold.
  if (const int64_t boundary = length_boundary(engine_.bundle().graph)) context_ = std::min(context_, boundary);
  if (!ranks) return;
  // Their shares differ, but all must propose the same tokens.
  ranks->require_same("their draft", fmt::format("{} {}", engine_.bundle().bytes, context_), "Give all the same.");
  cost_ = ranks->share({make_tensor(DType::f64, {1}, std::vector{cost_})})[0].values<double>()[0];
}

DraftModel& Draft::model_for(int64_t tokens, uint64_t taken) {
  engine_.check_memory(pages_for(std::min(tokens, context_)), taken);
  if (model_) return *model_;
  if (cost_ > kCostliestDraft)
    warn(fmt::format("the draft {} is {:.0f}% of the size of {}, and will slow it down. A tenth is usual.",
                     engine_.bundle().name, 100 * cost_, target_.bundle().name));
  const int64_t vocabulary = std::min(target_.vocabulary(), target_.tokenizer().size());
  return model_.emplace(engine_.make_unchecked_decoder(pages_for(context_)), context_, vocabulary,
                        std::min(cost_, kCostliestDraft));
}

}  // namespace planish
