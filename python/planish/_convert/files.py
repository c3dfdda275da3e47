"""Opens the frameworks' files. Only Keras has a loader that is documented to run no code."""

import importlib.util
import os
import pickletools
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

from planish._convert import STATE_DICT_HELP
from planish._convert.failures import TRUST_HELP, explained
from planish._errors import Error

DAMAGED = "Check that the file is whole, and holds a model."
NO_SHAPES = """{what} does not record the shapes of its inputs. Give an example of them in Python:

    planish.compile({path!r}, example_inputs, trust_remote_code=True).save("model.planish")"""
# Older versions ran code, or read other files, in spite of safe_mode.
OLDEST_SAFE_KERAS = (3, 16)


def _require_trust(trusted: bool, what: str) -> None:
    if not trusted:
        raise Error(f"loading {what} can run code that it holds. {TRUST_HELP}")


def _holds_a_module(archive: zipfile.ZipFile, member: str) -> bool:
    """Reads the pickle without running it."""
    with archive.open(member) as pickled:
        return any(argument == "_modules" for _, argument, _ in pickletools.genops(pickled))


def _open_torch(path: Path, has_example: bool, trusted: bool) -> Any:
    state_dict = Error(STATE_DICT_HELP.format(weights=f"torch.load({str(path)!r}, weights_only=True)"))
    with path.open("rb") as file:
        is_old_format = file.read(1) == b"\x80"
    if is_old_format:  # from before PyTorch 1.6, and nearly always weights alone
        raise state_dict
    with zipfile.ZipFile(path) as archive:
        members = {"/".join(PurePosixPath(name).parts[1:]): name for name in archive.namelist()}
        is_pickle = "data.pkl" in members and "constants.pkl" not in members
        if is_pickle and not _holds_a_module(archive, members["data.pkl"]):
            raise state_dict
    what = "a pickled module" if is_pickle else "TorchScript" if "data.pkl" in members else "an exported program"
    if "data.pkl" in members and "traced_inputs.pkl" not in members and not has_example:
        raise Error(NO_SHAPES.format(what=f"this file is {what}, and", path=str(path)))
    _require_trust(trusted, what)
    import torch

    if is_pickle:
        return torch.load(path, map_location="cpu", weights_only=False)
    if "data.pkl" in members:
        from torch.jit._serialization import load  # PyTorch has withdrawn its public name

        return load(path, map_location="cpu", _restore_shapes=not has_example)
    with path.open("rb") as file:
        return torch.export.load(file)


def _open_keras(path: Path, trusted: bool) -> Any:
    if not importlib.util.find_spec("tensorflow") and importlib.util.find_spec("torch"):
        os.environ.setdefault("KERAS_BACKEND", "torch")
    import keras

    if tuple(map(int, keras.__version__.split(".")[:2])) < OLDEST_SAFE_KERAS:
        _require_trust(trusted, f"a file with Keras {keras.__version__}")
    try:
        return keras.saving.load_model(path.absolute(), compile=False, safe_mode=not trusted)
    except Exception as error:
        if "safe_mode" in str(error):
            _require_trust(trusted, "this model, which has a Lambda layer or the like,")
        raise


def open_model(path: Path, has_example: bool, trusted: bool) -> Any:
    if not path.exists():
        raise Error(f"{path} does not exist. Check the path; for a Hugging Face name, use planish.load.")
    suffix = path.suffix.lower()
    if any(path.glob("saved_model.pb*")):
        _require_trust(trusted, "a SavedModel")
        import tensorflow as tf

        with explained("TensorFlow cannot load it", DAMAGED):
            return tf.saved_model.load(str(path))
    if suffix in (".keras", ".h5", ".hdf5"):
        with explained(
            "Keras cannot load it",
            f"{DAMAGED} With only weights, or layers of its own, build it in Python and call planish.compile.",
        ):
            return _open_keras(path, trusted)
    if suffix in (".pt", ".pth", ".pt2"):
        with explained("PyTorch cannot load it", DAMAGED):
            return _open_torch(path, has_example, trusted)
    raise Error(f"{path} is not a file of PyTorch or Keras, nor a SavedModel. Try planish.load.")
