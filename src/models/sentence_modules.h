#pragma once

#include <optional>

#include "models/families.h"

namespace planish {

/// The files of a checkpoint, by their paths within it.
struct CheckpointFiles {
  /// Nothing if it is absent.
  std::function<std::optional<Path>(const std::string& name)> find;
  /// Those of a sub-folder.
  std::function<Checkpoint(const std::string& folder)> weights;
};

/// The blueprint of a text encoder with the steps of its modules.json, as sentence-transformers runs them, and so with
/// the further output sentence_embedding. Nothing if the checkpoint lists no such steps.
std::optional<Blueprint> describe_sentence_model(const Config& config, const CheckpointFiles& files);

/// For a classifier with one label: takes its scoring from the activation that a cross-encoder names.
/// `settings` is its config_sentence_transformers.json.
void read_cross_encoder_scoring(const Config& config, const std::optional<Path>& settings, HeadFacts& head);

}  // namespace planish
