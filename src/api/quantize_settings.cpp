#include "api/quantize_settings.h"

#include <cmath>

#include "api/sample_judge.h"
#include "calib/generated_pictures.h"
#include "media/preprocess.h"

namespace planish {
namespace {

Encoding weight_encoding(const std::string& name) {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
    if (name == name_of(dtype)) return Encoding::floats(dtype);
  for (const int bits : kWeightBits)
    if (name == Encoding::integer_weights(bits).code_name()) return Encoding::integer_weights(bits);
  fail<UsageError>("planish has no weight type '{}'. Choose f32, f16, bf16, int4, int5, int6 or int8.", name);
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
  for (const char* other : {".gguf", ".onnx", ".engine", ".safetensors", ".json", ".bin", ".pt", ".pth"})
    if (options.output.ends_with(other))
      fail<UsageError>("quantize cannot write {} files. Name the output *.planish.", other);
  if (const std::string& type = options.activations;
      !type.empty() && type != "float" && type != "int8" && type != "int8-static")
    fail<UsageError>("planish has no activation type '{}'. Choose float, int8 or int8-static.", type);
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
  if (!options.weights.empty()) recipe.weights = weight_encoding(options.weights);
  if (options.activations.starts_with("int8") && !recipe.rounds_to_integers())
    fail<UsageError>("int8 activations need integer weights.");
  if (!recipe.rounds_to_integers() && (options.method == "gptq" || has_calibration()))
    fail<UsageError>("{} weights are rounded to nearest, with no calibration. Leave out --method and --calib.",
                     options.weights);
  if (options.activations != "float" && recipe.rounds_to_integers()) recipe.activations = Encoding::int8_activations();
  recipe.exclude = options.exclude;
  calibration_text = read_if_text(options.calibration);
  judged_text = read_if_text(options.data);
}

void QuantizeSettings::settle_for(Engine& source) {
  const bool is_language_model = source.is_language_model();
  recipe.fixes_ranges =
      options.activations == "int8-static" || (options.activations.empty() && !is_language_model && has_calibration());
  const bool wants_gptq = options.method != "rtn" && recipe.rounds_to_integers();
  const bool has_samples = is_language_model || has_calibration();
  if (wants_gptq && !has_samples)
    if (const std::optional<Preprocess> preprocess = preprocess_for(options.preprocess, std::array{&source}))
      generates_pictures = suits_generated_pictures(source.bundle().graph, *preprocess);
  if (!has_samples && (recipe.fixes_ranges || (options.method == "gptq" && !generates_pictures)))
    fail<UsageError>("{} needs samples to calibrate on. Give some with --calib.",
                     recipe.fixes_ranges ? "int8-static" : "gptq");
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
