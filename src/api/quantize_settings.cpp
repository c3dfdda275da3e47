#include "api/quantize_settings.h"

#include <cmath>

#include "api/export.h"
#include "api/sample_judge.h"
#include "base/strings.h"
#include "calib/generated_pictures.h"
#include "media/preprocess.h"
#include "ops/quantization.h"

namespace planish {
namespace {

Encoding weight_encoding(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
    if (name == name_of(dtype)) return Encoding::floats(dtype);
  for (const int bits : kWeightBits)
    if (name == Encoding::integer_weights(bits).code_name()) return Encoding::integer_weights(bits);
  if (name == "fp8") return Encoding::rows_of(Encoding::Codes::fp8);
  fail<UsageError>("planish has no weight type '{}'. Choose f32, f16, bf16, fp8, int4, int5, int6 or int8.", name);
}

Effort effort_named(const std::string& name, bool is_gptq) {
  // Plain rounding uses only each channel's power, which a few hundred tokens settle.
  if (name == "quick")
    return is_gptq ? Effort{name, 16, 4, 2, 12, 4, 32, 64} : Effort{name, 2, 1, 2, 6, 4, 32, 64, 256};
  if (name == "normal") return {name, is_gptq ? 64 : 8, is_gptq ? 8 : 2, 6, 64, 16, 128, 512};
  if (name == "thorough") return {name, is_gptq ? 256 : 16, is_gptq ? 32 : 4, 16, 256, 64, 512, 2048};
  fail<UsageError>("'{}' is not an effort. Choose quick, normal or thorough.", name);
}

void check_choices(const QuantizeOptions& options) {
  Engine::check_backend(options.runtime);
  if (std::isnan(options.bits) || options.bits < 0 || options.bits > 64)
    fail<UsageError>("a budget of {} bits a weight makes no sense.", options.bits);
  if (options.bits > 0 && options.size > 0) fail<UsageError>("give one budget: --bits or --size.");
  if (!options.format.empty() && options.format != "planish" && options.format != "onnx")
    fail<UsageError>("quantize cannot write the format '{}'. Choose planish or onnx.", options.format);
  for (const char* other : {".gguf", ".engine", ".safetensors", ".json", ".bin", ".pt", ".pth"})
    if (options.output.ends_with(other))
      fail<UsageError>("quantize cannot write {} files. Name the output *.planish or *.onnx.", other);
  if (lower_case(options.output).ends_with(".onnx") && !options.output.ends_with(".onnx"))
    fail<UsageError>("end the name {} in .onnx, in small letters.", options.output);
  if (!options.format.empty() && !options.output.empty() &&
      (options.format == "onnx") != options.output.ends_with(".onnx"))
    fail<UsageError>("the name {} does not suit the format {}. End it in .{}.", options.output, options.format,
                     options.format);
  if (!std::ranges::count(std::array{"", "float", "f16", "int8", "int8-static", "fp8"}, options.activations))
    fail<UsageError>("planish has no activation type '{}'. Choose float, f16, int8, int8-static or fp8.",
                     options.activations);
  if (!options.method.empty() && options.method != "gptq" && options.method != "rtn")
    fail<UsageError>("planish has no method '{}'. Choose gptq or rtn.", options.method);
  if (!options.effort.empty()) effort_named(options.effort, true);
  if (!options.preprocess.empty()) Preprocess::from_argument(options.preprocess);
  if ((options.calibration_batches && !options.calibration.empty()) || (options.data_batches && !options.data.empty()))
    fail<UsageError>("give data as a path or as batches, not as both.");
}

}  // namespace

QuantizeSettings::QuantizeSettings(const QuantizeOptions& given) : options(given) {
  check_choices(options);
  recipe.is_for_onnx = options.format == "onnx" || options.output.ends_with(".onnx");
  if (!options.weights.empty()) recipe.weights = weight_encoding(options.weights);
  if (options.activations.starts_with("int8") && recipe.weights && !recipe.weights->is_integer())
    fail<UsageError>("int8 activations need integer weights.");
  if (options.activations == "fp8" && options.weights != "fp8") fail<UsageError>("fp8 activations need --weights fp8.");
  if (options.activations == "fp8") recipe.activations = Encoding::rows_of(Encoding::Codes::fp8);
  if (recipe.is_for_onnx)
    choose_onnx_types();
  else
    choose_types();
  if (!recipe.rounds_to_codes() && (options.method == "gptq" || (has_calibration() && !computes_in_f16)))
    fail<UsageError>("{} weights are rounded to nearest, with no calibration. Leave out --method and --calib.",
                     options.weights);
  recipe.exclude = options.exclude;
  calibration_text = read_if_text(options.calibration);
  judged_text = read_if_text(options.data);
}

void QuantizeSettings::choose_types() {
  if (options.activations == "f16")
    fail<UsageError>("f16 activations are for ONNX. Name the output *.onnx, or choose float.");
  if (options.activations != "float" && (!recipe.weights || recipe.weights->is_integer()))
    recipe.activations = Encoding::int8_activations();
}

void QuantizeSettings::choose_onnx_types() {
  const std::string& activations = options.activations;
  const std::string weights = options.weights.empty() ? "int8" : options.weights;
  if (has_budget()) fail<UsageError>("an ONNX file takes one type for all weights, and so no budget. Use --weights.");
  if (weights == "int5" || weights == "int6")
    fail<UsageError>("ONNX has no {}. Choose f16, fp8, int8 or int4.", weights);
  computes_in_f16 = activations == "f16" || (weights == "f16" && activations.empty());
  if (computes_in_f16 && weights != "f16" && weights != "int4")
    fail<UsageError>("f16 activations need f16 or int4 weights.");
  if (weights == "int4") {
    if (activations == "int8-static") fail<UsageError>("in ONNX, int8-static needs --weights int8.");
    recipe.weights = Encoding::weights_in_blocks(4);
    if (activations == "int8") recipe.activations = Encoding::int8_activations_by_group();
  } else if (weights == "int8") {
    recipe.weights = Encoding::rows_of(Encoding::Codes::integer);
    if (activations != "float")
      recipe.activations = activations == "int8-static" ? Encoding::int8_activations() : SpanningGrid::encoding();
  }
}

RuntimeOptions QuantizeSettings::own_runtime() const {
  RuntimeOptions own = options.runtime;
  if (ort::provider_of(own.backend)) own.backend = "cpu";
  return own;
}

void QuantizeSettings::settle_for(Engine& source) {
  require_graph(source.bundle());
  const bool is_language_model = source.is_language_model();
  recipe.fixes_ranges = options.activations == "int8-static" || options.activations == "fp8" ||
                        (options.activations.empty() && !is_language_model && has_calibration() &&
                         !recipe.is_for_onnx && !recipe.activations.is_plain());
  const bool wants_gptq = options.method != "rtn" && recipe.rounds_to_codes();
  const bool has_samples = is_language_model || has_calibration();
  if (wants_gptq && !has_samples)
    if (const std::optional<Preprocess> preprocess = preprocess_for(options.preprocess, std::array{&source}))
      generates_pictures = suits_generated_pictures(source.bundle().graph, *preprocess);
  if (!has_samples && (recipe.fixes_ranges || (options.method == "gptq" && !generates_pictures)))
    fail<UsageError>("{} needs samples to calibrate on. Give some with --calib.",
                     recipe.fixes_ranges ? options.activations : "gptq");
  if (is_language_model && !options.preprocess.empty())
    fail<UsageError>("{} is a language model, and takes no images. Leave out --preprocess.", source.bundle().name);
  if (!is_language_model && !recipe.weights && !has_budget()) recipe.weights = Encoding::integer_weights(8);
  // Networks are bound by arithmetic. A language model is bound by memory, where finer scales cost no time.
  recipe.prefers_bytes = !is_language_model && recipe.weights && !recipe.activations.is_plain();

  const bool is_gptq = wants_gptq && (has_samples || generates_pictures);
  recipe.rounding = is_gptq ? Recipe::Rounding::gptq : Recipe::Rounding::nearest;
  recipe.assumes_patches = wants_gptq && !is_gptq;
  effort = effort_named(!options.effort.empty()         ? options.effort
                        : is_gptq || !is_language_model ? "normal"
                                                        : "quick",
                        is_gptq);
  recipe.probed_blocks = effort.probed_blocks;
}

}  // namespace planish
