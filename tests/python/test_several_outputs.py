"""Budgets and methods on networks whose first output does not tell all."""

import numpy as np
import pytest
from test_bench import BRIEF
from test_networks import normal, outputs_of, relative_error, save_graph

WIDTH = 128
TRUNK = "h = MatMul (x, a) t = Relu (h) "
HEADS = ["y = MatMul (t, b) z = MatMul (t, c)", "z = MatMul (t, c) y = MatMul (t, b)"]
CHAIN = TRUNK + "u = MatMul (t, b) v = Relu (u) z = MatMul (v, c) "


def network(folder, outputs, body, **constants):
    weights = {name: normal(WIDTH, WIDTH, seed=seed) / np.float32(WIDTH**0.5) for seed, name in enumerate("abcd")}
    used = {name: weight for name, weight in weights.items() if f", {name})" in body}
    return save_graph(folder / "net.onnx", f"(float[n, {WIDTH}] x) => ({outputs})", body, **used | constants)


@pytest.fixture
def flags(tmp_path):
    np.savez(tmp_path / "calib.npz", x=normal(256, WIDTH, seed=9))
    return "--calib", tmp_path / "calib.npz", "-o", tmp_path / "out.planish"


def error_in(output, planish, source):
    x = normal(32, WIDTH, seed=10)
    expected, found = (outputs_of(planish, model, x=x)[output] for model in (source, source.with_name("out.planish")))
    return relative_error(found, expected)


@pytest.mark.parametrize("heads", HEADS, ids=["in order", "reversed"])
def test_the_second_head_gets_its_share_of_the_bits(planish, tmp_path, flags, heads):
    source = network(tmp_path, "float[n, 128] y, float[n, 128] z", TRUNK + heads)
    planish("quantize", source, "--bits", 5.5, "--weights", "int", *flags)
    assert error_in("z", planish, source) < 2.5 * error_in("y", planish, source)  # one bit less doubles an error


def test_compressing_spares_the_second_head_if_the_first_has_a_low_rank(planish, tmp_path, flags):
    narrow = normal(WIDTH, 8, seed=5) @ normal(8, WIDTH, seed=6) / 32 + normal(WIDTH, WIDTH, seed=7) / 1000
    source = network(tmp_path, "float[n, 128] y, float[n, 128] z", TRUNK + HEADS[0], b=narrow)
    planish("compress", source, "--macs", 0.8, "--multiple", 1, *flags)
    assert max(error_in(output, planish, source) for output in "yz") < 0.05


@pytest.mark.parametrize(
    ("outputs", "ending"),
    [
        ("int64[n] y, float[n, 128] z", "y = ArgMax <axis = 1, keepdims = 0> (z)"),
        ("float16[n, 128] y, float[n, 128] z", "y = Cast <to = 10> (z)"),
        (
            "float[m] y, float[n, 128] z",
            "s = Constant <value_ints = [-1]> () f = Reshape (z, s) k = Greater (f, zero) y = Compress (f, k)",
        ),
    ],
    ids=["label", "f16", "picked"],
)
def test_a_budget_takes_any_first_output(planish, tmp_path, flags, outputs, ending):
    source = network(tmp_path, outputs, CHAIN + ending, **({"zero": np.float32(0)} if "zero" in ending else {}))
    planish("quantize", source, "--bits", 7, "--weights", "int", *flags)
    assert error_in("z", planish, source) < 0.15


def test_omniquant_does_not_rescale_a_hidden_layer_that_is_an_output(planish, tmp_path, flags):
    uneven = normal(WIDTH, WIDTH) * np.float32(np.where(np.arange(WIDTH) % 16, 0.1, 0.8))[:, None]
    body = CHAIN + "w = Add (z, t) y = MatMul (w, d)"
    source = network(tmp_path, "float[n, 128] y, float[n, 128] v", body, c=uneven)
    planish("quantize", source, "--config", "products", "--weights", "int6", "--method", "omniquant", *flags)
    assert error_in("v", planish, source) < 0.1


@pytest.mark.parametrize(
    "how",
    [["--effort", "thorough"], ["--config", "products", "--method", "adaround", "--steps", 4]],
    ids=["tuning", "adaround"],
)
def test_learning_says_that_it_leaves_out_an_early_head(planish, tmp_path, flags, how):
    body = TRUNK + "z = MatMul (t, d) u = MatMul (t, b) v = Relu (u) y = MatMul (v, c)"
    source = network(tmp_path, "float[n, 128] y, float[n, 128] z", body)
    assert "leaves out 1 weight, such as d" in planish("quantize", source, *how, *flags).stderr
    source = network(tmp_path, "float[n, 128] z", CHAIN)
    assert "leaves out" not in planish("quantize", source, *how, *flags).stderr


def test_bench_compares_the_choices_of_the_first_output(planish, tmp_path):
    models = []
    for name, ending in ("same", "Identity"), ("opposite", "Neg"):
        (tmp_path / name).mkdir()
        body = f"y = MatMul (x, a) scores = {ending} (y) boxes = MatMul (x, b)"
        models.append(network(tmp_path / name, "float[n, 128] scores, float[n, 128] boxes", body))
    results = planish.json("bench", *models, *BRIEF)["results"]
    assert [result["top1_agreement"] for result in results] == [1, 0]
