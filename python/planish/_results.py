"""Fields are named as in the command's JSON. A figure is None where it does not apply to the model or the data."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class TensorInfo:
    name: str
    dtype: str
    """Such as "f32", "i64" or "bool"."""
    shape: tuple[int | None, ...]
    """None for a length that is not fixed."""


@dataclass(frozen=True, kw_only=True)
class Generation:
    text: str
    ids: list[int]
    prompt_ids: list[int]
    stop_reason: Literal["end_of_text", "stop_string", "max_tokens", "context_full"]
    prompt_tokens_per_s: float
    decode_tokens_per_s: float
    proposed_tokens: int = 0
    accepted_tokens: int = 0


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A label, an entity, an answer or a filler for a mask."""

    label: str | None
    text: str | None
    score: float
    id: int | None
    """Of the class or the token."""
    start: int | None
    end: int | None
    """Where the entity, the answer or the mask is in its text."""


@dataclass(frozen=True, kw_only=True, eq=False)
class TaskResult:
    task: str
    findings: list[Finding]
    embedding: NDArray[np.float32] | None


@dataclass(frozen=True, kw_only=True)
class Transcript:
    text: str
    language: str
    ids: list[int]


@dataclass(frozen=True)
class PimLayer:
    """The calls of one layer that ran on one side for one reason."""

    name: str
    kernel: str
    is_offloaded: bool
    reason: str
    calls: int
    cycles: int
    host_only_cycles: int
    picojoules: float
    host_only_picojoules: float


@dataclass(frozen=True, kw_only=True)
class PimReport:
    """Simulated figures for all that a model has run. docs/pim.md says what each counts."""

    device: str
    cycle_ns: float
    kernel_cycles: int
    total_cycles: int
    host_only_cycles: int
    offloaded_cycles: int
    estimated_cycles: int
    load_cycles: int
    picojoules: float
    host_only_picojoules: float
    checked_commands: int
    layers: list[PimLayer] = field(repr=False)


@dataclass(frozen=True)
class Differences:
    compared: int
    differing: int
    first: str


@dataclass(frozen=True, kw_only=True)
class _Measured:
    data: str
    count: int
    """Scored tokens or samples."""
    accuracy: float | None
    accuracy_stderr: float | None
    kl: float | None
    kl_stderr: float | None
    top1_agreement: float | None
    top1_agreement_stderr: float | None
    relative_error: float | None
    relative_error_stderr: float | None
    spearman: float | None
    spearman_stderr: float | None


@dataclass(frozen=True, kw_only=True)
class Scores(_Measured):
    model: str
    perplexity: float | None
    perplexity_stderr: float | None
    token_differences: Differences | None
    template_differences: Differences | None


@dataclass(frozen=True)
class Trial:
    """A step of a search on fixed grids: a method, or a group of quantizers that gets a lower precision."""

    name: str
    precision: str
    cost: float | None
    """The share of the bit operations that is then left."""
    drop: float | None
    kept: bool


@dataclass(frozen=True, kw_only=True)
class QuantizeReport(_Measured):
    """Measured on the written file, against the source. A speed that was not timed is 0."""

    output: str
    verdict: str
    bytes: int
    source_bytes: int
    bits_per_weight: float
    types: dict[str, float]
    source_accuracy: float | None
    source_accuracy_stderr: float | None
    source_spearman: float | None
    source_spearman_stderr: float | None
    calibration: str
    calibration_tokens: int
    calibration_samples: int
    prompt_tokens_per_s: float
    source_prompt_tokens_per_s: float
    decode_tokens_per_s: float
    source_decode_tokens_per_s: float
    latency_ms: float
    source_latency_ms: float
    seconds: float
    attempts: list[Trial] = field(default_factory=list)
    pareto: list[Trial] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class _Costs:
    macs: int
    """Multiply-accumulates of linear layers and convolutions, for one sample."""
    source_macs: int
    parameters: int
    source_parameters: int


@dataclass(frozen=True, kw_only=True)
class CompressedLayer(_Costs):
    name: str
    method: Literal["weight-svd", "spatial-svd", "channel-pruning", "none"]
    """It is "none" if it only lost outputs that the next layer pruned."""
    rank: int


@dataclass(frozen=True, kw_only=True)
class CompressReport(QuantizeReport, _Costs):
    layers: list[CompressedLayer]
    """Those that changed."""
