"""The node tests of the onnx package: each passes or is refused by name, and none gives a wrong result."""

import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.loader import load_model_tests

OTHER_DOMAINS = {"ai.onnx.ml", "ai.onnx.preview.training"}
# These expect the fused operator's rounding from a chain of f16 steps, so ONNX Runtime runs the chain as the reference.
JUDGED_BY_ONNX_RUNTIME = {"test_attention_4d_causal_fp16_expanded"}


def is_counted(case):
    graph = case.model.graph
    has_strings = any(v.type.tensor_type.elem_type == onnx.TensorProto.STRING for v in [*graph.input, *graph.output])
    return not has_strings and not any(node.domain in OTHER_DOMAINS for node in graph.node)


def as_numpy(value):
    """In a type that .npy files can hold."""
    array = onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)
    if array.dtype.type.__module__ == "numpy":
        return array
    return array.astype(np.float32 if "float" in array.dtype.name else np.int8)


def agrees(actual, value, case):
    expected = as_numpy(value)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return False
    if expected.dtype.kind != "f":
        return np.array_equal(actual, expected)
    # onnx's own runner allows bfloat16 two units in the last place.
    rtol = max(case.rtol, 2**-6) if getattr(value, "dtype", expected.dtype).name == "bfloat16" else case.rtol
    return np.allclose(actual, expected, rtol, case.atol, equal_nan=True)


def outcome(binary, case, folder):
    folder.mkdir()
    onnx.save(case.model, folder / "model.onnx")
    graph = case.model.graph
    for inputs, outputs in case.data_sets:
        if case.name in JUDGED_BY_ONNX_RUNTIME:
            feed = {port.name: value for port, value in zip(graph.input, inputs, strict=True)}
            outputs = onnxruntime.InferenceSession(folder / "model.onnx").run(None, feed)
        command = [binary, "run", folder / "model.onnx", "--threads", "1", "-o", folder / "out.npz"]
        for index, (port, value) in enumerate(zip(graph.input, inputs, strict=False)):
            np.save(folder / f"{index}.npy", as_numpy(value) if port.type.HasField("tensor_type") else 0)
            command += ["--input", f"{port.name}={folder}/{index}.npy"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        if result.returncode != 0:
            is_refusal = result.returncode == 1 and any(x in result.stderr for x in ["planish lacks", "planish needs"])
            return "refused" if is_refusal else "failed", result.stderr
        with np.load(folder / "out.npz") as actual:
            for port, value in zip(graph.output, outputs, strict=True):
                if not agrees(actual[port.name], value, case):
                    return "wrong", f"{port.name}: {actual[port.name]!r} instead of {as_numpy(value)!r}"
    return "passed", ""


def run_node_tests(binary, folder):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in load_model_tests(kind="node") if is_counted(case)]
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda case: outcome(binary, case, folder / case.name), cases)
        return {case.name: result for case, result in zip(cases, results, strict=True)}


def test_node_tests(planish, tmp_path):
    results = run_node_tests(planish.binary, tmp_path)
    assert {name: result for name, result in results.items() if result[0] in ("wrong", "failed")} == {}
    assert sum(kind == "passed" for kind, _ in results.values()) >= 0.9 * len(results)
