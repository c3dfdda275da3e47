"""Fixtures that run ONNX models in planish and in ONNX Runtime."""

import huggingface_hub
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import parser


@pytest.fixture
def run(planish, tmp_path):
    def run_model(model, feed, call=planish, **options):
        inputs = []
        for index, (name, value) in enumerate(feed.items()):
            np.save(tmp_path / f"{index}.npy", value)
            inputs += ["--input", f"{name}={tmp_path}/{index}.npy"]
        return call("run", model, *inputs, "-o", tmp_path / "out.npz", **options)

    return run_model


@pytest.fixture
def check(run, tmp_path):
    def check_model(model, feed, gap=1e-5):
        """`gap` is a share of the largest magnitude: f32 sums in another order differ by that much."""
        run(model, feed)
        session = onnxruntime.InferenceSession(model)
        with np.load(tmp_path / "out.npz") as actual:
            for port, expected in zip(session.get_outputs(), session.run(None, feed), strict=True):
                atol = gap * np.abs(expected * 1.0).max(initial=0)
                np.testing.assert_allclose(actual[port.name], expected, 0, atol, strict=True)

    return check_model


@pytest.fixture
def save(tmp_path):
    def save_text(text, opset=17):
        header = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>'
        onnx.save(parser.parse_model(header + text), tmp_path / "model.onnx")
        return tmp_path / "model.onnx"

    return save_text


def normal(*shape):
    return np.random.default_rng(1).normal(size=shape).astype(np.float32)


def export(module, example, path, axes, opset=17):
    names = {"input_names": ["x"], "dynamic_axes": {"x": axes}}
    torch.onnx.export(module.eval(), (torch.as_tensor(example),), path, dynamo=False, opset_version=opset, **names)
    return path


def scripted(module):
    return torch.jit._script.script(module.eval())


def published(repository, file):
    try:
        return huggingface_hub.hf_hub_download(repository, file)
    except OSError as error:
        pytest.skip(f"{repository} cannot be downloaded: {error}")
