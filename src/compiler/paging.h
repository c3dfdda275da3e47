#pragma once

#include "compiler/partition.h"

namespace planish {

/// The inputs of a paged graph, in order. The pages of each attention node follow, and then any encoder's results.
enum PagedInput {
  kPagedTokens,      ///< [1, tokens]: the tokens of any number of sequences, in one list
  kPagedPositions,   ///< [1, tokens]: the place of each in its sequence
  kPagedSequences,   ///< [1, tokens]: its row in the block table
  kPagedLengths,     ///< [1, tokens]: the length that its sequence is known to reach
  kPagedBlockTable,  ///< [sequences, blocks]
  kPagedWantedRows,  ///< [rows]: the tokens to give logits for
  kPagedFirstPages,
};

/// Whether the graph maps i64 tokens [batch, length] to f32 logits [batch, length, vocabulary].
bool is_language_model(const Graph& graph);

/// Whether its last input is `decoder_input_ids`, and its first output is their logits.
bool is_encoder_decoder(const Graph& graph);

/// The part of an encoder-decoder that needs no decoder tokens. It gives what the paged graph takes after its pages.
Graph encoder_for_generation(const Graph& model);

/// The rest of it, or a whole language model: it takes tokens, kWantedRows and any encoder's results, and gives the
/// logits of those rows.
Graph decoder_for_generation(const Graph& model);

/// The limit of its Exceeds nodes, or 0.
int64_t length_boundary(const Graph& model);

/// An encoder's results go to a device once, and logits leave it only if they are wanted.
inline constexpr Residence kPagedResidence{.first_kept_input = kPagedFirstPages, .keeps_outputs = true};

inline constexpr std::string_view kPagesPrefix = "pages.";

/// Rewrites a language model, or the decoder of an encoder-decoder, to keep its attention state in pages, and to
/// compute logits only for the wanted rows.
Graph paged_for_generation(const Graph& model);

}  // namespace planish
