#include "sim/outline.h"

#include <set>

namespace planish::sim {

bool Step::keeps_grid() const {
  static const std::set<std::string> types{
      "Col2Im",   "Compress",     "DepthToSpace", "Dropout",    "Expand", "Flatten",   "Gather",    "GatherElements",
      "GatherND", "Identity",     "MaxPool",      "MaxRoiPool", "Pad",    "ReduceMax", "ReduceMin", "Reshape",
      "Slice",    "SpaceToDepth", "Split",        "Squeeze",    "Tile",   "TopK",      "Transpose", "Unsqueeze"};
  return types.contains(type);
}

Wiring::Wiring(const Outline& outline) {
  for (const Step& step : outline.steps) {
    for (const std::string& output : step.outputs) makers_[output] = &step;
    for (const std::string& input : step.inputs)
      if (const auto entry = only_readers_.emplace(input, &step).first; entry->second != &step) entry->second = nullptr;
  }
  for (const std::string& output : outline.outputs) only_readers_.erase(output);
}

const Step* Wiring::only_reader(const std::string& tensor) const {
  return only_readers_.contains(tensor) ? only_readers_.at(tensor) : nullptr;
}

Names Wiring::grid_sources(const std::string& tensor) const {
  Names chain{tensor};
  for (const Step* step = maker(tensor); step && step->keeps_grid() && !step->inputs.empty();
       step = maker(chain.back()))
    chain.push_back(step->inputs[0]);
  return chain;
}

}  // namespace planish::sim
