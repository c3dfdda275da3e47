"""Quantizing and evaluating a compiled network on batches from Python."""

import itertools

import numpy as np
import onnxruntime
import pytest
import torch
from framework_models import assert_close, small_cnn
from torch.utils.data import DataLoader, TensorDataset

import planish


@pytest.fixture(scope="module")
def network():
    """The module, its conversion, and samples of which it gets three in four right."""
    torch.manual_seed(0)
    module, x = small_cnn().eval(), torch.randn(64, 3, 8, 8) + 3 * torch.randn(64, 3, 1, 1)
    labels = module(x).argmax(1)
    labels[::4] = (labels[::4] + 1) % 5
    return module, planish.compile(module, x[:1]), x, labels


def test_batches_in_every_form(network, tmp_path):
    _, model, x, labels = network
    loader = DataLoader(TensorDataset(x, labels), batch_size=24)
    np.savez(tmp_path / "data.npz", input=x, labels=labels)
    for data in (
        loader,
        ({"input": part.numpy(), "label": wanted.tolist()} for part, wanted in loader),
        [({"input": part}, wanted) for part, wanted in loader],
        {"input": x, "labels": labels},
        tmp_path / "data.npz",
        (x, labels),
        (x, torch.eye(5)[labels]),
        [{"input": x, "labels": labels, "file": ["a.png"] * 64}],
    ):
        scores = planish.evaluate(model, data)
        assert (scores.model, scores.count, scores.accuracy, scores.perplexity) == ("Sequential", 64, 0.75, None)
    assert planish.evaluate(model, itertools.cycle(loader), limit=100).count == 100
    with pytest.raises(planish.UsageError, match="3 parts"):
        planish.evaluate(model, [(x, x, labels)])


def test_quantize_reports_what_the_file_does(network, tmp_path):
    module, model, x, labels = network
    calib, data = DataLoader(x[:32], batch_size=8), DataLoader(TensorDataset(x[32:], labels[32:]), batch_size=8)
    report = planish.quantize(model, tmp_path / "small.planish", calib=calib, data=data)
    choices = planish.load(report.output).run(x[32:])["output"].argmax(1)
    assert (report.calibration_samples, report.count, report.source_accuracy) == (32, 32, 0.75)
    assert report.accuracy == np.mean(choices == labels[32:].numpy())
    assert report.top1_agreement == np.mean(choices == module(x[32:]).argmax(1).numpy()) > 0.9
    assert planish.evaluate(report.output, x[32:], reference=model).top1_agreement == report.top1_agreement


def test_an_exception_in_the_data_comes_through_and_leaves_nothing(network, tmp_path):
    _, model, x, _ = network
    with pytest.raises(ZeroDivisionError):
        planish.quantize(model, tmp_path / "small.planish", calib=(x[:4] * (1 / n) for n in (1, 0)))
    assert not list(tmp_path.iterdir())


def test_a_compiled_model_saves_as_onnx(network, tmp_path):
    module, model, x, _ = network
    model.save(tmp_path / "model.onnx")
    assert_close(onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": x.numpy()})[0], module(x))
