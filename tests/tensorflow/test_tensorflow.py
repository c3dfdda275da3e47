"""Keras on TensorFlow, and SavedModels. scripts/test --full runs these in an environment without PyTorch."""

import runpy
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras_models import keras_model

import planish

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def assert_matches_keras(model, original, output="scores"):
    for batch, length in (1, 3), (5, 40):
        shapes = [(batch, *(n or length for n in each.shape[1:])) for each in original.inputs]
        arrays = [RANDOM.normal(size=shape).astype(np.float32) for shape in shapes]
        # Probabilities, after some tens of f32 roundings of 6e-8.
        expected = original(arrays if len(arrays) > 1 else arrays[0])
        np.testing.assert_allclose(model.run(*arrays)[output], expected, rtol=0, atol=1e-5)


@pytest.mark.parametrize("kind", ["cnn", "lstm", "two inputs"])
def test_keras_models(kind):
    original = keras_model(kind, steps=None)
    model = planish.compile(original)
    assert [(port.name, port.shape) for port in model.inputs] == [(each.name, each.shape) for each in original.inputs]
    assert_matches_keras(model, original)


def test_a_subclassed_model_needs_an_example():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.embedding = keras.layers.Embedding(9, 4)

        def call(self, inputs):
            return {"sum": self.embedding(inputs["ids"]) + inputs["bias"]}

    original = Own()
    with pytest.raises(planish.UsageError, match="example"):
        planish.compile(original)
    model = planish.compile(original, {"ids": np.array([1]), "bias": np.zeros((1, 4))})
    inputs = {"ids": tf.constant([8, 0, 3], tf.int64), "bias": tf.ones((3, 4))}
    np.testing.assert_allclose(model.run(inputs)["sum"], original(inputs)["sum"], rtol=1e-6)


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_keras_files(name, tmp_path):
    original = keras_model("lstm" if name == "m.keras" else "cnn")
    original.save(tmp_path / name)
    assert_matches_keras(planish.load(tmp_path / name), original)


@pytest.mark.parametrize("kind", ["cnn", "lstm"])
def test_a_saved_model(kind, tmp_path):
    original = keras_model(kind)
    original.export(tmp_path / "saved", verbose=False)
    with pytest.raises(planish.Error, match="--trust-remote-code"):
        planish.load(tmp_path / "saved")
    assert_matches_keras(planish.load(tmp_path / "saved", trust_remote_code=True), original, "output_0")
    assert_matches_keras(planish.compile(tf.saved_model.load(tmp_path / "saved")), original, "output_0")


def test_a_saved_model_without_shapes(tmp_path):
    module = tf.Module()
    module.gain = tf.Variable(3.0)
    module.serve = tf.function(lambda x: {"y": x * module.gain}, input_signature=[tf.TensorSpec(None)])
    tf.saved_model.save(module, str(tmp_path), module.serve)
    with pytest.raises(planish.Error, match="does not record the shape of 'x'"):
        planish.compile(tmp_path, trust_remote_code=True)
    model = planish.compile(tmp_path, np.ones(2, np.float32), trust_remote_code=True)
    assert model.run([1.0, 2.0, 3.0])["y"].tolist() == [3, 6, 9]


def test_a_missing_framework_is_named(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "electra"}')
    with pytest.raises(planish.Error, match=r"lacks the package transformers.*\[torch\]"):
        planish.load(tmp_path)


def test_the_example_for_processing_in_memory(monkeypatch):
    folder = Path(__file__).parents[2] / "examples/pim"
    monkeypatch.syspath_prepend(folder)
    example = runpy.run_path(str(folder / "keras_lstm.py"))
    # FP16 rounds to 11 bits, in sums of up to 64 terms and over a few layers.
    np.testing.assert_allclose(example["scores"], example["expected"], 0, 2**-6 * np.abs(example["expected"]).max())
    report = example["simulated"].pim_report()
    assert report.total_cycles < report.host_only_cycles / 2
