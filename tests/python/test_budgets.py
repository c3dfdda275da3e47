"""Budgets, recipes and runs that are stopped."""

import json
import signal
import subprocess
import time

import pytest
from test_quantize import QUICK, weight_types, write_numbers
from tiny_models import edit_weights, save_tiny_model


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.planish"


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("wide"), "llama", hidden_size=128, intermediate_size=256)


def test_several_budgets_give_the_files_of_separate_calls(planish, wide_model, tmp_path, out):
    flags = "--method", "gptaq", *QUICK
    results = planish.json("quantize", wide_model, "--bits", "2.5,3.5,6", *flags, "-o", tmp_path / "m-{bits}.planish")
    results = results["results"]
    for bits, result in zip([2.5, 3.5, 6], results, strict=True):
        assert result["output"] == str(tmp_path / f"m-{bits}.planish")
        assert 0.98 * bits <= result["bits_per_weight"] <= bits
    assert results[0]["kl"] > 2 * results[1]["kl"] > 8 * results[2]["kl"]
    planish("quantize", wide_model, "--bits", 3.5, *flags, "-o", out)
    assert out.read_bytes() == (tmp_path / "m-3.5.planish").read_bytes()
    assert "{bits}" in planish.error("quantize", wide_model, "--bits", "3,4", "-o", out, status=2)


def test_codebooks_beat_grids_and_vptq_at_equal_size(planish, wide_model, out):
    def kl(*flags):
        return planish.json("quantize", wide_model, "--bits", 3.5, *flags, *QUICK, "-o", out)["kl"]

    assert kl() < min(kl("--weights", "int"), kl("--weights", "vptq"))


@pytest.mark.parametrize("flags", [["--bits", 3.3], ["--weights", "vq2.5", "--method", "awq"], ["--max-kl", 0.05]])
def test_a_recipe_gives_the_same_file(planish, wide_model, tmp_path, out, flags):
    first = tmp_path / "first.planish"
    planish("quantize", wide_model, *flags, *QUICK, "-o", first)
    (recipe := tmp_path / "recipe.json").write_text(planish("inspect", first, "--json").stdout)
    for source in first, recipe:
        planish("quantize", wide_model, "--recipe", source, "-o", out)
        assert planish.json("inspect", out)["recipe"] == planish.json("inspect", first)["recipe"]
        assert out.read_bytes().partition(b"}}")[2] == first.read_bytes().partition(b"}}")[2]


def test_an_edited_recipe_is_followed_or_refused(planish, tiny_model, tiny_file, tmp_path, out):
    recipe = planish.json("inspect", tiny_file)["recipe"]
    path = tmp_path / "recipe.json"

    def with_changes(**changes):
        path.write_text(json.dumps(recipe | changes))
        return "quantize", tiny_model, "--recipe", path, "-o", out

    planish(*with_changes(types=recipe["types"] | {"lm_head.weight": "vq2"}, bits=8))
    assert weight_types(planish, out)["lm_head.weight"] == "vq2"
    assert "lm_head.weight the type" in planish.error(*with_changes(types=recipe["types"] | {"lm_head.weight": "x"}))
    assert "'colour'" in planish.error(*with_changes(colour=1))
    assert "malformed 'exclude'" in planish.error(*with_changes(exclude=3))
    assert "'size': 1.5 is not a whole number" in planish.error(*with_changes(size=1.5))
    assert "settles" in planish.error(*with_changes(), "--bits", 4, status=2)


def test_an_accuracy_budget_holds_on_fresh_text(planish, wide_model, tmp_path, out):
    calib, data, fresh = (write_numbers(tmp_path / f"{n}.txt", n) for n in (10_000, 20_000, 30_000))
    sizes = []
    for limit in 0.2, 0.01:
        report = planish.json(
            "quantize", wide_model, "--max-kl", limit, "--calib", calib, "--data", data, *QUICK, "-o", out
        )
        scores = planish.json("eval", out, "--reference", wide_model, "--data", fresh, "--limit", 8)["results"][0]
        assert limit / 3 < report["kl"] <= limit
        assert scores["kl"] <= limit + 2 * max(scores["kl_stderr"], report["kl_stderr"])
        sizes.append(report["bytes"])
    assert sizes[0] < sizes[1]


