import os
import shutil
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

from planish._arguments import PathName
from planish._model import Model, load


def _remove_folder(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child must leave its parent's files
        shutil.rmtree(folder, ignore_errors=True)


def temporary_model(write: Callable[[Path], None], name: str, **options: Any) -> Model:
    """Loads the ONNX file that `write` makes. It lasts as long as the model, since quantizing opens it again."""
    folder = Path(tempfile.mkdtemp(prefix="planish-"))
    try:
        write(folder / f"{name}.onnx")
        model = load(folder / f"{name}.onnx", **options)
    except BaseException:
        _remove_folder(folder, os.getpid())
        raise
    model._name = name
    weakref.finalize(model, _remove_folder, folder, os.getpid())
    return model


def compile(
    model: Any,
    example_inputs: Any = None,
    *,
    threads: int | None = None,
    backend: str = "auto",
    offload: str = "auto",
    pim_device: PathName | None = None,
    pim_host: str = "cpu",
    trust_remote_code: bool = False,
) -> Model:
    """Converts a model of PyTorch, Keras or TensorFlow, or a file of one, and checks the result against the original.

    `example_inputs` is a tensor, a tuple of positional arguments or a mapping of keyword arguments. It may be left out
    where the model records its input shapes. The result is a copy, for inference; `model` is left as it was.
    """
    from planish._convert import convert, name_of

    def write(path: Path) -> None:
        convert(model, example_inputs, path, trust_remote_code)

    pim = {"offload": offload, "pim_device": pim_device, "pim_host": pim_host}
    return temporary_model(write, name_of(model), threads=threads, backend=backend, **pim)
