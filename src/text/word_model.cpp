#include "text/word_model.h"

#include <utility>

#include "text/bpe.h"
#include "text/unigram.h"
#include "text/word_piece.h"

namespace planish {
namespace {

// Older files have no "type"; their fields tell.
std::string word_model_type(const Spec& model) {
  if (model.has("type")) return model.type();
  if (model.has("merges")) return "BPE";
  if (model["vocab"].is_list()) return "Unigram";
  return model.has("continuing_subword_prefix") ? "WordPiece" : "WordLevel";
}

}  // namespace

std::unique_ptr<const WordModel> make_word_model(TokenizerJson& file) {
  const Spec model = file.root["model"];
  if (model.is_null()) model.reject("is missing");
  const std::string type = word_model_type(model);
  if (type == "BPE") return std::make_unique<Bpe>(model, std::move(file.vocabulary), std::exchange(file.merges, {}));
  if (type == "WordPiece") return std::make_unique<WordPiece>(model, std::move(file.vocabulary));
  if (type == "Unigram") return std::make_unique<Unigram>(model, std::move(file.vocabulary), std::move(file.scores));
  model.unsupported(type);
}

}  // namespace planish
