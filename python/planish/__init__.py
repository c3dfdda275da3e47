"""Quantizes a model, runs it, and shows what that cost.

The names in `__all__`, here and in `planish.onnx`, `planish.ops` and `planish.torch`, are the whole public API.
"""

from planish import _native, _onnxruntime
from planish._compile import compile
from planish._errors import BudgetError, Error, UsageError
from planish._model import Model, load
from planish._results import (
    CompressedLayer,
    CompressReport,
    Differences,
    Finding,
    Generation,
    PimLayer,
    PimReport,
    QuantizeReport,
    Scores,
    TaskResult,
    TensorInfo,
    Transcript,
    Trial,
)
from planish._tasks import analyze, compress, evaluate, quantize, show_progress
from planish._vptq import VptqLayer

_onnxruntime.offer_installed_library()

__version__: str = _native.version()
__all__ = [
    "BudgetError",
    "CompressReport",
    "CompressedLayer",
    "Differences",
    "Error",
    "Finding",
    "Generation",
    "Model",
    "PimLayer",
    "PimReport",
    "QuantizeReport",
    "Scores",
    "TaskResult",
    "TensorInfo",
    "Transcript",
    "Trial",
    "UsageError",
    "VptqLayer",
    "analyze",
    "compile",
    "compress",
    "evaluate",
    "load",
    "quantize",
    "show_progress",
]
