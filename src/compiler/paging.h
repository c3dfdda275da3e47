#pragma once

#include "ir/graph.h"

namespace planish {

/// The inputs of a paged graph, in order. The pages of each attention node follow.
enum PagedInput {
  kPagedTokens,      ///< [1, tokens]: the tokens of any number of sequences, in one list
  kPagedPositions,   ///< [1, tokens]: the place of each in its sequence
  kPagedSequences,   ///< [1, tokens]: its row in the block table
  kPagedBlockTable,  ///< [sequences, blocks]
  kPagedWantedRows,  ///< [rows]: the tokens to give logits for
  kPagedFirstPages,
};

/// Whether the graph maps i64 tokens [batch, length] to f32 logits [batch, length, vocabulary].
bool is_language_model(const Graph& graph);

/// Rewrites a language model to keep its attention state in pages, and to compute logits only for the wanted rows.
Graph paged_for_generation(const Graph& model);

}  // namespace planish
