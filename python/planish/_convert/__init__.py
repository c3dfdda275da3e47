"""Has a framework export its own model to ONNX. Each framework is imported only when a model needs it."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from planish._errors import Error, UsageError

STATE_DICT_HELP = """a state dict holds weights but no graph. Build the model in Python, and convert that:

    model = MyModel()
    model.load_state_dict({weights})
    planish.compile(model, example_inputs).save("model.planish")"""


def _is_instance(model: object, package: str, *attributes: str) -> bool:
    kind: Any = sys.modules.get(package)
    for attribute in attributes:
        kind = getattr(kind, attribute, None)
    return kind is not None and isinstance(model, kind)


def name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return Path(model).resolve().stem
    return str(getattr(model, "original_name", type(model).__name__)).strip("_")


def convert(model: Any, example_inputs: Any, path: Path, trust_remote_code: bool) -> None:
    """Writes an ONNX file that planish runs as the framework does. Its weights may lie beside it."""
    try:
        _convert(model, example_inputs, path, trust_remote_code)
    except ModuleNotFoundError as error:
        raise missing_package(error) from error


def missing_package(error: ModuleNotFoundError) -> Error:
    package = (error.name or "").partition(".")[0]
    extra = "tensorflow" if package in ("tensorflow", "keras", "tf2onnx", "h5py") else "torch"
    return Error(f"Python lacks the package {package}. In planish's source folder, run `pip install '.[{extra}]'`.")


def _convert(model: Any, example_inputs: Any, path: Path, trust_remote_code: bool) -> None:
    if isinstance(model, str | os.PathLike):
        from planish._convert.files import open_model

        model = open_model(Path(model), example_inputs is not None, trust_remote_code)
    if isinstance(model, Mapping):
        raise UsageError(STATE_DICT_HELP.format(weights="state_dict"))
    torch_kinds = ("nn", "Module"), ("jit", "ScriptFunction"), ("export", "ExportedProgram")
    if _is_instance(model, "keras", "Model"):  # first, since it may be a PyTorch module too
        from planish._convert.from_keras import convert_keras

        convert_keras(model, example_inputs, path)
    elif any(_is_instance(model, "torch", *kind) for kind in torch_kinds):
        from planish._convert.from_torch import convert_torch

        convert_torch(model, example_inputs, path)
    elif "tensorflow" in sys.modules and hasattr(model, "signatures"):
        from planish._convert.from_tensorflow import convert_saved_model

        convert_saved_model(model, example_inputs, path)
    else:
        raise UsageError(
            f"planish cannot compile a {type(model).__name__}. Give a PyTorch module, a TorchScript module, an "
            "ExportedProgram, a Keras 3 model or a loaded SavedModel."
        )
