#pragma once

#include "report/results.h"

// What the scores say about a case.

namespace planish::report {

/// Null if the case has none.
const Score* score_of(const Case& each, size_t measure);
/// How much better `a` is; negative if it is worse.
double lead(const ScoreKind& kind, const Score& a, const Score& b);
/// Whether their error bars overlap.
bool are_level(const Score& a, const Score& b);

/// Scores the references against themselves, and sets each case's quality. A worse judgement from before stands.
void judge_quality(Results& results);
/// Drops a measure that only references have, or that eval has given for all the same cases.
void drop_redundant_scores(Results& results);
/// The measure that most cases have, and of those the one that says most.
std::optional<size_t> main_measure(const Results& results, const Setup& setup);

}  // namespace planish::report
