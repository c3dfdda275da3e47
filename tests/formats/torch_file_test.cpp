#include "formats/torch_file.h"

#include <fstream>

#include "formats/zip_writer.h"
#include "support/mutations.h"
#include "support/testing.h"

namespace planish {
namespace {

using namespace std::string_literals;

// Files that PyTorch itself wrote are in tests/python/test_torch_checkpoints.py.
class TorchFile : public ::testing::Test {
 protected:
  static std::string text(const std::string& value) { return "U"s + static_cast<char>(value.size()) + value; }
  static std::string number(int32_t value) { return "J" + std::string(reinterpret_cast<char*>(&value), 4); }
  static std::string pickle(const std::string& body) { return "\x80\x02" + body + "."; }

  static std::string view(int offset, std::array<int, 2> shape, std::array<int, 2> strides) {
    const std::string storage = "(" + text("storage") + "ctorch\nFloatStorage\n" + text("0") + text("cpu") + "K\x06tQ";
    return "ctorch._utils\n_rebuild_tensor_v2\n(" + storage + number(offset) + number(shape[0]) + number(shape[1]) +
           "\x86" + number(strides[0]) + number(strides[1]) + "\x86\x89}tRq\x01";
  }
  static std::string state_dict(const std::string& tensor) {
    return pickle("ccollections\nOrderedDict\n)R(" + text("a") + tensor + text("b") + "h\x01u");
  }
  static std::string numbers() {
    const std::array<float, 6> values{0, 1, 2, 3, 4, 5};
    return {reinterpret_cast<const char*>(values.data()), sizeof values};
  }
  static std::string legacy(const std::string& pickled) {
    return pickle("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") + pickle("M\xe9\x03") + pickle("}") + pickled +
           pickle("]" + text("0") + "a") + "\x06\0\0\0\0\0\0\0"s + numbers();
  }
  std::string zipped(const std::string& pickled) const {
    const std::vector<ZipEntry> entries{{"m/data.pkl", pickled, Tensor(DType::u8, {0})},
                                        {"m/data/0", numbers(), Tensor(DType::u8, {0})}};
    write_zip(folder.path() / "zip", entries);
    return read_file(folder.path() / "zip", 1 << 20);
  }
  std::map<std::string, Tensor> read(const std::string& contents) const {
    std::ofstream(folder.path() / "m.bin", std::ios::binary) << contents;
    return read_torch_file(folder.path() / "m.bin");
  }
  std::string refusal(const std::string& contents) const {
    return error_of([&] { read(contents); });
  }

  TemporaryFolder folder;
};

TEST_F(TorchFile, HonoursOffsetsAndStrides) {
  const std::string pickled = state_dict(view(1, {2, 2}, {1, 3}));
  for (const std::string& file : {legacy(pickled), zipped(pickled)}) {
    const auto tensors = read(file);
    const std::span<float> values = tensors.at("a").values<float>();
    EXPECT_THAT(std::vector(values.begin(), values.end()), ElementsAre(1, 4, 2, 5));
    EXPECT_EQ(tensors.at("a").data(), tensors.at("b").data());
  }
}

TEST_F(TorchFile, RefusesViewsOutsideTheirStorage) {
  EXPECT_THAT(refusal(legacy(state_dict(view(1, {2, 3}, {3, 1})))), HasSubstr("reaches past its storage"));
  EXPECT_THAT(refusal(legacy(state_dict(view(5, {2, 3}, {-3, -1})))), HasSubstr("wrongly"));
  EXPECT_THAT(refusal(legacy(state_dict(view(0, {1 << 20, 1 << 20}, {0, 0})))), HasSubstr("expand to more than"));
}

TEST_F(TorchFile, RefusesACall) {
  for (const std::string& call : {"cbuiltins\nprint\n)R"s, text("builtins") + text("print") + "\x93)\x81"}) {
    EXPECT_THAT(refusal(pickle(call)), HasSubstr("calls builtins.print"));
    EXPECT_THAT(refusal(zipped(state_dict(call))), HasSubstr("calls builtins.print"));
  }
}

TEST_F(TorchFile, SurvivesCyclesAndDepth) {
  EXPECT_THAT(refusal(legacy(pickle("}q\x01" + text("model") + "h\x01s"))), HasSubstr("m.bin"));
  EXPECT_THAT(refusal(zipped(pickle(")" + std::string(200'000, '\x85')))), HasSubstr("holds no tensors"));
}

TEST_F(TorchFile, SurvivesDamage) {
  const std::string pickled = state_dict(view(0, {3, 2}, {1, 3}));
  for (const std::string& sound : {legacy(pickled), zipped(pickled)})
    for_each_mutation(sound, sound.size(), 800, [&](const std::string& damaged) {
      EXPECT_THAT(refusal(damaged), ::testing::AnyOf(HasSubstr("m.bin"), HasSubstr("nothing was thrown")));
    });
}

}  // namespace
}  // namespace planish
