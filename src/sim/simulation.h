#pragma once

#include "calib/block_walk.h"
#include "sim/marked_model.h"
#include "sim/placement.h"

namespace planish::sim {

/// A float model and the quantizers of its tensors. The graph that simulates is the one that is saved and exported, and
/// runs on the same kernels. A copy is cheap, and changes alone.
class Simulation {
 public:
  /// Which quantizers a graph applies, of those that are enabled.
  using Choice = std::function<bool(const TensorQuantizer&)>;
  /// May put nodes behind an activation, before it is rounded.
  using Watcher = std::function<Term(const std::string& tensor, Term x)>;

  Simulation(std::shared_ptr<const MarkedModel> model, const Setup& setup, Compute compute);

  const MarkedModel& model() const { return *model_; }
  Compute compute() const { return *compute_; }
  std::span<TensorQuantizer> quantizers() { return quantizers_; }
  /// Null if there is none of that name.
  TensorQuantizer* find(const std::string& tensor);
  TensorQuantizer& at(const std::string& tensor);
  /// The enabled one on whose grid the tensor lies, or null.
  TensorQuantizer* effective(const std::string& tensor);
  bool is_constant(const TensorQuantizer& quantizer) const { return model_->constants.contains(quantizer.name()); }
  /// The enabled ones of weights that one product alone reads, in order.
  std::vector<TensorQuantizer*> product_weights();

  /// In f32, and in the graph's layout. A bias that a product lacks is zeros.
  Tensor numbers(const std::string& constant) const;
  Tensor bias_of(const Node& product) const;
  /// One of several changes that together leave the float model's results as they are. The constant's grid and those of
  /// all activations must then be found again.
  void change(const std::string& constant, const Tensor& numbers);
  /// The grid of a constant, fitted now if it was not.
  const Grid& grid_of(TensorQuantizer& constant);
  /// Takes the grid's numbers too, if it has any. Throws unless it suits the tensor.
  void set_grid(TensorQuantizer& quantizer, Grid grid) const;
  /// Enables those quantizers. With `disables_others`, only they stay so.
  void adopt(const std::map<std::string, Grid>& grids, bool freezes, bool disables_others);
  /// By name, those that are no longer the source's: changed, or chosen by a method.
  std::map<std::string, Tensor> altered_constants();

  /// Takes the marks out of the marked graph, or out of a slice of it or of exact(), and puts in the quantizers.
  void apply(Graph& part, const Choice& choice, const Watcher& watcher = {});
  Graph graph(const Choice& choice = everything, const Watcher& watcher = {});
  /// The float model, whose constants keep their names and their layouts.
  Graph exact();

  static bool everything(const TensorQuantizer&) { return true; }
  static bool nothing(const TensorQuantizer&) { return false; }
  Choice constants() const {
    return [model = model_](const TensorQuantizer& one) { return model->constants.contains(one.name()); };
  }

 private:
  struct Stored {
    Grid grid;
    Constant source;
    Tensor chosen;
    GridConstant form;
  };

  Constant exact_constant(const std::string& name) const;
  const GridConstant& stored_form(TensorQuantizer& quantizer);
  Value* rounded_activation(const Node& mark, Graph& part, const Choice& choice, const Watcher& watcher);
  void put_biases(Graph& part, const Choice& choice);
  void put_constants(Graph& part, const Choice& choice);

  std::shared_ptr<const MarkedModel> model_;
  std::shared_ptr<const Wiring> wiring_;
  std::shared_ptr<const Compute> compute_;
  std::vector<TensorQuantizer> quantizers_;
  std::map<std::string, size_t> places_;
  std::map<std::string, Constant> changed_;
  std::map<std::string, Stored> stored_;  // so that graphs share their packed weights
};

}  // namespace planish::sim
