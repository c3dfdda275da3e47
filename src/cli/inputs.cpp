#include "cli/inputs.h"

#include "base/error.h"
#include "formats/npy.h"

namespace planish::cli {

std::map<std::string, std::string> input_files(const std::vector<std::string>& inputs) {
  std::map<std::string, std::string> files;
  for (const std::string& input : inputs) {
    const size_t split = input.find('=');
    if (split == std::string::npos || !files.emplace(input.substr(0, split), input.substr(split + 1)).second)
      fail<UsageError>("--input {} must be NAME=FILE.npy, with each name given once.", input);
  }
  return files;
}

std::map<std::string, Tensor> read_inputs(const std::vector<std::string>& inputs) {
  std::map<std::string, Tensor> tensors;
  for (const auto& [name, file] : input_files(inputs)) tensors[name] = read_npy(file);
  return tensors;
}

}  // namespace planish::cli
