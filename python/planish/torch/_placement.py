"""Has planish place quantizers on a traced model's tensors, and hands each to a module."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from planish import _native
from planish._errors import UsageError
from planish.torch._quantizer import FloatQuantizeDequantize, QuantizeDequantize, Quantizer
from planish.torch._tracing import Step, Trace, trace
from planish.torch.nn import quantized_class


def quantizer_for(state: Mapping[str, Any], shape: tuple[int, ...] = ()) -> Quantizer:
    if not state["type"].startswith("int"):
        return FloatQuantizeDequantize(dtype=getattr(torch, state["type"], state["type"]))
    quantizer = QuantizeDequantize(shape, state["bits"], state["symmetric"])
    quantizer.strict, quantizer.ranges = state["strict"], state["ranges"]
    quantizer.fixed_range = state["lowest"], state["highest"]
    return quantizer


def channel_axis(module: Any) -> int:
    return int(getattr(module, "transposed", False))


def _outline(run: Trace) -> dict[str, Any]:
    """A batch norm that could be folded is part of its product."""
    norms = dict(run.batch_norm_pairs())

    def described(step: Step) -> dict[str, Any]:
        parameters = dict(step.module.named_parameters(recurse=False)) if step.module else {}
        weight = parameters.get("weight")
        return {
            "name": step.path,
            "type": step.type,
            "inputs": step.inputs,
            "outputs": norms.get(step, step).outputs,
            "parameters": {
                "bias" if name == "bias" else name: f"{step.path}.{name}"
                for name in parameters
                if name == "bias" or "bias" not in name
            },
            "stands_alone": step.type == "Conv"
            and weight is not None
            and (weight.dim() == 5 or step.module.groups > 1 == weight.shape[1]),
        }

    steps = [described(step) for step in run.steps if step not in norms.values()]
    return {"steps": steps, "inputs": run.inputs, "outputs": run.outputs}


def _stay_unfused(module: Any, args: Any) -> None:
    """PyTorch's transformer layers call their parts, and so round, only if one of them has a hook."""


def _give_lists(step: Step) -> None:
    module = step.module
    module.__class__ = quantized_class(module.__class__)
    module._path = step.path
    module.register_forward_pre_hook(_stay_unfused)
    module.input_quantizers = torch.nn.ModuleList([None] * len(step.inputs))
    module.output_quantizers = torch.nn.ModuleList([None] * len(step.outputs))
    module.param_quantizers = torch.nn.ModuleDict({name: None for name, _ in module.named_parameters(recurse=False)})


def _place_on_parameters(step: Step, states: Mapping[str, Any]) -> None:
    module = step.module
    for name, parameter in module.named_parameters(recurse=False):
        if state := states.get(f"{step.path}.{name}"):
            axis = channel_axis(module)
            is_by_channel = state["by_channel"] and name == "weight" and not (axis and module.groups > 1)
            shape = tuple(length if each == axis else 1 for each, length in enumerate(parameter.shape))
            module.param_quantizers[name] = quantizer_for(state, shape if is_by_channel else ()).to(parameter.device)


def add_quantizers(model: Any, example: Any, settings: str) -> None:
    """A tensor that no module makes is rounded by each module that reads it."""
    for path, module in model.named_modules():
        if torch.nn.utils.parametrize.is_parametrized(module) or hasattr(module, "weight_g"):
            raise UsageError(
                f"{path or 'the model'} computes its weight as it runs. "
                "Make that a parameter first, with remove_parametrizations or remove_weight_norm."
            )
    run = trace(model, example)
    placed = json.loads(_native.place_quantizers(json.dumps(_outline(run)), settings))
    states = {name: state for state in placed if state["enabled"] for name in state["tensors"]}
    makers = {name: step for step in run.steps for name in step.outputs}
    device = next((tensor.device for tensor in model.parameters()), None)
    calls = [step for step in run.steps if step.module]
    for step in {step.module: step for step in calls}.values():
        _give_lists(step)
        _place_on_parameters(step, states)

    def unclaimed(name: str) -> Any:
        while (
            name not in states
            and name in makers
            and makers[name].type == "Reshape"
            and not makers[name].module
            and makers[name].inputs
        ):
            name = makers[name].inputs[0]
        return None if name in makers and makers[name].module else states.get(name)

    for step in calls:
        sides = (
            (step.module.input_quantizers, map(unclaimed, step.inputs)),
            (step.module.output_quantizers, map(states.get, step.outputs)),
        )
        for quantizers, found in sides:
            for place, state in zip(range(len(quantizers)), found, strict=False):
                if state:
                    quantizers[place] = quantizer_for(state).to(device)

    rounded = {id(parameter) for step in calls for parameter in step.module.parameters()}
    if missed := [
        name for name, parameter in model.named_parameters() if parameter.dim() == 2 and id(parameter) not in rounded
    ]:
        warnings.warn(
            f"{len(missed)} matrices stay floats, since no leaf module that ran holds them: {missed[0]} is one",
            stacklevel=3,
        )
