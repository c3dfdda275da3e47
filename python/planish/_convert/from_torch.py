import ast
import contextlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.jit._script import script as compile_script  # PyTorch has withdrawn the public names of these two
from torch.jit._trace import trace

from planish._convert.checking import Arrays, Original, check_and_settle, resized
from planish._convert.failures import explained
from planish._convert.signatures import axis_name
from planish._convert.torch_calls import FlatCall, for_inference
from planish._convert.torch_sizes import traced_sizes
from planish._errors import Error, UsageError

TORCHSCRIPT_OPSET = 20
EXPORT_HELP = "Rewrite that part; a branch or a loop on the values of tensors needs torch.cond or torch.while_loop."


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of much that the user can do nothing about, and the result is checked anyway."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def _with_two_samples(original: Original, is_open: Callable[[str, int], bool]) -> Arrays | None:
    """Tracing takes a length of 1 to be meant for broadcasting, and freezes it."""
    wider = {
        name: resized(array, (2, *array.shape[1:])) if array.shape[:1] == (1,) and is_open(name, 0) else array
        for name, array in original.example.items()
    }
    is_changed = any(wider[name] is not array for name, array in original.example.items())
    return wider if is_changed and original.try_run(wider) is not None else None


def _restore_names(graph: Any, weights: set[str]) -> None:
    """Names each weight as the user's module does, though it may have been transposed or scaled since."""
    taken = {value.name for value in (*graph.inputs, *graph.initializers.values())}
    taken |= {value.name for node in graph.all_nodes() for value in node.outputs}
    for value in list(graph.initializers.values()):
        origins = ast.literal_eval(value.metadata_props.get("pkg.onnxscript.optimizer.folded_from", "[]"))
        sources = [each for each in origins if each in weights]
        name = (sources[0] if len(sources) == 1 else value.name).removeprefix("model.")  # FlatCall's attribute
        if name not in taken:
            taken.add(name)
            value.name = name


def _export(
    call: FlatCall, original: Original, traced: Arrays, is_open: Callable[[str, int], bool], path: Path
) -> None:
    dims = [
        {axis: torch.export.Dim.AUTO for axis in range(x.ndim) if is_open(name, axis)} for name, x in traced.items()
    ]
    with explained("PyTorch cannot export the model", EXPORT_HELP):
        result = torch.onnx.export(
            call,
            call.tensors(traced),
            input_names=call.input_names,
            output_names=list(original.run(traced)),
            dynamic_shapes=(tuple(dims),) if any(dims) else None,
            verbose=False,
        )
        _restore_names(result.model.graph, set(result.exported_program.state_dict))
        result.save(path, external_data=True)
    sizes = traced_sizes(result.exported_program, call.input_names, [x.shape for x in original.example.values()])
    check_and_settle(path, original, sizes.shapes, sizes.conditions)


def _open_axes(original: Original) -> dict[str, list[str | int]]:
    """TorchScript states no shapes, so this tries which lengths the model lets change, alone or together."""
    example = original.example
    shapes: dict[str, list[str | int]] = {name: list(array.shape) for name, array in example.items()}
    for name, axis in [(name, axis) for name, array in example.items() for axis in range(array.ndim)]:
        length = shapes[name][axis]
        if isinstance(length, str):
            continue
        peers = [(other, place) for other, dims in shapes.items() for place, n in enumerate(dims) if n == length]
        groups = [[(name, axis)], [peer for peer in peers if peer[1] == axis], peers]
        for group, other in ((group, other) for other in (length + 1, 2 * length) for group in groups):
            trial = {
                key: resized(array, [other if (key, place) in group else n for place, n in enumerate(array.shape)])
                for key, array in example.items()
            }
            if original.try_run(trial) is not None:
                for key, place in group:
                    shapes[key][place] = "batch" if (name, axis) == (next(iter(example)), 0) else axis_name(name, axis)
                break
    return shapes


