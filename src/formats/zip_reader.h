#pragma once

#include <functional>
#include <string>

#include "base/file.h"

namespace planish {

/// Unpacks one entry at a time. Throws if the archive is damaged, or would take more than half of the memory.
void for_each_zip_entry(const Path& path,
                        const std::function<void(const std::string& name, std::string_view bytes)>& visit);

}  // namespace planish
