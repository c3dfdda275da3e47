import copy
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from planish._convert.failures import explained

# Those that make new numbers from activations.
FUNCTIONS = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.matmul),
    *(torch.add, torch.sub, torch.mul, torch.div, torch.matmul, torch.bmm, torch.cat, torch.mean),
    *(torch.relu, torch.sigmoid, torch.tanh, torch.softmax),
    *(functional.relu, functional.relu6, functional.leaky_relu, functional.gelu, functional.silu, functional.softmax),
    *(functional.hardswish, functional.hardsigmoid, functional.avg_pool2d, functional.adaptive_avg_pool2d),
    functional.interpolate,
}


class Function(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def extra_repr(self) -> str:
        return self._function.__name__


def prepare_model(model: Any, concrete_args: dict[str, Any] | None = None) -> Any:
    """A copy in which common functions are modules, and none without parameters is called twice.

    Each of them then gets a quantizer of its own.
    """
    with explained("torch.fx cannot trace the model", "Leave out prepare_model, which is optional."):
        prepared = torch.fx.symbolic_trace(copy.deepcopy(model), concrete_args)
    called = set()
    for node in prepared.graph.nodes:
        if node.op == "call_function" and node.target in FUNCTIONS:
            module = Function(node.target)
        elif (
            node.op == "call_module" and node.target in called and not prepared.get_submodule(node.target).state_dict()
        ):
            module = copy.deepcopy(prepared.get_submodule(node.target))
        else:
            called.add(node.target)
            continue
        node.op, node.target = "call_module", f"module_{node.name}"
        prepared.add_module(node.target, module.train(model.training))
    prepared.recompile()
    return prepared
