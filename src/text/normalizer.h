#pragma once

#include <functional>
#include <string>
#include <vector>

#include "text/piece.h"
#include "text/spec.h"

namespace planish {

/// The "normalizer" of a tokenizer.json.
class Normalizer {
 public:
  explicit Normalizer(const Spec& spec);

  /// The result may point into `storage`.
  Piece apply(Piece piece, PieceStorage& storage) const;

 private:
  std::vector<std::function<Piece(Piece, PieceStorage&)>> steps_;
};

}  // namespace planish
