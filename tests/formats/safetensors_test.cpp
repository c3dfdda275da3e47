#include "formats/safetensors.h"

#include <cstring>
#include <random>

#include "base/tensor.h"
#include "formats/weight_files.h"
#include "support/testing.h"

namespace planish {
namespace {

std::string with_length(const std::string& json, uint64_t length) {
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + json;
}

std::string container(const std::string& json, size_t data_bytes) {
  return with_length(json, json.size()) + std::string(data_bytes, '\1');
}

std::string checkpoint(std::initializer_list<std::string> names) {
  std::vector<TensorEntry> entries;
  for (const std::string& name : names) entries.push_back({name, DType::f32, {1}});
  return safetensors_header(entries, {}) + std::string(4 * entries.size(), '\0');
}

class Safetensors : public ::testing::Test {
 protected:
  std::string refusal(const std::string& contents) const {
    return error_of([&] { SafetensorsFile(folder.write("m", contents), "shown-name"); });
  }
  std::string folder_refusal() const {
    return error_of([&] { read_weights(folder.path()); });
  }
  void write_index(const std::string& weight_map) const {
    folder.write("model.safetensors.index.json", R"({"weight_map":)" + weight_map + "}");
  }

  TemporaryFolder folder;
};

TEST_F(Safetensors, ReadsBackRandomFilesAfterTheFileObjectIsGone) {
  std::mt19937 random(1);
  for (int round = 0; round < 50; ++round) {
    std::vector<TensorEntry> entries(random() % 6);
    std::map<std::string, std::string> data;
    std::string body;
    for (TensorEntry& entry : entries) {
      entry = {fmt::format("t\"é{}", random()), static_cast<DType>(random() % 13), std::vector<int64_t>(random() % 4)};
      for (int64_t& dim : entry.shape) dim = random() % 4;
      std::string& bytes = data[entry.name];
      bytes.resize(element_count(entry.shape) * size_of(entry.dtype));
      for (char& byte : bytes) byte = static_cast<char>(random());
      body += bytes;
    }
    const std::map<std::string, std::string> metadata{{"key", "line\nbreak"}};
    const std::string contents = safetensors_header(entries, metadata) + body;
    std::optional<SafetensorsFile> file(folder.write("m", contents));
    EXPECT_EQ(file->metadata(), metadata);
    EXPECT_EQ(file->bytes(), contents.size());
    const auto tensors = file->tensors();
    file.reset();
    ASSERT_EQ(tensors.size(), entries.size());
    for (const TensorEntry& entry : entries) {
      const Tensor& tensor = tensors.at(entry.name);
      EXPECT_EQ(tensor.dtype(), entry.dtype);
      EXPECT_EQ(tensor.shape(), entry.shape);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % size_of(entry.dtype), 0);
      EXPECT_EQ(std::string_view(static_cast<const char*>(tensor.data()), tensor.bytes()), data[entry.name]);
    }
  }
}

TEST_F(Safetensors, HeaderIsPaddedSoThatItCanBeOverwritten) {
  const std::vector<TensorEntry> entries{{"a", DType::bf16, {2, 3}}};
  EXPECT_EQ(safetensors_header(entries, {}).size() % 64, 0);
  EXPECT_EQ(safetensors_header(entries, {}, 1000).size(), 1024);
  EXPECT_EQ(safetensors_header(entries, {{"measured", "later"}}, 1024).size(), 1024);
  EXPECT_THAT(safetensors_header(entries, {}), HasSubstr(R"({"data_offsets":[0,12],"dtype":"BF16","shape":[2,3]})"));
  EXPECT_THAT(error_of([] { checkpoint({"a", "a"}); }), HasSubstr("'a': the name is taken"));
}

TEST_F(Safetensors, NamesTheLikelyCause) {
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 5\n"),
              AllOf(HasSubstr("shown-name"), HasSubstr("git lfs pull")));
  EXPECT_THAT(refusal("<!DOCTYPE html><html>"), HasSubstr("not a safetensors file"));
  EXPECT_THAT(refusal("GGUF\3 and so on"), HasSubstr("GGUF"));
  EXPECT_THAT(refusal(with_length("{}", UINT64_MAX)), HasSubstr("the limit is 100 MB"));
  EXPECT_THAT(refusal(checkpoint({"a"}) + "xy"), HasSubstr("2 bytes follow the last tensor"));
  EXPECT_THAT(refusal(container(R"({"a":{"dtype":"F8_E5M2","shape":[1],"data_offsets":[0,1]}})", 1)),
              HasSubstr("tensor 'a' has the dtype F8_E5M2"));
  EXPECT_THAT(refusal(container(R"({"__metadata__":{"a":1}})", 0)), HasSubstr("not a map of strings"));
}

TEST_F(Safetensors, EveryPrefixIsCutShort) {
  const std::string whole = checkpoint({"a", "b"});
  for (size_t length = 0; length < whole.size(); ++length)
    EXPECT_THAT(refusal(whole.substr(0, length)), HasSubstr("cut short")) << length;
}

