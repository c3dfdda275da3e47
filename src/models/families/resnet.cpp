// ResNet, as transformers and timm store it.

#include <cmath>
#include <map>

#include "models/families.h"
#include "ops/convolution.h"
#include "ops/layers.h"

namespace planish {
namespace {

struct ResNetSpec {
  bool is_timm = false;
  int64_t channels = 3;
  int64_t stem_width = 64;
  Index depths, widths;
  bool has_bottlenecks = true;
  bool strides_first_stage = false;
  /// Whether a bottleneck's stride is in its first convolution, rather than in its second.
  bool strides_early = false;
  /// Of the stem and after each sum. Within a block it is always relu.
  std::string activation = "relu";
  HeadFacts head;
  bool has_own_head = false;
};

class ResNetBuilder {
 public:
  ResNetBuilder(const ResNetSpec& spec, Checkpoint& checkpoint)
      : spec_(spec), checkpoint_(checkpoint), modules_(graph_, checkpoint) {}

  Graph build() {
    checkpoint_.rename("resnet.", "");
    checkpoint_.require_used(spec_.is_timm ? "layer" : "encoder.");
    Term x = modules_.input(
        "pixel_values",
        {DType::f32, {Dim::symbol("batch"), spec_.channels, Dim::symbol("height"), Dim::symbol("width")}});
    x = convolve(x, spec_.is_timm ? Names{"conv1", "bn1"} : pair_in("embedder.embedder"), spec_.stem_width, 7, 2);
    x = x.apply(Activation{spec_.activation}).apply(Pool{window(3, 2)});
    for (size_t stage = 0; stage < spec_.depths.size(); ++stage)
      for (int64_t index = 0; index < spec_.depths[stage]; ++index)
        x = block(x,
                  spec_.is_timm ? fmt::format("layer{}.{}", stage + 1, index)
                                : fmt::format("encoder.stages.{}.layers.{}", stage, index),
                  spec_.widths[stage], index == 0 && (stage > 0 || spec_.strides_first_stage) ? 2 : 1);
    add_outputs(x);
    return std::move(graph_);
  }

 private:
  struct Names {
    std::string convolution, norm;
  };

  static Names pair_in(const std::string& module) { return {module + ".convolution", module + ".normalization"}; }
  static WindowSpec window(int64_t kernel, int64_t stride) {
    return {{kernel, kernel}, {stride, stride}, {1, 1}, Index(4, kernel / 2)};
  }

  // Empty if it has no data.
  std::vector<float> numbers(const std::string& name, int64_t count) {
    const Constant stored = checkpoint_.take(name, {count}).data;
    if (!stored->codes().data()) return {};
    const Tensor values = stored->decoded();
    return {values.values<float>().begin(), values.values<float>().end()};
  }

  // With the batch norm that follows it folded in.
  Term convolve(Term x, const Names& names, int64_t outputs, int64_t kernel, int64_t stride) {
    constexpr double kEpsilon = 1e-5;
    StoredWeight weight =
        checkpoint_.take(names.convolution + ".weight", {outputs, *x.shape()[1].known(), kernel, kernel});
    std::array<std::vector<float>, 4> norm;
    for (size_t at = 0; const char* part : {".weight", ".bias", ".running_mean", ".running_var"})
      norm.at(at++) = numbers(names.norm + part, outputs);
    checkpoint_.discard(names.norm + ".num_batches_tracked");
    Tensor bias(DType::f32, {outputs}, nullptr, nullptr);
    if (weight.data->codes().data() && std::ranges::none_of(norm, &std::vector<float>::empty)) {
      const auto& [gain, offset, mean, variance] = norm;
      const Tensor folded = TensorView(weight.data->decoded()).copy();
      const int64_t row = folded.size() / outputs;
      bias = Tensor(DType::f32, {outputs});
      for (int64_t output = 0; output < outputs; ++output) {
        const double scale = gain[output] / std::sqrt(variance[output] + kEpsilon);
        for (float& number : folded.values<float>().subspan(output * row, row))
          number = static_cast<float>(number * scale);
        bias.values<float>()[output] = static_cast<float>(offset[output] - mean[output] * scale);
      }
      weight.data->release();
      weight.data = make_constant(folded);
    }
    const Term offsets = modules_.constant({names.convolution + ".bias", make_constant(bias)});
    return named(x.apply(Conv{window(kernel, stride)}, modules_.constant(weight), offsets), names.convolution);
  }

