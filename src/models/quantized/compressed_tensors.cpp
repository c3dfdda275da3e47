// compressed-tensors: groups of settings that target modules by name or class. Weights are streams along the rows of
// `weight_packed`, or bytes in `weight`.

#include <numeric>

#include "base/error.h"
#include "models/quantized/quantized.h"
#include "models/quantized/quantized_module.h"
#include "text/pattern.h"

namespace planish {
namespace {

// How one group rounds its weights or its activations. 0 stands for a whole side of the matrix.
struct RoundingRule {
  bool is_float;
  int bits;
  bool is_symmetric;
  bool is_dynamic;
  int64_t block_rows = 0;
  int64_t block_columns = 0;
};

struct RoundingScheme {
  RoundingRule weights;
  std::optional<RoundingRule> inputs;
};

RoundingRule read_rule(const Config& rule, const std::vector<std::string>& strategies) {
  RoundingRule read{one_of(rule, "type", {"int", "float"}) == "float", static_cast<int>(rule.size("num_bits", 8)),
                    rule.flag("symmetric", true), rule.flag("dynamic", false)};
  if (read.is_float ? read.bits != 8 : read.bits > 8)
    rule.refuse("num_bits", "planish reads integers of up to 8 bits, and floats of 8. Use the float model");
  if (read.is_float && !read.is_symmetric) rule.refuse("symmetric", "planish reads floats without zero points only");
  // A narrow type for the scales marks the MX formats, whose scales are found in another way.
  one_of(rule, "scale_dtype", {"torch.float32", "torch.float16", "torch.bfloat16"});

  const int64_t group = rule.size("group_size", 0, -1);
  const std::string implied = group > 0 ? "group" : group < 0 ? "channel" : "tensor";
  const std::string strategy = rule.has("strategy") ? one_of(rule, "strategy", strategies) : implied;
  if (!std::ranges::count(strategies, strategy)) rule.refuse("strategy", "planish needs it to be named here");
  if (strategy != "tensor") read.block_rows = 1;
  if (strategy == "group") read.block_columns = rule.size("group_size");
  if (strategy == "block") std::tie(read.block_rows, read.block_columns) = block_size(rule, "block_structure");
  return read;
}

void require_known_layout(const Config& settings) {
  one_of(settings, "format",
         {"pack-quantized", "int-quantized", "float-quantized", "naive-quantized", "mixed-precision"});
}

RoundingScheme read_scheme(const Config& group) {
  require_known_layout(group);
  if (!group.has("weights")) group.refuse("weights", "planish rounds activations only in front of quantized weights");
  if (group.has("output_activations"))
    group.refuse("output_activations", "planish does not round the outputs of layers. Use a checkpoint without that");
  RoundingScheme scheme{read_rule(group.section("weights"), {"tensor", "channel", "group", "block"})};
  if (!group.has("input_activations")) return scheme;
  const Config inputs = group.section("input_activations");
  // One dynamic scale for a whole batch would make each result depend on its neighbours.
  scheme.inputs = read_rule(inputs, inputs.flag("dynamic", false) ? std::vector<std::string>{"token", "group"}
                                                                  : std::vector<std::string>{"tensor"});
  if (scheme.inputs->bits < 2) inputs.refuse("num_bits", "activations need at least 2 bits");
  return scheme;
}

// A module's name, its class, or "re:" and a pattern for the start of its name.
class ModuleTarget {
 public:
  ModuleTarget(const Config& settings, const std::string& key, std::string text) : text_(std::move(text)) {
    try {
      if (text_.starts_with("re:")) pattern_ = Regex::regex("\\A(?:" + text_.substr(3) + ")");
    } catch (const Error& error) {
      settings.refuse(key, fmt::format("planish cannot read one of its patterns ({})", error.what()));
    }
  }

  /// The library prefers names to patterns, those to classes, and among equals the first in the alphabet.
  auto rank() const { return std::pair{is_class() ? 2 : pattern_ ? 1 : 0, text_}; }

