"""All that lies on planish's side of ONNX Runtime's TensorRT provider. No test here runs TensorRT."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from conftest import ROOT
from tiny_encoders import POSITIONS, save_encoder

# Those that the provider's library in onnxruntime-gpu 1.32 knows, of the ones that could apply.
PROVIDER_OPTIONS = {
    *("trt_fp16_enable", "trt_int8_enable", "trt_layer_norm_fp32_fallback", "trt_max_workspace_size"),
    *("trt_profile_min_shapes", "trt_profile_opt_shapes", "trt_profile_max_shapes"),
    *("trt_engine_cache_enable", "trt_engine_cache_path", "trt_ep_context_file_path"),
}
QUESTION = "-p", "a [MASK] b"


@pytest.fixture(scope="module")
def fake_library(tmp_path_factory):
    headers = list(Path(os.environ.get("PLANISH_ONNXRUNTIME_CPP", "/nowhere")).glob("include/**/onnxruntime_c_api.h"))
    if not headers:
        pytest.skip("set PLANISH_ONNXRUNTIME_CPP to where conda-forge's onnxruntime-cpp is installed")
    folder = tmp_path_factory.mktemp("fake")
    entries = re.findall(r"> k(\w+)\{\d+\}", (ROOT / "src/runtime/onnxruntime/c_api.h").read_text())
    assert len(entries) > 20
    (folder / "places.inc").write_text("".join(f"CHECK_PLACE({name})\n" for name in entries))
    includes = [f"-I{path}" for path in (folder, headers[0].parent, ROOT / "src")]
    source = Path(__file__).with_name("fake_tensorrt.cpp")
    subprocess.run(["c++", "-std=c++20", "-shared", "-fPIC", *includes, source, "-o", folder / "fake.so"], check=True)
    return folder / "fake.so"


@pytest.fixture
def options(fake_library, tmp_path_factory, monkeypatch):
    """Puts the fake in place, and gives the options of the latest session."""
    log = tmp_path_factory.mktemp("log") / "options"
    monkeypatch.setenv("REAL_ONNXRUNTIME", os.environ["PLANISH_ONNXRUNTIME"])
    monkeypatch.setenv("PLANISH_ONNXRUNTIME", str(fake_library))
    monkeypatch.setenv("FAKE_LOG", str(log))
    monkeypatch.setenv("FAKE_ENGINES", "1")

    def read():
        found = dict(line.split("=", 1) for line in log.read_text().splitlines())
        assert found.pop("session.disable_cpu_ep_fallback") == "1"
        assert {key for key in found if not key.startswith("session.")} <= PROVIDER_OPTIONS
        return found

    return read


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    save_encoder(folder, "BertForMaskedLM")
    return folder


@pytest.mark.parametrize("backend", ["trt", "ort-cuda"])
def test_a_missing_provider_is_an_error(planish, bert, tmp_path, backend):
    assert "no usable" in planish.error("run", bert, *QUESTION, "--backend", backend)
    assert "no usable TensorRT provider" in planish.error("export", bert, "-o", tmp_path / "bert.engine")
    assert not list(tmp_path.iterdir())


def test_an_engine_is_built_and_then_runs(planish, bert, options, tmp_path):
    engine = tmp_path / "bert.engine"
    flags = "--precision", "fp16", "--workspace-gb", 1.5, "--range", "batch=2:4:8"
    assert planish.json("export", bert, "-o", engine, *flags)["bytes"] == engine.stat().st_size
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bert.engine", "bert.engine.onnx"]
    built = options()
    assert (built["trt_fp16_enable"], built["trt_max_workspace_size"]) == ("1", "1500000000")
    assert "trt_int8_enable" not in built
    for end, shape in {"min": "2x1", "opt": f"4x{POSITIONS}", "max": f"8x{POSITIONS}"}.items():
        names = "input_ids", "attention_mask", "token_type_ids"
        assert built[f"trt_profile_{end}_shapes"] == ",".join(f"{name}:{shape}" for name in names)

    assert "--trust-remote-code" in planish.error("run", engine, *QUESTION)
    assert "only with --backend trt" in planish.error("run", engine, *QUESTION, "--backend", "cpu")
    found, wanted = (planish.json("run", each, *QUESTION, "--trust-remote-code")["findings"] for each in (engine, bert))
    assert [each["text"] for each in found] == [each["text"] for each in wanted]
    assert options().keys() >= {"trt_ep_context_file_path"}
    (result,) = planish.json("bench", engine, "--trust-remote-code", "--seq-len", 8, "--iters", 1)["results"]
    assert (result["backend"], result["precision"]) == ("trt", "fp16")
    assert "only be run" in planish.error("quantize", engine, "--trust-remote-code", "-o", tmp_path / "a.planish")

    # The real runtime accepts the wrapper's schema, and lacks only a provider to take it.
    (node,) = onnx.load(tmp_path / "bert.engine.onnx").graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert (attributes["embed_mode"], attributes["ep_cache_context"]) == (0, b"bert.engine")
    with pytest.raises(onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented, match="EPContext"):
        onnxruntime.InferenceSession(tmp_path / "bert.engine.onnx")

    engine.with_name("other.engine").write_bytes(engine.read_bytes())
    assert "needs other.engine.onnx beside it" in planish.error("run", tmp_path / "other.engine", *QUESTION)
    (tmp_path / "bert.engine.onnx").rename(tmp_path / "other.engine.onnx")
    assert "another engine" in planish.error("run", tmp_path / "other.engine", *QUESTION)


def test_bench_tunes_an_engine_for_its_case(planish, bert, options):
    planish("bench", bert, "--backend", "trt", "--batch-sizes", 64, "--seq-len", 9, "--iters", 1)
    assert all(options()[f"trt_profile_{end}_shapes"].startswith("input_ids:64x9,") for end in ("min", "opt", "max"))


def test_a_decoders_mask_follows_its_past(planish, tiny_model, options, tmp_path):
    planish("export", tiny_model, "-o", tmp_path / "tiny.engine", "--range", "past_sequence_length=0:10:100")
    assert "trt_fp16_enable" not in options()
    for end, (batch, length, past) in {"min": (1, 1, 0), "opt": (1, 1, 10), "max": (32, 384, 100)}.items():
        shapes = dict(each.split(":") for each in options()[f"trt_profile_{end}_shapes"].split(","))
        assert shapes["attention_mask"] == f"{batch}x{past + length}"
        assert shapes["past_key_values.1.value"] == f"{batch}x2x{past}x16"
    ids = planish.greedy(tiny_model, "Hi", 8)["ids"]
    assert planish.greedy(tmp_path / "tiny.engine", "Hi", 8, "--trust-remote-code")["ids"] == ids
    assert planish.greedy(tiny_model, "Hi", 8, "--backend", "trt")["ids"] == ids
    assert "trt_engine_cache_enable" not in options()


@pytest.mark.parametrize("precision", ["int8", "fp8"])
def test_export_never_rounds_and_its_advice_works(planish, bert, options, tmp_path, precision):
    message = planish.error("export", bert, "-o", tmp_path / "a.engine", "--precision", precision)
    np.savez(
        tmp_path / "data.npz", **dict.fromkeys(["input_ids", "attention_mask", "token_type_ids"], np.tri(20, dtype=int))
    )
    command = message.split("First run: planish ")[1].replace("DATA", "data.npz").split()
    planish(*command, cwd=tmp_path)
    quantized = tmp_path / f"model.{precision}.onnx"
    graph = onnx.load(quantized).graph
    tensors = {each.name: each for each in graph.initializer}
    zero_points = [tensors[node.input[2]] for node in graph.node if node.op_type == "QuantizeLinear"]
    assert zero_points and not any(any(each.raw_data) for each in zero_points)  # TensorRT takes no others
    planish("export", quantized, "-o", tmp_path / "a.engine", "--precision", precision)
    assert ("trt_int8_enable" in options()) == (precision == "int8")
    assert precision in planish.error("export", quantized, "-o", tmp_path / "b.engine", "--precision", "fp32", status=2)


def test_a_graph_in_several_engines_leaves_no_file(planish, bert, options, tmp_path):
    assert "made 2 engines" in planish.error("export", bert, "-o", tmp_path / "a.engine", env={"FAKE_ENGINES": "2"})
    for flags, cause in {
        ("--range", "rows=1:2:3"): "batch, length",
        ("--range", "batch=4:2:8"): "in that order",
        ("--range", "batch=1,2,3"): "LEAST:USUAL:MOST",
        ("--range", "batch=1:2:3", "--range", "batch=1:2:4"): "second time",
        ("--precision", "int4"): "no precision",
    }.items():
        assert cause in planish.error("export", bert, "-o", tmp_path / "a.engine", *flags, status=2)
    assert "*.engine" in planish.error("export", bert, "-o", tmp_path / "a.onnx", "--precision", "fp16", status=2)
    assert not list(tmp_path.iterdir())
