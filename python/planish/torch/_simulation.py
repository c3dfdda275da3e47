import copy
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from planish._arguments import PathName
from planish._errors import UsageError
from planish._grids import QuantizationDataType, QuantScheme, encodings_source, range_rule, settings_text, type_name
from planish.torch._bridge import Bridge
from planish.torch._placement import add_quantizers
from planish.torch._quantizer import QuantizeDequantize, Quantizer
from planish.torch._tracing import call_arguments
from planish.torch.nn import compute_encodings, quantized_modules


class _OnnxExporter:
    def __init__(self, model: Any) -> None:
        self._model = model

    def export(self, args: Any, f: PathName, *, encoding_version: str | None = None, **options: Any) -> None:
        """Writes the float model and, beside it, its encodings. The keywords are those of torch.onnx.export."""
        bridge = Bridge(self._model, *call_arguments(args), **options)
        bridge.require_encodings()
        bridge.sim.export(Path(f).parent, Path(f).stem, encoding_version=encoding_version)


class QuantizationSimModel:
    """`model` is a copy of the given module whose leaves have quantizers. It can be trained as any module is."""

    def __init__(
        self,
        model: Any,
        dummy_input: Any,
        quant_scheme: QuantScheme | str | None = None,
        default_output_bw: int = 8,
        default_param_bw: int = 8,
        in_place: bool = False,
        config_file: PathName | None = None,
        default_data_type: QuantizationDataType = QuantizationDataType.int,
    ) -> None:
        if next(quantized_modules(model), None):
            raise UsageError("the model has quantizers already. Start from the float model.")
        types = [type_name(bits, default_data_type) for bits in (default_param_bw, default_output_bw)]
        settings = settings_text(config_file, types[0], types[1], range_rule(quant_scheme or "min_max"), ties=False)
        self.model = model if in_place else copy.deepcopy(model)
        self._example = dummy_input
        add_quantizers(self.model, dummy_input, settings)

    def __str__(self) -> str:
        return str(self.model)

    @property
    def onnx(self) -> _OnnxExporter:
        return _OnnxExporter(self.model)

    def named_qmodules(self) -> Iterator[tuple[str, Any]]:
        return quantized_modules(self.model)

    def qmodules(self) -> Iterator[Any]:
        return (module for _, module in self.named_qmodules())

    def named_quantizers(self) -> Iterator[tuple[str, Any]]:
        return ((name, module) for name, module in self.model.named_modules() if isinstance(module, Quantizer))

    def quantizers(self) -> Iterator[Any]:
        return (quantizer for _, quantizer in self.named_quantizers())

    def quantizer_parameters(self) -> Iterator[Any]:
        """The ends of the ranges. Training leaves those alone that require no gradient."""
        return (parameter for quantizer in self.quantizers() for parameter in quantizer.parameters())

    def set_percentile_value(self, percentile_value: float) -> None:
        for quantizer in self.quantizers():
            if isinstance(quantizer, QuantizeDequantize) and quantizer.ranges.startswith("percentile"):
                quantizer.ranges = f"percentile:{percentile_value}"

    def compute_encodings(self, forward_pass_callback: Callable[..., object], *args: Any, **named: Any) -> None:
        """The callback gets the model, in evaluation mode and without gradients, and then any argument of its own."""
        modes = [(module, module.training) for module in self.model.modules()]
        try:
            with torch.no_grad(), compute_encodings(self.model.eval()):
                forward_pass_callback(self.model, *args, *named.values())
        finally:
            for module, mode in modes:
                module.training = mode

    def exclude_layers_from_quantization(self, layers_to_exclude: Iterable[Any]) -> None:
        """They must be modules of `self.model`."""
        own = set(self.model.modules())
        for layer in layers_to_exclude:
            if layer not in own:
                raise UsageError(f"this {type(layer).__name__} is not in the simulation. Take it from sim.model.")
            for _, module in quantized_modules(layer):
                for quantizers in module.input_quantizers, module.output_quantizers, module.param_quantizers:
                    quantizers._modules.update(dict.fromkeys(quantizers._modules))

    def exclude_param_from_quantization(self, param_name_to_exclude: str) -> None:
        for module in self.qmodules():
            if param_name_to_exclude in module.param_quantizers:
                module.param_quantizers[param_name_to_exclude] = None

    def _by_tensor(self, text: str, bridge: Bridge) -> str:
        """AIMET's own files for PyTorch name an activation by its module and its place."""
        try:
            file = json.loads(text)
            tensors = {
                (id(bridge.slots[number][0]), bridge.slots[number][1]): name
                for name, number in bridge.activations.items()
            }
            file["activation_encodings"] = {
                tensors[id(getattr(self.model.get_submodule(path), f"{side}_quantizers")), int(place)]: [record]
                for path, sides in file["activation_encodings"].items()
                for side, records in sides.items()
                for place, record in records.items()
            }
        except (AttributeError, KeyError, TypeError, ValueError):
            return text  # of another kind, or damaged, which planish then says
        return json.dumps(file)

    def _load(self, encodings: PathName | Mapping[str, Any], **settings: bool) -> None:
        bridge = Bridge(self.model, *call_arguments(self._example))
        text, origin = encodings_source(encodings)
        bridge.native.load_encodings(self._by_tensor(text, bridge), origin, json.dumps(settings))
        bridge.receive_quantizers()

    def load_encodings(
        self,
        encodings: PathName | Mapping[str, Any],
        strict: bool = True,
        partial: bool = True,
        requires_grad: bool | None = None,
        allow_overwrite: bool = True,
    ) -> None:
        """An unknown name is always an error. Without `partial`, quantizers that the file lacks are disabled."""
        self._load(encodings, freezes=not allow_overwrite, disables_others=not partial)
        for parameter in self.quantizer_parameters() if requires_grad is not None else ():
            parameter.requires_grad_(requires_grad)

    def set_and_freeze_param_encodings(self, encoding_path: PathName) -> None:
        self._load(encoding_path, parameters_only=True, freezes=True, disables_others=False)
        for quantizer in self.quantizers():
            if not quantizer._may_be_overwritten:
                quantizer.requires_grad_(False)

    def export(
        self, path: PathName, filename_prefix: str, dummy_input: Any, onnx_export_args: Mapping[str, Any] | None = None
    ) -> None:
        """Writes PREFIX.onnx, in floats, and PREFIX.encodings."""
        self.onnx.export(dummy_input, Path(path, f"{filename_prefix}.onnx"), **(onnx_export_args or {}))
