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

TEST(JsonText, AFloatIsAnIntegerOnlyIfItIsWholeAndFits) {
  const auto integers = [](const char* text) { return parse_json(text, "a.json").get<std::vector<int64_t>>(); };
  EXPECT_EQ(integers("[7, 2.0, -1e3, -9223372036854775808.0]"), (std::vector<int64_t>{7, 2, -1000, INT64_MIN}));
  for (const char* text : {"[2.5]", "[1e38]", "[-1e38]", "[9223372036854775808.0]"})
    EXPECT_THROW(integers(text), Json::type_error) << text;
  EXPECT_THROW(Json(-1.0).get<size_t>(), Json::type_error);
  EXPECT_THROW(OrderedJson({{"bits", 3e9}}).value("bits", 0), Json::type_error);
}

TEST(JsonText, AnIntegerNeverWrapsAround) {
  EXPECT_EQ(parse_json("18446744073709551615", "a.json").get<uint64_t>(), UINT64_MAX);
  EXPECT_EQ(parse_json("-2147483648", "a.json").get<int32_t>(), INT32_MIN);
  for (const char* text : {"4294967304", "2147483648", "-2147483649"})
    EXPECT_THROW(parse_json(text, "a.json").get<int32_t>(), Json::type_error) << text;
  EXPECT_THROW(Json(UINT64_MAX).get<int64_t>(), Json::type_error);
  EXPECT_THROW(Json(-1).get<size_t>(), Json::type_error);
}

TEST(JsonText, OutputIsValidWhateverTheBytes) { EXPECT_EQ(json_text(Json("a\xff")), "\"a\xef\xbf\xbd\""); }

}  // namespace
}  // namespace planish