TEST_F(Safetensors, TensorsMustCoverTheDataExactlyOnce) {
  const auto after_a = [&](const char* name, const char* offsets) {
    return refusal(container(fmt::format(R"({{"a":{{"dtype":"U8","shape":[4],"data_offsets":[0,4]}},)"
                                         R"("{}":{{"dtype":"U8","shape":[4],"data_offsets":{}}}}})",
                                         name, offsets),
                             8));
  };
  EXPECT_THAT(after_a("b", "[2,6]"), HasSubstr("'a' and 'b' overlap"));
  EXPECT_THAT(after_a("b", "[6,10]"), HasSubstr("2 bytes before tensor 'b'"));
  EXPECT_THAT(after_a("b", "[8,4]"), HasSubstr("needs 4 bytes"));
  EXPECT_THAT(after_a("a", "[4,8]"), HasSubstr("names 'a' twice"));
}

TEST_F(Safetensors, RefusesMalformedDescriptions) {
  for (const char* shape : {"[-1]", "[1.5]", "3", "[4294967296,4294967296]", "[18446744073709551615]", "null"})
    EXPECT_THAT(
        refusal(container(fmt::format(R"({{"a":{{"dtype":"U8","shape":{},"data_offsets":[0,0]}}}})", shape), 0)),
        AllOf(HasSubstr("shown-name is corrupt"), HasSubstr("'a'")));
  for (const char* description : {"1", "[]", "{}", R"({"dtype":4,"shape":[],"data_offsets":[0,1]})"})
    EXPECT_THAT(refusal(container(fmt::format(R"({{"a":{}}})", description), 1)), HasSubstr("lacks a valid"));
}

TEST_F(Safetensors, ADamagedHeaderIsReadOrRefusedByName) {
  std::mt19937 random(2);
  for (int round = 0; round < 300; ++round) {
    std::string contents = checkpoint({"a", "b"});
    contents[random() % contents.size()] = static_cast<char>(random() % 2 ? random() : '0' + random() % 10);
    EXPECT_THAT(refusal(contents), ::testing::AnyOf(HasSubstr("shown-name"), HasSubstr("nothing was thrown")));
  }
}

TEST_F(Safetensors, ReadsExactlyTheShardsThatTheIndexLists) {
  folder.write("consolidated.safetensors", checkpoint({"other"}));
  folder.write("odd name.weights", checkpoint({"a"}));
  folder.write("sub/2.safetensors", checkpoint({"b", "c"}));
  write_index(R"({"a":"./odd name.weights","b":"sub/2.safetensors","c":"sub/2.safetensors"})");
  using ::testing::Key;
  EXPECT_THAT(read_weights(folder.path()), ElementsAre(Key("a"), Key("b"), Key("c")));
  EXPECT_THAT(weight_files(folder.path()),
              ElementsAre(folder.path() / "odd name.weights", folder.path() / "sub/2.safetensors"));
}

TEST_F(Safetensors, FollowsTheLinksOfAHubSnapshot) {
  folder.write("blobs/1", checkpoint({"a"}));
  folder.write("snapshots/c/model.safetensors.index.json", R"({"weight_map":{"a":"1.safetensors"}})");
  create_symlink("../../blobs/1", folder.path() / "snapshots/c/1.safetensors");
  EXPECT_TRUE(read_weights(folder.path() / "snapshots/c").contains("a"));
}

TEST_F(Safetensors, RefusesShardNamesThatLeaveTheFolder) {
  for (const char* name : {"../x.safetensors", "/x.safetensors", "a/../../x", "", ".", "x\\u0000y"}) {
    write_index(fmt::format(R"({{"a":"{}"}})", name));
    EXPECT_THAT(folder_refusal(), HasSubstr("not a file in the model's folder")) << name;
  }
}

TEST_F(Safetensors, RefusesShardsThatDisagreeWithTheIndex) {
  write_index(R"({"a":"1","b":"2"})");
  folder.write("1", checkpoint({"a"}));
  EXPECT_THAT(folder_refusal(), HasSubstr("lists 2, which is missing"));
  folder.write("2", checkpoint({"c"}));
  EXPECT_THAT(folder_refusal(), HasSubstr("lacks tensor 'b'"));
  folder.write("2", checkpoint({"a", "b"}));
  EXPECT_THAT(folder_refusal(), HasSubstr("repeats tensor 'a'"));
  write_index("[]");
  EXPECT_THAT(folder_refusal(), HasSubstr("no weight_map"));
}

TEST_F(Safetensors, SaysWhatAFolderHoldsInstead) {
  folder.write("training_args.bin", "");
  EXPECT_THAT(folder_refusal(), HasSubstr("has no weights"));
  folder.write("q4.gguf", "");
  EXPECT_THAT(folder_refusal(), HasSubstr("Name the file, such as q4.gguf"));
  folder.write("first.pt", "");
  EXPECT_THAT(weight_files(folder.path()), ElementsAre(folder.path() / "first.pt"));
  folder.write("second.pth", "");
  EXPECT_THAT(folder_refusal(), HasSubstr("several PyTorch files"));
  folder.write("model-00001-of-00002.safetensors", "");
  EXPECT_THAT(folder_refusal(), HasSubstr("Add the index"));
}

}  // namespace
}  // namespace planish
