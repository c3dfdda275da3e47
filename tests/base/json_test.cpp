#include "base/json.h"

#include "support/testing.h"

namespace planish {
namespace {

std::string nested_arrays(int depth) { return std::string(depth, '[') + std::string(depth, ']'); }

TEST(JsonText, DepthIsLimited) {
  EXPECT_TRUE(parse_json(nested_arrays(kMaxJsonDepth), "deep.json").is_array());
  for (const int depth : {kMaxJsonDepth + 1, 200'000})
    EXPECT_THAT(error_of([&] { parse_json(nested_arrays(depth), "deep.json"); }), HasSubstr("deep.json is nested"));
}

TEST(JsonText, AnErrorNamesTheFileAndThePlace) {
  EXPECT_THAT(error_of([] { parse_json("{\n\"a\": }", "config.json"); }),
              AllOf(HasSubstr("config.json is not valid JSON"), HasSubstr("line 2")));
}

TEST(JsonText, FilesSavedOnWindowsAreRead) {
  const TemporaryFolder folder;
  EXPECT_EQ(read_json(folder.write("a.json", "\xef\xbb\xbf{\r\n\"a\": 1\r\n}\r\n")).at("a"), 1);
}

TEST(JsonText, OutputIsValidWhateverTheBytes) { EXPECT_EQ(json_text(Json("a\xff")), "\"a\xef\xbf\xbd\""); }

}  // namespace
}  // namespace planish
