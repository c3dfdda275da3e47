"""`quantize` on fixed grids, and `analyze`."""

import json
import shutil
import sys

import digits
import numpy as np
import onnx
import pytest
from conftest import ROOT
from test_bench import BRIEF
from test_networks import SMALL_IMAGES
from test_simulation_methods import Ruinous

import planish as package

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    onnx.save(digits.exported(digits.network(), folds=False), folder / "net.onnx")
    onnx.save(digits.exported(Ruinous()), folder / "ruinous.onnx")
    np.savez(folder / "calib.npz", x=digits.IMAGES[:128])
    np.savez(folder / "data.npz", **digits.JUDGED, labels=digits.LABELS[digits.TRAINED :])
    return folder


def data(files):
    return "--calib", files / "calib.npz", "--data", files / "data.npz"


@pytest.mark.parametrize("source", ["net.onnx", "net.planish"])
def test_the_three_formats_hold_one_model(planish, files, tmp_path, source):
    planish("export", files / "net.onnx", "-o", files / "net.planish")
    flags = files / source, *data(files), "--weights", "int4", "--method", "cle,GPTQ"
    outputs = (
        ("-o", tmp_path / "a.planish"),
        ("-o", tmp_path / "b.onnx"),
        ("-o", tmp_path / "c.onnx", "--format", "aimet"),
    )
    reports = [planish.json("quantize", *flags, *output) for output in outputs]
    reports.append(
        planish.json(
            "quantize",
            tmp_path / "c.onnx",
            "--encodings",
            tmp_path / "c.encodings",
            "--data",
            files / "data.npz",
            "-o",
            tmp_path / "d.planish",
        )
    )
    assert reports[0]["types"] == {"int4": 1} and reports[0]["kl"] < 0.01
    assert [report["kl"] for report in reports[1:3]] == pytest.approx([reports[0]["kl"]] * 2, rel=0.05)
    assert (
        planish.json(
            "eval", tmp_path / "d.planish", "--reference", tmp_path / "a.planish", "--data", files / "data.npz"
        )["results"][0]["relative_error"]
        < 2e-3
    )
    planish("quantize", files / source, *data(files), "--recipe", tmp_path / "a.planish", "-o", tmp_path / "e.planish")
    assert (tmp_path / "e.planish").read_bytes() == (tmp_path / "a.planish").read_bytes()
    planish(
        "quantize", tmp_path / "b.onnx", "--format", "aimet", "--encodings-version", "2.0.0", "-o", tmp_path / "f.onnx"
    )
    assert {entry["output_dtype"] for entry in json.loads((tmp_path / "f.encodings").read_text())["encodings"]} == {
        "int4",
        "uint8",
    }


def test_wider_activations_and_finer_weights_do_less_harm(planish, files, tmp_path):
    def harm(*flags):
        return planish.json("quantize", files / "net.onnx", *data(files), *flags, "-o", tmp_path / "m.planish")[
            "relative_error"
        ]

    assert harm("--activations", "int16-static") < 0.7 * harm("--config", "default")
    assert harm("--weights", "int3", "--granularity", "lpbq:16") < harm("--weights", "int3", "--granularity", "tensor")
    assert harm("--config", "default", "--exclude", "*") < 1e-5


def test_a_metric_command_scores_each_candidate(planish, files, tmp_path):
    script = tmp_path / "score me.py"
    script.write_text(
        f"import sys, numpy, onnxruntime\ndata = numpy.load({str(files / 'data.npz')!r})\n"
        "logits = onnxruntime.InferenceSession(sys.argv[1]).run(None, {'x': data['x']})[0]\n"
        "print('accuracy:', 100 * (logits.argmax(1) == data['labels']).mean())\n"
    )
    output = tmp_path / "it's $(exit 1).onnx"
    flags = files / "net.onnx", *data(files), "--weights", "int2", "--max-drop", 3, "-o", output
    report = planish.json("quantize", *flags, "--metric-command", f"{sys.executable} '{script}'")
    assert report["attempts"][0]["drop"] > 3 >= report["attempts"][-1]["drop"]
    assert "must print its score last" in planish.error("quantize", *flags, "--metric-command", "echo")
    assert "exit status 1" in planish.error("quantize", *flags, "--metric-command", "false")
    assert sorted(tmp_path.iterdir()) == sorted([script, output])


