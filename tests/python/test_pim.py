"""The simulated processing-in-memory back end, as users reach it. tests/backends/pim checks its cycles."""

# ruff: noqa: F811
import json
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from conftest import ROOT
from onnx_support import export, normal, run, save  # noqa: F401
from tiny_models import divergences, random_ids, reference_logits, reference_model

import planish as package

EXAMPLES = ROOT / "examples/pim"
# Inputs, weights, products and up to 64 sums are each rounded to 11 bits, and a few layers follow each other.
FP16_GAP = 2**-11 * 8 * 4


def assert_close_in_fp16(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=FP16_GAP * np.abs(expected).max())


@pytest.fixture(scope="module")
def mlp(tmp_path_factory):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(1024, 2048), torch.nn.ReLU(), torch.nn.Linear(2048, 10))
    return export(layers, normal(1, 1024), tmp_path_factory.mktemp("pim") / "mlp.onnx", {0: "batch"})


@pytest.fixture
def simulate(planish, run, tmp_path):
    """Gives the JSON's `pim`, once the outputs have proved to be ONNX Runtime's."""

    def simulate_model(model, feed, *flags, **options):
        def call(*args):
            return planish.json(*args, "--backend", "pim", "--profile", tmp_path / "trace.json", *flags, **options)

        report = run(model, feed, call)["pim"]
        with np.load(tmp_path / "out.npz") as outputs:
            expected = onnxruntime.InferenceSession(model).run(None, feed)
            for ours, theirs in zip(outputs.values(), expected, strict=True):
                assert_close_in_fp16(ours, theirs)
        return report

    return simulate_model


def offloaded(report):
    return [layer["name"].split()[0] for layer in report["layers"] if layer["is_offloaded"]]


def test_only_what_gains_is_offloaded(simulate, mlp):
    one, many = (simulate(mlp, {"x": normal(rows, 1024)}) for rows in (1, 20))
    assert one["simulated"] and one["checked_commands"] > 0
    assert offloaded(one) == ["0.weight"]
    assert 0 < one["kernel_cycles"] < one["total_cycles"] < one["host_only_cycles"] / 2
    assert one["picojoules"] < one["host_only_picojoules"] / 2
    assert offloaded(many) == [] and many["total_cycles"] == many["host_only_cycles"]
    forced = simulate(mlp, {"x": normal(20, 1024)}, "--offload", "all")
    assert offloaded(forced) == ["0.weight", "2.weight"]
    assert forced["total_cycles"] > forced["host_only_cycles"] == many["host_only_cycles"]


def test_the_profile_gives_reasons_and_both_streams(planish, run, mlp, tmp_path):
    flags = "--backend", "pim", "--profile", tmp_path / "trace.json"
    text = run(mlp, {"x": normal(1, 1024)}, lambda *args: planish(*args, *flags)).stderr
    assert all(part in text for part in ("faster there", "too few bytes", "[simulated HBM-PIM: "))
    trace = json.loads((tmp_path / "trace.json").read_text())
    spans = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    assert {span["tid"] for span in spans} == {1, 2}
    assert spans[-1]["ts"] + spans[-1]["dur"] == pytest.approx(trace["pim"]["total_cycles"] / 1000)


def test_inspect_shows_the_microkernels(planish, mlp):
    text = planish("inspect", mlp, "--ir", "program", "--backend", "pim").stdout
    assert all(word in text for word in ("0.weight [2048 x 1024]", "MAC GRF_B", "JUMP", "EXIT"))


def test_what_would_overflow_stays_on_the_host(planish, run, simulate, mlp):
    feed = {"x": normal(1, 1024) * 1e5}
    assert "it might overflow FP16" in [layer["reason"] for layer in simulate(mlp, feed)["layers"]]
    forced = run(mlp, feed, lambda *args: planish(*args, "--backend", "pim", "--offload", "all"))
    assert "is not finite in FP16" in forced.stderr


@pytest.mark.parametrize(("flag", "calls"), [(True, 3), (False, 0)])
def test_a_product_in_a_branch_in_a_loop(simulate, save, flag, calls):
    path = save("""
        model (float[1, 1024] x, bool flag) => (float[1, 1024] y) {
            count = Constant <value = int64 {3}> ()
            y = Loop (count, , x) <body = step (int64 i, bool on, float[1, 1024] h) => (bool go, float[1, 1024] next) {
                go = Identity (on)
                next = If (flag) <
                    then_branch = yes () => (float[1, 1024] product) { product = MatMul (h, weight) },
                    else_branch = no () => (float[1, 1024] same) { same = Neg (h) }>
            }>
        }""")
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(1024, 1024) / 32, "weight"))
    onnx.save(model, path)
    report = simulate(path, {"x": normal(1, 1024), "flag": np.array(flag)})
    assert sum(layer["calls"] for layer in report["layers"] if layer["is_offloaded"]) == calls


