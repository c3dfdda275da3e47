#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"

namespace planish {

struct ScaleLevel {
  DType dtype = DType::f32;
  /// How many neighbours along the last axis share a scale; 0 for all of them.
  int64_t group = 0;

  int64_t count(int64_t columns) const { return group ? (columns + group - 1) / group : 1; }
  bool operator==(const ScaleLevel&) const = default;
};

/// The numbers that a value can take: each is a code times one scale from every level.
/// On a constant it also fixes the stored bytes; on an activation the scales are found as the model runs.
struct Encoding {
  enum class Codes : uint8_t { plain, f16, bf16, integer };

  Codes codes = Codes::plain;
  /// Integer codes run from -2^(bits-1) to 2^(bits-1) - 1.
  int bits = 0;
  std::vector<ScaleLevel> scales;

  static constexpr int64_t kWeightGroup = 32;
  static constexpr int64_t kActivationGroup = 256;

  /// A signed 8-bit scale for each 32 weights under one float for the row. The small scales being integers lets a
  /// kernel stay in integers for a whole activation group.
  static Encoding integer_weights(int bits) {
    return {Codes::integer, bits, {{DType::i8, kWeightGroup}, {DType::bf16, 0}}};
  }
  static Encoding int8_activations() { return {Codes::integer, 8, {{DType::f32, kActivationGroup}}}; }
  /// f32 as it is, or rounded to f16 or bf16.
  static Encoding floats(DType dtype);
  /// Reads what text() writes.
  static Encoding parse(std::string_view text);

  bool is_plain() const { return codes == Codes::plain; }
  bool is_integer() const { return codes == Codes::integer; }
  /// The inverse of floats().
  DType float_type() const {
    return codes == Codes::f16 ? DType::f16 : codes == Codes::bf16 ? DType::bf16 : DType::f32;
  }
  /// "f32", "bf16", "int4"
  std::string code_name() const;
  /// "int4/i8:32/bf16:0"
  std::string text() const;
  bool operator==(const Encoding&) const = default;
};

}  // namespace planish
