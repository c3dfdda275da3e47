"""Export in the QDQ form."""

from typing import Any

from planish._arguments import PathName
from planish.torch._bridge import Bridge
from planish.torch._simulation import QuantizationSimModel
from planish.torch._tracing import call_arguments

__all__ = ["export"]


def export(model: Any, args: Any, f: PathName, **options: Any) -> None:
    """Takes a simulation or its model, and the keywords of torch.onnx.export. `f` may end in .planish too."""
    for always in "export_int32_bias", "prequantize_constants":
        options.pop(always, None)
    bridge = Bridge(model.model if isinstance(model, QuantizationSimModel) else model, *call_arguments(args), **options)
    bridge.require_encodings()
    bridge.sim.save(f)