  bool fits(const std::string& module) const {
    if (is_class()) {
      const std::string last = module.substr(module.rfind('.') + 1);
      const bool is_table = last.starts_with("embed_") || last.ends_with("_embeddings") || last == "wte" ||
                            last == "wpe" || last == "shared";
      return is_table == (text_ == "Embedding");
    }
    bool found = module == text_;
    if (pattern_) pattern_->for_each_match(module, [&](size_t, size_t) { found = true; });
    return found;
  }

 private:
  bool is_class() const { return text_ == "Linear" || text_ == "Embedding"; }

  std::string text_;
  std::optional<Regex> pattern_;
};

// Zero points are packed down the columns, raised like the codes.
Tensor unpacked_zero_points(const Tensor& words, int bits, int64_t rows) {
  const int64_t count = words.shape()[1];
  std::vector<int64_t> columns(count);
  std::iota(columns.begin(), columns.end(), 0);
  Tensor zeros(DType::i8, {count, rows});
  unpack_column_streams(words, bits, rows, columns, zeros.values<uint8_t>().data(), rows);
  for (uint8_t& zero : zeros.values<uint8_t>()) zero -= 1 << (bits - 1);
  return zeros;
}

ForeignMatrix streamed_matrix(QuantizedModule& module, int bits) {
  const Tensor shape = converted(module.take("weight_shape", {DType::i64, DType::i32}, {2}), DType::i64);
  const int64_t rows = shape.values<int64_t>()[0];
  const int64_t columns = shape.values<int64_t>()[1];
  if (rows < 1 || columns < 1 || columns > INT32_MAX) module.refuse("has an impossible weight_shape");
  const int64_t row_words = stream_words(columns, bits);
  const Tensor words = module.take("weight_packed", {DType::i32}, {rows, row_words});
  const auto read = [=](std::span<const int64_t> wanted, uint8_t* codes, int64_t stride) {
    for (int64_t index = 0; const int64_t row : wanted)
      unpack_stream(&words.values<uint32_t>()[row * row_words], bits, columns, codes + index++ * stride);
  };
  return {rows, columns, Encoding::Codes::integer, bits, words, read};
}

ForeignMatrix byte_matrix(QuantizedModule& module, bool is_float) {
  const Tensor codes = module.take("weight", {is_float ? DType::f8e4m3fn : DType::i8}, {-1, -1});
  return {codes.shape()[0],
          codes.shape()[1],
          is_float ? Encoding::Codes::fp8 : Encoding::Codes::integer,
          8,
          codes,
          byte_reader(codes, is_float ? 0 : 0x80)};
}

// The library's integer activations use all their codes, as an Encoding's natural ones do.
void read_input_rounding(QuantizedModule& module, const RoundingRule& rule, LinearInput& input) {
  const ScaleLevel level{DType::f32, rule.block_columns};
  input.encoding = {rule.is_float ? Encoding::Codes::fp8 : Encoding::Codes::natural, rule.bits, {level}};
  if (rule.is_dynamic) {
    if (!rule.is_symmetric) input.encoding.zero_points = {level};
    return;
  }
  const auto only_number = [&](const Tensor& tensor) {
    if (tensor.size() != 1) module.refuse("has more than one scale or zero point for its input");
    return converted(tensor, DType::f32).values<float>()[0];
  };
  input.scale = only_number(module.take_scales("input_scale"));
  if (!(input.scale > 0)) module.refuse("has an input_scale that is not positive");
  if (!rule.is_float) input.zero_point = static_cast<float>(1 << (rule.bits - 1));
  if (!rule.is_symmetric) input.zero_point += only_number(module.take("input_zero_point", {DType::i8}));
  module.discard("input_zero_point");
}

// Older versions saved them for symmetric weights too.
void require_zeros(const QuantizedModule& module, const Tensor& zero_points) {
  const std::span bytes(static_cast<const uint8_t*>(zero_points.data()), zero_points.bytes());
  if (std::ranges::count(bytes, 0) != std::ssize(bytes)) module.refuse("has zero points, but is said to be symmetric");
}

void read_compressed_module(QuantizedModule& module, const RoundingScheme& scheme) {
  const RoundingRule& rule = scheme.weights;
  const bool is_streamed = module.has("weight_packed") && !rule.is_float;
  ForeignMatrix matrix = is_streamed ? streamed_matrix(module, rule.bits) : byte_matrix(module, rule.is_float);
  const auto by_blocks = [&](const Tensor& values) {
    return module.by_blocks(values, matrix.rows, matrix.columns, rule.block_rows, rule.block_columns);
  };
  matrix.scales = by_blocks(module.take_scales("weight_scale"));
  if (!rule.is_symmetric || module.has("weight_zero_point")) {
    const Tensor zeros = module.take("weight_zero_point", {DType::i8, DType::i32, DType::f8e4m3fn});
    if (rule.is_symmetric)
      require_zeros(module, zeros);
    else if (zeros.dtype() == DType::i8)
      matrix.zero_points = by_blocks(zeros);
    else if (zeros.dtype() == DType::i32 && rule.block_rows == 1 &&
             zeros.shape() == std::vector{stream_words(matrix.rows, rule.bits), matrix.scales.row_stride})
      matrix.zero_points = {unpacked_zero_points(zeros, rule.bits, matrix.rows), rule.block_columns, 1, matrix.rows};
    else
      module.refuse("has packed zero points in the shape " + shape_text(zeros.shape()));
  }
  if (module.has("weight_g_idx")) {
    const Tensor groups = module.take("weight_g_idx", {DType::i32}, {matrix.columns});
    // It is all -1 where no order was chosen.
    if (std::ranges::count(groups.values<int32_t>(), -1) != groups.size())
      matrix.input.order = module.column_order(groups, rule.block_columns);
  }
  if (scheme.inputs) read_input_rounding(module, *scheme.inputs, matrix.input);
  module.put_weight(matrix);
}

}  // namespace

QuantizedFormat compressed_tensors_format(const Config& settings) {
  require_known_layout(settings);
  if (settings.has("kv_cache_scheme"))
    settings.refuse("kv_cache_scheme", "planish cannot round the KV cache in that way. Use a checkpoint without it");
  if (!settings.section("transform_config").section("config_groups").empty())
    settings.refuse("transform_config", "planish cannot apply those transforms. Use a checkpoint without them");
  one_of(settings.section("sparsity_config"), "format", {"dense"});

  std::vector<ModuleTarget> ignored;
  for (const std::string& text : settings.texts("ignore")) ignored.emplace_back(settings, "ignore", text);
  std::vector<std::pair<ModuleTarget, RoundingScheme>> schemes;
  const Config groups = settings.section("config_groups");
  for (const std::string& name : groups.keys()) {
    const Config group = groups.section(name);
    const RoundingScheme scheme = read_scheme(group);
    for (const std::string& text : group.texts("targets"))
      schemes.emplace_back(ModuleTarget(group, "targets", text), scheme);
  }
  std::ranges::stable_sort(schemes, {}, [](const auto& entry) { return entry.first.rank(); });

  return [=](Checkpoint& checkpoint) {
    for (QuantizedModule& module : QuantizedModule::all_with(checkpoint, "weight_scale")) {
      const auto fits = [&](const ModuleTarget& target) { return target.fits(module.name()); };
      const auto found = std::ranges::find_if(schemes, [&](const auto& entry) { return fits(entry.first); });
      if (found == schemes.end() || std::ranges::any_of(ignored, fits))
        module.refuse("is ignored, or is among no group's targets");
      read_compressed_module(module, found->second);
    }
  };
}

}  // namespace planish
