#include "convert/image_config.h"

#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "media/preprocess.h"

namespace planish {
namespace {

// These give Preprocess's own settings, or null.

Json settings_of_timm(const Json& config) {
  const Json& size = config.at("input_size");
  if (size.at(0) != 3 || size.at(1) != size.at(2) || config.value("crop_mode", "center") != "center") return {};
  return {{"size", size[1]},
          {"fit", "crop"},
          {"resize", std::floor(size[1].get<double>() / config.value("crop_pct", 0.875))},
          {"filter", config.at("interpolation")},
          {"scale", "1/255"},
          {"mean", config.at("mean")},
          {"std", config.at("std")}};
}

Json height_and_width(const Json& size) { return size.is_number() ? size : Json{size.at("height"), size.at("width")}; }

Json settings_of_processor(const Json& config, const std::string& model_type) {
  enum Resample { kBilinear = 2, kBicubic };
  const std::string kind = config.value("image_processor_type", config.value("feature_extractor_type", model_type));
  const bool is_vit = kind == "vit" || kind.starts_with("ViTImage") || kind.starts_with("ViTFeature");
  const int resample = config.value<int>("resample", is_vit ? kBilinear : kBicubic);
  if (!config.value("do_resize", true) || config.value("do_pad", false) || resample < kBilinear || resample > kBicubic)
    return {};
  const bool normalizes = config.value("do_normalize", true);
  Json settings{{"rounding", "transformers"},
                {"filter", resample == kBicubic ? "bicubic" : "bilinear"},
                {"scale", config.value("do_rescale", true) ? config.value("rescale_factor", 1.0 / 255) : 1},
                {"mean", normalizes ? config.at("image_mean") : Json(0)},
                {"std", normalizes ? config.at("image_std") : Json(1)}};
  const Json& size = config.at("size");
  const auto shortest = [&] { return (size.is_number() ? size : size.at("shortest_edge")).get<double>(); };
  constexpr double kConvNextStretchesFrom = 384;
  if (is_vit && !config.value("do_center_crop", false))
    settings.update({{"fit", "stretch"}, {"size", height_and_width(size)}});
  else if (kind.starts_with("ConvNext") && shortest() >= kConvNextStretchesFrom)
    settings.update({{"fit", "stretch"}, {"size", shortest()}});
  else if (kind.starts_with("ConvNext"))
    settings.update(
        {{"fit", "crop"}, {"size", shortest()}, {"resize", std::floor(shortest() / config.value("crop_pct", 0.875))}});
  else if ((kind.starts_with("Bit") || kind.starts_with("CLIP")) && config.value("do_center_crop", true))
    settings.update({{"fit", "crop"}, {"size", height_and_width(config.at("crop_size"))}, {"resize", shortest()}});
  else
    return {};
  return settings;
}

}  // namespace

std::string preprocess_of_checkpoint(const Path& folder) try {
  const Json config = read_json(folder / "config.json");
  const Path processor = folder / "preprocessor_config.json";
  Json settings = config.contains("pretrained_cfg") ? settings_of_timm(config["pretrained_cfg"])
                  : exists(processor) ? settings_of_processor(read_json(processor), config.value("model_type", ""))
                                      : Json();
  if (settings.is_null()) return {};
  settings["layout"] = "nchw";
  return Preprocess::parse(json_text(settings)).text();
} catch (const Json::exception&) {  // the model still runs, and images then need --preprocess
  return {};
} catch (const Error&) {
  return {};
}

}  // namespace planish
