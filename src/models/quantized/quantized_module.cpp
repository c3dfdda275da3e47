#include "models/quantized/quantized_module.h"

#include <numeric>

#include "base/error.h"

namespace planish {

std::vector<QuantizedModule> QuantizedModule::all_with(Checkpoint& checkpoint, const std::string& tensor) {
  const auto module_of = [&](const std::string& name) { return name.substr(0, name.size() - tensor.size() - 1); };
  std::vector<QuantizedModule> modules;
  for (const auto& [key, weight] : checkpoint.weights())
    if (key.ends_with("." + tensor)) modules.push_back({checkpoint, module_of(key), module_of(weight.name)});
  return modules;
}

void QuantizedModule::refuse(std::string_view why) const {
  fail("{}: the quantized module {} {}. Check that the config belongs to these weights, or use the float model.",
       checkpoint_->origin(), name_, why);
}

bool QuantizedModule::has(const std::string& tensor, DType dtype) const {
  return has(tensor) && checkpoint_->weights().at(key_ + "." + tensor).data->codes().dtype() == dtype;
}

Tensor QuantizedModule::take(const std::string& tensor, const std::vector<DType>& types,
                             const std::vector<int64_t>& shape) {
  if (!has(tensor)) refuse("lacks the tensor " + tensor);
  const Constant found = checkpoint_->remove(key_ + "." + tensor);
  const Tensor& values = found->codes();
  if (found->encoding().is_packed() || !std::ranges::count(types, values.dtype()))
    refuse(fmt::format("has its {} in {} instead of {}", tensor, name_of(values.dtype()), name_of(types[0])));
  const auto fits = [](int64_t length, int64_t wanted) { return length == wanted || wanted < 0; };
  if (values.size() == 0 || (!shape.empty() && !std::ranges::equal(values.shape(), shape, fits)))
    refuse(
        fmt::format("has its {} in the shape {} instead of {}", tensor, shape_text(values.shape()), shape_text(shape)));
  return values;
}

Tensor QuantizedModule::take_scales(const std::string& tensor, const std::vector<int64_t>& shape) {
  const Tensor scales = take(tensor, {DType::f16, DType::bf16, DType::f32, DType::f8e8m0}, shape);
  return is_narrow(scales.dtype()) ? converted(scales, DType::f32) : scales;
}

ForeignLevel QuantizedModule::by_blocks(const Tensor& values, int64_t rows, int64_t columns, int64_t block_rows,
                                        int64_t block_columns) const {
  const int64_t rows_per_entry = block_rows ? block_rows : rows;
  const std::vector<int64_t> grid{ceil_div(rows, rows_per_entry), ScaleLevel{.group = block_columns}.count(columns)};
  if (values.shape() != grid && (grid[1] != 1 || values.size() != grid[0]))
    refuse(fmt::format("has scales or zero points in the shape {} instead of {}", shape_text(values.shape()),
                       shape_text(grid)));
  return {values, block_columns, grid[1], 1, rows_per_entry};
}

std::vector<int64_t> QuantizedModule::column_order(const Tensor& groups, int64_t group) const {
  const Tensor wide = converted(groups, DType::i64);
  const std::span<const int64_t> group_of = wide.values<int64_t>();
  std::vector<int64_t> order(group_of.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int64_t column) { return group_of[column]; });
  for (int64_t place = 0; const int64_t column : order)
    if (group_of[column] != (group ? place++ / group : 0))
      refuse(fmt::format("has a g_idx that does not put {} inputs in each group", group ? group : wide.size()));
  return std::ranges::is_sorted(order) ? std::vector<int64_t>{} : order;
}

void QuantizedModule::put_weight(Constant weight, const LinearInput& input) {
  checkpoint_->add(key_ + ".weight", {name_ + ".weight", std::move(weight), input});
}

}  // namespace planish
