#pragma once

#include "models/quantized/foreign_matrix.h"

namespace planish {

/// The tensors of one quantized module, which leave the checkpoint as they are taken.
class QuantizedModule {
 public:
  /// Those that have a tensor of that name.
  static std::vector<QuantizedModule> all_with(Checkpoint& checkpoint, const std::string& tensor);

  /// As the file has it.
  const std::string& name() const { return name_; }
  bool has(const std::string& tensor) const { return checkpoint_->has(key_ + "." + tensor); }
  bool has(const std::string& tensor, DType dtype) const;
  /// It must have one of the types, and the shape, in which -1 is any length but 0. An empty shape is any shape.
  Tensor take(const std::string& tensor, const std::vector<DType>& types, const std::vector<int64_t>& shape = {});
  Tensor take_scales(const std::string& tensor, const std::vector<int64_t>& shape = {});
  void discard(const std::string& tensor) { checkpoint_->remove(key_ + "." + tensor); }

  /// A tensor with an entry for each block of a matrix, whose rows lie one after the other. 0 stands for a whole side.
  ForeignLevel by_blocks(const Tensor& values, int64_t rows, int64_t columns, int64_t block_rows,
                         int64_t block_columns) const;
  /// From each column's group, the order that makes the groups runs of `group` columns. Empty if they are already.
  std::vector<int64_t> column_order(const Tensor& groups, int64_t group) const;

  void put_weight(const ForeignMatrix& matrix) { put_weight(constant_of(matrix), matrix.input); }
  void put_weight(Constant weight, const LinearInput& input = {});
  [[noreturn]] void refuse(std::string_view why) const;

 private:
  QuantizedModule(Checkpoint& checkpoint, std::string key, std::string name)
      : checkpoint_(&checkpoint), key_(std::move(key)), name_(std::move(name)) {}

  Checkpoint* checkpoint_;
  std::string key_;
  std::string name_;
};

}  // namespace planish
