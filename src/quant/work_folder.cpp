#include "quant/work_folder.h"

#include <sstream>

#include "base/error.h"
#include "base/progress.h"
#include "formats/checksum.h"
#include "formats/safetensors.h"

namespace planish {
namespace {

constexpr const char* kChecksumKey = "checksum";

Path made_folder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error)
    fail("cannot make the work folder {}: {}. Choose another with --work-dir.", folder.string(), error.message());
  return folder;
}

std::string checksum_of_all(std::span<const Tensor> tensors) {
  std::string all;
  for (const Tensor& tensor : tensors)
    all += fmt::format("{}{}{} ", name_of(tensor.dtype()), shape_text(tensor.shape()), checksum(tensor));
  return checksum_text(all);
}

std::vector<Tensor> tensors_in(const SafetensorsFile& file) {
  std::vector<Tensor> tensors;
  for (const auto& entry : file.tensors()) tensors.push_back(entry.second);
  return tensors;
}

}  // namespace

WorkFolder::WorkFolder(const Path& folder, std::string_view job)
    : folder_(made_folder(folder) / checksum_text(job)),
      lock_(folder / "planish.lock", fmt::format("Waiting for another run to leave {}", folder.string())) {
  made_folder(folder_);
}

void WorkFolder::require_space(uint64_t bytes) const {
  for (const auto& entry : std::filesystem::directory_iterator(folder_))
    if (entry.is_regular_file()) bytes -= std::min<uint64_t>(bytes, entry.file_size());
  OutputFile(path_of("rest")).require_space(bytes);
}

std::optional<std::vector<Tensor>> WorkFolder::load(const std::string& step) const {
  if (!exists(path_of(step))) return std::nullopt;
  try {
    const SafetensorsFile file(path_of(step));
    std::vector<Tensor> tensors = tensors_in(file);
    if (file.metadata() != std::map<std::string, std::string>{{kChecksumKey, checksum_of_all(tensors)}})
      fail("it fails its checksum");
    return tensors;
  } catch (const Error&) {
    warn(fmt::format("{} is damaged, so that step is done again", path_of(step).string()));
    return std::nullopt;
  }
}

std::vector<Tensor> WorkFolder::save(const std::string& step, std::span<const Tensor> tensors) const {
  std::vector<TensorEntry> entries;
  for (const Tensor& tensor : tensors)
    entries.push_back({fmt::format("{:08}", entries.size()), tensor.dtype(), tensor.shape()});
  // Wider elements go first, to keep all of them aligned.
  std::ranges::stable_sort(entries, std::greater{}, [](const TensorEntry& entry) { return size_of(entry.dtype); });
  OutputFile file(path_of(step));
  file.append(safetensors_header(entries, {{kChecksumKey, checksum_of_all(tensors)}}));
  for (const TensorEntry& entry : entries) {
    const Tensor& tensor = tensors[std::stoul(entry.name)];
    file.append(tensor.data(), tensor.bytes());
  }
  file.commit();
  return tensors_in(SafetensorsFile(path_of(step)));
}

std::optional<std::map<std::string, Tensor>> WorkFolder::load_named(const std::string& step) const {
  const std::optional<std::vector<Tensor>> stored = load(step);
  if (!stored) return std::nullopt;
  std::istringstream names(std::string(stored->back().values<char>().data(), stored->back().size()));
  std::map<std::string, Tensor> tensors;
  for (std::string name; std::getline(names, name);)
    tensors.emplace(name, TensorView(stored->at(tensors.size())).copy());
  return tensors;
}

void WorkFolder::save_named(const std::string& step, const std::map<std::string, Tensor>& tensors) const {
  std::vector<Tensor> all;
  std::string names;
  for (const auto& [name, tensor] : tensors) {
    all.push_back(tensor);
    names += name + "\n";
  }
  all.emplace_back(DType::u8, std::vector{std::ssize(names)}, names.data(), nullptr);
  save(step, all);
}

void WorkFolder::remove(const std::string& step) const {
  std::error_code absent;
  std::filesystem::remove(path_of(step), absent);
}

}  // namespace planish
