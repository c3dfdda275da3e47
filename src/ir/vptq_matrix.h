#pragma once

#include "ir/encoded_tensor.h"
#include "ir/vptq_fields.h"

namespace planish {

/// Reads an EncodedTensor that has a VptqForm. Its parts are the tensors of a packed VPTQ checkpoint.
class VptqMatrix {
 public:
  /// One that the form leaves out is empty.
  enum Part : uint8_t {
    kIndices,         ///< A stream for each group and row of vectors. A field is main | residual << bits.
    kCentroids,       ///< By group.
    kResiduals,       ///< By group.
    kOutlierIndices,  ///< By row of vectors.
    kOutlierCentroids,
    kOrder,   ///< The column at each stored place.
    kScales,  ///< By column, as are the offsets.
    kOffsets,
    kParts
  };
  /// In a checkpoint's module.
  static constexpr std::array<const char*, kParts> kNames{
      "indices", "centroids.weight", "res_centroids.weight", "outlier_indices", "outlier_centroids.weight",
      "perm",    "weight_scale",     "weight_bias"};
  /// The order holds 16 bits.
  static constexpr int64_t kMostPermuted = 1 << 16;

  /// Throws unless the form suits a matrix of that shape.
  static std::vector<PartType> part_types(const std::vector<int64_t>& shape, const VptqForm& form);

  explicit VptqMatrix(const EncodedTensor& tensor) : form(tensor.encoding().vptq), tensor_(tensor) {}

  const Tensor& part(Part which) const { return tensor_.parts()[which]; }
  int64_t group_size() const { return (tensor_.columns() - form.outliers) / form.groups; }
  int64_t column_at(int64_t place) const { return form.permutes ? part(kOrder).values<uint16_t>()[place] : place; }
  uint32_t* stream(int64_t group, int64_t vector_row) const;
  /// Never beyond the codebook, whatever the file holds.
  uint32_t outlier_index(int64_t vector_row, int64_t place) const;

  /// Whether the order names each column once, as all that reads the matrix assumes.
  bool has_sound_order() const;
  void decode_row(int64_t row, float* out) const;
  /// Null unless the first row starts a vector.
  Constant row_range(int64_t first, int64_t count) const;

  const VptqForm& form;

 private:
  const EncodedTensor& tensor_;
};

}  // namespace planish
