#include "runtime/draft_proposer.h"

#include <algorithm>
#include <cmath>

#include "runtime/sampler.h"

namespace planish {
namespace {

constexpr int64_t kLongestDraftRest = 63;

}  // namespace

DraftModel::DraftModel(std::unique_ptr<Decoder> decoder, int64_t context, int64_t vocabulary, double cost)
    : decoder_(std::move(decoder)),
      context_(context),
      vocabulary_(std::min(vocabulary, decoder_->vocabulary())),
      cost_(cost) {}

DraftModel::Guess DraftModel::guess(std::span<const TokenId> text, double repetition_penalty) {
  // The window moves half a context at a time, since each move means reading it again.
  const int64_t stride = ceil_div(context_, 2);
  window_.assign(text.begin() + round_up(std::max<int64_t>(std::ssize(text) - context_, 0), stride), text.end());
  // Any token may stand in for one that the draft has no row for.
  std::ranges::replace_if(window_, [rows = decoder_->vocabulary()](TokenId token) { return token >= rows; }, 0);
  const int64_t shared = std::ranges::mismatch(window_, sequence_.tokens).in1 - window_.begin();
  decoder_->truncate(sequence_, std::min(shared, std::ssize(window_) - 1));
  const Logits logits = decoder_->feed(sequence_, std::span(window_).subspan(sequence_.length()));
  penalize_repeats(logits[0], window_, repetition_penalty, scores_);

  TokenId token = 0;
  float best = -INFINITY;
  float second = -INFINITY;
  for (TokenId id = 0; id < vocabulary_; ++id) {
    if (scores_[id] > best) {
      second = std::exchange(best, scores_[id]);
      token = id;
    } else if (scores_[id] > second) {
      second = scores_[id];
    }
  }
  return {token, best - second};
}

DraftProposer::DraftProposer(DraftModel& model, std::span<const TokenId> prompt, double repetition_penalty)
    : model_(model), repetition_penalty_(repetition_penalty), text_(prompt.begin(), prompt.end()) {}

GuessOdds& DraftProposer::odds_of(const DraftModel::Guess& guess) {
  constexpr std::array kLeastLeadOfKind{0.5F, 1.0F, 2.0F, 4.0F};
  return odds_by_lead_[std::ranges::count_if(kLeastLeadOfKind, [&](float least) { return guess.lead >= least; })];
}

void DraftProposer::follow(TokenId token) {
  text_.push_back(token);
  if (unscored_.empty()) return;
  const bool was_right = unscored_.front().token == token;
  overall_.record(was_right);
  odds_of(unscored_.front()).record(was_right);
  unscored_.pop_front();
  if (was_right) return;
  unscored_.clear();
  rest_ = std::min(2 * rest_ + 1, kLongestDraftRest);
  next_try_ = std::ssize(text_) + rest_;
}

std::vector<TokenId> DraftProposer::propose(int64_t most, double least_chance) {
  unscored_.clear();
  const auto pays = [&](double chance) { return chance * overall_.chance() > least_chance + model_.cost(); };
  if (pays(1))
    rest_ = 0;
  else if (std::ssize(text_) < next_try_)
    return {};
  std::vector<TokenId> tokens;
  for (double chance = 1; std::ssize(tokens) < most && (tokens.empty() || pays(chance));) {
    const DraftModel::Guess& guess = unscored_.emplace_back(model_.guess(text_, repetition_penalty_));
    chance *= odds_of(guess).chance();
    if (chance <= least_chance) break;
    tokens.push_back(guess.token);
    text_.push_back(guess.token);
  }
  text_.resize(text_.size() - tokens.size());
  return tokens;
}

}  // namespace planish
