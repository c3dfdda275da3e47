"""Checkpoints that planish writes in compressed-tensors form, loaded by transformers and that library."""

import json

import numpy as np
import pytest
import torch
from gguf_files import write_gguf
from safetensors.torch import load_file
from test_gguf import FAMILIES
from test_quantized_checkpoints import BY_TOKEN, FP8, GROUPS, IDS, INT8, MAX_KL, WEIGHTS, compressed_model
from tiny_models import divergences, reference_logits, reference_model, save_tiny_model
from transformers import AutoTokenizer

FORMAT = "--format", "compressed-tensors"
CHANNEL_FP8 = FP8 | {"strategy": "channel"}
SCHEMES = {
    "pack-quantized": [{"weights": GROUPS}],
    "int-quantized": [{"weights": INT8, "input_activations": BY_TOKEN}],
    "float-quantized": [{"weights": CHANNEL_FP8, "input_activations": FP8 | BY_TOKEN}],
    "naive-quantized": [{"weights": CHANNEL_FP8}],
}


def exported(planish, source, folder):
    size = planish.json("export", source, "-o", folder, *FORMAT)["bytes"]
    assert size == sum(file.stat().st_size for file in folder.iterdir())
    return json.loads((folder / "config.json").read_text()).get("quantization_config")


def assert_same_tensors(folder, other):
    ours, theirs = (load_file(each / "model.safetensors") for each in (folder, other))
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        assert torch.equal(tensor.view(torch.uint8), theirs[name].view(torch.uint8)), name


def assert_same_logits(folder, model):
    assert divergences(reference_logits(model, IDS), reference_logits(reference_model(folder), IDS)).max() < MAX_KL


@pytest.mark.parametrize("name", SCHEMES)
def test_the_librarys_checkpoints_come_back(planish, tmp_path, name):
    source, folder = tmp_path / "source", tmp_path / "out"
    compressed_model(source, SCHEMES[name])
    planish("export", source, "-o", tmp_path / "m.planish")
    config = exported(planish, tmp_path / "m.planish", folder)
    assert (config["format"], config["ignore"]) == (name, ["lm_head"])
    assert_same_tensors(folder, source)
    assert_same_logits(folder, reference_model(source))
    np.testing.assert_array_equal(planish.logits(folder, IDS), planish.logits(source, IDS))


def test_groups_may_differ_by_module(planish, tmp_path):
    groups = [
        {"targets": ["re:.*0.self_attn.[qkv]_proj"], "weights": GROUPS},
        {"targets": ["re:.*down_proj", "lm_head"], "weights": INT8},
        {"targets": ["re:.*(gate|up)_proj"]} | SCHEMES["int-quantized"][0],
    ]
    model = compressed_model(tmp_path / "source", groups, "qwen2", ignore=())
    config = exported(planish, tmp_path / "source", tmp_path / "out")
    assert config["format"] == "mixed-precision" and len(config["config_groups"]) == 3 and len(config["ignore"]) == 5
    assert_same_tensors(tmp_path / "out", tmp_path / "source")
    assert_same_logits(tmp_path / "out", model)


@pytest.mark.parametrize("name", ["llama3", "gemma3", "phi3", "qwen2moe"])
def test_families(planish, tmp_path, name):
    family, settings = FAMILIES[name]
    source, folder = tmp_path / "source", tmp_path / "out"
    model = compressed_model(source, [{"weights": GROUPS}], family, ["lm_head", "re:.*gate$"], **settings)
    exported(planish, source, folder)
    if name == "qwen2moe":  # the library leaves joined experts as floats, which transformers then cannot load
        assert_same_tensors(folder, source)
    else:
        assert_same_logits(folder, model)
    chat = [{"role": "user", "content": "Hi"}]
    texts = [AutoTokenizer.from_pretrained(each).apply_chat_template(chat, tokenize=False) for each in (source, folder)]
    assert texts == ["user: Hi\nassistant:"] * 2
    assert (folder / "generation_config.json").read_text() == (source / "generation_config.json").read_text()


def test_refusals_leave_nothing(planish, tiny_model, tiny_file, tmp_path):
    def error(source):
        return planish.error("export", source, "-o", tmp_path / "out/m", *FORMAT)

    (tmp_path / "out").mkdir()
    assert error(tiny_file).endswith(f"planish quantize tiny -o {tmp_path}/out/m --format compressed-tensors\n")
    compressed_model(tmp_path / "zeros", [{"weights": WEIGHTS["int4 zero points"]}])
    assert f"planish quantize {tmp_path}/zeros --requantize" in error(tmp_path / "zeros")
    compressed_model(tmp_path / "uneven", [{"weights": GROUPS}], ignore=["re:.*k_proj"])
    assert "which vLLM joins" in error(tmp_path / "uneven")
    assert "Conv1D" in error(save_tiny_model(tmp_path / "gpt2", "gpt2"))
    assert "transformers checkpoint" in error(write_gguf(tiny_model, tmp_path / "m.gguf"))
    assert not list((tmp_path / "out").iterdir())
    assert exported(planish, tiny_model, tmp_path / "out/m") is None
    assert "replaces no folder" in error(tiny_model)
