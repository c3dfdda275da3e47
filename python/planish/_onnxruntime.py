import importlib.util
import os
from pathlib import Path


def offer_installed_library() -> None:
    """Lets the ort back ends use the library in the onnxruntime package, unless the user named another."""
    spec = importlib.util.find_spec("onnxruntime")
    for folder in (spec and spec.submodule_search_locations) or []:
        for library in Path(folder).glob("capi/libonnxruntime.so*"):
            os.environ.setdefault("PLANISH_ONNXRUNTIME", str(library))
