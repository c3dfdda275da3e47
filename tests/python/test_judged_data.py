"""No figure comes from data that calibration or a search saw, unless planish says so."""

import numpy as np
import pytest
from test_networks import normal, save_graph
from test_quantize import QUICK
from tiny_encoders import save_encoder


@pytest.fixture
def classifier(tmp_path):
    for seed, name in enumerate(["calib", "data", "fresh"]):
        np.savez(tmp_path / f"{name}.npz", x=normal(32, 64, seed=seed))
    signature = "(float[n, 64] x) => (float[n, 32] logits)"
    return save_graph(tmp_path / "net.onnx", signature, "logits = MatMul (x, w)", w=normal(32, 64, seed=7).T / 8)


@pytest.mark.parametrize("how", [[], ["--method", "amp"]], ids=["own types", "fixed grids"])
def test_eval_knows_the_samples_that_guided_a_search(planish, classifier, tmp_path, how):
    out = tmp_path / "out.planish"
    data = "--calib", tmp_path / "calib.npz", "--data", tmp_path / "data.npz"
    assert "flatters" not in planish("quantize", classifier, "--max-kl", 0.1, *how, *data, "-o", out).stderr
    evaluate = "eval", out, "--reference", classifier, "--data"
    assert "fitted to its budget on samples of" in planish(*evaluate, tmp_path / "data.npz").stderr
    assert "calibrated on samples of" in planish(*evaluate, tmp_path / "calib.npz").stderr
    assert "flatters" not in planish(*evaluate, tmp_path / "fresh.npz").stderr


@pytest.mark.parametrize(
    "steps",
    [
        [("compress", "--macs", 0.7), ("quantize",)],
        [("compress", "--macs", 0.7), ("compress", "--macs", 0.7, "--calib", "data.npz"), ("quantize",)],
        [("quantize", "--config", "default"), ("quantize", "--config", "default")],
    ],
    ids=["compressed", "compressed twice", "kept grids"],
)
def test_eval_knows_the_samples_of_an_earlier_step(planish, classifier, tmp_path, steps):
    model = classifier
    for index, step in enumerate(steps):
        calibration = [] if index else ["--calib", "calib.npz"]
        planish(step[0], model, *step[1:], *calibration, "-o", f"{index}.planish", cwd=tmp_path)
        model = tmp_path / f"{index}.planish"
    evaluate = "eval", model, "--reference", classifier, "--data"
    assert "made from a model that was fitted on samples of" in planish(*evaluate, tmp_path / "calib.npz").stderr
    assert "flatters" not in planish(*evaluate, tmp_path / "fresh.npz").stderr


def test_eval_knows_the_text_that_guided_a_search(planish, tiny_model, tmp_path):
    planish("quantize", tiny_model, "--max-kl", 0.5, *QUICK, "-o", tmp_path / "out.planish")
    assert "fitted to its budget" in planish("eval", tmp_path / "out.planish", "--limit", 1).stderr


def test_a_budget_is_not_verified_on_copies_of_its_search_in_silence(planish, classifier, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.tile(normal(2, 64), (16, 1)))
    flags = "--max-kl", 0.1, "--data", tmp_path / "data.npz", "-o", tmp_path / "out.planish"
    assert "repeats itself: 100%" in planish("quantize", classifier, *flags).stderr


def test_a_text_that_was_calibrated_on_is_not_judged_in_another_pair(planish, tmp_path):
    save_encoder(tmp_path / "model", "BertModel")
    pairs = {"calib": ["a b\tc", "b c\td"], "data": ["a b\te", "f\tb c", "d e\ta", "e f\tb"]}
    flags = []
    for name, rows in pairs.items():
        lines = [f"{row}\t{score}\n" for score, row in enumerate(rows)]
        (tmp_path / f"{name}.tsv").write_text("sentence1\tsentence2\tscore\n" + "".join(lines))
        flags += f"--{name}", tmp_path / f"{name}.tsv"
    assert planish.json("quantize", tmp_path / "model", *flags, "-o", tmp_path / "out.planish")["count"] == 2


def test_one_sample_claims_no_certainty(planish, classifier, tmp_path):
    command = "eval", classifier, "--reference", classifier, "--data", tmp_path / "data.npz", "--limit"
    one, two = (planish.json(*command, limit)["results"][0] for limit in (1, 2))
    for name in "kl", "top1_agreement", "relative_error":
        assert one[name] is not None and one[f"{name}_stderr"] is None and two[f"{name}_stderr"] == 0
    assert "100.0% ± ?" in planish(*command, 1).stdout
