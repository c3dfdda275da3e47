#include "text/sentence_piece.h"

#include <protozero/pbf_reader.hpp>

#include "base/error.h"
#include "text/vocabulary.h"

namespace planish {
namespace {

using protozero::pbf_wire_type;

SentencePieceModel::Entry read_sentence_piece(const protozero::pbf_reader& message) {
  constexpr uint32_t kText = 1, kScore = 2, kType = 3;
  constexpr int kControl = 3;
  SentencePieceModel::Entry piece;
  if (auto field = message; field.next(kText, pbf_wire_type::length_delimited)) piece.text = field.get_string();
  if (auto field = message; field.next(kScore, pbf_wire_type::fixed32)) piece.score = field.get_float();
  if (auto field = message; field.next(kType, pbf_wire_type::varint)) piece.is_control = field.get_enum() == kControl;
  return piece;
}

}  // namespace

SentencePieceModel SentencePieceModel::parse(std::string_view bytes, const std::string& file) try {
  constexpr uint32_t kPiece = 1, kTrainer = 2, kNormalizer = 3, kModelType = 3, kCharacterMap = 2;
  constexpr int kUnigram = 1;
  const protozero::pbf_reader message(bytes.data(), bytes.size());
  SentencePieceModel model;
  for (auto field = message; field.next(kPiece, pbf_wire_type::length_delimited);) {
    if (model.pieces.size() == kMaxTokenId) fail("{} has more than {} pieces. Check the file.", file, kMaxTokenId);
    model.pieces.push_back(read_sentence_piece(field.get_message()));
  }
  // These follow the pieces, so a file without them was cut short.
  auto trainer = message;
  auto normalizer = message;
  if (!trainer.next(kTrainer, pbf_wire_type::length_delimited) ||
      !normalizer.next(kNormalizer, pbf_wire_type::length_delimited))
    throw protozero::end_of_buffer_exception();
  if (auto field = trainer.get_message(); field.next(kModelType, pbf_wire_type::varint))
    model.is_unigram = field.get_enum() == kUnigram;
  if (auto field = normalizer.get_message(); field.next(kCharacterMap, pbf_wire_type::length_delimited))
    model.character_map = field.get_bytes();
  return model;
} catch (const protozero::exception&) {
  fail("{} is cut short, or is no SentencePiece model. Fetch it again.", file);
}

}  // namespace planish
