#pragma once

#include "base/file.h"
#include "planish/model.h"

namespace planish::cli {

/// Prints the time by operator to stderr.
void show_profile(const Model& model);
/// Writes and commits a Chrome trace in JSON, with the figures of show_profile() as further fields.
void save_profile(const Model& model, OutputFile& file);

}  // namespace planish::cli
