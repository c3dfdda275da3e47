#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/vptq_form.h"

namespace planish {

struct ScaleLevel {
  DType dtype = DType::f32;
  /// How many neighbours along the last axis share an entry; 0 for all of them.
  int64_t group = 0;

  int64_t count(int64_t columns) const { return group ? (columns + group - 1) / group : 1; }
  bool operator==(const ScaleLevel&) const = default;
};

/// The numbers that a value can take: each is (a code's number - zero point) * scale + offset, where each of the three
/// is the product of its levels, and is left out if it has none.
/// On a constant it also fixes the stored bytes; on an activation the scales are found as the model runs.
struct Encoding {
  enum class Codes : uint8_t {
    plain,
    f16,
    bf16,
    integer,  ///< from -2^(bits-1) to 2^(bits-1) - 1
    natural,  ///< from 0 to 2^bits - 1
    iq4,      ///< GGUF's table of 16 integers, which lie closer together near zero
    fp8,      ///< E4M3 without infinities
    overlap,  ///< integers that are sums of entries of codebooks; see OverlapCode
    vptq,     ///< elements of centroids that the tensor holds; see VptqForm
  };

  Codes codes = Codes::plain;
  int bits = 0;
  std::vector<ScaleLevel> scales;
  std::vector<ScaleLevel> zero_points;
  std::vector<ScaleLevel> offsets;
  /// Of an OverlapCode: its nibbles for each 8 numbers.
  int density = 0;
  VptqForm vptq;

  static constexpr int kNarrowestWeights = 2;
  static constexpr int64_t kWeightGroup = 32;
  static constexpr int64_t kActivationGroup = 256;

  /// A signed 8-bit scale for each 32 weights under one float for the row. The small scales being integers lets a
  /// kernel stay in integers for a whole activation group.
  static Encoding integer_weights(int bits) {
    return {Codes::integer, bits, {{DType::i8, kWeightGroup}, {DType::bf16, 0}}};
  }
  /// `density` / 2 bits a weight, under one scale for the row. It suits rows that look Gaussian.
  static Encoding codebook_weights(int density);
  static Encoding of_vptq(const VptqForm& form) { return {.codes = Codes::vptq, .vptq = form}; }
  /// int8 with one scale for as many weights as share one of the activations, so that nothing interrupts the dots.
  static Encoding byte_weights() { return int8_activations(); }
  /// An f16 scale for each 32 weights, as ONNX Runtime's MatMulNBits takes them.
  static Encoding weights_in_blocks(int bits) { return {Codes::integer, bits, {{DType::f16, kWeightGroup}}}; }
  /// Codes of 8 bits under one scale for the row.
  static Encoding rows_of(Codes codes) { return {codes, 8, {{DType::f32, 0}}}; }
  static Encoding int8_activations() { return {Codes::integer, 8, {{DType::f32, kActivationGroup}}}; }
  static Encoding int8_activations_by_group() { return {Codes::integer, 8, {{DType::f32, kWeightGroup}}}; }
  /// f32 as it is, or rounded to f16 or bf16.
  static Encoding floats(DType dtype);
  /// Reads what text() writes.
  static Encoding parse(std::string_view text);

  bool is_plain() const { return codes == Codes::plain; }
  bool is_integer() const { return codes == Codes::integer; }
  bool is_overlap() const { return codes == Codes::overlap; }
  bool is_vptq() const { return codes == Codes::vptq; }
  /// Whether the codes lie in packs of bits, under levels, rather than in a tensor of ordinary numbers.
  bool is_packed() const { return codes >= Codes::integer; }
  bool is_scaled_integers() const { return is_integer() && !scales.empty() && zero_points.empty() && offsets.empty(); }
  /// Whether it is integer_weights() or codebook_weights(), which are made for int8_activations().
  bool is_own() const { return is_overlap() || (bits >= kNarrowestWeights && *this == integer_weights(bits)); }
  /// The scales, the zero points and the offsets, in the order in which they are stored.
  std::vector<ScaleLevel> levels() const;
  /// What each of the 2^bits stored codes stands for. Not for VPTQ.
  std::span<const float> numbers() const;
  /// The inverse of floats().
  DType float_type() const {
    return codes == Codes::f16 ? DType::f16 : codes == Codes::bf16 ? DType::bf16 : DType::f32;
  }
  /// "f32", "bf16", "int4", "uint4", "iq4", "fp8", "vq2.5", "vptq3"
  std::string code_name() const;
  /// "int4/i8:32/bf16:0". A level of zero points follows "-", and one of offsets "+".
  std::string text() const;
  bool operator==(const Encoding&) const = default;
};

}  // namespace planish
