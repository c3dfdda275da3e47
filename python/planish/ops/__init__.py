"""Fused operators for transformers, and graphs of them, with the interface of torch_atb."""

from planish.ops._operations import (
    Builder,
    GraphBuilder,
    Node,
    Operation,
    OperationError,
    Prof,
    compress_sparse,
    set_buffer_size,
    set_num_threads,
)
from planish.ops._params import Param
from planish.ops._params import make_public_names as _make_public_names

_params_and_enums = _make_public_names()
globals().update(_params_and_enums)

__all__ = [
    "Builder",
    "GraphBuilder",
    "Node",
    "Operation",
    "OperationError",
    "Param",
    "Prof",
    "compress_sparse",
    "set_buffer_size",
    "set_num_threads",
]
__all__ += _params_and_enums
