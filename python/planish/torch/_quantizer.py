"""Quantizers as modules. They compute in PyTorch, on any device, and take their first ranges from planish."""

import contextlib
import json
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from planish import _native
from planish._errors import Error, UsageError

SMALLEST_SCALE = torch.finfo(torch.float32).eps
FLOAT_NAMES = {torch.float16: "float16", torch.bfloat16: "bfloat16"}


def _rounded(x: Any) -> Any:
    """The gradient passes as if nothing had changed."""
    return x.detach().round() + (x - x.detach())


def _clamped(x: Any, lowest: int, highest: int) -> Any:
    """Unlike clamp(), this passes the gradient of what lies on either end."""
    bounded = x.detach().clamp(lowest, highest)
    return x.where(bounded == x, bounded)


class Quantizer(torch.nn.Module):  # type: ignore[misc]
    """What the integer and the float ones share."""

    def __init__(self) -> None:
        super().__init__()
        self.is_enabled = True
        self._may_be_overwritten = True

    def allow_overwrite(self, mode: bool) -> None:
        """Without it, computing the encodings leaves this one alone."""
        self._may_be_overwritten = mode

    def is_initialized(self) -> bool:
        return True

    @contextlib.contextmanager
    def compute_encodings(self) -> Iterator[None]:
        yield

    def _state(self) -> dict[str, Any]:
        raise NotImplementedError


class FloatQuantizeDequantize(Quantizer):
    def __init__(self, *, dtype: Any = torch.float16) -> None:
        super().__init__()
        if dtype not in FLOAT_NAMES:
            raise UsageError(f"planish.torch rounds to float16 and bfloat16, not to {dtype}. planish.onnx has more.")
        self.dtype = dtype

    def forward(self, x: Any) -> Any:
        largest = torch.finfo(self.dtype).max
        return x.clamp(-largest, largest).to(self.dtype).to(x.dtype) if self.is_enabled else x

    def _state(self) -> dict[str, Any]:
        return {"type": FLOAT_NAMES[self.dtype]}

    def extra_repr(self) -> str:
        return f"dtype={self.dtype}"


