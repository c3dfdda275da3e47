#include "extension/operations.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "base/error.h"
#include "extension/arrays.h"
#include "extension/long_call.h"
#include "operations/schema.h"

namespace planish::python {
namespace {

namespace nb = nanobind;
using Names = std::vector<std::string>;

ops::Array input_of(const ops::Operation& operation, size_t index, nb::handle object) {
  std::optional<ops::Array> array = shared_array_of(object);
  if (!array)
    fail<UsageError>("{}: the input '{}' must be a tensor of real numbers, on the CPU or a CUDA device.",
                     operation.name(), operation.input_name(index));
  return std::move(*array);
}

// `framework` is a _Framework of planish/ops/_tensors.py.
ops::GpuOptions gpu_options(nb::handle framework, int gpu) {
  ops::GpuOptions options{std::bit_cast<void*>(nb::cast<uintptr_t>(framework.attr("stream")(gpu)))};
  if (!nb::cast<bool>(framework.attr("allocates"))) return options;
  options.allocate = [=](DType dtype, const std::vector<int64_t>& shape) {
    Tensor tensor;
    call_back([&] { tensor = shared_array_of(framework.attr("empty")(name_of(dtype), shape, gpu)).value().tensor; });
    return tensor;
  };
  return options;
}

/// An output that is one of the inputs comes as that one's number.
nb::list forward(const ops::Operation& operation, const nb::list& objects, const nb::handle originals,
                 nb::handle framework, bool as_capsules) {
  std::vector<ops::Array> inputs(objects.size());
  int gpu = ops::Array::kHost;
  for (size_t index = 0; index < inputs.size() && inputs.size() == operation.input_num(); ++index) {
    ops::Array& input = inputs[index] = input_of(operation, index, objects[index]);
    gpu = std::max(gpu, input.gpu);
    if (input.tensor.data() || input.tensor.size() == 0) continue;
    input.tensor = input_of(operation, index, framework.attr("contiguous")(originals[index])).tensor;
    if (!input.tensor.data())
      fail<UsageError>("{}: make the input '{}' contiguous.", operation.name(), operation.input_name(index));
  }
  const ops::GpuOptions options = gpu == ops::Array::kHost ? ops::GpuOptions() : gpu_options(framework, gpu);
  nb::list results;
  for (const ops::Array& output : long_call([&] { return operation.forward(inputs, options); })) {
    const auto same = std::ranges::find_if(inputs, [&](const ops::Array& input) {
      return output.tensor.size() > 0 && input.tensor.data() == output.tensor.data() &&
             input.tensor.dtype() == output.tensor.dtype() && input.tensor.shape() == output.tensor.shape();
    });
    results.append(same == inputs.end() ? dlpack_of(output, as_capsules) : nb::int_(same - inputs.begin()));
  }
  return results;
}

// It is called without the GIL, and may be dropped without it.
ops::ReshapeFunction reshape_function(const nb::callable& function) {
  const std::shared_ptr<PyObject> held(function.inc_ref().ptr(), [](PyObject* object) {
    if (nb::is_alive()) call_back([&] { Py_DECREF(object); });
  });
  return [held](const std::vector<int64_t>& source) {
    std::vector<int64_t> shape;
    call_back([&] {
      if (!nb::try_cast(nb::handle(held.get())(source), shape))
        fail<UsageError>("the function of a reshape must return a list of integers.");
    });
    return shape;
  };
}

template <class AnyBuilder>
nb::class_<AnyBuilder> define_builder(nb::module_& module, const char* name) {
  return nb::class_<AnyBuilder>(module, name)
      .def(nb::init<const std::string&>())
      .def("reshape", [](AnyBuilder& self, const std::string& source, const nb::callable& function,
                         const std::string& view) { self.reshape(source, reshape_function(function), view); })
      .def("build", &AnyBuilder::build);
}

}  // namespace

void define_operations(nb::module_& module) {
  using ops::Builder, ops::GraphBuilder, ops::Node, ops::Operation;
  nb::class_<Operation>(module, "Operation")
      .def("__init__", [](Operation* self, const std::string& type,
                          const std::string& fields) { new (self) Operation(ops::param_from_json(type, fields)); })
      .def("name", &Operation::name)
      .def("input_num", &Operation::input_num)
      .def("output_num", &Operation::output_num)
      .def("forward", forward);
  nb::class_<Node>(module, "Node")
      .def("inputs", &Node::in_tensor_ids)
      .def("outputs", &Node::out_tensor_ids)
      .def("set_op", &Node::set_op)
      .def("get_stream_id", &Node::get_stream_id)
      .def("set_stream_id", &Node::set_stream_id);
  define_builder<Builder>(module, "Builder")
      .def("add_input", &Builder::add_input)
      .def("add_node", &Builder::add_node)
      .def("mark_output", &Builder::mark_output)
      .def("set_execute_streams", [](Builder& self, const std::vector<uintptr_t>& handles) {
        std::vector<void*> streams(handles.size());
        std::ranges::transform(handles, streams.begin(), [](uintptr_t handle) { return std::bit_cast<void*>(handle); });
        self.set_execute_streams(streams);
      });
  define_builder<GraphBuilder>(module, "GraphBuilder")
      .def("set_input_output", [](GraphBuilder& self, const Names& inputs,
                                  const Names& outputs) { self.set_input_output(inputs, outputs); })
      .def("add_operation", [](GraphBuilder& self, const Operation& operation, const Names& inputs,
                               const Names& outputs) { self.add_operation(operation, inputs, outputs); });
  module.def("schema_of_params", ops::schema_of_params);
  module.def("run_time_stats", ops::run_time_stats);
  module.def("set_buffer_size", ops::set_buffer_size);
  module.def("set_num_threads", ops::set_num_threads);
  module.def("compress_sparse", [](nb::handle object, bool as_capsules) {
    const std::optional<ops::Array> weight = shared_array_of(object);
    if (!weight || weight->gpu != ops::Array::kHost)
      fail<UsageError>("compress_sparse takes a tensor in the CPU's memory.");
    const auto [values, places] = ops::compress_sparse(weight->tensor);
    return nb::make_tuple(dlpack_of({values}, as_capsules), dlpack_of({places}, as_capsules));
  });
}

}  // namespace planish::python
