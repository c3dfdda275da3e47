"""Carries a quantized module to planish's simulation through ONNX, and what happens there back."""

import copy
import itertools
import json
import math
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.utils._pytree import tree_map_only

from planish._convert.failures import explained
from planish._convert.from_torch import _quiet
from planish._convert.torch_calls import FlatCall, for_inference
from planish._errors import Error, UsageError
from planish._grids import kept_batches
from planish.onnx import QuantizationSimModel
from planish.torch._exporting import Mark, count_as_integers, set_parameter, spelled_out, take_marks, tied_parameters
from planish.torch._placement import channel_axis, quantizer_for
from planish.torch._quantizer import GroupedBlockQuantizeDequantize, QuantizeDequantize, Quantizer
from planish.torch._tracing import call_arguments
from planish.torch.nn import activation_quantizers, quantized_modules

OPSET = 20


def _on_cpu(tree: Any) -> Any:
    return tree_map_only(torch.Tensor, lambda tensor: tensor.detach().cpu(), tree)


class _Captured(Exception):
    pass


def captured_calls(model: Any, batches: Iterable[Any], forward_fn: Any) -> Iterator[tuple[Any, Any]]:
    """What `forward_fn` passes to the model for each batch. By default a batch is an input, or that and its labels."""

    def capture(module: Any, args: Any, kwargs: Any) -> None:
        raise _Captured(args, kwargs)

    for batch in batches:
        if forward_fn is None:
            yield call_arguments(batch[0] if isinstance(batch, tuple | list) else batch)
            continue
        try:
            with model.register_forward_pre_hook(capture, with_kwargs=True):
                forward_fn(model, batch)
        except _Captured as captured:
            yield captured.args


