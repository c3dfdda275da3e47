import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tf2onnx

from planish._convert.checking import Arrays, Original, check_and_settle
from planish._convert.failures import explained
from planish._convert.onnx_edits import rename_values
from planish._convert.signatures import Declared, example_for, given_example, open_shapes, require_open
from planish._errors import Error

OPSET = 18


def convert_function(
    call: Callable[[dict[str, Any]], dict[str, Any]], inputs: Mapping[str, Declared], example_inputs: Any, path: Path
) -> None:
    """`call` takes and gives tensors by name."""

    def run(arrays: Arrays) -> Arrays:
        outputs = call({name: tf.constant(array) for name, array in arrays.items()})
        return {name: np.asarray(tensor) for name, tensor in outputs.items()}

    example = example_for(inputs, example_inputs, run)
    outputs = run(example)
    specs = [tf.TensorSpec(each.shape, each.dtype, name=f"planish_input_{n}") for n, each in enumerate(inputs.values())]
    function = tf.function(lambda *tensors: list(call(dict(zip(inputs, tensors, strict=True))).values()))
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    with explained("tf2onnx cannot export the model", "Rewrite that part of the model."):
        proto, _ = tf2onnx.convert.from_function(function, specs, opset=OPSET)
    # Its own names follow TensorFlow's rules for nodes.
    graph = proto.graph
    names = {spec.name: name for spec, name in zip(specs, inputs, strict=True)}
    names |= {port.name: name for port, name in zip(graph.output, outputs, strict=True)}
    rename_values(graph, names)
    path.write_bytes(proto.SerializeToString())
    has_half_floats = any(array.dtype.itemsize == 2 for array in outputs.values())
    check_and_settle(path, Original(run, example, has_half_floats), open_shapes(inputs, example))
    if example_inputs is None:
        require_open(path, {name: [n is None for n in each.shape] for name, each in inputs.items()})


def convert_saved_model(model: Any, example_inputs: Any, path: Path) -> None:
    keys = list(model.signatures)
    if "serving_default" not in keys and len(keys) != 1:
        raise Error(f"the SavedModel has the signatures {keys}. Save it with one, or with a serving_default.")
    signature = model.signatures["serving_default" if "serving_default" in keys else keys[0]]
    specs = dict(sorted(signature.structured_input_signature[1].items()))
    inputs = {}
    for name, spec in specs.items():
        if spec.shape.rank is not None:
            shape = spec.shape.as_list()
        elif example_inputs is not None:
            shape = [None] * given_example(list(specs), example_inputs)[name].ndim
        else:
            raise Error(f"the SavedModel does not record the shape of '{name}'. Give planish.compile an example.")
        inputs[name] = Declared(spec.dtype.name, shape)
    convert_function(lambda tensors: dict(sorted(signature(**tensors).items())), inputs, example_inputs, path)