def test_a_search_and_its_pareto_list(planish, files, tmp_path):
    flags = files / "net.onnx", *data(files), "-o", tmp_path / "m.planish"
    report = planish.json("quantize", *flags, "--candidates", "w8a16,w8a8,w2a8", "--max-kl", 0.02)
    assert report["kl"] <= 0.02 and [point["kept"] for point in report["pareto"]][:: len(report["pareto"]) - 1] == [
        True,
        False,
    ]
    assert "wider candidate" in planish.error(
        "quantize", *flags, "--candidates", "w2a4,w3a4", "--max-kl", 1e-4, status=3
    )
    assert "--method auto" in planish.error(
        "quantize", *flags, "--weights", "int2", "--config", "default", "--max-kl", 1e-4, status=3
    )

    def score(path):
        return digits.accuracy(package.load(path).run(digits.JUDGED)["logits"])

    report = package.quantize(
        files / "net.onnx", tmp_path / "m.planish", calib=digits.CALIB, weights="int3", metric=score, max_drop=0.005
    )
    assert report.attempts[-1].drop <= 0.005


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "adaround"], "Give some with --calib"),
        (["--method", "auto"], "--max-drop or --max-kl"),
        (["--method", "cle,awq"], "no method 'awq'"),
        (["--granularity", "rows"], "no granularity"),
        (["--ranges", "percentile:5"], "above 50"),
        (["--config", "htp_v81"], "no runtime config htp_v81"),
        (["--ranges", "sqnr", "--activations", "int8"], "int8-static"),
        (["--ranges", "sqnr", "--bits", "4"], "no --bits"),
        (["--ranges", "sqnr", "--context", "64"], "--context"),
        (["--ranges", "sqnr", "--recipe", "other.planish"], "a recipe settles"),
        (["--ranges", "sqnr", "--format", "gguf"], "fixed grids go into"),
    ],
)
def test_usage_errors(planish, files, tmp_path, flags, message):
    assert message in planish.error("quantize", files / "net.onnx", *flags, "-o", tmp_path / "m.planish", status=2)
    assert not list(tmp_path.iterdir())


def test_a_recipe_takes_the_place_of_its_config_and_no_other(planish, files, tmp_path):
    config = shutil.copy(ROOT / "bench" / "products_config.json", tmp_path)
    first, again = tmp_path / "first.planish", tmp_path / "again.planish"
    command = "quantize", files / "net.onnx", *data(files)
    planish(*command, "--config", config, "-o", first)
    planish(*command, "--recipe", first, "--config", config, "-o", again)
    assert again.read_bytes() == first.read_bytes()
    assert "not made with" in planish.error(*command, "--recipe", first, "--config", "default", "-o", again, status=2)


def test_a_recipe_names_what_it_lacks(planish, files, tmp_path):
    first, again = tmp_path / "first.planish", tmp_path / "again.planish"
    command = "quantize", files / "net.onnx", *data(files)
    metric = "--metric-command", "sh -c 'echo 1'"
    planish(*command, *metric, "--max-drop", 1, "-o", first)
    replay = "--recipe", first, "-o", again
    assert "searched with a metric" in planish.error(*command, *replay, status=2)
    assert "other data" not in planish(*command, *replay, *metric).stderr
    assert again.read_bytes() == first.read_bytes()

    planish(*command, "--config", "default", "-o", first)
    other = planish("quantize", files / "net.onnx", "--calib", files / "data.npz", *replay)
    assert "calibrated on other data (calib.npz)" in other.stderr

    planish(*command, "--format", "aimet", "-o", tmp_path / "a.onnx")
    planish("quantize", tmp_path / "a.onnx", "--encodings", tmp_path / "a.encodings", "-o", first)
    assert "grids from a.encodings" in planish.error("quantize", tmp_path / "a.onnx", *replay, status=2)