def test_batch_norm_and_sums_can_run_in_memory(simulate, tmp_path):
    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = torch.nn.BatchNorm2d(5)
            for values in self.norm.running_mean, self.norm.running_var, *self.norm.parameters():
                values.detach().uniform_(0.5, 2)

        def forward(self, x):
            return torch.relu(self.norm(x)) + x

    x = normal(2, 5, 30, 31)
    model = export(Block(), x, tmp_path / "block.onnx", {})
    assert all(layer["is_offloaded"] for layer in simulate(model, {"x": x}, "--offload", "all")["layers"])
    assert offloaded(simulate(model, {"x": x})) == []


def test_halves_and_weights_that_are_computed_once_are_offloaded_too(simulate, save):
    path = save("""
        model (float16[1, 3] x) => (float[1, 2] y)
                <int8[3, 2] codes = {1, 2, 3, 4, 5, 6}, float[2, 2] scales = {1, 2, 3, 4}> {
            twice = Add (x, x)
            wide = Cast <to = 1> (twice)
            weight = DequantizeLinear <axis = 0, block_size = 2> (codes, scales)
            y = MatMul (wide, weight)
        }""", opset=21)  # fmt: skip
    report = simulate(path, {"x": normal(1, 3).astype(np.float16)}, "--offload", "all")
    assert [layer["kernel"] for layer in report["layers"] if layer["is_offloaded"]] == ["Elements", "Linear"]


def test_a_gpu_may_be_the_host(simulate, save, mlp, emulated_gpu):
    feed = {"x": normal(1, 1024)}
    report = simulate(mlp, feed, "--pim-host", "cuda", env=emulated_gpu)
    assert offloaded(report) == ["0.weight"]
    assert report["total_cycles"] == simulate(mlp, feed)["total_cycles"]
    square = save("model (float[256, 256] x) => (float[256, 256] y) { y = MatMul (x, x) }")
    for host in "cpu", "cuda":
        report = simulate(square, {"x": normal(256, 256)}, "--pim-host", host, env=emulated_gpu)
        assert report["total_cycles"] == 2 * 256**3 / 16384


@pytest.mark.parametrize("host", ["cpu", "cuda"])
def test_a_language_model_generates(planish, tiny_model, request, host):
    env = request.getfixturevalue("emulated_gpu") if host == "cuda" else {}
    flags = "--backend", "pim", "--offload", "all", "--pim-host", host
    ids = random_ids(1, 11)
    expected = reference_logits(reference_model(tiny_model), ids)
    assert 0 < divergences(expected, planish.logits(tiny_model, ids, *flags, env=env)).mean() < 0.01
    result = planish.json("run", tiny_model, "-p", "Hello", "--raw", "-n", 3, "--temperature", 0, *flags, env=env)
    assert result["ids"] == planish.greedy(tiny_model, "Hello", 3)["ids"]
    assert result["pim"]["kernel_cycles"] > 0 and result["decode_tokens_per_s"] is None


def test_quantized_weights_are_read_as_they_are_by_the_host(planish, tiny_file):
    ids = random_ids(1, 5)
    on_pim = planish.logits(tiny_file, ids, "--backend", "pim", "--offload", "all")
    assert divergences(planish.logits(tiny_file, ids), on_pim).mean() < 0.01


def test_python_gives_no_speed_by_the_wall_clock(tiny_model):
    assert package.load(tiny_model, backend="pim").generate("Hello", max_tokens=5).prompt_tokens_per_s == 0


def test_the_reference_of_an_evaluation_stays_in_float(tiny_model):
    scores = package.evaluate(tiny_model, reference=tiny_model, backend="pim", offload="all", context=16, limit=1)
    assert 0 < scores.kl < 0.01


def test_an_lstm_from_python():
    torch.manual_seed(0)
    lstm, x = torch.nn.LSTM(40, 512), torch.randn(6, 1, 40)
    model = package.compile(lstm, x, backend="pim")
    assert model.pim_report().total_cycles == 0
    assert_close_in_fp16(next(iter(model.run(x).values())), lstm(x)[0].detach().numpy())
    report = model.pim_report()
    assert [layer.calls for layer in report.layers if layer.is_offloaded] == [6]
    assert report.estimated_cycles == pytest.approx(report.offloaded_cycles, rel=0.1)


