import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planish import _native
from planish._grids import QuantizationDataType, QuantScheme, qtype, range_rule, type_name


@dataclass
class Encoding:
    """A code q from 0 stands for (q + offset) * delta."""

    min: float = 0.0
    max: float = 0.0
    delta: float = 0.0
    offset: float = 0.0
    bw: int = 8


def _field(key: str) -> Any:
    return property(lambda self: self._state()[key], lambda self, value: self._set(**{key: bool(value)}))


class Quantizer:
    """How one tensor of a simulation is rounded."""

    __slots__ = ("_native", "name")  # so that setting something that it lacks is an error

    def __init__(self, native: _native.Simulation, name: str) -> None:
        self._native = native
        self.name = name

    def _state(self, fits: bool = False) -> dict[str, Any]:
        return dict(json.loads(self._native.quantizer(self.name, fits)))

    def _set(self, **patch: object) -> None:
        self._native.set_quantizer(self.name, json.dumps(patch))

    def __repr__(self) -> str:
        return f"Quantizer({self.name!r}, {self.precision() if self.enabled else 'disabled'})"

    enabled = _field("enabled")
    use_symmetric_encodings = _field("symmetric")
    use_strict_symmetric = _field("strict")
    use_unsigned_symmetric = _field("unsigned")

    @property
    def bitwidth(self) -> int:
        return int(self._state()["bits"])

    @bitwidth.setter
    def bitwidth(self, bits: int) -> None:
        self._set(type=type_name(bits, self.data_type))

    @property
    def data_type(self) -> QuantizationDataType:
        return QuantizationDataType["int" if self._state()["type"].startswith("int") else "float"]

    @data_type.setter
    def data_type(self, kind: QuantizationDataType) -> None:
        self._set(type=type_name(self.bitwidth, kind))

    def set_bitwidth(self, bitwidth: int) -> None:
        self.bitwidth = bitwidth

    def precision(self) -> qtype:
        return qtype(self._state()["type"])

    def set_precision(self, precision: qtype | str) -> None:
        self._set(type=str(precision))

    def enable_per_channel_quantization(self, enable: bool = True) -> None:
        self._set(by_channel=enable)

    def set_quant_scheme(self, quant_scheme: QuantScheme | str) -> None:
        """It takes effect when the encodings are next computed."""
        self._set(ranges=range_rule(quant_scheme))

    def set_fixed_encoding_range(self, fixed_range: tuple[float | None, float | None]) -> None:
        """For an activation. It takes effect likewise."""
        self._set(lowest=fixed_range[0], highest=fixed_range[1])

    def reset_encoding_stats(self) -> None:
        if not self.is_encoding_frozen():
            self._set(forgets=True, scales=[], zero_points=[])

    def freeze_encodings(self) -> None:
        self._set(frozen=True)

    def is_encoding_frozen(self) -> bool:
        return bool(self._state()["frozen"])

    def is_initialized(self) -> bool:
        return bool(self._state()["fitted"])

    def get_encodings(self) -> list[Encoding] | None:
        """By channel and then by block."""
        state = self._state(fits=self.enabled)
        lowest, top = int(state["symmetric"] and state["strict"]), 2 ** state["bits"] - 1
        return [
            Encoding((lowest - zero) * scale, (top - zero) * scale, scale, lowest - zero, state["bits"])
            for scale, zero in zip(state["scales"], state["zero_points"], strict=True)
        ] or None

    @property
    def encodings(self) -> list[Encoding] | None:
        return self.get_encodings()

    def load_encodings(self, encoding: Sequence[Encoding]) -> None:
        """Reads each one's delta and offset."""
        lowest = int(self.use_symmetric_encodings and self.use_strict_symmetric)
        self._set(
            scales=[float(one.delta) for one in encoding], zero_points=[lowest - float(one.offset) for one in encoding]
        )
