#pragma once

#include <map>
#include <string>

#include "base/file.h"
#include "planish/tensor.h"

namespace planish {

/// Reads a NumPy array of numbers or booleans, in either byte order and either axis order, into memory of its own.
Tensor read_npy(const Path& path);

/// Reads what numpy.savez or savez_compressed wrote.
std::map<std::string, Tensor> read_npz(const Path& path);

/// Writes what numpy.savez would. NumPy has no bf16, so such tensors are stored as f32.
void write_npz(const Path& path, const std::map<std::string, Tensor>& tensors);

}  // namespace planish
