#pragma once

#include <span>
#include <string>

#include "base/file.h"
#include "planish/tensor.h"

namespace planish {

struct ZipEntry {
  std::string name;
  std::string header;  ///< Precedes the data.
  Tensor data;
};

/// Writes an uncompressed archive of any size straight from the tensors. Equal entries give equal bytes.
void write_zip(const Path& path, std::span<const ZipEntry> entries);

}  // namespace planish
