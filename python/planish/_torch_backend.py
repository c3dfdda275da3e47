"""The back end for `torch.compile(model, backend="planish")`, which PyTorch finds through an entry point.

PyTorch hands over the weights as inputs, and they stay so: a change to them can never go unnoticed.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from planish._compile import temporary_model
from planish._convert.from_torch import convert_call
from planish._convert.torch_calls import FlatCall
from planish._errors import Error
from planish._model import Model

FOR_INFERENCE = "the planish back end is for inference"


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Lets a call outside torch.no_grad() work, and fails only when a gradient is asked for."""

    @staticmethod
    def forward(context: Any, run: Callable[[], tuple[Any, ...]], *tensors: Any) -> tuple[Any, ...]:
        return run()

    @staticmethod
    def backward(context: Any, *gradients: Any) -> None:
        raise Error(f"{FOR_INFERENCE}, and gives no gradients. Train with another back end.")


class _OnTensors(torch.nn.Module):  # type: ignore[misc]
    """A captured graph, with the lengths among its arguments read from the tensors that have them."""

    def __init__(self, graph: Any, places: dict[int, tuple[int, int]]) -> None:
        super().__init__()
        self.graph = graph
        self.places = places

    def forward(self, *values: Any) -> list[Any]:
        arguments = list(values)
        for index, (holder, axis) in self.places.items():
            arguments[index] = values[holder].shape[axis]
        return [
            each if torch.is_tensor(each) else torch.scalar_tensor(each, dtype=_dtype_of(each))
            for each in self.graph(*arguments)
        ]


def _dtype_of(number: Any) -> Any:
    if isinstance(number, bool | torch.SymBool):
        return torch.bool
    return torch.int64 if isinstance(number, int | torch.SymInt) else torch.float64


class _CompiledGraph:
    def __init__(self, graph: Any) -> None:
        traced = [node.meta["example_value"] for node in graph.graph.find_nodes(op="placeholder")]
        self.open_axes = {
            (index, axis): str(length)
            for index, value in enumerate(traced)
            if torch.is_tensor(value)
            for axis, length in enumerate(value.shape)
            if isinstance(length, torch.SymInt)
        }
        holders = {length: place for place, length in self.open_axes.items()}
        places = {n: holders[str(x)] for n, x in enumerate(traced) if isinstance(x, torch.SymInt) and str(x) in holders}
        self.module = _OnTensors(graph, places)
        self.results = [node.meta["example_value"] for node in graph.graph.output_node().args[0]]
        self.models: dict[tuple[Any, ...], Model] = {}

    def _convert(self, values: Sequence[Any], keeps_axes_open: bool) -> Model:
        call = FlatCall(self.module, tuple(values), {})
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            copies = call.tensors(call.example)
            call(*copies)
        if any(copy._version for copy in copies):
            raise Error(f"{FOR_INFERENCE}, and this model writes to its inputs or buffers. Call model.eval() first.")
        names = {
            f"input_{index}": {axis for holder, axis in self.open_axes if holder == index}
            for index in range(len(values))
        }

        def is_open(name: str, axis: int) -> bool:
            return keeps_axes_open and axis in names[name]

        return temporary_model(lambda path: convert_call(call, path, is_open), "graph")

    def _run(self, values: Sequence[Any]) -> tuple[Any, ...]:
        tensors = [value for value in values if torch.is_tensor(value)]
        numbers = tuple(
            x for index, x in enumerate(values) if not torch.is_tensor(x) and index not in self.module.places
        )
        exact = (*numbers, *(tensor.shape for tensor in tensors), None)
        if numbers not in self.models:
            self.models[numbers] = self._convert(values, True)
        try:
            outputs = self.models.get(exact, self.models[numbers]).run(*tensors)
        except Error:
            if not self.open_axes or exact in self.models:
                raise
            self.models[exact] = self._convert(values, False)  # the open model does not hold for these lengths
            outputs = self.models[exact].run(*tensors)
        pairs = zip(outputs.values(), self.results, strict=True)
        return tuple(torch.from_numpy(x).to(kind.dtype) if torch.is_tensor(kind) else x.item() for x, kind in pairs)

    def __call__(self, *values: Any) -> Any:
        if not self.results:
            return self.module.graph(*values)
        return _NoGradient.apply(lambda: self._run(values), *values)


def compile_graph(graph: Any, example_inputs: Sequence[Any]) -> Callable[..., Any]:
    return _CompiledGraph(graph).__call__
