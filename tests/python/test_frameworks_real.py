"""Published models that are not native, by their Hugging Face names, beside PyTorch."""

import huggingface_hub
import pytest
import torch
import transformers
from framework_models import assert_close

import planish

pytestmark = pytest.mark.full

# Dozens of layers of f32 sums of up to 3,072 terms, each taken in another order than PyTorch's.
DEEP = 1e-4


@pytest.fixture
def load(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setenv("HF_HUB_CACHE", huggingface_hub.constants.HF_HUB_CACHE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def load(name):
        try:
            huggingface_hub.hf_hub_download(name, "config.json")
        except OSError as error:
            pytest.skip(f"{name} cannot be downloaded: {error}")
        return planish.load(name)

    return load


def assert_matches(model, module, inputs, names):
    with torch.no_grad():
        outputs, expected = model.run(inputs), module(**inputs)
    for name in names:
        assert_close(outputs[name], expected[name], DEEP)


def test_detr(load):
    name = "facebook/detr-resnet-50"
    model, module = load(name), transformers.DetrForObjectDetection.from_pretrained(name)
    in_double = transformers.DetrForObjectDetection.from_pretrained(name).double()
    for x in torch.randn(1, 3, 480, 641), torch.randn(2, 3, 250, 200):
        with torch.no_grad():
            outputs, rounded, exact = model.run(x), module(x), in_double(x.double())
        # On noise, PyTorch's own boxes in f32 are further than DEEP from those in f64. So that distance is the measure.
        for output in "logits", "pred_boxes":
            own_error = (rounded[output] - exact[output]).abs().max()
            assert (torch.from_numpy(outputs[output]) - exact[output]).abs().max() < 4 * own_error


def test_wav2vec2(load):
    name = "facebook/wav2vec2-base-960h"
    model, module = load(name), transformers.Wav2Vec2ForCTC.from_pretrained(name)
    for x in torch.randn(1, 40_001), torch.randn(3, 8_000):
        assert_matches(model, module, {"input_values": x}, ["logits"])
