#pragma once

#include "grammar/grammar.h"

// The parts of JSON's text.

namespace planish {

/// A space, or a line end and its indent, or nothing. It is bounded, or a weak model would never leave it.
Grammar::Language json_space(Grammar& grammar);

/// Inside a string: one of these ASCII characters or, if so asked, any character beyond ASCII.
Grammar::Language json_character(Grammar& grammar, const std::bitset<128>& ascii, bool takes_others);
Grammar::Language any_json_character(Grammar& grammar);

/// Inside a string: the texts in which a regular expression finds a match. Throws for what it cannot express.
Grammar::Language json_pattern(Grammar& grammar, std::string_view pattern);

struct NumberBound {
  double value;
  bool is_exclusive = false;
};
/// Every bound must hold. A number with bounds has no exponent, and at most 15 digits.
Grammar::Language json_number(Grammar& grammar, bool is_integer, const std::vector<NumberBound>& lower = {},
                              const std::vector<NumberBound>& upper = {});

}  // namespace planish
