#pragma once

#include <map>
#include <string>
#include <vector>

#include "planish/tensor.h"

namespace planish::cli {

/// Each of `inputs` is NAME=FILE.npy.
std::map<std::string, std::string> input_files(const std::vector<std::string>& inputs);
std::map<std::string, Tensor> read_inputs(const std::vector<std::string>& inputs);

}  // namespace planish::cli
