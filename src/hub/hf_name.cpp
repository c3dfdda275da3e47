#include "hub/hf_name.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/file.h"

namespace planish {
namespace {

constexpr size_t kMaxIdPart = 96;
constexpr std::array<std::string_view, 12> kFileExtensions{
    ".planish", ".safetensors", ".gguf", ".onnx", ".bin", ".pt", ".pth", ".ckpt", ".h5", ".keras", ".json", ".txt"};

bool resembles_path(std::string_view id) {
  std::error_code ignored;
  return std::ranges::any_of(kFileExtensions, [&](std::string_view extension) { return id.ends_with(extension); }) ||
         is_directory(Path(id).parent_path(), ignored);
}

}  // namespace

bool is_hex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_plain_word(std::string_view text, size_t max_length) {
  constexpr std::string_view kAllowed = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_.";
  return !text.empty() && text.size() <= max_length && text.find_first_not_of(kAllowed) == std::string_view::npos &&
         !text.starts_with('.') && !text.ends_with('.');
}

bool is_repository_id(std::string_view id) {
  const size_t slash = id.find('/');
  const bool has_owner = slash != std::string_view::npos;
  // "--" stands for the slash in the cache's folder names.
  return is_plain_word(id.substr(0, slash), kMaxIdPart) &&
         (!has_owner || is_plain_word(id.substr(slash + 1), kMaxIdPart)) && id.find("--") == std::string_view::npos &&
         id.find("..") == std::string_view::npos;
}

HfName parse_hf_name(std::string_view model) {
  if (model.empty()) fail("the model's name is empty. Give a file, a folder or a Hugging Face id.");
  if (model.starts_with("https://") || model.starts_with("http://"))
    fail("{} is a web address. Give the model's Hugging Face id, such as openai-community/gpt2.", model);

  const size_t colon = model.find(':');
  const std::string_view repository = model.substr(0, colon);
  const size_t at = repository.find('@');
  HfName name{std::string(repository.substr(0, at))};
  if (!is_repository_id(name.id))
    fail("{}: no such file or folder. Check the path, or give a Hugging Face id as OWNER/NAME.", model);
  if (name.id == model && resembles_path(model))
    fail("{0}: no such file or folder. Check the path or, if you mean a model on Hugging Face, write {0}@main.", model);
  if (at != std::string_view::npos) name.revision = repository.substr(at + 1);
  if (!is_contained_name(name.revision)) fail("{} has no valid revision. Put a branch, tag or commit after @.", model);
  if (colon == std::string_view::npos) return name;
  name.file = model.substr(colon + 1);
  if (!is_contained_name(name.file)) fail("{} has no valid file name. Put a file of the model after the colon.", model);
  return name;
}

}  // namespace planish
