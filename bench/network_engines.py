"""Each engine's variants of a network: how the file is made, and how it is opened for one batch size."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from common import BenchError, cached
from network_files import CALIBRATION_SAMPLES, Inputs, Network, part_of
from own_files import own_file

Runner = Callable[[Inputs], NDArray[Any]]

# A benchmark has no call to report its use to anyone. OpenVINO and NNCF do without this module.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# On x86 without VNNI the peers' 16-bit sums saturate. Both then advise weights of 7 bits, which are as fast.
_WEIGHT_BITS = 7 if platform.machine() == "x86_64" and "vnni" not in Path("/proc/cpuinfo").read_text() else 8


@dataclass(frozen=True)
class Variant:
    engine: str
    name: str
    is_int8: bool
    file: Callable[[], Path]
    open: Callable[[Path, int, Inputs], Runner]

    def __str__(self) -> str:
        return f"{self.engine} {self.name}"


def variants(args: argparse.Namespace, network: Network) -> Iterator[Variant]:
    yield from _planish(args, network)
    yield from _onnxruntime(network)
    yield from _openvino(network)


def _samples(network: Network) -> list[Inputs]:
    calibration = network.calibration()
    return [part_of(calibration, index, 1) for index in range(CALIBRATION_SAMPLES)]


def _planish(args: argparse.Namespace, network: Network) -> Iterator[Variant]:
    def quantize(calibrates: bool, output: Path) -> None:
        import planish

        # With data of its own to judge on, it calibrates on all the samples, as the peers do.
        data = {"calib": network.calibration(), "data": part_of(network.judged(), 0, 2)} if calibrates else {}
        planish.quantize(network.onnx, output, threads=args.threads, **data)  # type: ignore[arg-type]

    def open_model(file: Path, threads: int, example: Inputs) -> Runner:
        import planish

        model = planish.load(file, threads=threads)
        return lambda inputs: next(iter(model.run(inputs).values()))

    def quantized(name: str, calibrates: bool) -> Variant:
        file = partial(own_file, args, network.name, name, partial(quantize, calibrates))
        return Variant("planish", name, True, file, open_model)

    yield Variant("planish", "float", False, lambda: network.onnx, open_model)
    yield quantized("int8", calibrates=True)
    if network.transformer:
        yield quantized("int8-no-data", calibrates=False)


def _with_scores_divided(file: Path) -> Any:
    """The optimizer knows attention without a mask only if the scores are scaled by a Div. ViT's export has a Mul."""
    import onnx

    model = onnx.load(file)
    producers = {node.output[0]: node for node in model.graph.node}
    for softmax in (node for node in model.graph.node if node.op_type == "Softmax"):
        if (scaling := producers[softmax.input[0]]).op_type == "Mul":
            factor = producers[scaling.input[1]].attribute[0].t
            factor.CopyFrom(onnx.numpy_helper.from_array(np.array(1 / onnx.numpy_helper.to_array(factor), "f4")))
            scaling.op_type = "Div"
    return model


def _onnxruntime(network: Network) -> Iterator[Variant]:
    def kept(name: str, make: Callable[[Path], None]) -> Callable[[], Path]:
        return partial(cached, network.folder / f"onnxruntime-{version('onnxruntime')}" / f"{name}.onnx", make)

    def fuse(output: Path) -> None:
        from onnxruntime.transformers.optimizer import optimize_model

        source = _with_scores_divided(network.onnx)
        model = optimize_model(source, network.transformer, network.heads, network.width, opt_level=0)
        if not model.get_fused_operator_statistics()["Attention"]:
            raise BenchError(f"ONNX Runtime fused no attention in {network.onnx}, so it would not be at its best.")
        model.save_model_to_file(str(output))

    def dynamic(output: Path) -> None:
        from onnx import TensorProto
        from onnxruntime.quantization import quantize_dynamic

        # Its shape inference cannot see through the fused operators.
        options = {"DefaultTensorType": TensorProto.FLOAT}
        products = ["MatMul", "Attention", "Gemm"]
        quantize_dynamic(
            fused(), output, products, per_channel=True, reduce_range=_WEIGHT_BITS == 7, extra_options=options
        )

    def static(output: Path) -> None:
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

        samples = iter(_samples(network))

        class Reader(CalibrationDataReader):
            def get_next(self) -> Inputs | None:
                return next(samples, None)

        # Not the fused file, whose attention has no static form. A transformer's sums stay in float.
        options = {"OpTypesToExcludeOutputQuantization": ["MatMul", "Gemm"]} if network.transformer else {}
        quantize_static(
            network.onnx,
            output,
            Reader(),
            op_types_to_quantize=["MatMul", "Gemm"] if network.transformer else None,
            per_channel=True,
            activation_type=QuantType.QUInt8,
            reduce_range=_WEIGHT_BITS == 7,
            extra_options=options,
        )

    def open_session(file: Path, threads: int, example: Inputs) -> Runner:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_free_dimension_override_by_name("batch", len(next(iter(example.values()))))
        if network.reads_text:
            options.add_free_dimension_override_by_name("length", example["input_ids"].shape[1])
        session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, inputs)[0]

    fused = kept("fused", fuse)
    yield Variant("ORT", "float", False, lambda: network.onnx, open_session)
    if network.transformer:
        yield Variant("ORT", "float, fused", False, fused, open_session)
        yield Variant("ORT", "dynamic int8", True, kept(f"dynamic-{_WEIGHT_BITS}-bit", dynamic), open_session)
    yield Variant("ORT", "static int8", True, kept(f"static-{_WEIGHT_BITS}-bit", static), open_session)


def _openvino(network: Network) -> Iterator[Variant]:
    def quantize(folder: Path) -> None:
        import nncf
        import openvino

        fix = nncf.OverflowFix.ENABLE if _WEIGHT_BITS == 7 else None
        model = nncf.quantize(
            openvino.Core().read_model(network.onnx),
            nncf.Dataset(_samples(network)),
            subset_size=CALIBRATION_SAMPLES,
            model_type=nncf.ModelType.TRANSFORMER if network.transformer else None,
            advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=fix),
        )
        openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)

    def quantized() -> Path:
        return cached(network.folder / f"nncf-{version('nncf')}-{_WEIGHT_BITS}-bit", quantize) / "model.xml"

    def open_request(file: Path, threads: int, example: Inputs) -> Runner:
        import openvino

        core = openvino.Core()
        model = core.read_model(file)
        model.reshape({name: array.shape for name, array in example.items()})
        # Left alone, it computes floats in bf16 where the CPU can, and leaves out a core's second thread.
        settings = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "ENABLE_HYPER_THREADING": threads >= len(os.sched_getaffinity(0)),
        }
        request = core.compile_model(model, "CPU", settings).create_infer_request()
        return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)[0]

    yield Variant("OpenVINO", "float", False, lambda: network.onnx, open_request)
    yield Variant("OpenVINO", "int8", True, quantized, open_request)
