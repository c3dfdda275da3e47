"""What it takes for PyTorch's exporter to keep a module's quantizers and the names of its parameters."""

import collections
import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import onnx
import torch


class Mark(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, number: int) -> Any:
        return x.clone()

    @staticmethod
    def symbolic(graph: Any, x: Any, number: int) -> Any:
        return graph.op("planish::Mark", x, number_i=number).setType(x.type())


def _difference(graph: Any, x: Any, order: Any, axis: Any, before: Any, after: Any) -> Any:
    """torch.diff, which transformers' masks use and the exporter lacks."""
    order, axis = (int(value.node().t("value")) for value in (order, axis))
    x = graph.op("Concat", *(part for part in (before, x, after) if not part.node().mustBeNone()), axis_i=axis)
    for _ in range(order):
        later, earlier = (
            graph.op("Slice", x, *(graph.op("Constant", value_t=torch.tensor([n])) for n in (*ends, axis)))
            for ends in ((1, sys.maxsize), (0, -1))
        )
        x = graph.op("Sub", later, earlier)
    return x


torch.onnx.register_custom_op_symbolic("aten::diff", _difference, 13)


def _rename(graph: Any, names: Mapping[str, str]) -> None:
    for node in graph.node:
        for listed in node.input, node.output:
            listed[:] = [names.get(name, name) for name in listed]
        for attribute in node.attribute:
            _rename(attribute.g, names)
    for value in *graph.initializer, *graph.value_info:
        value.name = names.get(value.name, value.name)


def count_as_integers(graph: Any) -> None:
    """The exporter has CumSum take truth values, which ONNX does not allow."""
    truths = {node.output[0] for node in graph.node if node.op_type in ("Not", "Equal", "Less", "Greater", "And", "Or")}
    for place, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "CumSum" and node.input[0] in truths:
            cast = onnx.helper.make_node("Cast", node.input[:1], [f"{node.output[0]}.input"], to=onnx.TensorProto.INT64)
            node.input[0] = cast.output[0]
            graph.node.insert(place, cast)


def take_marks(model: Any) -> dict[str, int]:
    """The number of each marked tensor's quantizer. A mark becomes an Identity where others read past it."""
    graph = model.graph
    outputs = {value.name for value in graph.output}
    reads = collections.Counter([*outputs, *(name for node in graph.node for name in node.input)])
    made = {name for node in graph.node if not node.domain for name in node.output}
    inputs = {value.name for value in graph.input}
    numbers, names = {}, {}
    for node in [node for node in graph.node if node.domain == "planish"]:
        source, result, number = node.input[0], node.output[0], node.attribute[0].i
        if reads[source] == 1 and (source in made or (source in inputs and result not in outputs)):
            kept, dropped = (result, source) if result in outputs else (source, result)
            names[dropped], numbers[kept] = kept, number
            graph.node.remove(node)
        else:
            node.op_type, node.domain, numbers[result] = "Identity", "", number
            node.ClearField("attribute")
    parameters = {value.name for value in graph.initializer} | {node.output[0] for node in graph.node}
    _rename(graph, names | {name: name.removeprefix("model.") for name in parameters if name.startswith("model.")})
    for opset in [opset for opset in model.opset_import if opset.domain == "planish"]:
        model.opset_import.remove(opset)
    return numbers


@contextlib.contextmanager
def spelled_out(model: Any) -> Iterator[None]:
    """Meanwhile attention is not fused, and each holder of a tied parameter has its own, so that it keeps its name."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    tied = tied_parameters(model)
    try:
        torch.backends.mha.set_fastpath_enabled(False)
        for name, parameter in tied.items():
            set_parameter(model, name, torch.nn.Parameter(parameter.detach().clone()))
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)
        for name, parameter in tied.items():
            set_parameter(model, name, parameter)


def tied_parameters(model: Any) -> dict[str, Any]:
    held = [
        (f"{path}.{name}".lstrip("."), parameter)
        for path, module in model.named_modules()
        for name, parameter in module.named_parameters(recurse=False)
    ]
    holders = collections.Counter(id(parameter) for _, parameter in held)
    return {name: parameter for name, parameter in held if holders[id(parameter)] > 1}


def set_parameter(model: Any, name: str, parameter: Any) -> None:
    path, _, own = name.rpartition(".")
    setattr(model.get_submodule(path), own, parameter)
