"""Presents any call of a PyTorch model as named tensors in and named tensors out."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from planish._arguments import is_torch_tensor
from planish._convert.checking import Arrays
from planish._convert.signatures import numpy_of
from planish._errors import UsageError


def _parts(value: Any) -> list[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return list(zip(value._fields, value, strict=True))
    if isinstance(value, list | tuple):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return []


def named_tensors(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """In order. The keys at the top are names by themselves, unless `name` is given."""
    if is_torch_tensor(value):
        yield name or "output", value
    for key, part in _parts(value):
        yield from named_tensors(part, f"{name or 'output'}_{key}" if name or isinstance(key, int) else str(key))


def _replaced(value: Any, replace: Callable[[Any], Any]) -> Any:
    """With each array replaced, in the order of named_tensors."""
    if hasattr(value, "__dlpack__"):
        return replace(value)
    parts = {key: _replaced(part, replace) for key, part in _parts(value)}
    if not parts:
        return value
    if isinstance(value, Mapping):
        return parts
    return type(value)(parts.values()) if 0 in parts else type(value)(**parts)


def _parameter_names(model: Any) -> list[str]:
    function = getattr(model, "forward", model)
    if hasattr(function, "schema"):
        return [argument.name for argument in function.schema.arguments if argument.name != "self"]
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _unique(names: list[str], taken: set[str]) -> list[str]:
    unique = []
    for name in names:
        while name in taken:
            name += "_"
        taken.add(name)
        unique.append(name)
    return unique


class FlatCall(torch.nn.Module):  # type: ignore[misc]
    """Arguments that are not tensors stay as they are in the example."""

    def __init__(self, model: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> None:
        super().__init__()
        self.training = False
        self.model = model
        order = _parameter_names(model)
        kwargs = {name: kwargs[name] for name in [*order, *kwargs] if name in kwargs}
        self.arguments = _replaced((args, kwargs), lambda array: torch.as_tensor(array).detach())
        names = [order[index] if index < len(order) else f"input_{index}" for index in range(len(args))]
        named = dict(zip(names, self.arguments[0], strict=True)) | self.arguments[1]
        inputs = [each for name, value in named.items() for each in named_tensors(value, name)]
        self.input_names = _unique([name for name, _ in inputs], set())
        self.dtypes = [tensor.dtype for _, tensor in inputs]
        if any(tensor.device.type != "cpu" for tensor in [*(tensor for _, tensor in inputs), *self.parameters()]):
            raise UsageError("the model and the example must be in the CPU's memory. Move them with .cpu().")
        self.example = {name: numpy_of(tensor) for name, (_, tensor) in zip(self.input_names, inputs, strict=True)}
        self.arguments = _replaced(self.arguments, lambda _: _SLOT)

    def tensors(self, inputs: Arrays) -> tuple[Any, ...]:
        """Copies, since the model may write to them."""
        pairs = zip(self.input_names, self.dtypes, strict=True)
        return tuple(torch.tensor(inputs[name], dtype=dtype) for name, dtype in pairs)

    def filled(self, tensors: tuple[Any, ...]) -> Any:
        """The positional and the keyword arguments."""
        remaining = iter(tensors)
        return _replaced(self.arguments, lambda _: next(remaining))

    def named_outputs(self, tensors: tuple[Any, ...]) -> list[tuple[str, Any]]:
        args, kwargs = self.filled(tensors)
        return list(named_tensors(self.model(*args, **kwargs), ""))

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        return tuple(tensor for _, tensor in self.named_outputs(tensors))

    def run(self, inputs: Arrays) -> Arrays:
        outputs = self.named_outputs(self.tensors(inputs))
        names = _unique([name for name, _ in outputs], set(self.input_names))
        return {name: numpy_of(tensor) for name, (_, tensor) in zip(names, outputs, strict=True)}


class _Slot:
    """Stands where a tensor goes. A tensor kept there would be exported as a constant."""

    __dlpack__ = None


_SLOT = _Slot()


@contextlib.contextmanager
def for_inference(model: Any) -> Iterator[None]:
    """Evaluation mode. Afterwards the modes, attributes and buffers, and the random generator, are as they were."""
    modules = list(model.modules()) if isinstance(model, torch.nn.Module) else []
    modes = [(module, module.training) for module in modules if hasattr(module, "training")]
    tables = [table for module in modules for table in (vars(module), module._buffers) if isinstance(table, dict)]
    contents = [dict(table) for table in tables]
    buffers = [(buffer, buffer.detach().clone()) for module in modules for buffer in module.buffers(recurse=False)]
    try:
        if modes:
            with contextlib.suppress(NotImplementedError):  # an exported program's mode is part of its graph
                model.eval()
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            table.clear()
            table.update(content)
        for module, mode in modes:
            module.training = mode
        for buffer, values in buffers:
            buffer.data.copy_(values)
