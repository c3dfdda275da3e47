#include "convert/image_config.h"

#include "support/testing.h"

namespace planish {
namespace {

std::string preprocess_from(std::string_view config, std::string_view processor) {
  const TemporaryFolder folder;
  folder.write("config.json", config);
  folder.write("preprocessor_config.json", fmt::format(R"({{"image_mean": 0.5, "image_std": 0.25, {}}})", processor));
  return preprocess_of_checkpoint(folder.path());
}

TEST(ImageConfig, FollowsKnownProcessorsAndNoOthers) {
  EXPECT_THAT(preprocess_from(R"({"pretrained_cfg": {"input_size": [3, 224, 224], "crop_pct": 0.95, "mean": [1, 2, 3],
                                                     "std": [4, 5, 6], "interpolation": "bicubic"}})",
                              ""),
              AllOf(HasSubstr("size=224x224,fit=crop,resize=235,filter=bicubic"), HasSubstr("mean=1,2,3,std=4,5,6")));
  EXPECT_THAT(preprocess_from(R"({"model_type": "vit"})", R"("size": {"height": 32, "width": 48})"),
              HasSubstr("size=32x48,fit=stretch,filter=bilinear,rounding=transformers"));
  EXPECT_THAT(preprocess_from("{}", R"("feature_extractor_type": "ConvNextFeatureExtractor", "size": 224)"),
              HasSubstr("size=224x224,fit=crop,resize=256,filter=bicubic"));
  EXPECT_THAT(preprocess_from("{}", R"("image_processor_type": "BitImageProcessor", "crop_size": 24, "size": 28)"),
              HasSubstr("size=24x24,fit=crop,resize=28"));
  EXPECT_EQ(preprocess_from("{}", R"("image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 800})"),
            "");
  EXPECT_EQ(preprocess_from(R"({"model_type": "vit"})", R"("size": 32, "resample": 1)"), "");
}

std::string preprocess_of_kind(std::string_view kind, std::string_view keys) {
  return preprocess_from("{}", fmt::format(R"("image_processor_type": "{}ImageProcessor", {})", kind, keys));
}

TEST(ImageConfig, GivesNothingForAKeyThatWouldChangeThePixels) {
  EXPECT_EQ(preprocess_of_kind("ConvNext", R"("size": 32, "do_center_crop": true, "crop_size": 16)"), "");
  EXPECT_EQ(preprocess_of_kind("Bit", R"("size": {"shortest_edge": 32, "longest_edge": 40}, "crop_size": 16)"), "");
  EXPECT_EQ(preprocess_of_kind("Bit", R"("size": 32, "default_to_square": true, "crop_size": 32)"), "");
  EXPECT_EQ(preprocess_of_kind("CLIP", R"("size": 32, "use_square_size": true, "crop_size": 32)"), "");
  EXPECT_EQ(preprocess_of_kind("ViT", R"("size": 32, "default_to_square": false)"), "");
}

TEST(ImageConfig, PassesKeysThatChangeNothing) {
  EXPECT_THAT(preprocess_of_kind("ViT", R"("size": 32, "do_center_crop": null, "do_pad": null)"),
              HasSubstr("size=32x32,fit=stretch"));
  EXPECT_THAT(preprocess_of_kind("CLIP", R"("size": 32, "use_square_size": false, "crop_size": 32)"),
              HasSubstr("size=32x32,fit=crop,resize=32"));
  for (const std::string crop : {"32", R"({"height": 32, "width": 32})"})
    EXPECT_THAT(preprocess_of_kind("ConvNext", R"("size": 32, "do_center_crop": true, "crop_size": )" + crop),
                HasSubstr("size=32x32,fit=crop,resize=36"));
}

TEST(ImageConfig, PrefersTheSectionOfTheWholeProcessor) {
  const TemporaryFolder folder;
  folder.write("config.json", R"({"model_type": "vit"})");
  folder.write("preprocessor_config.json", R"({"size": 32, "do_normalize": false})");
  folder.write("processor_config.json", "{}");
  EXPECT_THAT(preprocess_of_checkpoint(folder.path()), HasSubstr("size=32x32"));
  folder.write("processor_config.json", R"({"image_processor": {"size": 24, "do_normalize": false}})");
  EXPECT_THAT(preprocess_of_checkpoint(folder.path()), HasSubstr("size=24x24"));
}

}  // namespace
}  // namespace planish
