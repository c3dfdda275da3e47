#include "convert/checkpoint_forms.h"
#include "models/quantized/foreign_matrix.h"

namespace planish {
namespace {

// In order of size. vLLM's kernels take these groups.
constexpr const char* kUsualCompressedEncodings[]{"int4/f16:128", "int4/f16:64", "int4/f16:32",
                                                  "int8/f32:0",   "fp8/f32:0",   "int8/f16:32"};

bool compressed_tensors_hold(const Encoding& encoding, int64_t columns) {
  if (encoding.levels().size() != 1 || encoding.scales.size() != 1) return false;
  const auto [dtype, group] = encoding.scales[0];
  if (!is_float(dtype) || is_narrow(dtype) || (group && columns % group)) return false;
  return encoding.is_integer() ? encoding.bits == 4 || encoding.bits == 8
                               : encoding.codes == Encoding::Codes::fp8 && group == 0;
}

bool is_in_streams(const CheckpointModule& module) { return module.encoding().is_integer() && !module.rounds_inputs; }

// One of the config_groups, without its targets.
Json compressed_scheme(const CheckpointModule& module) {
  const Encoding& encoding = module.encoding();
  const int64_t group = encoding.scales[0].group;
  const char* type = encoding.is_integer() ? "int" : "float";
  Json scheme{{"weights",
               {{"type", type},
                {"num_bits", encoding.bits},
                {"symmetric", true},
                {"dynamic", false},
                {"strategy", group ? "group" : "channel"},
                {"group_size", group ? Json(group) : Json()}}},
              {"format", is_in_streams(module) ? "pack-quantized"
                                               : fmt::format("{}-quantized", module.rounds_inputs ? type : "naive")}};
  if (module.rounds_inputs)
    scheme["input_activations"] = {
        {"type", type}, {"num_bits", 8}, {"symmetric", true}, {"dynamic", true}, {"strategy", "token"}};
  return scheme;
}

// Streams hold the codes raised, as an Encoding does. Bytes hold them signed.
Tensor compressed_codes(const EncodedTensor& band, bool is_streamed) {
  const int bits = band.encoding().bits;
  const int64_t row_bytes = is_streamed ? 4 * stream_words(band.columns(), bits) : band.columns();
  const uint8_t flip = band.encoding().is_integer() && !is_streamed ? 0x80 : 0;
  Tensor bytes(DType::u8, {band.rows(), row_bytes});
  std::vector<uint8_t> codes(band.columns());
  for (int64_t row = 0; row < band.rows(); ++row) {
    band.read_codes(row, codes.data());
    uint8_t* to = &bytes.values<uint8_t>()[row * row_bytes];
    for (size_t at = 0; const uint8_t code : codes) {
      to[at / 8] |= (code ^ flip) << at % 8;
      at += bits;
    }
  }
  return bytes;
}

std::vector<CheckpointTensor> compressed_tensors(const CheckpointModule& module) {
  const std::vector<int64_t> shape = module.shape();
  const Encoding& encoding = module.encoding();
  const bool is_streamed = is_in_streams(module);
  const TensorEntry codes =
      is_streamed
          ? TensorEntry{module.name + ".weight_packed", DType::i32, {shape[0], stream_words(shape[1], encoding.bits)}}
          : TensorEntry{module.name + ".weight", encoding.is_integer() ? DType::i8 : DType::f8e4m3fn, shape};
  std::vector<CheckpointTensor> tensors{
      {codes, module.parts, [=](const EncodedTensor& band) { return compressed_codes(band, is_streamed); }},
      {{module.name + ".weight_scale", encoding.scales[0].dtype, {shape[0], encoding.scales[0].count(shape[1])}},
       module.parts,
       [](const EncodedTensor& band) { return band.scales(0); }}};
  if (is_streamed)
    tensors.push_back({{module.name + ".weight_shape", DType::i64, {2}},
                       {make_constant(make_tensor(DType::i64, {1, 2}, shape))},
                       [](const EncodedTensor& band) { return band.codes(); }});
  return tensors;
}

// vLLM may let a class win over the name of a module that it joins with others, so several groups list names alone.
Json compressed_config(std::span<const CheckpointModule> coded, const std::vector<std::string>& ignored,
                       const std::string& head) {
  std::map<Json, std::vector<std::string>> schemes;
  for (const CheckpointModule& module : coded) {
    // transformers finds the experts' group by such a pattern.
    const std::string target = module.is_expert ? R"(re:.*\.experts\..*)" : module.name;
    std::vector<std::string>& targets = schemes[compressed_scheme(module)];
    if (!std::ranges::count(targets, target)) targets.push_back(target);
  }
  Json config{{"quant_method", "compressed-tensors"}, {"quantization_status", "compressed"}, {"ignore", ignored}};
  for (int index = 0; const auto& [scheme, modules] : schemes) {
    Json& group = config["config_groups"][fmt::format("group_{}", index++)] = scheme;
    group["targets"] = schemes.size() > 1 ? Json(modules) : Json::array({"Linear"});
    if (schemes.size() == 1 && std::ranges::count(modules, head)) group["targets"].push_back(head);
    config["format"] =
        config.value("format", scheme["format"]) == scheme["format"] ? scheme["format"] : "mixed-precision";
  }
  return config;
}

bool has_loadable_experts(std::span<const CheckpointModule> modules) {
  const auto expert = std::ranges::find_if(modules, &CheckpointModule::is_expert);
  return expert != modules.end() && !(expert->rounds_inputs && expert->encoding().is_integer());
}

}  // namespace

const CheckpointForm& compressed_tensors_form() {
  static const CheckpointForm form{"compressed-tensors",      true,
                                   kUsualCompressedEncodings, compressed_tensors_hold,
                                   compressed_tensors,        compressed_config,
                                   has_loadable_experts};
  return form;
}

}  // namespace planish
