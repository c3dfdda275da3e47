"""Holds an exported model to its framework, and leaves open only those axes on which the two agree."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray

from planish._convert.conditions import Formula, axes_in, enforce, holds
from planish._convert.failures import explained
from planish._convert.onnx_edits import name_axes
from planish._errors import Error, UsageError
from planish._model import load

Arrays: TypeAlias = dict[str, NDArray[Any]]
Lengths: TypeAlias = dict[str, int]


@dataclasses.dataclass
class Original:
    """A model in its own framework, with inputs and outputs by their names in the export."""

    run: Callable[[Arrays], Arrays]
    example: Arrays
    has_half_floats: bool = False

    def try_run(self, inputs: Arrays) -> Arrays | None:
        try:
            return self.run(inputs)
        except Exception:
            return None

    def difference(self, found: Arrays, expected: Arrays) -> str | None:
        if found.keys() != expected.keys():
            return f"it gives {list(found)} for {list(expected)}"
        differences = (_difference(name, found[name], expected[name], self.has_half_floats) for name in found)
        return next(filter(None, differences), None)

    def require_repeatable(self) -> None:
        with explained("the model fails on the example", "Check the example's shapes and types."):
            first, second = self.run(self.example), self.run(self.example)
        if not first:
            raise UsageError("the model gives no tensors. Have it return a tensor, or a tuple or dict of them.")
        if self.difference(first, second):
            raise Error(
                "the model gives two results for the same input: it draws random numbers, or keeps state between "
                "calls. Turn that off, or make inputs of them."
            )


def resized(array: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
    """Integers are only repeated, so that they stay valid. Floats are varied, so that a mix-up of rows shows."""
    if array.size == 0:
        return np.zeros(shape, array.dtype)
    for axis, length in enumerate(shape):
        array = np.take(array, np.arange(length), axis, mode="wrap")
    if array.dtype.kind != "f":
        return array
    noise = np.random.default_rng(0).uniform(0.5, 1, array.shape)
    return np.asarray(array * noise if array.any() else noise, array.dtype)


def _difference(name: str, found: NDArray[Any], expected: NDArray[Any], has_half_floats: bool) -> str | None:
    if found.shape != expected.shape:
        return f"'{name}' has the shape {list(found.shape)} for {list(expected.shape)}"
    if expected.dtype.kind != "f":
        return None if np.array_equal(found, expected) else f"'{name}' has other values"
    # Rounding grows over a deep network to some hundreds of units in the last place; a wrong graph is off by far more.
    share = 5e-2 if has_half_floats else 2e-3
    magnitudes = np.abs(expected.astype(np.float64))
    ordinary = magnitudes[magnitudes < 1e30]  # masks use the lowest float
    typical = ordinary.mean() if ordinary.size else 0
    wrong = ~np.isclose(found, expected, rtol=share, atol=share * typical + 1e-6, equal_nan=True)
    return f"'{name}' has {found[wrong][0]:.6g} for {expected[wrong][0]:.6g}" if wrong.any() else None


class _Comparison:
    def __init__(self, path: Path, graph: onnx.GraphProto, original: Original) -> None:
        try:
            self.model = load(path)
        except Error as error:
            raise Error(str(error).replace(str(path), "its export to ONNX")) from None
        self.original = original
        self.dims = {port.name: [dim.dim_param for dim in port.type.tensor_type.shape.dim] for port in graph.input}
        self.axes = {dim: (name, axis) for name, dims in self.dims.items() for axis, dim in enumerate(dims) if dim}
        self.lengths = {dim: original.example[name].shape[axis] for dim, (name, axis) in self.axes.items()}

    def difference(self, inputs: Arrays, expected: Arrays) -> str | None:
        return self.original.difference(self.model.run(inputs), expected)

    def agrees_at(self, lengths: Lengths) -> bool | None:
        """None if either refuses those lengths, which is no wrong result."""
        inputs = {
            name: resized(array, [lengths.get(dim, n) for dim, n in zip(self.dims[name], array.shape, strict=True)])
            for name, array in self.original.example.items()
        }
        expected = self.original.try_run(inputs)
        try:
            return None if expected is None else self.difference(inputs, expected) is None
        except Error:
            return None

    def changes(self, axis: str, length: int) -> Iterator[Lengths]:
        """The axis alone, and then with those that are as long, since the model may need them to stay so."""
        yield self.lengths | {axis: length}
        peers = [other for other in self.lengths if self.lengths[other] == self.lengths[axis]]
        if len(peers) > 1:
            yield self.lengths | dict.fromkeys(peers, length)

    def first_verdict(self, trials: Iterator[Lengths]) -> bool:
        return next((verdict for verdict in map(self.agrees_at, trials) if verdict is not None), False)


def _settle(comparison: _Comparison, conditions: list[Formula]) -> tuple[set[str], list[Formula]]:
    """The axes to freeze, and the conditions on the rest."""
    frozen = set()
    settled = list(conditions)
    binding = [each for each in conditions if holds(each, comparison.lengths)]
    for axis, n in comparison.lengths.items():
        others = (length for length in (n + 1, n + 2, n - 1, 2 * n, n + 32, n // 2) if length > 1 and length != n)
        trials = (lengths for length in others for lengths in comparison.changes(axis, length))
        if not comparison.first_verdict(each for each in trials if all(holds(c, each) for c in binding)):
            frozen.add(axis)
        # Tracers tell a length of 1 from others even where it makes no difference, so the framework is asked.
        if n == 1 or (axis not in frozen and comparison.first_verdict(comparison.changes(axis, 1))):
            at_one = comparison.lengths | {axis: 1}
            for index, condition in enumerate(conditions):
                if axis in axes_in(condition) and not holds(condition, at_one):
                    settled[index] = ("Or", settled[index], ("Equal", axis, 1))
        elif axis not in frozen:
            settled.append(("Less", 1, axis))
    return frozen, [each for each in dict.fromkeys(settled) if axes_in(each) - frozen and not _is_trivial(each)]


def _is_trivial(condition: Formula) -> bool:
    """Whether it leaves out only a length of 0, or nothing."""
    match condition:
        case ("Or", ("Less", 1, axis) | ("LessOrEqual", 2, axis) | ("Not", ("Equal", axis, 1)), ("Equal", same, 1)):
            return bool(axis == same)
        case ("Less", 0, str()) | ("LessOrEqual", 0 | 1, str()) | ("Not", ("Equal", str(), 0)):
            return True
    return False


def check_and_settle(
    path: Path, original: Original, shapes: Mapping[str, Sequence[str | int]], conditions: Sequence[Formula] = ()
) -> None:
    """Throws if the export is wrong on the example. `shapes` names the axes that may be open, under `conditions`."""
    proto = onnx.load(path, load_external_data=False)
    missing = original.example.keys() - {port.name for port in proto.graph.input}
    for name in sorted(missing):  # exporters drop an input that the model ignores
        kind = onnx.helper.np_dtype_to_tensor_dtype(original.example[name].dtype)
        proto.graph.input.insert(list(original.example).index(name), onnx.helper.make_tensor_value_info(name, kind, []))
    name_axes(proto.graph, shapes)
    path.write_bytes(proto.SerializeToString())

    comparison = _Comparison(path, proto.graph, original)
    expected = original.run(original.example)
    difference = comparison.difference(original.example, expected)
    # An example such as all zeros is full of ties, which topk and sort may break either way.
    has_ties = any(x.dtype.kind == "f" and x.size > 1 and x.min() == x.max() for x in original.example.values())
    if difference and not (has_ties and comparison.agrees_at(comparison.lengths)):
        raise Error(
            f"the converted model does not match the original on the example: {difference}. This is a fault in the "
            "exporter or in planish; please report it."
        )
    frozen, remaining = _settle(comparison, list(conditions))
    lengths, axes = comparison.lengths, comparison.axes
    del comparison  # it maps the file
    if frozen or remaining:
        closed = {axis: lengths[axis] for axis in frozen}
        name_axes(proto.graph, {name: [closed.get(str(dim), dim) for dim in dims] for name, dims in shapes.items()})
        if remaining:
            enforce(proto.graph, remaining, axes, min(expected, key=lambda name: expected[name].size))
        path.write_bytes(proto.SerializeToString())
