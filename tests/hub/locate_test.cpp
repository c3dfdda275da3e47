#include "hub/locate.h"

#include "hub/hf_name.h"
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

TEST_F(Locate, TellsAMistypedPathFromAnId) {
  for (const char* path :
       {"./gtp2", "../gtp2", "/gtp2", "~/gtp2", "a/b/c", "gtp2/", "my model", "gtp2.planish", "a--b"})
    EXPECT_THAT(refusal(path), AllOf(HasSubstr(path), HasSubstr("no such file or folder")));
}

TEST_F(Locate, RefusesOtherNames) {
  EXPECT_THAT(refusal("ollama:llama3"), HasSubstr("not supported yet"));
  EXPECT_THAT(refusal("ngc:org/name:1"), HasSubstr("not supported yet"));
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
