#pragma once

#include "convert/bundle.h"

namespace planish {

/// Imports an `ollama:` name, with the template, system message and stop words of its Modelfile.
Bundle import_ollama(const std::string& model, Contents contents);

}  // namespace planish