class QuantizeDequantize(Quantizer):
    """Rounds to a grid from `min` to `max`. They are parameters, which are learned while they require gradients.

    `shape` is that of the two: () for the whole tensor, (C, 1, 1, 1) by channel, (C, I / B) for blocks of B inputs.
    """

    def __init__(
        self, shape: Sequence[int], bitwidth: int, symmetric: bool, block_size: Sequence[int] | None = None
    ) -> None:
        """`block_size` follows from the shapes."""
        super().__init__()
        self.shape = tuple(shape)
        self.bitwidth = bitwidth
        self.symmetric = symmetric
        self.strict = False
        self.ranges = "min-max"
        self.fixed_range: tuple[float | None, float | None] = (None, None)
        self.min = torch.nn.Parameter(torch.full(self.shape, math.nan))
        self.max = torch.nn.Parameter(torch.full(self.shape, math.nan))
        self._finder: _native.RangeFinder | None = None
        self._is_known_to_be_set = False

    @property
    def _codes(self) -> tuple[int, int]:
        return int(self.symmetric and self.strict), 2**self.bitwidth - 1

    def is_initialized(self) -> bool:
        self._is_known_to_be_set = self._is_known_to_be_set or not bool(self.min.isnan().any())
        return self._is_known_to_be_set

    def _forget(self) -> None:
        self.min.data.fill_(math.nan)
        self._is_known_to_be_set = False

    def get_scale(self) -> Any:
        lowest, top = self._codes
        return ((self.max.float().clamp(min=0) - self.min.float().clamp(max=0)) / (top - lowest)).clamp(
            min=SMALLEST_SCALE
        )

    def _zero_point(self, scale: Any) -> Any:
        if self.symmetric:
            return torch.full_like(scale, 2 ** (self.bitwidth - 1))
        return _rounded(-self.min.float().clamp(max=0) / scale)

    def get_offset(self) -> Any:
        """As in AIMET, where a symmetric quantizer's codes have a sign."""
        return torch.zeros_like(self.min) if self.symmetric else -self._zero_point(self.get_scale())

    def get_min(self) -> Any:
        return (self._codes[0] - self._zero_point(self.get_scale())) * self.get_scale()

    def get_max(self) -> Any:
        return (self._codes[1] - self._zero_point(self.get_scale())) * self.get_scale()

    def _form(self) -> dict[str, Any]:
        return {
            "type": f"int{self.bitwidth}",
            "symmetric": self.symmetric,
            "strict": self.strict,
            "ranges": self.ranges,
        }

    def _state(self) -> dict[str, Any]:
        if not self.is_initialized():
            return self._form()
        scale = self.get_scale().detach()
        return self._form() | {
            "scales": scale.flatten().tolist(),
            "zero_points": self._zero_point(scale).flatten().tolist(),
        }

    def _take(self, state: Mapping[str, Any]) -> None:
        scales, zeros = (
            torch.tensor(state[key], dtype=torch.float64).view(self.shape) for key in ("scales", "zero_points")
        )
        self.min.data.copy_((self._codes[0] - zeros) * scales)
        self.max.data.copy_((self._codes[1] - zeros) * scales)

    def _fit(self, rows: Any, ranges: str) -> None:
        state = json.dumps(self._form() | {"ranges": ranges})
        self._take(json.loads(_native.fit_rows({"x": rows.detach().float().cpu().contiguous()}, state)))

    def set_range(self, min: Any, max: Any) -> None:
        ends = [torch.as_tensor(end).detach().float().cpu().broadcast_to(self.shape).flatten() for end in (min, max)]
        self._fit(torch.stack(ends, 1), "min-max")

    def _by_entry(self, x: Any) -> tuple[Any, list[int]]:
        """x with each axis split into the entries along it and what each covers; and the entries' shape beside that."""
        shape = (1,) * (x.dim() - len(self.shape)) + self.shape
        if len(shape) != x.dim() or any(length % count for length, count in zip(x.shape, shape, strict=True)):
            raise UsageError(f"a quantizer of shape {self.shape} does not suit a tensor of shape {tuple(x.shape)}.")
        split = [part for length, count in zip(x.shape, shape, strict=True) for part in (count, length // count)]
        return x.reshape(split), [part for count in shape for part in (count, 1)]

    def _fit_to_parameter(self, parameter: Any) -> None:
        split, _ = self._by_entry(parameter)
        order = [*range(0, split.dim(), 2), *range(1, split.dim(), 2)]
        self._fit(split.permute(order).reshape(self.min.numel(), -1), self.ranges)

    @contextlib.contextmanager
    def compute_encodings(self) -> Iterator[None]:
        """Meanwhile it observes its inputs, and leaves them as they are."""
        if not self._may_be_overwritten:
            yield
            return
        self._finder = finder = _native.RangeFinder()
        try:
            yield
        finally:
            self._finder = None
        low, high = finder.range(json.dumps(self._form()))
        if low > high:  # it was not reached
            return
        if not math.isfinite(high - low):
            self.is_enabled = False
            warnings.warn("an activation holds -inf, as a mask does, so its quantizer is disabled", stacklevel=2)
        else:
            self.set_range(
                *(seen if fixed is None else fixed for seen, fixed in zip((low, high), self.fixed_range, strict=True))
            )

    def _observe(self, x: Any, finder: _native.RangeFinder) -> None:
        if self.min.numel() > 1:
            raise UsageError("an activation has one scale. Give its quantizer the shape ().")
        extremes = torch.stack(x.detach().aminmax()).float().cpu()
        if not extremes[1] < math.inf:  # a mask is infinite only downwards
            kind = "NaN" if extremes[1].isnan() else "infinite"
            raise Error(f"it is {kind} on the calibration data. Check that data and its scaling.")
        finder.add({"x": extremes if self.ranges == "min-max" else x.detach().float().cpu().contiguous()})

    def forward(self, x: Any) -> Any:
        if not self.is_enabled or x.numel() == 0:
            return x
        if self._finder is not None:
            self._observe(x, self._finder)
            return x
        if not self.is_initialized():
            raise Error("it has no range yet. Compute the encodings first.")
        split, shape = self._by_entry(x) if self.min.numel() > 1 else (x, [])
        scale = self.get_scale()
        zero = self._zero_point(scale).view(shape)
        reach = scale.detach().view(shape) * 2 ** (self.bitwidth + 1)  # off the grid, but finite, unlike a mask
        codes = _clamped(_rounded(split.float().clamp(-reach, reach) / scale.view(shape)) + zero, *self._codes)
        return ((codes - zero) * scale.view(shape)).to(x.dtype).reshape(x.shape)

    def extra_repr(self) -> str:
        return f"shape={self.shape}, bitwidth={self.bitwidth}, symmetric={self.symmetric}"


class GroupedBlockQuantizeDequantize(QuantizeDequantize):
    """LPBQ: each block's scale is its channel's times an integer, so that the codes widen to `decompressed_bw` bits."""

    def __init__(
        self,
        shape: Sequence[int],
        bitwidth: int,
        symmetric: bool,
        decompressed_bw: int,
        block_size: Sequence[int] | None = None,
        block_grouping: object = None,
    ) -> None:
        if not symmetric or not 0 < decompressed_bw - bitwidth < 8:
            raise UsageError("LPBQ takes symmetric codes, and adds 1 to 7 bits.")
        super().__init__(shape, bitwidth, symmetric, block_size)
        self.decompressed_bw = decompressed_bw

    def get_per_channel_scale(self) -> Any:
        return super().get_scale().amax(tuple(range(1, len(self.shape))), keepdim=True) / 2 ** (
            self.decompressed_bw - self.bitwidth
        )

    def get_scale(self) -> Any:
        unit = self.get_per_channel_scale()
        return _clamped(_rounded(super().get_scale() / unit), 1, 2 ** (self.decompressed_bw - self.bitwidth)) * unit

    def _state(self) -> dict[str, Any]:
        rows = {"row_scales": self.get_per_channel_scale().flatten().tolist()} if self.is_initialized() else {}
        return super()._state() | {"scale_bits": self.decompressed_bw - self.bitwidth} | rows
