#include "convert/onnx/call.h"

namespace planish::onnx {
namespace {

Results translate_constant(Call& n) {
  if (n.sets("value")) return n.builder.constant(n.tensor("value"));
  if (n.sets("value_int")) return n.builder.integer(n.integer("value_int"));
  if (n.sets("value_ints")) return n.builder.integers(n.integers("value_ints"));
  require(n.sets("value_float") || n.sets("value_floats"), "planish lacks strings and sparse constants");
  const bool is_list = n.sets("value_floats");
  const std::vector<float> values = n.numbers(is_list ? "value_floats" : "value_float");
  return n.builder.constant(make_tensor(DType::f32, is_list ? Index{std::ssize(values)} : Index{}, values));
}

Term size_product(Term x, int64_t first, int64_t end) { return x.sizes().slice(0, first, end).reduce("Mul", {0}); }

Results translate_flatten(Call& n) {
  const int64_t axis = n.integer("axis", 1);
  require(axis >= -n[0].rank() && axis <= n[0].rank(), "the axis is out of range");
  return n[0].reshape_to({size_product(n[0], 0, axis), size_product(n[0], axis, INT64_MAX)});
}

Results translate_squeeze(Call& n) {
  if (const Term axes = n.list(1, "axes"); axes.value && axes.shape() != Shape{0}) return n[0].view(Squeeze{}, axes);
  require(fixed_shape(n[0].shape()).has_value(), "planish needs the axes where the shape is not fixed");
  Index ones;
  for (int64_t axis = 0; axis < n[0].rank(); ++axis)
    if (n[0].shape()[axis] == 1) ones.push_back(axis);
  return n[0].squeeze(ones);
}

Results translate_unsqueeze(Call& n) {
  const Term axes = n.list(1, "axes");
  return n[0].view(Unsqueeze{}, axes);
}

Results translate_transpose(Call& n) {
  Index reversed = axes_between(0, n[0].rank());
  std::ranges::reverse(reversed);
  return n[0].transpose(n.integers("perm", reversed));
}

Results translate_concat(Call& n) {
  Terms parts{n[0]};
  for (size_t input = 1; input < n.input_count(); ++input) parts.push_back(n[input]);
  return concat(parts, n.integer("axis"));
}

Results translate_split(Call& n) {
  const int64_t axis = n.integer("axis", 0);
  const auto count = static_cast<int64_t>(n.output_count());
  require(n.integer("num_outputs", count) == count, "num_outputs is not the number of outputs");
  const Term lengths = n.list(1, "split");
  Results parts;
  for (Term start = n.builder.integers({0}); std::ssize(parts) < count;) {
    const Term end = start + (lengths.value ? lengths.take(0, start.integers({std::ssize(parts)}))
                                            : (n[0].size(axis) + start.integer(count - 1)) / start.integer(count));
    parts.push_back(n[0].slice(axis, start, end));
    start = end;
  }
  return parts;
}

// Each axis gets a new one in front, along which it repeats.
Results translate_tile(Call& n) {
  const Term x = n[0];
  Index fronts;
  std::vector<Size> spread;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    fronts.push_back(2 * axis);
    spread.insert(spread.end(), {n.indices(1).take(0, x.integer(axis)), 1});
  }
  return x.unsqueeze(fronts).expand(x.list(spread)).view(ReshapeAs{}, x.sizes() * n.indices(1));
}

Results translate_depth_to_space(Call& n) {
  const Term x = n[0];
  const Term block = x.integers({n.integer("blocksize")});
  const Term channels = x.size(1) / block / block;
  const Term blocks =
      n.choice("mode", {"DCR", "CRD"})
          ? x.reshape_to({x.size(0), channels, block, block, x.size(2), x.size(3)}).transpose({0, 1, 4, 2, 5, 3})
          : x.reshape_to({x.size(0), block, block, channels, x.size(2), x.size(3)}).transpose({0, 3, 4, 1, 5, 2});
  return blocks.reshape_to({x.size(0), channels, x.size(2) * block, x.size(3) * block});
}

Results translate_space_to_depth(Call& n) {
  const Term x = n[0];
  const Term block = x.integers({n.integer("blocksize")});
  const Term height = x.size(2) / block;
  const Term width = x.size(3) / block;
  return x.reshape_to({x.size(0), x.size(1), height, block, width, block})
      .transpose(n.choice("mode", {"DCR", "CRD"}) ? Index{0, 1, 3, 5, 2, 4} : Index{0, 3, 5, 1, 2, 4})
      .reshape_to({x.size(0), x.size(1) * block * block, height, width});
}

}  // namespace

Term along_axis(Term vector, int64_t axis, int64_t rank) {
  return vector.unsqueeze(axes_between(1, rank - checked_axis(axis, rank)));
}

std::vector<Translator> shape_translators() {
  return {
      {"Constant", translate_constant},
      {"ConstantOfShape",
       [](Call& n) -> Results {
         return n.builder.constant(n.sets("value") ? n.tensor("value").reshaped({}) : Tensor(DType::f32, {}))
             .expand(n[0]);
       }},
      {"Shape",
       [](Call& n) -> Results { return n[0].sizes().slice(0, n.integer("start", 0), n.integer("end", INT64_MAX)); }},
      {"Size", [](Call& n) -> Results { return size_product(n[0], 0, INT64_MAX).reshape({}); }},
      {"Reshape",
       [](Call& n) -> Results { return n[0].view(ReshapeAs{.zero_keeps = n.integer("allowzero", 0) == 0}, n[1]); }},
      {"Flatten", translate_flatten},
      {"Squeeze", translate_squeeze},
      {"Unsqueeze", translate_unsqueeze},
      {"Expand", [](Call& n) -> Results { return n[0].expand(n[1]); }},
      {"Range",
       [](Call& n) -> Results {
         n.ignore({"stash_type"});
         return n[0].apply(Range{}, n[1], n[2]);
       }},
      {"Transpose", translate_transpose},
      {"Concat", translate_concat},
      {"Split", translate_split},
      {"Tile", translate_tile},
      {"DepthToSpace", translate_depth_to_space},
      {"SpaceToDepth", translate_space_to_depth},
  };
}

}  // namespace planish::onnx
