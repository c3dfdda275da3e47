#pragma once

#include "base/error.h"
#include "convert/bundle.h"
#include "convert/weight_slot.h"
#include "models/decoder.h"

// For formats that hold a family's settings and weights, and no graph.

namespace planish {

/// The format could hold the model, but not as it is rounded. The message lacks the next step.
class RoundedOtherwise : public Error {
 public:
  /// `has_other_nodes`: the rounding added nodes, so that only the float model will do as a source.
  RoundedOtherwise(const std::string& message, bool has_other_nodes)
      : Error(message), has_other_nodes(has_other_nodes) {}

  bool has_other_nodes;
};

/// A graph's constants by the names that its DecoderSpec gives them, such as "layers.0.mlp.up_proj.weight". A module
/// that the graph splits has several, in the order of its rows. A tied table is there under both names.
using DecoderWeights = std::map<std::string, std::vector<const Value*>>;

class DescribedDecoder {
 public:
  /// Throws unless the model is of a native decoder family. Messages call the format `format`.
  DescribedDecoder(const Bundle& source, std::string format);

  const DecoderSpec& spec() const { return spec_; }
  /// Throws RoundedOtherwise unless the graph is the family's own, but for encodings, Encode nodes and states.
  DecoderWeights weights_of(const Graph& graph) const;

  /// Each throws. `what` completes "it has".
  [[noreturn]] void refuse(std::string_view what) const;
  [[noreturn]] void refuse_rounding(std::string_view what, bool has_other_nodes = false) const;

 private:
  std::string name_;
  std::string format_;
  DecoderSpec spec_;
  /// The family's graph, with every bias that it can have, and a head of its own.
  std::shared_ptr<const Graph> pattern_;
};

/// Shows a weight's rows as stored matrices of a few megabytes, and releases mapped pages as it goes. `source_row` says
/// which row is wanted at each place. A vector counts as a column, and comes as f32.
void for_each_band(const EncodedTensor& weight, const std::function<int64_t(int64_t)>& source_row,
                   const std::function<void(const EncodedTensor&)>& visit);

}  // namespace planish
