import json
import threading
from collections.abc import Mapping
from typing import Any

from planish import _native
from planish._arguments import as_array, is_torch_tensor


def _on_host(name: str, value: Any) -> Any:
    return as_array(name, value.cpu() if is_torch_tensor(value) else value)


def _like(model: Any, array: Any) -> Any:
    return model.new_tensor(array) if is_torch_tensor(model) else array


class VptqLayer:
    """One VQuantLinear on planish's kernels, from its entry in `config_for_layers` and its `state_dict()`.

    Tensors on a GPU pass through the host, and no gradient is kept.
    """

    def __init__(
        self,
        settings: Mapping[str, Any],
        tensors: Mapping[str, Any],
        *,
        threads: int | None = None,
        backend: str = "auto",
    ) -> None:
        arrays = {name: _on_host(name, value) for name, value in tensors.items()}
        self._native = _native.VptqLayer(json.dumps(dict(settings)), arrays, threads=threads, backend=backend)
        self._centroids = tensors["centroids.weight"][:0]
        self._lock = threading.Lock()

    def __call__(self, x: Any) -> Any:
        """The product with the last axis of `x`, plus the bias. A torch tensor gives one of its type and device."""
        rows = _on_host("x", x)
        with self._lock:
            y = self._native.multiply({"x": rows.reshape(-1, *rows.shape[-1:])})
        return _like(x, y.reshape(*rows.shape[:-1], y.shape[1]))

    def expand(self) -> Any:
        """The weight, as [out_features, in_features]. With torch tensors it has the centroids' type and device."""
        with self._lock:
            return _like(self._centroids, self._native.expand())