def _export_script(
    call: FlatCall, script: Any, original: Original, shapes: dict[str, list[str | int]], path: Path
) -> None:
    tensors = call.tensors(original.example)
    args, kwargs = call.filled(tensors)
    parameters = [each for each in getattr(script, "forward", script).schema.arguments if each.name != "self"]
    with explained("PyTorch cannot export the TorchScript", "Rewrite that part of the model."):
        if kwargs or len(args) != len(parameters) or not all(map(torch.is_tensor, args)):
            # The exporter would make inputs of constants. Tracing a call fixes them, and keeps the control flow.
            script = trace(FlatCall(script, args, kwargs), tensors, check_trace=False)
        torch.onnx.export(
            script,
            tensors,
            str(path),
            input_names=call.input_names,
            output_names=list(original.run(original.example)),
            dynamic_axes={
                name: {axis: dim for axis, dim in enumerate(dims) if isinstance(dim, str)}
                for name, dims in shapes.items()
            },
            opset_version=TORCHSCRIPT_OPSET,
            dynamo=False,
        )
    check_and_settle(path, original, shapes)


def _convert_script(call: FlatCall, script: Any, original: Original, path: Path) -> None:
    with contextlib.suppress(Error):
        return _export_script(call, script, original, _open_axes(original), path)
    _export_script(call, script, original, {name: list(x.shape) for name, x in original.example.items()}, path)


def _convert_eager(call: FlatCall, original: Original, is_open: Callable[[str, int], bool], path: Path) -> None:
    example = original.example
    if any(is_open(name, axis) for name, array in example.items() for axis in range(array.ndim)):
        for traced in _with_two_samples(original, is_open), example:
            if traced is not None:
                with contextlib.suppress(Error):
                    return _export(call, original, traced, is_open, path)
    try:
        _export(call, original, example, lambda name, axis: False, path)
    except Error:
        # torch.export cannot follow a branch on a tensor's value, but TorchScript may.
        with contextlib.suppress(Exception):
            return _convert_script(call, compile_script(call.model), original, path)
        raise


def convert_call(call: FlatCall, path: Path, is_open: Callable[[str, int], bool] = lambda name, axis: True) -> None:
    """Leaves open as many as it can of the axes that `is_open` allows."""
    dtypes = {*call.dtypes, *(parameter.dtype for parameter in call.parameters())}
    original = Original(call.run, call.example, bool(dtypes & {torch.float16, torch.bfloat16}))
    with _quiet(), for_inference(call.model):
        original.require_repeatable()
        if isinstance(call.model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
            _convert_script(call, call.model, original, path)
        else:
            _convert_eager(call, original, is_open, path)


def _recorded_example(model: Any) -> tuple[tuple[Any, ...], Mapping[str, Any]] | None:
    if isinstance(model, torch.export.ExportedProgram):
        return model.example_inputs  # type: ignore[no-any-return]
    if not isinstance(model, torch.jit.ScriptModule):
        return None
    kinds = [value.type() for value in model.graph.inputs()][1:]
    if not all(isinstance(kind, torch.TensorType) and kind.sizes() is not None for kind in kinds):
        return None
    random = np.random.default_rng(0)
    return tuple(torch.tensor(random.uniform(0, 2, kind.sizes())).to(kind.dtype()) for kind in kinds), {}


def convert_torch(model: Any, example_inputs: Any, path: Path) -> None:
    if example_inputs is None:
        recorded = _recorded_example(model)
        if recorded is None:
            raise UsageError(
                "this model does not record the shapes of its inputs. Give an example, as in "
                "planish.compile(model, torch.randn(1, 3, 224, 224))."
            )
        args, kwargs = recorded
    elif isinstance(example_inputs, Mapping):
        args, kwargs = (), example_inputs
    else:
        args, kwargs = tuple(example_inputs) if isinstance(example_inputs, list | tuple) else (example_inputs,), {}
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    elif isinstance(model, torch._dynamo.OptimizedModule):
        model = model._orig_mod
    convert_call(FlatCall(model, args, kwargs), path)
