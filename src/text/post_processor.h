#pragma once

#include <vector>

#include "text/spec.h"

namespace planish {

/// The "post_processor" of a tokenizer.json: what it puts around one text or two.
class PostProcessor {
 public:
  explicit PostProcessor(const Spec& spec);

  /// Takes the ids of one text or of two. Throws if the file does not say how to join two.
  EncodedText join(std::span<const std::vector<TokenId>> texts) const;

 private:
  static constexpr int kNoText = -1;
  struct Item {
    int text;
    TokenId token = 0;  ///< if it is no text
    TokenId type = 0;
  };
  using Layout = std::vector<Item>;

  static Layout read_template(const Spec& step, const char* key);
  static bool holds(const Layout& layout, int texts);

  Spec spec_;
  Layout single_{{0}};
  Layout pair_{{0}, {1, 0, 1}};
};

}  // namespace planish
