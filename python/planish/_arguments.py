"""Puts what users pass into the forms that the extension takes."""

import os
import sys
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from planish._errors import UsageError

PathName: TypeAlias = str | os.PathLike[str]


def path_bytes(path: PathName | bytes, what: str) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, ValueError):
        raise UsageError(f"{what} must be a name or a path, and this {type(path).__name__} is not.") from None
    if b"\0" in encoded:
        raise UsageError(f"{what} {path!r} holds a zero byte. Check the name.")
    return encoded


def string_list(strings: str | Iterable[str] | None) -> list[str]:
    return [strings] if isinstance(strings, str) else list(strings or ())


def is_torch_tensor(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def as_array(name: str, value: Any) -> Any:
    """A contiguous array on the same memory, where that can be."""
    try:
        if is_torch_tensor(value):
            return value.detach().resolve_neg().contiguous()
        is_dlpack_only = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if is_dlpack_only else np.asarray(value)
        return np.asarray(array, array.dtype.newbyteorder("="), order="C")
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise UsageError(f"'{name}' must be a dense array in the CPU's memory: {error}") from error
