"""Files that a release wrote keep their meaning. stored_files_test.cpp and test_report.py open the other ones."""

import json

import numpy as np
import pytest
from conftest import ROOT
from PIL import Image
from stand_ins import save_sound

import planish as package

STORED = ROOT / "tests/api/stored"
IDS = np.arange(10, 90, 10)[None]


def waves(*shape):
    return np.sin(np.arange(np.prod(shape), dtype=np.float32)).reshape(shape)


def assert_is_the_network_on_grids(model):
    # ONNX Runtime's, on the QDQ form. One step of the output's grid is 0.018, so these are the same codes.
    (scores,) = package.load(model).run(waves(1, 3, 8, 8)).values()
    np.testing.assert_allclose(scores[0], [-1.2090, -1.8767, -0.2526], atol=1e-3)


@pytest.mark.parametrize("name", ["format1-llama.onnx", "format1-llama.gguf"])
def test_other_formats_keep_what_planish_added(planish, name):
    # transformers' for the float model, which int8 moved by about a hundredth.
    logits = planish.logits(STORED / name, IDS)[0, -1, :4]
    np.testing.assert_allclose(logits, [-0.2663, -0.0825, 0.3045, 0.2716], atol=0.03)
    assert planish.json("tokenize", STORED / name, "--chat", "-p", "Hi")["text"] == "user: Hi\nassistant:"
    facts = planish.json("inspect", STORED / name)
    assert (facts["context"], facts["recipe"]["effort"]) == (64, "quick")
    assert name.endswith(".onnx") or facts["measurements"]["count"] == 252


def test_fixed_grids_with_their_preprocessing(planish, tmp_path):
    assert_is_the_network_on_grids(STORED / "format1-grids.planish")
    Image.new("RGB", (20, 30)).save(tmp_path / "black.png")
    model = STORED / "format1-grids.planish"
    assert planish.json("eval", model, "--data", tmp_path, "--reference", model)["results"][0]["count"] == 1


@pytest.mark.parametrize("version", ["1.0.0", "2.0.0"])
def test_encodings(planish, tmp_path, version):
    encodings = STORED / f"aimet-{version}.encodings"
    planish("quantize", STORED / "aimet.onnx", "--encodings", encodings, "-o", tmp_path / "net.planish")
    assert_is_the_network_on_grids(tmp_path / "net.planish")


def test_speech(tmp_path):
    model = package.load(STORED / "format1-whisper.planish")
    logits = model.run(input_features=waves(1, 8, 100), decoder_input_ids=IDS)["logits"]
    # transformers', to the four places shown.
    np.testing.assert_allclose(logits[0, -1, :4], [-0.0901, -0.4839, -0.6083, -0.2132], atol=1e-4)
    save_sound(tmp_path / "talk.wav")
    assert model.transcribe(tmp_path / "talk.wav") == package.Transcript(text="M" * 8, language="en", ids=[44] * 8)


@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("format1-recipe.json", ["activations", "effort", "exclude", "method", "types"]),
        ("format1-gpt2.planish", ["activations", "bits", "effort", "method"]),
    ],
)
def test_recipes(planish, tiny_model, tmp_path, name, kept):
    path = STORED / name
    stored = json.loads(path.read_text()) if path.suffix == ".json" else planish.json("inspect", path)["recipe"]
    planish("quantize", tiny_model, "--recipe", path, "-o", tmp_path / "again.planish")
    followed = planish.json("inspect", tmp_path / "again.planish")["recipe"]
    assert {key: followed[key] for key in kept} == {key: stored[key] for key in kept}


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("v1-analyze", "Verdict: relative error of 0.0311"), ("v1-compress", "KL divergence: 0.0771 ± 0.0507")],
)
def test_results(planish, tmp_path, name, wanted):
    result = planish("report", ROOT / f"tests/report/stored/{name}.json", "-o", tmp_path, "-q")
    assert wanted in result.stdout.splitlines() and result.stderr == ""
    assert "layer1.weight" in (tmp_path / "report.md").read_text()
