#include "hub/locate.h"

#include "hub/hf_name.h"
#include "hub/ngc.h"
#include "hub/ollama.h"
#include "support/mutations.h"
#include "support/testing.h"

namespace planish {
namespace {

// What needs a server is in tests/python/test_hub.py.
class Locate : public ::testing::Test {
 protected:
  void SetUp() override {
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HUB_CACHE", folder.path().c_str(), 1);
  }
  Path cache(const std::string& file, std::string_view contents) const {
    folder.write("models--owner--name/refs/main", commit);
    return folder.write(Path("models--owner--name/snapshots") / commit / file, contents);
  }
  static std::string refusal(std::string_view model, Fetch fetch = Fetch::metadata) {
    return error_of([&] { locate_model(model, fetch); });
  }

  TemporaryFolder folder;
  std::string commit = std::string(40, 'a');
};

TEST_F(Locate, SplitsAName) {
  const HfName name = parse_hf_name("owner/name-1.5B@refs/pr/3:sub/a@b.safetensors");
  EXPECT_EQ(name.id, "owner/name-1.5B");
  EXPECT_EQ(name.revision, "refs/pr/3");
  EXPECT_EQ(name.file, "sub/a@b.safetensors");
  EXPECT_EQ(parse_hf_name("gpt2").revision, "main");
  EXPECT_EQ(parse_hf_name("owner/name.gguf@main").id, "owner/name.gguf");
}

TEST_F(Locate, SplitsTheNamesOfOtherStores) {
  EXPECT_EQ(OllamaName::parse("ollama:llama3.2").manifest(), "manifests/registry.ollama.ai/library/llama3.2/latest");
  EXPECT_EQ(OllamaName::parse("ollama:me/x:1b-q4").manifest(), "manifests/registry.ollama.ai/me/x/1b-q4");
  EXPECT_EQ(OllamaName::parse("ollama:example.org:5000/me/x").manifest(), "manifests/example.org:5000/me/x/latest");
  for (const char* name : {"ollama:", "ollama:x:", "ollama:../x", "ollama:x:..", "ollama:/x", "ollama:a/b/c/d"})
    EXPECT_THAT(error_of([&] { OllamaName::parse(name); }), HasSubstr("no valid name")) << name;
  EXPECT_EQ(NgcName::parse("ngc:org/team/x:1.0:a/b.onnx").file, "a/b.onnx");
  EXPECT_EQ(NgcName::parse("ngc:org/x:1").team, "");
  for (const char* name : {"ngc:", "ngc:org/x", "ngc:x:1", "ngc:org//x:1", "ngc:org/x:..", "ngc:org/x:1:../y"})
    EXPECT_THAT(error_of([&] { NgcName::parse(name); }), HasSubstr("no valid name")) << name;
}

TEST_F(Locate, DamagedListsOfFilesStayInTheirFolder) {
  const std::string manifest =
      fmt::format(R"({{"layers":[{{"mediaType":"x.model","digest":"sha256:{:064}","size":1}}]}})", 0);
  ASSERT_EQ(read_ollama_manifest(manifest, "m", "store").size(), 1);
  for_each_mutation(manifest, manifest.size(), 1000, [](const std::string& damaged) {
    error_of([&] { EXPECT_EQ(read_ollama_manifest(damaged, "m", "store")[0].path.parent_path(), "store/blobs"); });
  });
  const std::string listing =
      fmt::format(R"({{"modelFiles":[{{"path":"a./b.gguf","sizeInBytes":1,"sha256_base64":"{:043}="}}]}})", 0);
  ASSERT_EQ(read_ngc_listing(listing, "m").size(), 1);
  for_each_mutation(listing, listing.size(), 1000, [](const std::string& damaged) {
    error_of([&] { EXPECT_TRUE(is_contained_name(choose_ngc_files({}, read_ngc_listing(damaged, "m")).entry)); });
  });
}

TEST_F(Locate, TellsAMistypedPathFromAnId) {
  for (const char* path :
       {"./gtp2", "../gtp2", "/gtp2", "~/gtp2", "a/b/c", "gtp2/", "my model", "gtp2.planish", "a--b"})
    EXPECT_THAT(refusal(path), AllOf(HasSubstr(path), HasSubstr("no such file or folder")));
}

TEST_F(Locate, RefusesOtherNames) {
  EXPECT_THAT(refusal("https://huggingface.co/gpt2"), HasSubstr("web address"));
  EXPECT_THAT(refusal(""), HasSubstr("empty"));
  for (const char* name : {"a/b@", "a/b@../x", "a/b@/x"}) EXPECT_THAT(refusal(name), HasSubstr("no valid revision"));
  for (const char* name : {"a/b:", "a/b:../x", "a/b:/x"}) EXPECT_THAT(refusal(name), HasSubstr("no valid file name"));
}

TEST_F(Locate, ALocalModelIsUsedWhereItLies) {
  const Path file = folder.write("a@b:c/model.safetensors", "12345");
  const ModelLocation location = locate_model(file.parent_path().string(), Fetch::weights);
  EXPECT_EQ(location.path, file.parent_path());
  EXPECT_EQ(location.revision, "");
  EXPECT_EQ(weight_bytes(file.parent_path().string()), 5);
  EXPECT_EQ(weight_bytes(file.string()), 5);
}

TEST_F(Locate, OfflineItServesWhatIsCachedAndNamesWhatIsNot) {
  EXPECT_THAT(refusal("owner/name"), HasSubstr("owner/name is not in the cache"));
  const Path config = cache("config.json", "{}");
  EXPECT_EQ(locate_model("owner/name", Fetch::metadata).path, config.parent_path());
  EXPECT_EQ(locate_model("owner/name@" + commit + ":config.json", Fetch::metadata).path, config);
  EXPECT_THAT(refusal("owner/name", Fetch::weights), HasSubstr("model.safetensors of owner/name is not in the cache"));
  EXPECT_EQ(weight_bytes("owner/name"), std::nullopt);

  cache("model.safetensors.index.json", R"({"weight_map":{"a":"one","b":"two"}})");
  cache("one", "1");
  EXPECT_THAT(refusal("owner/name", Fetch::weights), HasSubstr("two of owner/name is not in the cache"));
  cache("two", "22");
  EXPECT_EQ(locate_model("owner/name", Fetch::weights).revision, commit);
  EXPECT_EQ(weight_bytes("owner/name"), 3);
}

TEST_F(Locate, ASecondCallStaysOnTheFirstCommit) {
  cache("config.json", "{}");
  cache("model.safetensors", "");
  const std::string first = locate_model("owner/name", Fetch::metadata).revision;
  commit = std::string(40, 'b');
  cache("config.json", "{}");
  EXPECT_EQ(locate_model("owner/name", Fetch::weights).revision, first);
}

}  // namespace
}  // namespace planish
