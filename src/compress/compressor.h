#pragma once

#include "compress/factoring.h"
#include "compress/ratios.h"

namespace planish::compression {

struct Settings {
  std::vector<Method> methods{Method::weight_svd, Method::spatial_svd, Method::channel_pruning};
  Measure measure = &Cost::macs;
  /// Of the whole model's cost, the most that may stay.
  double share = 1;
  /// The same for each layer whose weight's name holds one of these shell patterns. The budget then leaves it alone.
  std::map<std::string, double> layer_shares;
  std::vector<std::string> exclude;
  int64_t multiple = 1;
};

/// Turns a graph into a cheaper one. Loops and branches stay as they are, and are not counted.
class Compressor {
 public:
  /// Each method factors a matrix of this side, which takes its cube.
  static constexpr int64_t kWidestLayer = 8192;

  /// `batch` settles the sizes that the model leaves open. Throws if the settings cannot be met.
  Compressor(const Graph& model, Settings settings, const Sample& batch, Compute compute);

  std::span<const Layer> layers() const { return layers_; }
  Cost source_cost() const { return total_cost(model_, layers_); }

  /// Fits each method to each layer on `samples`, and measures what that alone does to the output on `probe`.
  std::vector<Step> choose(const std::vector<Sample>& samples, const Sample& probe) const;
  /// Fits the layers in order, each to the inputs that the cheaper ones before it give.
  Graph run(std::span<const Step> plan, const std::vector<Sample>& samples) const;

 private:
  /// A layer that may change, in the walked graph.
  struct Site {
    size_t place;
    const Node* node;
    BlockWalk::Tap tap;
  };

  void find_sites();
  void list_options();
  std::optional<double> share_of(const Layer& layer) const;
  std::vector<Step> plan_from(std::vector<std::vector<Option>> options) const;
  Factoring factoring(const Site& site, Method method, const TapStatistics& statistics) const;

  Settings settings_;
  Compute compute_;
  Graph model_;
  std::vector<Layer> layers_;
  std::vector<std::vector<Option>> options_;  // by layer, with no harms
  /// Its filters are matrices, and a changed layer keeps its shape in it.
  Graph walked_;
  std::vector<Block> blocks_;
  std::vector<std::vector<Site>> sites_;  // by block
};

}  // namespace planish::compression
