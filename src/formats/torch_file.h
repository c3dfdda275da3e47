#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "planish/tensor.h"

namespace planish {

/// The state dict that torch.save wrote, as a zip archive or in the format before PyTorch 1.6. It may lie under a key
/// such as "state_dict". Tensors stay mapped where their layout allows. No pickled code is run.
std::map<std::string, Tensor> read_torch_file(const Path& path);

/// Whether it is TorchScript, an exported program or a whole pickled module, which only PyTorch can open.
bool holds_torch_program(const Path& path);

}  // namespace planish
