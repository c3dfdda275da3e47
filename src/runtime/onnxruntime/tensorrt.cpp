#include "runtime/onnxruntime/tensorrt.h"

#include <fmt/ranges.h>

#include <ranges>

#include "base/error.h"
#include "base/progress.h"
#include "compiler/past.h"

namespace planish::ort {
namespace {

using Ranges = std::map<std::string, AxisRange>;

// Every symbol of the inputs gets one.
Ranges complete_ranges(const Graph& ports, int64_t longest, const Ranges& given) {
  const int64_t most = std::min<int64_t>(longest ? longest : INT64_MAX, 512);
  const AxisRange batches{1, 1, 32};
  const AxisRange lengths{1, std::min<int64_t>(128, most), most};
  const std::optional<PastInterface> past = PastInterface::of(ports);
  const auto symbol_at = [&](size_t input, size_t axis) { return ports.inputs()[input]->shape()[axis].text(); };

  Ranges ranges;
  if (past) {
    ranges[symbol_at(past->tokens, 1)] = {1, 1, most};
    for (const auto& layer : past->layers)
      ranges[symbol_at(layer.past, 2)] = {0, lengths.usual, std::min<int64_t>(longest ? longest : INT64_MAX, 2048)};
    if (past->wanted_rows) ranges[symbol_at(*past->wanted_rows, 0)] = {1, 1, most};
  }
  for (const Value* input : ports.inputs())
    for (int64_t axis = 0; axis < input->type.rank(); ++axis)
      if (!input->shape()[axis].known()) ranges.try_emplace(input->shape()[axis].text(), axis == 0 ? batches : lengths);
  for (const auto& [axis, range] : given) {
    if (!ranges.contains(axis))
      fail<UsageError>("no input has an axis called '{}'. Those of no fixed length are: {}.", axis,
                       ranges.empty() ? "none" : fmt::to_string(fmt::join(std::views::keys(ranges), ", ")));
    if (range.least < 0 || range.least > range.usual || range.usual > range.most || range.most > INT32_MAX)
      fail<UsageError>("the range of '{}' must be the least, the usual and the most, in that order.", axis);
    ranges[axis] = range;
  }
  // TensorRT checks that each of the three sets of shapes fits together.
  if (past && past->mask) {
    const AxisRange before = ranges[symbol_at(past->layers[0].past, 2)];
    const AxisRange added = ranges[symbol_at(past->tokens, 1)];
    ranges[symbol_at(*past->mask, 1)] = {before.least + added.least, before.usual + added.usual,
                                         before.most + added.most};
  }
  return ranges;
}

// As in "input_ids:1x128,attention_mask:1x128".
std::string shapes_text(const Graph& ports, const Ranges& ranges, int64_t AxisRange::* end) {
  std::vector<std::string> shapes;
  for (const Value* input : ports.inputs()) {
    if (fixed_shape(input->shape())) continue;
    if (input->name.find_first_of(":,") != std::string::npos)
      fail("ONNX Runtime cannot give TensorRT a range for the input '{}'. Rename it, without ':' or ','.", input->name);
    std::vector<int64_t> lengths;
    for (const Dim& dim : input->shape()) lengths.push_back(dim.known() ? *dim.known() : ranges.at(dim.text()).*end);
    shapes.push_back(fmt::format("{}:{}", input->name, fmt::join(lengths, "x")));
  }
  return fmt::to_string(fmt::join(shapes, ","));
}

}  // namespace

std::map<std::string, std::string> engine_options(const Graph& ports, int64_t longest, const EngineOptions& options) {
  std::map<std::string, std::string> all;
  // FP8 has no switch: the graph's QuantizeLinear nodes ask for it. Layers that are not quantized may use f16.
  if (options.precision != "fp32") all = {{"trt_fp16_enable", "1"}, {"trt_layer_norm_fp32_fallback", "1"}};
  if (options.precision == "int8") all["trt_int8_enable"] = "1";
  if (options.workspace_bytes) all["trt_max_workspace_size"] = std::to_string(options.workspace_bytes);

  const Ranges ranges = complete_ranges(ports, longest, options.ranges);
  std::string summary;
  for (const auto& [axis, range] : ranges)
    summary += fmt::format(", {}={}:{}:{}", axis, range.least, range.usual, range.most);
  note(fmt::format("Building a TensorRT engine, which can take minutes: {}{}", options.precision, summary));
  if (ranges.empty()) return all;
  all["trt_profile_min_shapes"] = shapes_text(ports, ranges, &AxisRange::least);
  all["trt_profile_opt_shapes"] = shapes_text(ports, ranges, &AxisRange::usual);
  all["trt_profile_max_shapes"] = shapes_text(ports, ranges, &AxisRange::most);
  return all;
}

}  // namespace planish::ort
