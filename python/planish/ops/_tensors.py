"""Takes tensors of any library to DLPack and back."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

_TORCH_NAMES = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint", "bool": "bool"}


class Framework:
    """For any library with DLPack. Its GPU tensors are ready on the default stream, as that protocol has it."""

    allocates = False
    takes_capsules = False

    def __init__(self, from_dlpack: Callable[[Any], Any] | None) -> None:
        self._from_dlpack = from_dlpack

    def exported(self, tensors: Sequence[Any]) -> list[Any]:
        torch = sys.modules.get("torch")
        return [x.detach().resolve_neg() if torch and isinstance(x, torch.Tensor) else x for x in tensors]

    def imported(self, result: Any) -> Any:
        try:
            return self._from_dlpack(result) if self._from_dlpack else result
        except (BufferError, RuntimeError):
            return result  # as NumPy does with bf16; another library can take it from there

    def stream(self, gpu: int) -> int:
        return 0

    def contiguous(self, tensor: Any) -> Any:
        return tensor.contiguous() if hasattr(tensor, "contiguous") else tensor.copy()


class _Torch(Framework):
    """PyTorch's own `__dlpack__` alone takes longer than a small operator."""

    allocates = True
    takes_capsules = True

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._to_capsule = torch.utils.dlpack.to_dlpack
        self._from_capsule = getattr(torch._C, "_from_dlpack", torch.from_dlpack)

    def exported(self, tensors: Sequence[Any]) -> list[Any]:
        kind, export = self._torch.Tensor, self._to_capsule
        # DLPack has no place for a negation that PyTorch has put off.
        return [export(x.resolve_neg() if x.is_neg() else x) if isinstance(x, kind) else x for x in tensors]

    def imported(self, result: Any) -> Any:
        return self._from_capsule(result)

    def stream(self, gpu: int) -> int:
        return int(self._torch.cuda.current_stream(gpu).cuda_stream)

    def empty(self, dtype: str, shape: list[int], gpu: int) -> Any:
        kind = dtype.rstrip("0123456789")
        return self._torch.empty(
            shape, dtype=getattr(self._torch, _TORCH_NAMES[kind] + dtype[len(kind) :]), device=f"cuda:{gpu}"
        )


_BY_TYPE: dict[type, Framework] = {}


def framework_of(tensors: Sequence[Any]) -> Framework:
    """Results are of the first input's library. With no input they are PyTorch's, if that is imported, or NumPy's."""
    if not tensors:
        return _Torch(sys.modules["torch"]) if "torch" in sys.modules else Framework(__import__("numpy").from_dlpack)
    first = tensors[0]
    framework = _BY_TYPE.get(type(first))
    if framework is None:
        torch = sys.modules.get("torch")
        namespace = (
            first.__array_namespace__()
            if hasattr(first, "__array_namespace__")
            else sys.modules.get(type(first).__module__.partition(".")[0])
        )
        is_torch = torch and isinstance(first, torch.Tensor)
        framework = _BY_TYPE[type(first)] = (
            _Torch(torch) if is_torch else Framework(getattr(namespace, "from_dlpack", None))
        )
    return framework
