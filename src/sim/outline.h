#pragma once

#include <map>
#include <string>
#include <vector>

namespace planish::sim {

using Names = std::vector<std::string>;

/// An operator as the model's source has it, with the names of its tensors of floats.
struct Step {
  std::string name;
  /// As in ONNX.
  std::string type;
  /// Without the parameters.
  Names inputs;
  Names outputs;
  /// By their roles: weight, bias, weight_r, running_mean or running_var.
  std::map<std::string, std::string> parameters;
  /// A depthwise convolution, or one over three axes, starts no supergroup.
  bool stands_alone = false;

  bool multiplies() const { return type == "Conv" || type == "ConvTranspose" || type == "Gemm" || type == "MatMul"; }
  /// Whether its results hold only elements of its first input, and so lie on that one's grid.
  bool keeps_grid() const;
};

/// What decides where quantizers go. The steps are in an order in which they can run.
struct Outline {
  std::vector<Step> steps;
  Names inputs;
  Names outputs;
};

/// Who makes and who reads each tensor of an outline, which must outlast this.
class Wiring {
 public:
  explicit Wiring(const Outline& outline);

  /// Null for an input or a constant.
  const Step* maker(const std::string& tensor) const { return makers_.contains(tensor) ? makers_.at(tensor) : nullptr; }
  /// Null if there are several, or none, or the tensor is an output.
  const Step* only_reader(const std::string& tensor) const;
  /// The tensor, and then those whose grid it keeps, the nearest first.
  Names grid_sources(const std::string& tensor) const;

 private:
  std::map<std::string, const Step*> makers_;
  std::map<std::string, const Step*> only_readers_;
};

}  // namespace planish::sim
