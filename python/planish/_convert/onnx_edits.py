from collections.abc import Mapping, Sequence

import onnx


def rename_values(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for value in (*graph.input, *graph.output, *graph.initializer):
        value.name = names.get(value.name, value.name)
    for node in graph.node:
        for values in node.input, node.output:
            values[:] = [names.get(name, name) for name in values]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                rename_values(attribute.g, names)


def name_axes(graph: onnx.GraphProto, names: Mapping[str, Sequence[str | int]]) -> None:
    """States the inputs' shapes. What the exporter inferred for other values would contradict the new names."""
    for port in graph.input:
        shape = port.type.tensor_type.shape
        shape.ClearField("dim")
        shape.SetInParent()
        for dim in names[port.name]:
            shape.dim.add(**{"dim_param" if isinstance(dim, str) else "dim_value": dim})
    graph.ClearField("value_info")
    for port in graph.output:
        for dim in port.type.tensor_type.shape.dim:
            dim.ClearField("dim_param")
