import contextlib
import json
import os
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from numpy.typing import NDArray

from planish import _native
from planish._arguments import PathName, path_bytes, string_list
from planish._errors import Error, UsageError
from planish._grids import QuantScheme, encodings_source, feed_of, int8, qtype, range_rule, settings_text
from planish.onnx._quantizer import Quantizer

LARGEST_MESSAGE = 1_500_000_000
PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
TYPE_NAMES = {"f32": "float", "f16": "float16", "bf16": "bfloat16", "f64": "double", "bool": "bool"}


def _saved(model: Any, path: Path) -> bytes:
    """Any MODEL of the command will do too."""
    if isinstance(model, str | os.PathLike):
        return path_bytes(model, "the model")
    if not isinstance(model, onnx.ModelProto):
        raise UsageError(f"the model must be an onnx.ModelProto or a path, not a {type(model).__name__}.")
    if sum(len(tensor.raw_data) for tensor in model.graph.initializer) < LARGEST_MESSAGE:
        onnx.save(model, path)
    else:
        copy = onnx.ModelProto()  # since saving takes the weights out
        copy.CopyFrom(model)
        onnx.save(copy, path, save_as_external_data=True)
    return os.fsencode(path)


@dataclass(frozen=True)
class Port:
    name: str
    shape: list[int | str | None]
    type: str


class Session:
    """Runs the simulation, as an onnxruntime.InferenceSession would. Threads that share it take turns."""

    def __init__(self, native: _native.Simulation, outline: dict[str, Any]) -> None:
        self._native = native
        self._outline = outline
        self._lock = threading.Lock()

    def _ports(self, key: str) -> list[Port]:
        def type_of(dtype: str) -> str:
            return TYPE_NAMES.get(dtype) or {"i": "int", "u": "uint"}.get(dtype[0], dtype[0]) + dtype[1:]

        return [Port(port["name"], port["shape"], f"tensor({type_of(port['dtype'])})") for port in self._outline[key]]

    def get_inputs(self) -> list[Port]:
        return self._ports("inputs")

    def get_outputs(self) -> list[Port]:
        return self._ports("outputs")

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[NDArray[Any]]:
        feed = feed_of(input_feed)
        with self._lock:
            outputs = self._native.run(feed)
        for name in set(output_names or ()) - outputs.keys():
            raise UsageError(f"the model has no output called '{name}'. It has {list(outputs)}.")
        return [outputs[name] for name in output_names or [port.name for port in self.get_outputs()]]