  Term block(Term x, const std::string& name, int64_t width, int64_t stride) {
    Term y = x;
    int index = 0;
    const auto add = [&](int64_t outputs, int64_t kernel, int64_t step) {
      const Names names =
          spec_.is_timm ? Names{fmt::format("{}.conv{}", name, index + 1), fmt::format("{}.bn{}", name, index + 1)}
                        : pair_in(fmt::format("{}.layer.{}", name, index));
      y = convolve(index++ == 0 ? y : y.apply(Activation{"relu"}), names, outputs, kernel, step);
    };
    if (spec_.has_bottlenecks) {
      add(width / 4, 1, spec_.strides_early ? stride : 1);
      add(width / 4, 3, spec_.strides_early ? 1 : stride);
      add(width, 1, 1);
    } else {
      add(width, 3, stride);
      add(width, 3, 1);
    }
    if (stride != 1 || x.shape()[1].known() != width)
      x = convolve(x,
                   spec_.is_timm ? Names{name + ".downsample.0", name + ".downsample.1"} : pair_in(name + ".shortcut"),
                   width, 1, stride);
    return named((y + x).apply(Activation{spec_.activation}), name);
  }

  void add_outputs(Term maps) {
    const std::string classifier = spec_.is_timm ? "fc" : "classifier.1";
    const Term pooled = maps.reduce("Mean", {2, 3});
    const Term rows = spec_.is_timm || spec_.head.task == kImageClassification ? pooled.squeeze({2, 3}) : pooled;
    if (spec_.head.task == kImageClassification) {
      HeadLayers layers(modules_, !spec_.has_own_head && !checkpoint_.is_shapes_only());
      return modules_.output("logits", layers.linear(rows, classifier, std::ssize(spec_.head.labels)));
    }
    modules_.output("last_hidden_state", maps);
    modules_.output("pooler_output", rows);
    checkpoint_.discard(classifier + ".");
  }

  const ResNetSpec& spec_;
  Checkpoint& checkpoint_;
  Graph graph_;
  Modules modules_;
};

Blueprint resnet_blueprint(ResNetSpec spec, const Config& config, const std::string& task) {
  spec.head = choose_head(config, task, {kImageFeatures, kImageClassification});
  spec.has_own_head = !task_of_class(config).empty();
  return {.build = [spec](Checkpoint& checkpoint) { return ResNetBuilder(spec, checkpoint).build(); },
          .head = spec.head};
}

const std::map<std::string, ResNetSpec>& timm_resnets() {
  const auto of = [](const Index& depths, bool has_bottlenecks) {
    return ResNetSpec{.is_timm = true,
                      .depths = depths,
                      .widths = has_bottlenecks ? Index{256, 512, 1024, 2048} : Index{64, 128, 256, 512},
                      .has_bottlenecks = has_bottlenecks};
  };
  static const std::map<std::string, ResNetSpec> specs{
      {"resnet18", of({2, 2, 2, 2}, false)},  {"resnet26", of({2, 2, 2, 2}, true)},
      {"resnet34", of({3, 4, 6, 3}, false)},  {"resnet50", of({3, 4, 6, 3}, true)},
      {"resnet101", of({3, 4, 23, 3}, true)}, {"resnet152", of({3, 8, 36, 3}, true)}};
  return specs;
}

Index stage_sizes(const Config& config, const std::string& key, const Index& fallback, int64_t least, int64_t most) {
  constexpr size_t kMaxStages = 16;
  Index sizes = config.has(key) ? config.integers(key) : fallback;
  if (sizes.empty() || sizes.size() > kMaxStages || std::ranges::min(sizes) < least || std::ranges::max(sizes) > most)
    config.refuse(key, fmt::format("it must hold up to {} numbers from {} to {}", kMaxStages, least, most));
  return sizes;
}

}  // namespace

Blueprint describe_resnet(const Config& config, const std::string& task) {
  const std::string kind = config.text("layer_type", "bottleneck");
  if (kind != "bottleneck" && kind != "basic") config.refuse("layer_type", "planish supports basic and bottleneck");
  const ResNetSpec spec{.channels = config.size("num_channels", 3),
                        .stem_width = config.size("embedding_size", 64),
                        .depths = stage_sizes(config, "depths", {3, 4, 6, 3}, 1, 256),
                        .widths = stage_sizes(config, "hidden_sizes", {256, 512, 1024, 2048}, 4, 65'536),
                        .has_bottlenecks = kind == "bottleneck",
                        .strides_first_stage = config.flag("downsample_in_first_stage", false),
                        .strides_early = config.flag("downsample_in_bottleneck", false),
                        .activation = activation_function(config, "hidden_act", "relu")};
  if (spec.depths.size() != spec.widths.size()) config.refuse("depths", "it must be as long as hidden_sizes");
  return resnet_blueprint(spec, config, task);
}

bool is_timm_resnet(const Config& config) {
  if (!config.has("pretrained_cfg") || config.has("model_type")) return false;
  const std::vector<int64_t> size = config.section("pretrained_cfg").integers("input_size");
  const Config arguments = config.section("model_args");
  return timm_resnets().contains(config.text("architecture")) &&
         arguments.has_no_keys_but({"num_classes", "in_chans", "global_pool"}) &&
         arguments.text("global_pool", "avg") == "avg" && config.text("global_pool", "avg") == "avg" && !size.empty() &&
         size[0] == 3;
}

Blueprint describe_timm_resnet(const Config& config, const std::string& task) {
  return resnet_blueprint(timm_resnets().at(config.text("architecture")), config, task);
}

}  // namespace planish
