"""Outlines one run of a model: its leaf modules, and the functions between them."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from planish._convert.torch_calls import for_inference
from planish.torch.nn import QuantizationMixin, is_float_tensor, quantized_modules

# ONNX's types, by the names of classes less any "2d", and of functions less their underscores, in small letters.
MOVES = (
    "view reshape flatten permute transpose contiguous getitem squeeze unsqueeze expand split chunk unbind "
    "to float clone detach"
)
TYPES = dict.fromkeys(MOVES.split(), "Reshape") | {
    "adaptiveavgpool": "GlobalAveragePool", "add": "Add", "avgpool": "AveragePool", "batchnorm": "BatchNormalization",
    "cat": "Concat", "conv": "Conv", "convtranspose": "ConvTranspose", "embedding": "Gather", "gelu": "Gelu",
    "groupnorm": "GroupNormalization", "hardsigmoid": "HardSigmoid", "hardswish": "HardSwish", "hardtanh": "Clip",
    "iadd": "Add", "instancenorm": "InstanceNormalization", "layernorm": "LayerNormalization", "leakyrelu": "LeakyRelu",
    "linear": "Gemm", "matmul": "MatMul", "maxpool": "MaxPool", "mul": "Mul", "prelu": "PRelu", "relu": "Relu",
    "relu6": "Clip", "rmsnorm": "RMSNormalization", "sigmoid": "Sigmoid", "softmax": "Softmax", "tanh": "Tanh",
    "upsample": "Resize", "dropout": "Dropout", "pad": "Pad",
}  # fmt: skip


def _type_named(name: str) -> str | None:
    name = name.lower().replace("_", "")
    return TYPES.get(name[:-2] if name[-2:] in ("1d", "2d", "3d") else name)


def _type_of(module: Any) -> str:
    if hasattr(module, "_function"):
        return _type_named(module._function.__name__) or str(module._function.__name__)
    standard = (_type_named(kind.__name__) for kind in type(module).__mro__ if kind.__module__.startswith("torch.nn"))
    return next(filter(None, standard), type(module).__name__)


@dataclass(eq=False)
class Step:
    type: str
    inputs: list[str]
    outputs: list[str]
    path: str = ""
    module: Any = None
    """None for a function."""


@dataclass
class Trace:
    steps: list[Step] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    def batch_norm_pairs(self) -> list[tuple[Step, Step]]:
        """Each norm that alone reads the channels of a product, where both modules are called once."""
        readers: dict[str, list[Step | None]] = {name: [None] for name in self.outputs}
        for step in self.steps:
            for name in step.inputs:
                readers.setdefault(name, []).append(step)
        modules = [step.module for step in self.steps]
        return [
            (step, norm)
            for step in self.steps
            if step.module and step.type in ("Conv", "ConvTranspose", "Gemm") and modules.count(step.module) == 1
            for norm in readers.get(step.outputs[0], [])
            if norm and len(readers[step.outputs[0]]) == 1 and norm.type == "BatchNormalization" and norm.module
            if modules.count(norm.module) == 1 and norm.module.running_var is not None
            if step.type != "Gemm" or step.outputs[0].endswith("/2")
        ]


def call_arguments(example: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example, Mapping):
        return (), dict(example)
    return (tuple(example) if isinstance(example, tuple | list) else (example,)), {}


class _Tracer(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.trace = Trace()
        self.names: dict[int, str] = {}
        self.alive: list[Any] = []  # so that no id comes twice
        self.open_inputs: list[list[str]] = []

    def name_anew(self, tree: Any) -> list[str]:
        """A name ends in the tensor's rank."""
        tensors = list(filter(is_float_tensor, tree_leaves(tree)))
        for tensor in tensors:
            self.names[id(tensor)] = f"{len(self.alive)}/{tensor.dim()}"
            self.alive.append(tensor)
        return [self.names[id(tensor)] for tensor in tensors]

    def names_in(self, tree: Any) -> list[str]:
        return [self.names.get(id(x)) or self.name_anew(x)[0] for x in filter(is_float_tensor, tree_leaves(tree))]

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self.open_inputs:
            return function(*args, **(kwargs or {}))
        inputs = self.names_in((args, kwargs))
        results = function(*args, **(kwargs or {}))
        if outputs := self.name_anew(results):
            name = getattr(function, "__name__", "")
            self.trace.steps.append(Step(_type_named(name) or name, inputs, outputs))
        return results

    def watch(self, path: str, module: Any, hooks: contextlib.ExitStack) -> None:
        def enter(module: Any, args: Any, kwargs: Any) -> None:
            self.open_inputs.append([])
            self.open_inputs[-1] += self.names_in((args, kwargs))

        def leave(module: Any, args: Any, results: Any) -> None:
            outputs = self.name_anew(results)
            self.trace.steps.append(Step(_type_of(module), self.open_inputs.pop(), outputs, path, module))

        hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
        hooks.enter_context(module.register_forward_hook(leave))


def trace(model: Any, example: Any) -> Trace:
    args, kwargs = call_arguments(example)
    tracer = _Tracer()
    tracer.trace.inputs = tracer.name_anew((args, kwargs))
    inner = {each for _, module in quantized_modules(model) for each in module.modules() if each is not module}
    with for_inference(model), contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            is_leaf = isinstance(module, QuantizationMixin) or next(module.children(), None) is None
            if is_leaf and module not in inner and not isinstance(module, torch.nn.Sequential | torch.nn.Identity):
                tracer.watch(path, module, hooks)
        with tracer:
            results = model(*args, **kwargs)
    tracer.trace.outputs = tracer.names_in(results)
    return tracer.trace
