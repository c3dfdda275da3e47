#pragma once

#include <memory>

#include "comm/links.h"

namespace planish::comm {

/// For one of `size` ranks that are threads of this process, and meet under that name.
std::shared_ptr<Links> link_thread(const std::string& name, int rank, int size);

}  // namespace planish::comm
