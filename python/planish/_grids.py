"""What planish.onnx and planish.torch share: AIMET's names for types and schemes, and the way to the extension."""

import enum
import itertools
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from planish import _native
from planish._arguments import PathName, as_array
from planish._errors import Error, UsageError

MOST_KEPT_BYTES = 2_000_000_000
MOST_KEPT_BATCHES = 4096


@dataclass(frozen=True)
class qtype:
    """A type of number: int2 to int16, float16, bfloat16, float8e4m3fn, float8e5m2 or float4e2m1.

    `planish.onnx` has the common ones as constants, such as `int8` and `float16`.
    """

    name: str

    @classmethod
    def from_string(cls, name: str) -> "qtype":
        return cls(name)

    @classmethod
    def int(cls, bits: Any) -> "qtype":
        return cls(f"int{bits}")

    def __str__(self) -> str:
        return self.name


int2, int4, int8, int16 = (qtype.int(bits) for bits in (2, 4, 8, 16))
float16, bfloat16, float8e4m3fn, float8e5m2 = map(qtype, ("float16", "bfloat16", "float8e4m3fn", "float8e5m2"))


class QuantizationDataType(enum.Enum):
    """Whether a quantizer rounds to integers or to a narrow float."""

    int = 1
    float = 2


class QuantScheme(enum.Enum):
    """In PyTorch, ranges are learned whichever of these finds their first values."""

    min_max = post_training_tf = training_range_learning_with_tf_init = "min-max"
    post_training_tf_enhanced = training_range_learning_with_tf_enhanced_init = "sqnr"
    post_training_percentile = "percentile:100"


def range_rule(scheme: QuantScheme | str) -> str:
    """Takes planish's own names too, such as "percentile:99.9"."""
    if isinstance(scheme, QuantScheme):
        return str(scheme.value)
    known = QuantScheme.__members__.get(scheme) or QuantScheme.__members__.get(f"post_training_{scheme}")
    return str(known.value) if known else scheme


def type_name(bits: int, kind: QuantizationDataType) -> str:
    return f"int{bits}" if kind.name == "int" else "float8e4m3fn" if bits == 8 else f"float{bits}"


def settings_text(config: PathName | None, weights: object, activations: object, ranges: str, **more: object) -> str:
    given = {"config": os.fspath(config or ""), "weights": str(weights), "activations": str(activations)}
    return json.dumps(given | {"ranges": ranges} | more)


def feed_of(inputs: Any) -> dict[str, Any]:
    if not isinstance(inputs, Mapping):
        raise UsageError(f"a batch must be a dict of arrays by the inputs' names, not a {type(inputs).__name__}.")
    return {name: as_array(name, value) for name, value in inputs.items()}


def kept_batches(batches: Iterable[Any]) -> list[dict[str, Any]]:
    """Copies of the first ones, for a method that goes through them many times."""
    kept, size = [], 0
    for batch in itertools.islice(batches, MOST_KEPT_BATCHES):
        kept.append({name: x.clone() if hasattr(x, "clone") else x.copy() for name, x in feed_of(batch).items()})
        size += sum(array.nbytes for array in kept[-1].values())
        if size > MOST_KEPT_BYTES:
            break
    return kept


def encodings_source(encodings: PathName | Mapping[str, Any]) -> tuple[str, str]:
    """Their text, and what to call it."""
    if isinstance(encodings, Mapping):
        return json.dumps(encodings), "the encodings"
    try:
        return Path(encodings).read_text("utf-8-sig", errors="replace"), os.fspath(encodings)
    except OSError as error:
        raise Error(f"cannot read {encodings}: {error.strerror}. Check the name.") from None


# ((bits, kind) of activations, (bits, kind) of weights), as AIMET has it; or the two as types.
Candidate: TypeAlias = Sequence[Any]


def mix_precisions(
    native: _native.Simulation,
    candidates: Iterable[Candidate],
    rank: Callable[[], float],
    judge: Callable[[], float],
    allowed_drop: float | None,
    results_dir: PathName | None,
) -> list[dict[str, Any]]:
    def named(side: Any) -> str | None:
        return None if side is None else type_name(*side) if isinstance(side, tuple | list) else str(side)

    listed = [{"activations": named(activations), "weights": named(weights)} for activations, weights in candidates]
    text = native.mix_precisions(
        json.dumps({"candidates": listed, "allowed_drop": allowed_drop}), lambda: float(rank()), lambda: float(judge())
    )
    if results_dir is not None:
        Path(results_dir).mkdir(parents=True, exist_ok=True)
        Path(results_dir, "pareto_list.json").write_text(text)
    return list(json.loads(text))
