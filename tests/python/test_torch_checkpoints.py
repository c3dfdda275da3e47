"""Checkpoints that torch.save wrote."""

import argparse
import json
import zipfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tiny_models import random_ids, reference_logits, reference_model, save_tiny_model

IDS = random_ids(1, 12)
BIN = "pytorch_model.bin"


@pytest.fixture(scope="module")
def expected(tiny_model):
    return reference_logits(reference_model(tiny_model), IDS)


@pytest.fixture
def weights(editable_model):
    """The model's tensors, which leave its folder."""
    tensors = {name: tensor.clone() for name, tensor in load_file(editable_model / "model.safetensors").items()}
    (editable_model / "model.safetensors").unlink()
    return tensors


def as_views(weights):
    """All in one storage, and the matrices column by column with gaps."""
    storage = torch.zeros(1 + 2 * sum(tensor.numel() for tensor in weights.values()))
    views, offset = {}, 1
    for name, tensor in weights.items():
        strides = (2, 2 * len(tensor)) if tensor.ndim == 2 else (1,)
        views[name] = storage.as_strided(tensor.shape, strides, offset).copy_(tensor)
        offset += 2 * tensor.numel()
    return views


def as_training_state(weights):
    parameters = {"module." + name: torch.nn.Parameter(tensor) for name, tensor in weights.items()}
    extras = {"args": argparse.Namespace(rate=0.1), "loss": np.float64(2), "seen": {1}, "step": 2**70}
    return extras | {"optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}}, "state_dict": parameters}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    ("arrange", "protocol"), [(dict, 2), (as_views, 2), (as_training_state, 2), (as_training_state, 4)]
)
def test_weights_as_they_are_saved(planish, editable_model, weights, expected, zipped, arrange, protocol):
    torch.save(arrange(weights), editable_model / BIN, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    np.testing.assert_allclose(planish.logits(editable_model, IDS), expected, atol=1e-4)


@pytest.mark.parametrize(("family", "dtype"), [("gpt2", torch.float16), ("llama", torch.bfloat16)])
def test_tied_weights_count_once(planish, tmp_path, family, dtype):
    folder = save_tiny_model(tmp_path, family, dtype, tie_word_embeddings=True)
    logits, parameters = planish.logits(folder, IDS), planish.json("inspect", folder)["parameters"]
    torch.save(reference_model(folder).to(dtype).state_dict(), folder / BIN)
    (folder / "model.safetensors").unlink()
    np.testing.assert_array_equal(planish.logits(folder, IDS), logits)
    assert planish.json("inspect", folder)["parameters"] == parameters


def test_a_file_of_any_name_and_one_that_was_zipped_again(planish, editable_model, weights, expected, tmp_path):
    torch.save(weights, tmp_path / "plain.pt")
    with zipfile.ZipFile(tmp_path / "plain.pt") as plain, zipfile.ZipFile(editable_model / "best.PTH", "w") as packed:
        for name in plain.namelist():
            packed.writestr(name, plain.read(name), zipfile.ZIP_DEFLATED)
    for model in editable_model, "best.PTH":
        np.testing.assert_allclose(planish.logits(model, IDS, cwd=editable_model), expected, atol=1e-4)
    assert "no config.json beside it" in planish.error("inspect", (tmp_path / "plain.pt").rename(tmp_path / "w.bin"))


def test_shards(planish, editable_model, weights, expected):
    places = {name: f"pytorch_model-{index % 2}.bin" for index, name in enumerate(weights)}
    for shard in set(places.values()):
        torch.save({name: weights[name] for name in weights if places[name] == shard}, editable_model / shard)
    index = editable_model / f"{BIN}.index.json"
    index.write_text(json.dumps({"weight_map": places}))
    np.testing.assert_allclose(planish.logits(editable_model, IDS), expected, atol=1e-4)
    (editable_model / "pytorch_model-0.bin").rename(editable_model.parent / "outside.bin")
    index.write_text(index.read_text().replace("pytorch_model-0.bin", "../outside.bin"))
    assert "not a file in the model's folder" in planish.error("inspect", editable_model)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_that_calls_a_function(planish, editable_model, weights, tmp_path, zipped):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    torch.save(weights | {"extra": Marker()}, editable_model / "m.pt", _use_new_zipfile_serialization=zipped)
    for model in editable_model, editable_model / "m.pt":
        assert "io.open" in planish.error("inspect", model, "--trust-remote-code")
    assert not (tmp_path / "ran").exists()


def test_a_whole_module_beside_a_config_goes_to_the_converter(planish, editable_model):
    torch.save(torch.nn.Linear(2, 2), editable_model / "m.pt")
    message = planish.error("inspect", editable_model / "m.pt", env={"PLANISH_PYTHON": "", "PATH": ""})
    assert "framework's own format" in message
