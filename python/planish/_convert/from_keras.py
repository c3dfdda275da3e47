from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from planish._convert.signatures import Declared, example_for, numpy_of, require_open
from planish._errors import Error, UsageError


def _declared_inputs(model: Any, example_inputs: Any) -> tuple[Any, dict[str, Declared]]:
    """How the model nests its inputs, and each by name."""
    if getattr(model, "inputs", None) and not isinstance(model, keras.Sequential):
        structure = model.input
        names = sorted(structure) if isinstance(structure, Mapping) else [each.name for each in model.inputs]
        tensors = dict(zip(names, keras.tree.flatten(structure), strict=True))
        return structure, {name: Declared(each.dtype, each.shape) for name, each in tensors.items()}
    if model.built and getattr(model, "inputs", None):
        first = model.inputs[0]
        return first, {first.name: Declared(first.dtype, first.shape)}
    if example_inputs is None:
        raise UsageError("this model does not record the shapes of its inputs. Give planish.compile an example.")
    is_wrapped = isinstance(example_inputs, tuple) and len(example_inputs) == 1
    structure = example_inputs[0] if is_wrapped else example_inputs
    arrays = [numpy_of(each) for each in keras.tree.flatten(structure)]
    names = sorted(structure) if isinstance(structure, Mapping) else [f"input_{n}" for n in range(len(arrays))]
    return structure, {
        name: Declared(keras.config.floatx() if x.dtype.kind == "f" else x.dtype.name, (None, *x.shape[1:]))
        for name, x in zip(names, arrays, strict=True)
    }


def _named_outputs(model: Any, outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    tensors = keras.tree.flatten(outputs)
    names = (
        [model.layers[-1].name] if isinstance(model, keras.Sequential) else getattr(model, "output_names", None) or []
    )
    if len(set(names)) != len(tensors):
        names = ["output"] if len(tensors) == 1 else [f"output_{n}" for n in range(len(tensors))]
    return dict(zip(names, tensors, strict=True))


def convert_keras(model: Any, example_inputs: Any, path: Path) -> None:
    if keras.__version__.startswith("2."):
        raise Error(f"this is Keras {keras.__version__}, and planish needs Keras 3. Upgrade, or give a SavedModel.")
    structure, inputs = _declared_inputs(model, example_inputs)

    def call(tensors: dict[str, Any]) -> dict[str, Any]:
        nested = keras.tree.pack_sequence_as(structure, [tensors[name] for name in inputs])
        return _named_outputs(model, model(nested, training=False))

    if keras.backend.backend() == "tensorflow":
        from planish._convert.from_tensorflow import convert_function

        convert_function(call, inputs, example_inputs, path)
    elif keras.backend.backend() == "torch":
        _convert_on_torch(model, call, inputs, example_inputs, path)
    else:
        raise Error(f"Keras runs on {keras.backend.backend()}. Set KERAS_BACKEND to tensorflow or torch.")


def _convert_on_torch(model: Any, call: Any, inputs: dict[str, Declared], example_inputs: Any, path: Path) -> None:
    import torch

    from planish._convert.from_torch import convert_call
    from planish._convert.torch_calls import FlatCall

    class ByName(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, **tensors: Any) -> Any:
            return call(tensors)

    example = example_for(inputs, example_inputs, call)
    convert_call(FlatCall(ByName(), (), example), path, lambda name, axis: inputs[name].shape[axis] is None)
    if example_inputs is None:
        require_open(path, {name: [n is None for n in each.shape] for name, each in inputs.items()})