def test_a_device_file_changes_the_figures(simulate, mlp, tmp_path):
    feed = {"x": normal(1, 1024)}
    usual = simulate(mlp, feed)
    assert simulate(mlp, feed, "--pim-device", EXAMPLES / "hbm-pim.json") == usual
    (tmp_path / "one stack.json").write_text('{"Channels": 16}')
    smaller = simulate(mlp, feed, "--pim-device", tmp_path / "one stack.json")
    assert smaller["device"] == "one stack"
    assert smaller["host_only_cycles"] == pytest.approx(4 * usual["host_only_cycles"], rel=0.05)


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ({"channels": 0}, "channels is 0, but must be a whole number from 1 to 4096"),
        ({"channels": "many"}, "channels is"),
        ({"chanels": 4}, "'chanels' is not a setting"),
        ({"banks_per_group": 3}, "banks_per_group must be even"),
        ({"timing": {"tRC": 40}}, "tRC is 40, but cannot be less than tRAS + tRP"),
        ({"timing": {"tREFI": 350}}, "tREFI is 350"),
        ([], "it must hold a JSON object"),
    ],
)
def test_an_impossible_device_is_refused(planish, mlp, tmp_path, device, cause):
    (tmp_path / "device.json").write_text(json.dumps(device))
    message = planish.error("inspect", mlp, "--backend", "pim", "--pim-device", tmp_path / "device.json")
    assert f"device.json describes no possible device: {cause}" in message


def test_a_model_too_large_is_refused(planish, run, mlp, tmp_path):
    (tmp_path / "small.json").write_text('{"channels": 1, "rows": 64}')
    flags = "--backend", "pim", "--pim-device", tmp_path / "small.json"
    message = run(mlp, {"x": normal(1, 1024)}, lambda *args: planish.error(*args, *flags))
    assert "is too large for small" in message and "more rows or channels" in message
    assert not (tmp_path / "out.npz").exists()


def test_what_makes_no_sense_on_a_simulator_is_refused(planish, mlp):
    assert "simulator" in planish.error("bench", mlp, "--backend", "pim", status=2)
    assert "simulator" in planish.error("quantize", mlp, "--backend", "pim", status=2)
    assert "Add --backend pim" in planish.error("inspect", mlp, "--offload", "all", status=2)
    assert "auto, all or unsplit" in planish.error("inspect", mlp, "--backend", "pim", "--offload", "some", status=2)
    with pytest.raises(package.UsageError, match="back end pim"):
        package.load(mlp).pim_report()


@pytest.mark.full
@pytest.mark.parametrize("name", ["rnnt", "gnmt", "hwr", "transformer", "switch"])
def test_the_workloads_match_pytorch(planish, monkeypatch, tmp_path, name):
    monkeypatch.syspath_prepend(EXAMPLES)
    import workloads

    original, x = workloads.build(name)
    with torch.no_grad():
        expected = original(x)
    package.compile(original, x).save(tmp_path / "model.planish")
    del original
    steps, error = workloads.compare(expected, package.load(tmp_path / "model.planish").run(x))
    assert steps == len(expected[0]) and error < 1e-3
    model = package.load(tmp_path / "model.planish", backend="pim")
    steps, error = workloads.compare(expected, model.run(x))
    assert steps > 0 and error < 4 * FP16_GAP  # the largest scores are about 4 standard deviations
    report = model.pim_report()
    assert report.total_cycles <= report.host_only_cycles
    assert report.estimated_cycles == pytest.approx(report.offloaded_cycles, rel=0.1)
    del model
    if name == "gnmt":
        example = Path(planish.binary).parent / "pim_example"
        assert b"calls in memory" in subprocess.check_output([example, name, tmp_path / "model.planish"])


@pytest.mark.full
def test_gpt2_stays_close_to_float(planish, hub_model):
    folder = hub_model("openai-community/gpt2")
    ids = [planish.json("tokenize", folder, "-f", ROOT / "LICENSE")["ids"][200:264]]
    expected = reference_logits(reference_model(folder), np.array(ids))
    assert divergences(expected, planish.logits(folder, ids, "--backend", "pim", "--offload", "all")).mean() < 0.01
