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

// transformers saves null for a setting that a processor does not use.
bool is_switched_on(const Json& config, const char* key) {
  const Json value = config.value(key, Json());
  return !value.is_null() && value != false;
}

// Whether the image gets another size than its kind of processor usually makes of `size`.
bool resizes_unusually(const Json& config, bool is_usually_square) {
  const Json& size = config.at("size");
  if (is_switched_on(config, "use_square_size")) return true;
  return size.is_number() ? config.value("default_to_square", is_usually_square) != is_usually_square
                          : is_switched_on(size, "longest_edge");
}

bool crops_to_other_than(const Json& config, double side) {
  if (!is_switched_on(config, "do_center_crop")) return false;
  const Json crop = height_and_width(config.at("crop_size"));
  return crop != side && crop != Json::array({side, side});
}

Json settings_of_processor(const Json& config, const std::string& model_type) {
  enum Resample { kBilinear = 2, kBicubic };
  const std::string kind = config.value("image_processor_type", config.value("feature_extractor_type", model_type));
  const bool is_vit = kind == "vit" || kind.starts_with("ViTImage") || kind.starts_with("ViTFeature");
  const int resample = config.value<int>("resample", is_vit ? kBilinear : kBicubic);
  if (!config.value("do_resize", true) || is_switched_on(config, "do_pad") || resizes_unusually(config, is_vit) ||
      resample < kBilinear || resample > kBicubic)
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
  if (kind.starts_with("ConvNext") && crops_to_other_than(config, shortest())) return {};
  if (is_vit && !is_switched_on(config, "do_center_crop"))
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

// Null if there is none. A section of the whole processor's file comes first, as in transformers.
Json image_processor_in(const Path& folder) {
  const Path whole = folder / "processor_config.json";
  const Path alone = folder / "preprocessor_config.json";
  const Json nested = exists(whole) ? read_json(whole).value("image_processor", Json()) : Json();
  return nested.is_null() && exists(alone) ? read_json(alone) : nested;
}

}  // namespace

std::string preprocess_of_checkpoint(const Path& folder) try {
  const Json config = read_json(folder / "config.json");
  Json settings;
  if (config.contains("pretrained_cfg"))
    settings = settings_of_timm(config["pretrained_cfg"]);
  else if (const Json processor = image_processor_in(folder); !processor.is_null())
    settings = settings_of_processor(processor, config.value("model_type", ""));
  if (settings.is_null()) return {};
  settings["layout"] = "nchw";
  return Preprocess::parse(json_text(settings)).text();
} catch (const Json::exception&) {  // the model still runs, and images then need --preprocess
  return {};
} catch (const Error&) {
  return {};
}

}  // namespace planish
