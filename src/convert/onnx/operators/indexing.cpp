#include "convert/onnx/call.h"
#include "ops/scattering.h"
#include "ops/selection.h"

namespace planish::onnx {
namespace {

Results translate_slice(Call& n) {
  const Term starts = n.list(1, "starts");
  const Term axes = n.list(3, "axes");
  require(starts.value != nullptr, "the starts are missing");
  return starts.with(starts.graph->add(Slice{}, {n[0].value, starts.value, n.list(2, "ends").value,
                                                 (axes.value ? axes : starts.size(0).count_up()).value,
                                                 (n.has(4) ? n.indices(4) : filled_like(starts, 1)).value}));
}

// From amounts for the listed axes to amounts for all.
Term amounts_for_all_axes(Term amounts, Term axes, int64_t rank) {
  const Term places = (axes < 0).choose(axes + axes.integer(rank), axes);
  return axes.integers(Index(2 * rank))
      .apply(ScatterElements{}, concat({places, places + axes.integer(rank)}, 0), amounts);
}

Results translate_pad(Call& n) {
  const Term x = n[0];
  const Term amounts = n.has(3) ? amounts_for_all_axes(n.indices(1), n.indices(3), x.rank()) : n.list(1, "pads");
  return x.apply(Pad{n.text("mode", "constant")}, amounts, n.has(2) ? n[2] : x.scalar(n.number("value", 0)));
}

Results translate_center_crop_pad(Call& n) {
  const Term x = n[0];
  const Term axes = x.integers(n.integers("axes", axes_between(0, x.rank())));
  const Term growth = n.indices(1) - x.sizes().take(0, axes);
  const Term before = growth / 2;
  return x.apply(Pad{}, amounts_for_all_axes(concat({before, growth - before}, 0), axes, x.rank()), x.scalar(0));
}

std::string scatter_function(Call& n) {
  constexpr std::array kFunctions{"", "Add", "Mul", "Max", "Min"};
  return kFunctions.at(n.choice("reduction", {"none", "add", "mul", "max", "min"}));
}

Results translate_compress(Call& n) {
  const Term kept = n[1].apply(NonZero{}).squeeze({0});
  return n.sets("axis") ? n[0].take(n.integer("axis"), kept) : n[0].reshape_to({-1}).take(0, kept);
}

Results translate_one_hot(Call& n) {
  const Term depth = n.indices(1).reshape_to({});
  const Term indices = (n.indices(0) < 0).choose(n.indices(0) + depth, n.indices(0));
  const int64_t axis = n.integer("axis", -1);
  const Term is_hot = indices.unsqueeze({axis}).call("Equal", along_axis(depth.count_up(), axis, indices.rank() + 1));
  return n[2].take(0, is_hot.cast(DType::i64));
}

// For each element of the last two axes, its column minus its row.
Term diagonal_numbers(Term x) { return x.size(-1).count_up() - x.size(-2).count_up().unsqueeze({1}); }

Results translate_trilu(Call& n) {
  const Term diagonals = diagonal_numbers(n[0]);
  const Term limit = n.has(1) ? n.indices(1).reshape_to({}) : diagonals.integer(0);
  return (n.integer("upper", 1) ? limit <= diagonals : diagonals <= limit).choose(n[0], n[0].scalar(0));
}

Results translate_eye_like(Call& n) {
  const DType dtype = n.sets("dtype") ? dtype_of(n.integer("dtype")) : n[0].dtype();
  return diagonal_numbers(n[0]).call("Equal", n.builder.integer(n.integer("k", 0))).cast(dtype);
}

Results translate_reverse_sequence(Call& n) {
  const Term x = n[0];
  const int64_t time_axis = n.integer("time_axis", 0);
  const Term times = along_axis(x.size(time_axis).count_up(), time_axis, x.rank());
  const Term lengths = along_axis(n.indices(1), n.integer("batch_axis", 1), x.rank());
  return x.apply(GatherElements{time_axis}, (times < lengths).choose(lengths - times - 1, times).expand(x.sizes()));
}

Results translate_tensor_scatter(Call& n) {
  const int64_t axis = n.integer("axis", -2);
  Term places = along_axis(n[1].size(axis).count_up(), axis, n[1].rank());
  if (n.has(2)) places = places + along_axis(n.indices(2), 0, n[1].rank());
  if (n.choice("mode", {"linear", "circular"})) places = places.call("Mod", n[0].size(axis));
  return n[0].apply(ScatterElements{axis}, places.expand(n[1].sizes()), n[1]);
}

Results translate_non_max_suppression(Call& n) {
  Term boxes = n[0];
  if (n.integer("center_point_box", 0))
    boxes = concat({boxes.columns(0, 2) - boxes.columns(2, 4) / 2, boxes.columns(0, 2) + boxes.columns(2, 4) / 2}, -1);
  const auto limit = [&](size_t input, double fallback) {
    return (n.has(input) ? n[input] : boxes.scalar(fallback)).value;
  };
  return boxes.with(
      boxes.graph->add(NonMaxSuppression{}, {boxes.value, n[1].value, limit(2, 0), limit(3, 0), limit(4, -INFINITY)}));
}

}  // namespace

std::vector<Translator> indexing_translators() {
  return {
      {"Slice", translate_slice},
      {"Pad", translate_pad},
      {"CenterCropPad", translate_center_crop_pad},
      {"Gather", [](Call& n) -> Results { return n[0].take(n.integer("axis", 0), n.indices(1)); }},
      {"GatherElements",
       [](Call& n) -> Results { return n[0].apply(GatherElements{n.integer("axis", 0)}, n.indices(1)); }},
      {"GatherND", [](Call& n) -> Results { return n[0].apply(GatherND{n.integer("batch_dims", 0)}, n.indices(1)); }},
      {"Scatter ScatterElements",
       [](Call& n) -> Results {
         return n[0].apply(ScatterElements{n.integer("axis", 0), scatter_function(n)}, n.indices(1), n[2]);
       }},
      {"ScatterND", [](Call& n) -> Results { return n[0].apply(ScatterND{scatter_function(n)}, n.indices(1), n[2]); }},
      {"TensorScatter", translate_tensor_scatter},
      {"NonZero", [](Call& n) -> Results { return n[0].apply(NonZero{}); }},
      {"Compress", translate_compress},
      {"OneHot", translate_one_hot},
      {"Trilu", translate_trilu},
      {"EyeLike", translate_eye_like},
      {"ReverseSequence", translate_reverse_sequence},
      {"NonMaxSuppression", translate_non_max_suppression},
  };
}

}  // namespace planish::onnx
