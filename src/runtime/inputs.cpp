#include "runtime/inputs.h"

#include "base/error.h"
#include "ops/numbers.h"

namespace planish {

Tensor as_input_type(const Tensor& tensor, DType dtype, std::string_view name) {
  if (is_float(tensor.dtype()) != is_float(dtype) || tensor.dtype() == dtype) return tensor;
  Tensor input = converted(tensor, dtype);
  if (!is_float(dtype) && load<Wide>(TensorView(input)) != load<Wide>(TensorView(tensor)))
    fail("the input '{}' holds numbers that do not fit {}. Check its values.", name, name_of(dtype));
  return input;
}

std::vector<Tensor> ordered_inputs(const Graph& graph, const Batch& named) {
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs().size());
  for (const Value* port : graph.inputs()) {
    const auto found = named.find(port->name);
    if (found == named.end()) fail("the model needs the input '{}', which is {}.", port->name, port->type.text());
    inputs.push_back(as_input_type(found->second, port->type.dtype, port->name));
  }
  return inputs;
}

Batch named_outputs(const Graph& graph, const std::vector<Tensor>& results) {
  Batch outputs;
  for (size_t index = 0; const Output& output : graph.outputs()) outputs[output.name] = results[index++];
  return outputs;
}

}  // namespace planish
