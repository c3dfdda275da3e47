"""Modules that round their inputs, parameters and results."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from planish._errors import Error, UsageError
from planish.torch._quantizer import QuantizeDequantize, Quantizer

__all__ = ["QuantizationMixin", "compute_encodings"]


def is_float_tensor(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and bool(value.is_floating_point())


def _revived(base: type) -> Any:
    return object.__new__(quantized_class(base))


class QuantizationMixin:
    """Its lists have a quantizer, or None, for each tensor of floats that the module takes and gives."""

    input_quantizers: Any
    output_quantizers: Any
    param_quantizers: Any
    _path = ""
    _mark: Callable[[Quantizer, Any], Any] | None = None
    """While the model is exported, this stands in for the quantizers of activations, and parameters stay floats."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _revived, (type(self).__bases__[1],), vars(self)

    def _apply_quantizer(self, quantizer: Quantizer | None, x: Any, what: str) -> Any:
        try:
            return x if quantizer is None else self._mark(quantizer, x) if self._mark else quantizer(x)
        except Error as error:
            raise type(error)(f"cannot round the {what} of {self._path or 'the model'}: {error}") from None

    def _rounded(self, quantizers: Any, tree: Any, what: str) -> Any:
        if all(quantizer is None for quantizer in quantizers):
            return tree
        remaining = iter(quantizers)
        return tree_map_only(is_float_tensor, lambda x: self._apply_quantizer(next(remaining, None), x, what), tree)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._rounded(self.input_quantizers, (args, kwargs), "input")
        shadows = {
            name: self._apply_quantizer(quantizer, getattr(self, name), name)
            for name, quantizer in self.param_quantizers.items()
            if quantizer is not None and self._mark is None
        }
        vars(self).update(shadows)  # found before the parameters of the same names
        try:
            results = super().forward(*args, **kwargs)  # type: ignore[misc]
        finally:
            for name in shadows:
                del vars(self)[name]
        return self._rounded(self.output_quantizers, results, "output")


@functools.cache
def quantized_class(base: type) -> type:
    return type(f"Quantized{base.__name__}", (QuantizationMixin, base), {})


def quantized_modules(model: Any) -> Iterator[tuple[str, Any]]:
    return ((name, module) for name, module in model.named_modules() if isinstance(module, QuantizationMixin))


def activation_quantizers(module: Any) -> list[Any]:
    return [quantizer for quantizer in (*module.input_quantizers, *module.output_quantizers) if quantizer is not None]


def fit_parameters(model: Any) -> None:
    for path, module in quantized_modules(model):
        for name, quantizer in module.param_quantizers.items():
            if isinstance(quantizer, QuantizeDequantize) and quantizer._may_be_overwritten:
                try:
                    quantizer.to(getattr(module, name).device)._fit_to_parameter(getattr(module, name))
                except Error as error:
                    raise type(error)(f"cannot round the {name} of {path}: {error}") from None


@contextlib.contextmanager
def compute_encodings(model: Any) -> Iterator[None]:
    """Fits the quantizers of parameters at once, and those of activations to the runs in here. No sample is kept."""
    fit_parameters(model)
    modules = [module for _, module in quantized_modules(model)]
    reached = set()

    def count(module: Any, args: Any) -> None:
        if any(isinstance(x, torch.Tensor) and x.numel() for x in args):
            reached.add(module)

    with contextlib.ExitStack() as stack:
        for quantizer in {quantizer for module in modules for quantizer in activation_quantizers(module)}:
            stack.enter_context(quantizer.compute_encodings())
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(count))
        yield
    if not reached and not all(one.is_initialized() for module in modules for one in activation_quantizers(module)):
        raise UsageError("the model was not run, or its batches were empty. Give it some samples to calibrate on.")
