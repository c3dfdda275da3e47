"""The node tests of the onnx package: each passes or is refused by name, and none gives a wrong result.

Those that pass do so again once exported: in planish, and in ONNX Runtime where that passes the original.
"""

import subprocess
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
import pytest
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


def run_in_planish(binary, model, ports, inputs):
    command = [binary, "run", model, "--threads", "1", "-o", model.parent / "out.npz"]
    for index, (port, value) in enumerate(zip(ports, inputs, strict=False)):
        np.save(model.parent / f"{index}.npy", as_numpy(value) if port.type.HasField("tensor_type") else 0)
        command += ["--input", f"{port.name}={model.parent}/{index}.npy"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def run_in_onnx_runtime(model, ports, inputs):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    feed = {port.name: np.asarray(value) for port, value in zip(ports, inputs, strict=True)}
    return onnxruntime.InferenceSession(model, options).run(None, feed)


def failure(result):
    is_refusal = result.returncode == 1 and any(x in result.stderr for x in ["planish lacks", "planish needs"])
    return "refused" if is_refusal else "failed", result.stderr


def outcome(binary, case, model):
    graph = case.model.graph
    for inputs, outputs in case.data_sets:
        if case.name in JUDGED_BY_ONNX_RUNTIME:
            outputs = run_in_onnx_runtime(case.model.SerializeToString(), graph.input, inputs)
        result = run_in_planish(binary, model, graph.input, inputs)
        if result.returncode != 0:
            return failure(result)
        with np.load(model.parent / "out.npz") as actual:
            for port, value in zip(graph.output, outputs, strict=True):
                if not agrees(actual[port.name], value, case):
                    return "wrong", f"{port.name}: {actual[port.name]!r} instead of {as_numpy(value)!r}"
    return "passed", ""


def onnx_runtime_verdict(case, model):
    """Empty if it passes."""
    try:
        for inputs, outputs in case.data_sets:
            actual = run_in_onnx_runtime(model, case.model.graph.input, inputs)
            if not all(agrees(a, expected, case) for a, expected in zip(actual, outputs, strict=True)):
                return f"ONNX Runtime gives {actual!r} instead of {outputs!r}"
    except Exception as error:
        return str(error)
    return ""


def outcome_after_export(binary, case, model):
    exported = model.with_name("exported.onnx")
    result = subprocess.run([binary, "export", model, "-o", exported], capture_output=True, text=True, timeout=300)
    if result.returncode != 0:
        return failure(result) if "cannot load" in result.stderr else ("failed", result.stderr)
    try:
        onnx.checker.check_model(exported, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return "failed", str(error)
    verdict = onnx_runtime_verdict(case, exported)
    if verdict and not onnx_runtime_verdict(case, model):
        return "wrong", verdict
    kind, message = outcome(binary, case, exported)
    return "failed" if kind == "refused" else kind, message


def run_node_tests(binary, folder, judge):
    def judged(case):
        (folder / case.name).mkdir()
        onnx.save(case.model, folder / case.name / "model.onnx")
        return judge(binary, case, folder / case.name / "model.onnx")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in load_model_tests(kind="node") if is_counted(case)]
    with ThreadPoolExecutor(2) as pool:
        return {case.name: result for case, result in zip(cases, pool.map(judged, cases), strict=True)}


@pytest.mark.parametrize("judge", [outcome, pytest.param(outcome_after_export, marks=pytest.mark.full)])
def test_node_tests(planish, tmp_path, judge):
    results = run_node_tests(planish.binary, tmp_path, judge)
    assert {name: result for name, result in results.items() if result[0] in ("wrong", "failed")} == {}
    passed = sum(kind == "passed" for kind, _ in results.values())
    print(f"{passed} of the {len(results)} node tests in onnx {onnx.__version__} pass")
    assert passed >= 0.9 * len(results)