def test_weights_alone_need_no_tokenizer(planish, editable_model, tmp_path):
    (editable_model / "tokenizer.json").unlink()
    command = "quantize", editable_model, "--config", "default", "--method", "rtn", "-o", tmp_path / "m.planish"
    assert "need text to calibrate on" in planish.error(*command, "--activations", "int8-static")
    assert "cannot be analyzed on text" in planish.error("analyze", editable_model)
    planish(*command)
    exact, rounded = (planish.logits(model, [[1, 2, 3]]) for model in (editable_model, tmp_path / "m.planish"))
    assert 0 < np.linalg.norm(rounded - exact) < 0.1 * np.linalg.norm(exact)


def test_flags_without_effect_are_named(planish, files, tiny_model, tmp_path):
    for command in (
        ("quantize", files / "net.onnx", *data(files), "--steps", 5, "-o", tmp_path / "m.planish"),
        ("eval", tiny_model, "--limit", 1, "--preprocess", SMALL_IMAGES),
        ("bench", files / "net.onnx", *BRIEF, "--preprocess", SMALL_IMAGES),
    ):
        assert "has no effect" in planish(*command).stderr


def test_analyze_names_the_tensor_that_suffers(planish, files, tmp_path):
    flags = files / "ruinous.onnx", "--calib", files / "calib.npz"
    table = planish(
        "analyze", *flags, "--effort", "thorough", "-o", tmp_path / "a.json", "--report", tmp_path / "page"
    ).stdout
    analysis = json.loads((tmp_path / "a.json").read_text())
    worst = max(analysis["layers"], key=lambda layer: layer["alone"])
    assert worst["name"] == "/Add_output_0" == table.splitlines()[1].split()[0]
    assert worst["max"] == pytest.approx(3e3, rel=0.01) and worst["without"] < 0.1 * analysis["everything"]
    assert (
        worst["histogram"][0] == pytest.approx(0.9) and analysis["weights_only"] < 0.05 < analysis["activations_only"]
    )
    assert "/Add_output_0 suffers most" in (tmp_path / "page/report.html").read_text()
    printed = planish("report", tmp_path / "a.json", "-o", tmp_path / "again").stdout
    caption, titles, units, first = printed.split("\n\n")[1].splitlines()[:4]
    assert caption.startswith("The worst 10 of") and "Rounded alone" in titles and "relative error" in units
    assert first.startswith("/Add_output_0") and f"{worst['alone']:.3g}" in first and "Back end" not in printed
    worst["alone"] = None  # as an infinite one is written
    (tmp_path / "a.json").write_text(json.dumps(analysis))
    assert "/Add_output_0 suffers most" in planish("report", tmp_path / "a.json", "--format", "console").stdout
    assert len(package.analyze(files / "ruinous.onnx", calib=digits.CALIB)["layers"]) == len(analysis["layers"])


def test_analyze_takes_a_language_model(planish, tiny_model):
    analysis = planish.json("analyze", tiny_model, "--weights", "int4", "--effort", "quick")
    assert (
        analysis["measure"] == "kl" and analysis["everything"] > max(layer["alone"] for layer in analysis["layers"]) > 0
    )


def test_a_compressed_model_is_tuned_reported_and_quantized(planish, files, tmp_path):
    np.savez(tmp_path / "calib.npz", x=digits.IMAGES[:512])
    flags = (
        files / "net.onnx",
        "--macs",
        0.35,
        "--multiple",
        1,
        "--effort",
        "thorough",
        "--calib",
        tmp_path / "calib.npz",
        "--data",
        files / "data.npz",
    )
    plain, tuned = (
        planish.json("compress", *flags, *more, "-o", tmp_path / "small.planish") for more in ((), ("--tune",))
    )
    assert plain["top1_agreement"] > 0.95  # though half of the last layer's inputs are dead
    assert tuned["relative_error"] < 0.97 * plain["relative_error"] and tuned["macs"] == plain["macs"]
    (tmp_path / "r.json").write_text(json.dumps(tuned))
    planish("report", tmp_path / "r.json", "-o", tmp_path / "page")
    assert "Before and after compressing" in (tmp_path / "page/report.md").read_text()
    assert (
        planish.json(
            "quantize", tmp_path / "small.planish", *data(files), "--config", "default", "-o", tmp_path / "q.planish"
        )["kl"]
        < 0.01
    )
    assert (
        "flatters"
        in planish(
            "eval", tmp_path / "small.planish", "--reference", files / "net.onnx", "--data", tmp_path / "calib.npz"
        ).stderr
    )
