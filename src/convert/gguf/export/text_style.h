#pragma once

#include "convert/described_decoder.h"
#include "text/spec.h"

namespace planish {

/// Which of llama.cpp's tokenizers a tokenizer.json is.
struct GgufTextStyle {
  /// Of byte-level BPE: tokenizer.ggml.pre. Empty for SentencePiece.
  std::string word_splitting;
  bool adds_space_prefix = false;
};

/// Judges by what the steps do to a text, so that any way of writing them is recognized. Throws if none fits.
GgufTextStyle gguf_text_style(const DescribedDecoder& model, const TokenizerJson& tokenizer);

/// SentencePiece's scores that give the order of the merges, for `count` ids.
std::vector<float> scores_of_merges(const TokenizerJson& tokenizer, int64_t count);

}  // namespace planish
