"""What bench records, and how it fails. Nothing here depends on how fast anything is."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from onnx_support import save  # noqa: F401
from tiny_encoders import save_encoder

BRIEF = "--iters", 2, "--rounds", 2, "--seq-len", 12, "--prompt-tokens", 20, "--new-tokens", 3


@pytest.fixture(scope="module")
def models(planish, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    save_encoder(folder / "bert", "BertForSequenceClassification", num_labels=3)
    planish("quantize", folder / "bert", "--weights", "int4", "-o", folder / "int4.onnx")
    return folder / "bert", folder / "int4.onnx"


def keys(results):
    return [(Path(each["model"]).name, each["backend"], each["batch"]) for each in results]


def test_models_by_back_ends_by_batches(planish, models, tmp_path):
    report = planish.json(
        "bench", *models, "--backends", "cpu,ort", "--batch-sizes", "1,5", *BRIEF, "-o", tmp_path / "r.json"
    )
    assert json.loads((tmp_path / "r.json").read_text()) == report
    assert (report["format"], report["version"], report["settings"]["seq_len"]) == ("planish.bench", 1, 12)
    assert report["versions"].keys() == {"planish", "onnxruntime"} and report["machine"]["threads"] > 0
    results = report["results"]
    assert keys(results) == [(m, b, n) for m in ("bert", "int4.onnx") for b in ("cpu", "ort") for n in (1, 5)]
    for each in results:
        latency = each["latency_ms"]
        assert 0 < latency["min"] <= latency["p50"] <= latency["p95"] <= latency["p99"]
        assert each["throughput"] == pytest.approx(1e3 * each["batch"] / latency["p50"])
        assert min(each["load_ms"], each["peak_rss_bytes"], each["bytes"]) > 0 and each["iterations"] == 2
        assert each["first_token_ms"] is None
    assert [each["precision"] for each in results[::4]] == ["f32", "int4"]
    assert ["exported" in " ".join(each["notes"]) for each in results[::2]] == [False, True, False, False]
    errors = [each["relative_error"] for each in results]
    assert errors[:2] == [0, 0] and max(errors[2:4]) < 1e-4 < min(errors[4:])
    assert errors[4:6] == pytest.approx(errors[6:], 1e-2)


def test_language_models_on_both_runtimes(planish, tiny_model, tiny_file):
    results = planish.json(
        "bench", tiny_model, tiny_file, "--backends", "ort,cpu", "--batch-sizes", 3, "--depth", 5, *BRIEF
    )["results"]
    for each in results:
        assert each["first_token_ms"] == pytest.approx(1e3 * 3 * 20 / each["prompt_tokens_per_s"])
        assert (each["throughput"], each["throughput_unit"]) == (each["decode_tokens_per_s"], "tokens/s")
    assert (
        results[1]["kl"] < 1e-8 and results[2]["kl"] == pytest.approx(results[3]["kl"], 0.2) and results[3]["kl"] > 1e-4
    )


def test_scores_on_data_are_evals(planish, models, tmp_path):
    table = tmp_path / "data.tsv"
    table.write_text("text\tlabel\n" + "".join(f"{'ab c' * (1 + index)}\t{index % 3}\n" for index in range(9)))
    results = planish.json("bench", *models, "--data", table, "--limit", 8, *BRIEF)["results"]
    wanted = planish.json("eval", *models, "--data", table, "--limit", 8, "--reference", models[0])["results"]
    for field in "accuracy", "kl", "count":
        assert [each[field] for each in results] == [each[field] for each in wanted]
    assert "absent.tsv" in planish.error("bench", *models, "--data", tmp_path / "absent.tsv", *BRIEF)


def test_a_failing_case_is_recorded(planish, models, save, tmp_path):  # noqa: F811
    fixed = save("g (float[1, 2, 2] x) => (float[m] y) { y = Unique(x) }")
    command = (
        "bench",
        models[0],
        tmp_path / "absent.onnx",
        fixed,
        "--backends",
        "cpu,ort,trt",
        "--batch-sizes",
        "1,2",
        *BRIEF,
    )
    results = planish.json(*command)["results"]
    worked = [each for each in results if "error" not in each]
    assert keys(worked) == [*(("bert", b, n) for b in ("cpu", "ort") for n in (1, 2)), ("model.onnx", "ort", 1)]
    assert worked[-1]["relative_error"] is None and "not compared" in worked[-1]["notes"][-1]
    errors = dict(zip(keys(results), (each.get("error") for each in results), strict=True))
    assert "TensorRT" in errors["bert", "trt", 1] and "Unique" in errors["model.onnx", "cpu", 1]
    assert "only a batch of 1" in errors["model.onnx", "ort", 2] and "absent.onnx" in errors["absent.onnx", "cpu", 1]
    assert all(each["throughput"] is None for each in results if "error" in each)
    assert "absent.onnx" in planish.error("bench", tmp_path / "absent.onnx", "-o", tmp_path / "r.json")
    assert "not a back end" in planish.error("bench", models[0], "--backends", "cpu,gpu", status=2)
    assert not (tmp_path / "r.json").exists()


def test_given_inputs_fill_the_batch(planish, save, tmp_path):  # noqa: F811
    model = save("g (float[n, m] x) => (float[n, 3] y) <int64[2] s = {0, 3}> { y = Reshape(x, s) }")
    assert "Reshape" in planish.error("bench", model, *BRIEF)
    np.save(tmp_path / "x.npy", np.ones((2, 3)))
    assert (
        planish.json("bench", model, "--input", f"x={tmp_path}/x.npy", "--batch-sizes", 5, *BRIEF)["results"][0][
            "batch"
        ]
        == 5
    )


def test_made_up_inputs_suit_the_model(planish, save):  # noqa: F811
    def bench(text, *flags):
        return planish.json("bench", save(text), *BRIEF, *flags)["results"][0]

    result = bench("g (float[10, batch, n] x) => (float[10, batch, n] y) { y = Log(x) }", "--batch-sizes", 3)
    assert result["inputs"] == "x[10, 3, 12]" and "gives NaN" in result["notes"][0]
    # Only bytes that are all zero would give a NaN.
    result = bench("g (uint8[n, 9] x) => (float[1, 1] y) { f = Cast<to=1>(x) m = ReduceMax(f) y = Div(m, m) }")
    assert result["notes"] == []


def test_baseline(planish, models, tmp_path):
    report = planish.json("bench", models[0], *BRIEF)

    def against(factor, *flags, **changes):
        (result,) = report["results"]
        scaled = {
            "latency_ms": {"p50": result["latency_ms"]["p50"] * factor},
            "throughput": result["throughput"] / factor,
        }
        (tmp_path / "old.json").write_text(
            json.dumps(report | {"results": [result | scaled | {"spread": 0} | changes]})
        )
        return planish("bench", models[0], *BRIEF, "--baseline", tmp_path / "old.json", "--json", *flags, check=False)

    assert against(1e6).returncode == 0
    slower = against(1e-6, "-o", tmp_path / "new.json")
    assert slower.returncode == 3 and "% slower" in slower.stderr
    assert json.loads((tmp_path / "new.json").read_text())["results"][0]["baseline"]["regressed"]
    assert against(1e-6, spread=1e12).returncode == 0
    assert "now fails" in against(1e6, "--backends", "cpu,trt", backend="trt").stderr
    (tmp_path / "gone.json").write_text(
        json.dumps(report | {"results": [report["results"][0] | {"model": "gone.onnx"}]})
    )
    result = planish("bench", models[0], "gone.onnx", *BRIEF, "--baseline", tmp_path / "gone.json", check=False)
    assert result.returncode == 3 and "gone.onnx on cpu at batch 1 now fails" in result.stderr
    assert "none of these cases" in against(1, batch=7).stderr
    assert "one of the inputs" in against(1, "-o", tmp_path / "old.json").stderr
    assert "prompt_tokens 20" in planish.error("bench", models[0], "--baseline", tmp_path / "old.json", status=2)


def next_job(process):
    while process.poll() is None:
        for child in Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split():
            if b"bench-job" in Path(f"/proc/{child}/cmdline").read_bytes():
                return int(child)
        time.sleep(0.01)
    raise AssertionError("bench ended without a process for its case")


def test_a_case_that_is_killed_and_ctrl_c(planish, models, tmp_path):
    command = [
        planish.binary,
        "bench",
        *map(str, models),
        "--seq-len",
        "12",
        "--iters",
        "1000000000",
        "-o",
        tmp_path / "r.json",
    ]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        first = next_job(process)
        os.kill(first, signal.SIGKILL)
        while Path(f"/proc/{first}").exists():
            time.sleep(0.01)
        second = next_job(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    assert not Path(f"/proc/{second}").exists()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_quantize_writes_its_report(planish, tiny_model, tmp_path):
    flags = "--effort", "quick", "--weights", "int4", "--exclude", "lm_head", "--report", tmp_path / "page"
    layers = planish.json("quantize", tiny_model, *flags, "-o", tmp_path / "a.planish")["layers"]
    assert {(each["type"], each["error"] is None) for each in layers} == {("int4", False), ("f32", True)}
    assert all(0.03 < each["error"] < 0.3 and 4 < each["bits"] < 6 for each in layers if each["error"])
    assert layers[1]["name"] in (tmp_path / "page/report.html").read_text() and (tmp_path / "page/layers.svg").exists()
