"""For models that declare their inputs, with None for the open axes."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from planish._arguments import is_torch_tensor
from planish._convert.checking import Arrays
from planish._convert.failures import explained
from planish._errors import Error, UsageError


@dataclasses.dataclass
class Declared:
    dtype: str
    shape: Sequence[int | None]


def numpy_of(value: Any) -> Any:
    if is_torch_tensor(value):
        value = value.detach().cpu()
        is_bfloat16 = str(value.dtype) == "torch.bfloat16"
        return (value.float() if is_bfloat16 else value).numpy(force=True).copy()
    return np.array(value)


def axis_name(name: str, axis: int) -> str:
    return f"{name}_axis{axis}"


def open_shapes(inputs: Mapping[str, Declared], example: Arrays) -> dict[str, list[str | int]]:
    batches = {len(example[name]) for name, declared in inputs.items() if tuple(declared.shape[:1]) == (None,)}
    return {
        name: [
            length if length is not None else "batch" if axis == 0 and len(batches) == 1 else axis_name(name, axis)
            for axis, length in enumerate(declared.shape)
        ]
        for name, declared in inputs.items()
    }


def given_example(names: Sequence[str], example_inputs: Any) -> Arrays:
    if not isinstance(example_inputs, Mapping):
        values = example_inputs if isinstance(example_inputs, list | tuple) else [example_inputs]
        example_inputs = dict(zip(names, values, strict=True)) if len(values) == len(names) else {}
    if example_inputs.keys() != set(names):
        raise UsageError(f"the model takes the inputs {list(names)}. Give an example of each, in order or by name.")
    return {name: numpy_of(example_inputs[name]) for name in names}


def example_for(inputs: Mapping[str, Declared], example_inputs: Any, run: Callable[[Arrays], Arrays]) -> Arrays:
    """Inputs to check the conversion on. Lengths that are made up here only ever stand for open axes."""
    for name, declared in inputs.items():
        if declared.dtype == "string":
            raise UsageError(f"the input '{name}' takes strings. Export the model without its text preprocessing.")
    if example_inputs is not None:
        given = given_example(list(inputs), example_inputs)
        example = {name: array.astype(inputs[name].dtype) for name, array in given.items()}
        with explained("the model fails on the example", "Check the example's shapes and types."):
            run(example)
        return example

    def made_up(length: int) -> Arrays:
        random = np.random.default_rng(0)
        example = {}
        for name, declared in inputs.items():
            shape = [n if n is not None else 2 if axis == 0 else length for axis, n in enumerate(declared.shape)]
            example[name] = np.asarray(random.uniform(0, 2, shape)).astype(declared.dtype)
        run(example)
        return example

    with explained("the model fails on inputs of the shapes that it declares", "Give planish.compile an example."):
        try:
            return made_up(32)
        except Exception:
            return made_up(256)


def require_open(path: Path, made_up: Mapping[str, Sequence[bool]]) -> None:
    """Refuses an export that has frozen a length which neither the model nor the user gave."""
    for port in onnx.load(path, load_external_data=False).graph.input:
        for axis, dim in enumerate(port.type.tensor_type.shape.dim):
            if made_up[port.name][axis] and not dim.dim_param:
                raise Error(
                    f"the export works for only one length of axis {axis} of '{port.name}', and the model does not "
                    "say which. Give an example in Python: planish.compile(model, example_inputs)."
                )