class Bridge:
    def __init__(self, model: Any, args: Any, kwargs: Any, *, folds: bool = False, **export_options: Any) -> None:
        self.model = model
        self.slots = [
            (quantizers, place)
            for _, module in quantized_modules(model)
            for quantizers in (module.input_quantizers, module.output_quantizers)
            for place in range(len(quantizers))
            if quantizers[place] is not None
        ]
        is_on_cpu = all(tensor.device.type == "cpu" for tensor in model.parameters())
        args, kwargs = _on_cpu((args, kwargs))
        exported = self._export(model if is_on_cpu else copy.deepcopy(model).cpu(), args, kwargs, export_options)
        count_as_integers(exported.graph)
        self.activations = take_marks(exported)
        self.sim = QuantizationSimModel(exported, _settings={"ties": False, "folds": folds})
        self.native = self.sim._native
        self.parameters = {
            full: (module, name)
            for path, module in quantized_modules(model)
            for name in module.param_quantizers
            if (full := f"{path}.{name}".lstrip(".")) in self.sim.qc_quantize_op_dict
        }
        self._send()

    def _export(self, model: Any, args: Any, kwargs: Any, options: dict[str, Any]) -> Any:
        modules = [module for _, module in quantized_modules(model)]
        order = [one for module in modules for one in activation_quantizers(module)]
        numbers = {one: number for number, one in enumerate(order)}
        call = FlatCall(model, args, kwargs)
        with (
            _quiet(),
            spelled_out(model),
            for_inference(model),
            tempfile.TemporaryDirectory(prefix="planish-") as folder,
        ):
            for module in modules:  # until for_inference() puts their attributes back
                module._mark = lambda quantizer, x: Mark.apply(x, numbers[quantizer])
            self.input_names = list(options.get("input_names") or call.input_names)
            open_axes = {
                name: {0: "batch"} for name, x in zip(self.input_names, call.example.values(), strict=False) if x.ndim
            }
            defaults = {"output_names": list(call.run(call.example)), "dynamic_axes": open_axes, "opset_version": OPSET}
            # Folding would take batch norms into the weights, and the weights' names away.
            fixed = {"input_names": self.input_names, "dynamo": False, "do_constant_folding": False}
            fixed["keep_initializers_as_inputs"] = True  # or equal parameters would become one
            with explained("PyTorch cannot export the model", "Rewrite that part of it."):
                torch.onnx.export(
                    call, call.tensors(call.example), str(Path(folder, "model.onnx")), **defaults | options | fixed
                )
            exported = onnx.load(Path(folder, "model.onnx"))
        parameters = {tensor.name for tensor in exported.graph.initializer}
        for value in [value for value in exported.graph.input if value.name in parameters]:
            exported.graph.input.remove(value)
        return exported

    @classmethod
    def with_batches(cls, model: Any, batches: Iterable[Any], forward_fn: Any) -> tuple["Bridge", list[dict[str, Any]]]:
        """The exported model leaves open each axis along which the batches differ."""
        calls = captured_calls(model, batches, forward_fn)
        first = next(calls, None)
        if first is None:
            raise UsageError("there are no batches. If they come from an iterator, it may have been used up.")
        kept = kept_batches(feed_of(model, *call) for call in itertools.chain([first], calls))
        open_axes = {
            name: {
                axis: f"{name}_{axis}" if axis else "batch"
                for axis in range(x.ndim)
                if not axis or any(batch[name].shape[axis : axis + 1] != x.shape[axis : axis + 1] for batch in kept)
            }
            for name, x in kept[0].items()
        }
        return cls(model, *first, dynamic_axes=open_axes), kept

    def _quantizers(self) -> Iterator[tuple[str, Quantizer]]:
        for name, number in self.activations.items():
            if name in self.sim.qc_quantize_op_dict:
                yield name, self.slots[number][0][self.slots[number][1]]
        for name, (module, own) in self.parameters.items():
            if module.param_quantizers[own] is not None:
                yield name, module.param_quantizers[own]

    def _form_of(self, name: str, quantizer: Quantizer) -> dict[str, Any]:
        if name not in self.parameters or not isinstance(quantizer, QuantizeDequantize) or quantizer.min.numel() == 1:
            return {"by_channel": False}
        module, own = self.parameters[name]
        lengths = getattr(module, own).shape
        shape = (1,) * (len(lengths) - len(quantizer.shape)) + quantizer.shape
        axis = channel_axis(module)
        blocks = shape[1] if len(shape) > 1 and not axis else 1
        if shape[axis] != lengths[axis] or quantizer.min.numel() != shape[axis] * blocks:
            raise UsageError(
                f"the quantizer of {name} has the shape {quantizer.shape}. "
                "Let it go by output channel, and by blocks of inputs."
            )
        return {
            "by_channel": True,
            "block": lengths[1] // blocks if blocks > 1 or isinstance(quantizer, GroupedBlockQuantizeDequantize) else 0,
        }

    def _send(self) -> None:
        for one in self.sim.qc_quantize_op_dict.values():
            one.enabled = False
        for name, quantizer in self._quantizers():
            is_frozen = not quantizer._may_be_overwritten and quantizer.is_initialized()
            self.sim._quantizer(name)._set(
                **quantizer._state(), **self._form_of(name, quantizer), enabled=quantizer.is_enabled, frozen=is_frozen
            )

    def require_encodings(self) -> None:
        for name, quantizer in self._quantizers():
            if quantizer.is_enabled and not quantizer.is_initialized():
                raise Error(f"{name} has no range yet. Compute the encodings first.")

    def receive_constants(self) -> None:
        parameters = dict(self.model.named_parameters(remove_duplicate=False))
        tied = tied_parameters(self.model)
        for name, numbers in self.native.altered_constants().items():
            if name in tied:
                warnings.warn(f"{name} is no longer tied, since the method changed it alone", stacklevel=2)
                set_parameter(
                    self.model, name, torch.nn.Parameter(torch.tensor(numbers).view_as(tied[name]).to(tied[name]))
                )
            elif name in parameters:
                parameters[name].data.copy_(torch.tensor(numbers).view_as(parameters[name]))
            elif name.endswith("weight.bias") and name.removesuffix(".bias") in parameters:
                module = self.model.get_submodule(name.removesuffix("weight.bias").rstrip("."))
                module.bias = torch.nn.Parameter(torch.tensor(numbers).to(module.weight))
            else:
                raise Error(
                    f"planish changed {name}, which is no parameter of the module. "
                    "Copy the model, and export it to planish.onnx."
                )

    def _received(self, quantizer: Any, state: Mapping[str, Any], shape: tuple[int, ...]) -> Quantizer:
        """The same quantizer where it can be, since an optimizer may hold its parameters."""
        is_integer = state["type"].startswith("int")
        if state["scale_bits"] and (
            not isinstance(quantizer, GroupedBlockQuantizeDequantize) or quantizer.shape != shape
        ):
            quantizer = GroupedBlockQuantizeDequantize(shape, state["bits"], True, state["bits"] + state["scale_bits"])
        elif (
            not is_integer or not isinstance(quantizer, QuantizeDequantize) or quantizer.min.numel() != math.prod(shape)
        ):
            quantizer = quantizer_for(state, shape)
        quantizer.is_enabled = state["enabled"]
        quantizer.allow_overwrite(not state["frozen"])
        if is_integer:
            quantizer.bitwidth, quantizer.symmetric, quantizer.strict = (
                state["bits"],
                state["symmetric"],
                state["strict"],
            )
            quantizer._take(state) if state["scales"] else quantizer._forget()
        return quantizer.to(next((tensor.device for tensor in self.model.parameters()), None))

    def receive_quantizers(self) -> None:
        """A module that is called twice has one quantizer, which takes the widest of its tensors' grids."""
        states: dict[int, list[dict[str, Any]]] = {}
        for name, number in self.activations.items():
            if name in self.sim.qc_quantize_op_dict:
                states.setdefault(number, []).append(self.sim._quantizer(name)._state())
        for number, all_states in states.items():
            quantizers, place = self.slots[number]
            widest = max(all_states, key=lambda state: (not state["enabled"], state["bits"], state["scales"]))
            quantizers[place] = self._received(quantizers[place], widest, ())
        for name, (module, own) in self.parameters.items():
            one = self.sim._quantizer(name)
            state = one._state(fits=one.enabled)
            if state["enabled"] or module.param_quantizers[own] is not None:
                lengths = getattr(module, own).shape
                shape = [length if axis == channel_axis(module) else 1 for axis, length in enumerate(lengths)]
                if state["block"]:
                    shape[1] = lengths[1] // state["block"]
                module.param_quantizers[own] = self._received(
                    module.param_quantizers[own], state, tuple(shape) if state["by_channel"] else ()
                )

    def apply(self, method: str, batches: list[dict[str, Any]], **settings: object) -> None:
        self.native.apply(method, batches, json.dumps(settings))


def feed_of(model: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """By the names that the exported model's inputs have."""
    return dict(FlatCall(model.forward, *_on_cpu((args, kwargs))).example)