def test_a_missed_accuracy_budget_says_what_can_be_had(planish, tiny_model, tmp_path, out):
    assert "the closest file had KL" in planish.error(
        "quantize", tiny_model, "--max-kl", 1e-9, *QUICK, "-o", out, status=3
    )
    assert not list(tmp_path.iterdir())
    report = planish.json("quantize", tiny_model, "--max-drop", 1, *QUICK, "-o", out)
    assert report["source_accuracy"] - report["accuracy"] <= 0.01


def test_a_memory_budget_leaves_room_for_the_cache(planish, wide_model, out):
    cache = 2 * 2 * 256 * 64 * 2  # layers, keys and values, tokens, their width, f16
    report = planish.json("quantize", wide_model, "--memory", cache + 200_000, "--context", 256, *QUICK, "-o", out)
    assert 196_000 <= report["bytes"] <= 200_000
    assert "lower --context" in planish.error("quantize", wide_model, "--memory", cache, "-o", out, status=3)


@pytest.mark.parametrize("method", ["gptaq", "gptq,awq,unrotated", "rtn,smoothquant", "gptq,unscaled,hadamard"])
def test_methods_keep_the_model(planish, tiny_model, out, method):
    assert planish.json("quantize", tiny_model, "--weights", "int8", "--method", method, *QUICK, "-o", out)["kl"] < 2e-3


def test_correction_and_tuning_each_help(planish, tiny_model, out):
    def kl(*flags):
        return planish.json("quantize", tiny_model, "--weights", "int3", *flags, "-o", out)["kl"]

    assert kl("--effort", "thorough") < kl() < kl("--method", "gptq")


def test_a_killed_run_goes_on_to_the_same_bytes(planish, tmp_path, out):
    model = save_tiny_model(tmp_path / "model", "llama", num_hidden_layers=8)
    flags = "quantize", model, "--bits", 4, "--method", "gptaq", *QUICK
    planish(*flags, "-o", tmp_path / "whole.planish")
    work = tmp_path / "work"
    command = [planish.binary, *map(str, flags), "--work-dir", work, "-o", out]
    first = subprocess.Popen(command, stderr=subprocess.DEVNULL)
    try:
        while len(steps := list(work.glob("*/[0-9a-f]*-[0-9].safetensors"))) < 6:
            assert first.poll() is None
            time.sleep(0.005)
        first.send_signal(signal.SIGSTOP)
        second = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        assert "Waiting for another run" in second.stderr.readline() and not out.exists()
        steps[0].write_bytes(steps[0].read_bytes()[:-9] + b"corrupted")
        kept = steps[1].stat().st_ino
    finally:
        first.kill()
        first.wait()
    second.communicate()
    assert out.read_bytes() == (tmp_path / "whole.planish").read_bytes() and steps[1].stat().st_ino == kept


def test_kept_work_is_not_used_for_other_inputs(planish, editable_model, tmp_path, out):
    calib = write_numbers(tmp_path / "calib.txt", 0, 50)
    flags = "quantize", editable_model, "--weights", "int4", "--calib", calib, *QUICK, "-o", out

    def check():
        planish(*flags, "--work-dir", tmp_path / "work")
        resumed = out.read_bytes()
        planish(*flags)
        assert out.read_bytes() == resumed

    planish(*flags, "--work-dir", tmp_path / "work")
    edit_weights(editable_model, lambda tensors: tensors["model.layers.0.mlp.up_proj.weight"][50].mul_(2))
    check()
    write_numbers(calib, 1, 50)
    check()
