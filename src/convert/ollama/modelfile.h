#pragma once

#include "base/file.h"
#include "text/tokenizer.h"

namespace planish {

/// A TEMPLATE line with the Go template that gives the text of the tokenizer's own, which Ollama cannot run. It is
/// found by rendering a few conversations. Empty if there is no template, or with a warning if that fails.
/// `added_start` is the text of the token that Ollama puts in front by itself.
std::string modelfile_template(const Tokenizer& tokenizer, std::string_view added_start);

std::string modelfile_stops(const std::vector<std::string>& stops);

/// The whole text, with `lines` after its FROM. Throws for a file name that it cannot hold.
std::string modelfile_text(const Path& gguf, const std::string& lines);

/// Makes both files appear, or neither. A Modelfile that planish did not write, or that has been edited, stays as it
/// is.
void commit_with_modelfile(OutputFile& gguf, const std::string& modelfile);

}  // namespace planish