class QuantizationSimModel:
    """A model with a quantizer on each tensor that the device would round. `model` is left as it is."""

    def __init__(
        self,
        model: Any,
        *,
        param_type: qtype | str = int8,
        activation_type: qtype | str = int8,
        quant_scheme: QuantScheme | str = QuantScheme.min_max,
        config_file: PathName | None = None,
        dummy_input: object = None,
        providers: Sequence[Any] | None = None,
        path: PathName | None = None,
        threads: int | None = None,
        _settings: Mapping[str, object] | None = None,
    ) -> None:
        """`dummy_input` is not needed. With CUDA among the providers it runs there, if the machine can."""
        if path is not None:
            Path(path).mkdir(parents=True, exist_ok=True)
        self._folder = tempfile.TemporaryDirectory(prefix="planish-", dir=path)
        more = {"quantized": False, **(_settings or {})}
        wants_gpu = "CUDAExecutionProvider" in str(providers) and Path("/dev/nvidiactl").exists()
        self._native = _native.Simulation(
            _saved(model, Path(self._folder.name, "model.onnx")),
            settings_text(config_file, param_type, activation_type, range_rule(quant_scheme), **more),
            threads=threads,
            backend="cuda" if wants_gpu else "cpu",
        )
        outline = json.loads(self._native.outline())
        self._steps: list[dict[str, Any]] = outline["steps"]
        self.session = Session(self._native, outline)
        self.param_names: list[str] = outline["parameters"]
        self.activation_names: list[str] = outline["activations"]
        self.qc_quantize_op_dict = {
            name: Quantizer(self._native, name) for name in self.param_names + self.activation_names
        }

    @classmethod
    def from_onnx_qdq(cls, model: Any, **options: Any) -> "QuantizationSimModel":
        """Its quantizers are the file's, frozen."""
        return cls(model, **options, _settings={"quantized": True})

    def get_qc_quantize_op(self) -> dict[str, Quantizer]:
        return self.qc_quantize_op_dict

    def get_all_quantizers(self) -> tuple[list[Quantizer], list[Quantizer]]:
        """Those of parameters, and those of activations."""
        return [self._quantizer(name) for name in self.param_names], [
            self._quantizer(name) for name in self.activation_names
        ]

    def _quantizer(self, name: str) -> Quantizer:
        if name not in self.qc_quantize_op_dict:
            raise UsageError(f"the model has no tensor of floats called '{name}'. Check the name.")
        return self.qc_quantize_op_dict[name]

    def _nodes(self, names: Iterable[str]) -> list[dict[str, Any]]:
        """A MatMul and the Add of its bias go by the name of the first."""
        wanted = set(names)
        for name in wanted - {step["name"] for step in self._steps}:
            raise UsageError(f"the model has no node called '{name}'. Check the name.")
        return [step for step in self._steps if step["name"] in wanted]

    def _weights(
        self,
        op_types: str | Iterable[str] | None = None,
        included: Iterable[str] | None = None,
        excluded: Iterable[str] | None = None,
    ) -> list[Quantizer]:
        types = set(string_list(op_types) or PRODUCTS)
        types |= {"Gemm"} if "MatMul" in types else set()  # which is what one with a bias is called here
        left_out = self._nodes(excluded or ())
        steps = (
            self._nodes(included) if included is not None else [step for step in self._steps if step["type"] in types]
        )
        return [
            self._quantizer(step["parameters"]["weight"])
            for step in steps
            if "weight" in step["parameters"] and step not in left_out
        ]

    def set_tensor_precision(self, names: str | Iterable[str], precision: qtype | str) -> None:
        for name in string_list(names):
            self._quantizer(name)._set(type=str(precision), enabled=True)

    def exclude_nodes(self, names: str | Iterable[str]) -> None:
        """Their parameters and results stay floats."""
        for step in self._nodes(string_list(names)):
            for name in *step["parameters"].values(), *step["outputs"]:
                self._quantizer(name).enabled = False

    def compute_encodings(
        self, inputs: Iterable[Mapping[str, Any]] | Callable[..., object] | None = None, *args: Any, **named: Any
    ) -> None:
        """Takes batches, or a function that runs the session that it is given. No batch is kept."""
        inputs = named.pop("forward_pass_callback", inputs)
        if inputs is None or named.keys() - {"forward_pass_callback_args"}:
            raise UsageError("compute_encodings takes batches, or a forward_pass_callback and its argument.")
        with compute_encodings(self):
            if callable(inputs):
                inputs(self.session, *args, *named.values())
            else:
                for batch in [inputs] if isinstance(inputs, Mapping) else inputs:
                    self.session.run(None, batch)

    def set_and_freeze_param_encodings(self, encoding_path: PathName) -> None:
        settings = {"parameters_only": True, "freezes": True, "disables_others": False}
        self._native.load_encodings(*encodings_source(encoding_path), json.dumps(settings))

    def layer_outputs(self, inputs: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """What each activation that has an enabled quantizer holds in one run, before it is rounded."""
        feed = feed_of(inputs)
        with self.session._lock:
            return self._native.layer_outputs(feed)

    def export(
        self, path: PathName, filename_prefix: str, export_model: bool = True, *, encoding_version: str | None = None
    ) -> None:
        """Writes PREFIX.onnx, in floats, and PREFIX.encodings."""
        Path(path).mkdir(parents=True, exist_ok=True)
        self._native.write(
            path_bytes(Path(path, f"{filename_prefix}.onnx"), "path"), encoding_version or "1.0.0", export_model
        )

    def save(self, path: PathName) -> None:
        """Writes the graph that the session runs: as `.planish`, or as `.onnx` in the QDQ form."""
        self._native.write(path_bytes(path, "path"), "saved", True)

    def _written(self, form: str) -> Any:
        with tempfile.TemporaryDirectory(dir=self._folder.name) as folder:
            self._native.write(os.fsencode(Path(folder, "model.onnx")), form, True)
            return onnx.load(Path(folder, "model.onnx"))

    def to_onnx_qdq(self, *, prequantize_constants: bool = True, export_int32_bias: bool = True) -> Any:
        """Weights and biases are always integers, whatever the two keywords say."""
        return self._written("saved")


@contextlib.contextmanager
def compute_encodings(sim: QuantizationSimModel) -> Iterator[None]:
    """Every run of the session in here is observed. After an exception, no activation's encoding has changed."""
    sim._native.start_calibration()
    try:
        yield
    except BaseException:
        sim._native.finish_calibration(False)
        raise
    sim._native.finish_calibration(True)


def load_encodings_to_sim(
    quant_sim_model: QuantizationSimModel,
    onnx_encoding_path: PathName | Mapping[str, Any],
    strict: bool = True,
    *,
    allow_overwrite: bool = True,
    disable_missing_quantizers: bool = True,
) -> None:
    """With `strict`, each enabled quantizer must have an encoding of its own type."""
    settings = {"strict": strict, "freezes": not allow_overwrite, "disables_others": disable_missing_quantizers}
    quant_sim_model._native.load_encodings(*encodings_source(onnx_encoding_path), json.dumps(settings))


def _change_weights(weights: list[Quantizer], strict: bool, **patch: object) -> None:
    for weight in weights:
        try:
            weight._set(**patch)
        except Error as error:
            if strict or isinstance(error, UsageError):
                raise
            warnings.warn(f"{error} It stays as it was.", stacklevel=3)


def set_param_type(
    sim: QuantizationSimModel,
    param_type: qtype | str,
    *,
    op_types: str | Iterable[str] | None = None,
    nodes_to_include: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
) -> None:
    _change_weights(sim._weights(op_types, nodes_to_include, nodes_to_exclude), True, type=str(param_type))


def set_blockwise_quantization_for_weights(
    sim: QuantizationSimModel,
    op_types: str | Iterable[str],
    bitwidth: int,
    symmetric: bool,
    block_size: int,
    strict: bool = False,
    nodes_to_exclude: Iterable[str] | None = None,
) -> None:
    """Without `strict`, a weight whose inputs the blocks do not divide stays as it is."""
    weights = sim._weights(op_types, None, nodes_to_exclude)
    _change_weights(weights, strict, type=f"int{bitwidth}", symmetric=symmetric, by_channel=True, block=block_size)


def set_lpbq_for_params(
    sim: QuantizationSimModel,
    bitwidth: int,
    block_size: int,
    *,
    op_types: str | Iterable[str] | None = None,
    nodes_to_include: Iterable[str] | None = None,
    nodes_to_exclude: Iterable[str] | None = None,
    strict: bool = False,
) -> None:
    """The blocks' scales are integers that widen the codes to twice their bits."""
    weights = sim._weights(op_types, nodes_to_include, nodes_to_exclude)
    _change_weights(
        weights, strict, type=f"int{bitwidth}", symmetric=True, by_channel=True, block=block_size, scale_bits=bitwidth
    )
