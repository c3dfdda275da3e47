"""Factoring and pruning, with PyTorch to count the work and ONNX Runtime to run the result."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from test_networks import cnn, export, normal, outputs_of, relative_error, samples  # noqa: F401
from tiny_models import random_ids, save_tiny_model
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import planish as package

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(1)
    layers = [nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU6(), nn.Conv2d(32, 32, 3, 1, 1, groups=32)]
    layers += [nn.Hardswish(), nn.Conv2d(32, 48, (3, 5), (1, 2), (1, 2)), nn.PReLU(48), nn.Conv2d(48, 32, 3, 1, 1)]
    layers += [nn.ReLU(), nn.ConvTranspose2d(32, 8, 2, 2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 5)]
    return nn.Sequential(*layers).eval()


@pytest.fixture(scope="module")
def network(module, tmp_path_factory):
    return export(module, normal(1, 3, 16, 16), tmp_path_factory.mktemp("network") / "network.onnx", {0: "n"})


@pytest.mark.parametrize("method", ["weight-svd", "spatial-svd", "channel-pruning", "Weight-SVD, channel-pruning"])
def test_a_method_meets_its_budget_in_a_file_that_others_run(planish, module, network, samples, tmp_path, method):  # noqa: F811
    output = tmp_path / "small.onnx"
    report = planish.json("compress", network, "--macs", 0.6, "--method", method, "--calib", samples, "-o", output)
    with FlopCounterMode(display=False) as counter:
        module(torch.zeros(1, 3, 16, 16))
    assert report["source_macs"] == counter.get_total_flops() // 2
    assert 0.5 * report["source_macs"] < report["macs"] <= 0.6 * report["source_macs"]
    assert report["source_macs"] - report["macs"] == sum(
        each["source_macs"] - each["macs"] for each in report["layers"]
    )
    assert all(each["method"] in method.lower() + "none" for each in report["layers"])
    stored = sum(np.prod(each.dims) for each in onnx.load(output).graph.initializer if each.data_type == 1)
    assert report["parameters"] == pytest.approx(stored, abs=20)  # activations are spelled with a few numbers

    x = normal(8, 3, 16, 16, seed=2)
    error = relative_error(
        onnxruntime.InferenceSession(output).run(None, {"x": x})[0], module(torch.tensor(x)).detach().numpy()
    )
    assert error == pytest.approx(report["relative_error"], rel=0.5)
    assert error < 0.1


def test_the_result_takes_any_size_and_can_be_quantized(planish, cnn, samples, tmp_path):  # noqa: F811
    card = planish("compress", cnn, "--parameters", 0.7, "--calib", samples, cwd=tmp_path).stdout
    assert all(label in card for label in ["MACs a sample", "Parameters", "Top-1 agreement", "Rank"])
    planish("quantize", tmp_path / "cnn-compressed.planish", "--calib", samples, "-o", tmp_path / "int8.planish")
    x = normal(2, 3, 21, 18)
    source, small, both = (
        outputs_of(planish, model, x=x)["logits"]
        for model in (cnn, tmp_path / "cnn-compressed.planish", tmp_path / "int8.planish")
    )
    assert relative_error(small, source) < 0.3
    assert relative_error(both, small) < 0.03
    assert "is quantized" in planish.error("compress", tmp_path / "int8.planish", "--macs", 0.5, "--calib", samples)


# Some of so many experts get no token.
MANY_EXPERTS = {"num_experts": 48, "num_experts_per_tok": 1, "moe_intermediate_size": 24}


@pytest.mark.parametrize(("family", "settings"), [("llama", {}), ("qwen3_moe", MANY_EXPERTS)])
def test_a_language_model_needs_no_data_and_keeps_its_float_type(planish, tmp_path, family, settings):
    model = save_tiny_model(tmp_path / "model", family, dtype=torch.bfloat16, **settings)
    output = tmp_path / "small.planish"
    report = planish.json("compress", model, "--ratio", "down_proj=0.8", "--effort", "quick", "-o", output)
    assert any("down_proj" in layer["name"] and layer["rank"] for layer in report["layers"])
    assert report["precision"] == "bf16"
    assert 0 < report["kl"] < 1
    assert planish.logits(output, random_ids(1, 9)).shape == planish.logits(model, random_ids(1, 9)).shape
    assert planish.greedy(output, "Once", 3)["ids"]


def test_a_torch_module_and_its_batches_in_python(module, tmp_path):
    model = package.compile(module, (torch.zeros(2, 3, 16, 16),))
    batches = [torch.tensor(normal(8, 3, 16, 16, seed=seed)) for seed in range(4)]
    report = package.compress(model, tmp_path / "small.planish", macs=0.7, calib=batches, multiple=4)
    assert report.macs <= 0.7 * report.source_macs
    assert report.count > 0
    assert all(layer.macs < layer.source_macs for layer in report.layers)
    with pytest.raises(package.BudgetError):
        package.compress(model, tmp_path / "none.planish", macs=0.001, calib=batches)


@pytest.mark.parametrize(
    ("flags", "status", "phrase"),
    [
        ([], 2, "say how much may stay"),
        (["--macs", 70], 2, "between 0 and 1"),
        (["--macs", "nan"], 2, "between 0 and 1"),
        (["--macs", 0.5, "--parameters", 0.5], 2, "one budget"),
        (["--macs", 0.5, "--method", "svd"], 2, "'svd' is no method"),
        (["--macs", 0.5, "--multiple", 0], 2, "--multiple"),
        (["--ratio", "0.5"], 2, "PATTERN=SHARE"),
        (["--ratio", "absent=0.5"], 1, "no layer's weight has 'absent'"),
        (["--ratio", "12.weight=0.01"], 3, "cannot bring '12.weight'"),
        (["--macs", 0.001], 3, "but not to 0.001"),
    ],
)
def test_a_refusal_names_its_cause_and_leaves_nothing(planish, network, samples, tmp_path, flags, status, phrase):  # noqa: F811
    error = planish.error("compress", network, "--calib", samples, "-o", tmp_path / "x.planish", *flags, status=status)
    assert phrase in error
    assert list(tmp_path.iterdir()) == [samples]


def test_missing_or_broken_samples_and_bad_outputs_are_refused(planish, network, samples, tmp_path):  # noqa: F811
    def error(*flags, status=1):
        return planish.error("compress", network, "--macs", 0.5, *flags, status=status, cwd=tmp_path)

    assert "--calib" in error(status=2)
    assert "*.planish or *.onnx" in error("--calib", samples, "-o", "x.gguf", status=2)
    assert "is one of the inputs" in error("--calib", samples, "-o", network)
    np.savez(tmp_path / "huge.npz", x=1e30 * normal(20, 3, 16, 16))
    assert "finite" in error("--calib", tmp_path / "huge.npz")
