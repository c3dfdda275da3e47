#include <set>

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "runtime/generator.h"
#include "runtime/paged_decoder.h"
#include "runtime/profile.h"
#include "support/graphs.h"

namespace planish {
namespace {

std::vector<TokenId> random_text(size_t length, int64_t vocabulary = kTinyVocabulary) {
  std::vector<TokenId> text(length);
  for (TokenId& token : text) token = static_cast<TokenId>(test_random()() % vocabulary);
  return text;
}

TEST(Ngrams, TheLongestMatchIsContinued) {
  NgramProposer ngrams;
  EXPECT_THAT(ngrams.propose(5, 0), testing::IsEmpty());
  ngrams.read(std::vector<TokenId>{1, 2, 3, 4, 5, 9, 3, 7, 1, 2, 3});
  EXPECT_THAT(ngrams.propose(3, 0), ElementsAre(4, 5, 9));
  ngrams.follow(8);
  EXPECT_THAT(ngrams.propose(3, 0), testing::IsEmpty());
}

TEST(Ngrams, ACycleIsContinuedPastTheEndOfTheText) {
  NgramProposer ngrams;
  ngrams.read(std::vector<TokenId>{1, 2, 1, 2, 1});
  EXPECT_THAT(ngrams.propose(5, 0), ElementsAre(2, 1, 2, 1, 2));
}

TEST(Ngrams, NoiseIsHardlyProposedAndAQuotationAtLength) {
  NgramProposer ngrams;
  const std::vector<TokenId> noise = random_text(2000, 12);
  size_t proposed = 0;
  for (const TokenId token : noise) {
    proposed += ngrams.propose(15, 0.35).size();
    ngrams.follow(token);
  }
  EXPECT_LT(proposed, noise.size() / 100);
  for (const TokenId token : std::span(noise).first(60)) ngrams.follow(token);
  EXPECT_THAT(ngrams.propose(15, 0.35), testing::ElementsAreArray(std::span(noise).subspan(60, 15)));
}

struct SpeculationTest : testing::Test {
  static constexpr int64_t kContext = 150;

  static Tokenizer letters() {
    std::string vocabulary;
    for (int id = 0; id < kTinyVocabulary; ++id)
      vocabulary += fmt::format(R"({}"{}{}": {})", id ? "," : "", static_cast<char>('a' + id % 25), id / 25, id);
    return Tokenizer({"letters", R"({"model": {"type": "BPE", "merges": [], "vocab": {)" + vocabulary + "}}}"});
  }

  // At a low cost nearly everything is proposed, so that much is rejected too.
  static std::unique_ptr<Decoder> decoder_for(std::shared_ptr<const Program> program) {
    return std::make_unique<PagedDecoder>(std::move(program), test_threads(), pages_for(kContext));
  }
  static Generator generator_for(std::shared_ptr<const Program> program, double row_cost = 0.02) {
    return {decoder_for(std::move(program)), letters(), kContext, {}, 0, row_cost};
  }

  std::shared_ptr<const Program> new_model() { return compile(paged_for_generation(tiny_language_model()), cpu); }

  CpuBackend cpu{test_threads()};
  std::shared_ptr<const Program> model = new_model();
};

TEST_F(SpeculationTest, ChangesNoTextWhateverTheSettingsAndTheDraft) {
  Generator plain = generator_for(model);
  Generator quick = generator_for(model);
  DraftModel same(decoder_for(model), kContext, kTinyVocabulary, 0.01);
  DraftModel short_sighted(decoder_for(model), 21, kTinyVocabulary - 5, 0.01);
  DraftModel other(decoder_for(new_model()), kContext, kTinyVocabulary, 0.01);
  const Generator::Constraint by_position = [](std::span<const TokenId> generated, std::span<float> logits) {
    logits[generated.size() % logits.size()] = -1e9;
  };
  int64_t accepted = 0;
  int64_t rejected = 0;
  std::set<StopReason> reasons;
  std::vector<TokenId> prompt;
  for (uint64_t round = 0; round < 48; ++round) {
    // It may share a prefix with the cache, in which rejected tokens were left.
    prompt.resize(std::min<size_t>(prompt.size(), test_random()() % 100));
    std::ranges::copy(random_text(1 + test_random()() % 30), std::back_inserter(prompt));
    GenerateOptions options{.max_tokens = static_cast<int64_t>(test_random()() % 120),
                            .sampling = {.temperature = round % 3 * 0.4,
                                         .top_k = round % 5 == 0 ? 3 : 0,
                                         .repetition_penalty = test_random()() % 2 ? 1 : 1.5,
                                         .seed = round}};
    if (round % 7 < 2) options.stop = {"c1"};
    const Generator::Constraint constrain = round % 5 == 1 ? by_position : nullptr;
    quick.use_draft(std::array<DraftModel*, 4>{nullptr, &same, &short_sighted, &other}[round % 4]);
    const Generation actual = quick.generate(prompt, true, options, constrain);
    options.speculate = false;
    const Generation expected = plain.generate(prompt, true, options, constrain);

    ASSERT_EQ(actual.ids, expected.ids) << "round " << round;
    ASSERT_EQ(actual.text, expected.text);
    ASSERT_EQ(actual.stop_reason, expected.stop_reason);
    ASSERT_EQ(expected.proposed_tokens, 0);
    accepted += actual.accepted_tokens;
    rejected += actual.proposed_tokens - actual.accepted_tokens;
    reasons.insert(actual.stop_reason);
    prompt.insert(prompt.end(), actual.ids.begin(), actual.ids.end());
  }
  EXPECT_GT(std::min(accepted, rejected), 200);
  EXPECT_THAT(reasons, ElementsAre(StopReason::stop_string, StopReason::max_tokens, StopReason::context_full));
}

int64_t steps_in(const Profile& profile) {
  return std::ranges::count(profile.calls(), profile.calls().back().label, &OperatorCall::label) /
         2;  // the tied table labels the first launch of a step and the last
}

TEST_F(SpeculationTest, EachAcceptedTokenSavesAStep) {
  Generator generator = generator_for(model, 0.35);
  DraftModel same(decoder_for(model), kContext, kTinyVocabulary, 0.1);
  generator.use_draft(&same);
  Profile profile({});
  generator.decoder().profile_into(&profile);
  const Generation result =
      generator.generate({1, 2, 3}, true, {.max_tokens = 140, .sampling = {.temperature = 0, .repetition_penalty = 3}});
  EXPECT_EQ(steps_in(profile), 140 - result.accepted_tokens);
  EXPECT_LT(steps_in(profile), 140 / 3);
}

TEST_F(SpeculationTest, ADraftThatIsWrongIsRarelyRunUntilItIsRightAgain) {
  DraftModel draft(decoder_for(model), kContext, kTinyVocabulary, 0.1);
  DraftModel oracle(decoder_for(model), kContext, kTinyVocabulary, 0.1);
  Profile profile({});
  draft.decoder().profile_into(&profile);
  std::vector<TokenId> text{1};
  DraftProposer proposer(draft, text, 1);
  const auto write = [&](int count, TokenId offset) {
    size_t proposed = 0;
    for (int step = 0; step < count; ++step) {
      proposed = proposer.propose(3, 0.35).size();
      proposer.follow(text.emplace_back((oracle.guess(text, 1).token + offset) % kTinyVocabulary));
    }
    return proposed;
  };
  EXPECT_EQ(write(300, 1), 0);
  EXPECT_LT(steps_in(profile), 20);
  EXPECT_EQ(write(150, 0), 3);
}

}  // namespace
}  // namespace planish
