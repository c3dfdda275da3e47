#include "text/piece.h"

#include "text/unicode.h"

namespace planish {

Piece PieceStorage::rewritten(Piece piece, const TextRewrite& rewrite) {
  std::string text = rewrite(piece.text);
  std::vector<TextSpan> origins;
  for (std::string_view rest = piece.text; piece.origins && !rest.empty();) {
    const size_t start = piece.text.size() - rest.size();
    const std::string_view cluster = take_first_cluster(rest);
    const TextSpan origin = piece.slice(start, start + cluster.size()).origin();
    origins.resize(rest.empty() ? text.size() : origins.size() + rewrite(cluster).size(), origin);
  }
  return hold(piece, std::move(text), std::move(origins));
}

Piece PieceStorage::prefixed(Piece piece, std::string_view prefix) {
  std::vector<TextSpan> origins;
  if (piece.origins) {
    origins.assign(prefix.size(), {piece.origins[0].start, piece.origins[0].start});
    origins.insert(origins.end(), piece.origins, piece.origins + piece.text.size());
  }
  return hold(piece, std::string(prefix).append(piece.text), std::move(origins));
}

Piece PieceStorage::hold(Piece piece, std::string text, std::vector<TextSpan> origins) {
  text_ = std::move(text);
  origins_ = std::move(origins);
  return {text_, piece.starts_input, piece.origins ? origins_.data() : nullptr};
}

}  // namespace planish
