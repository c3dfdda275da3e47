"""quantize into the formats of other runtimes: GGUF, compressed-tensors and VPTQ."""

import json

import numpy as np
import pytest
import torch
from gguf.quants import dequantize
from safetensors.torch import load_file
from test_gguf import FAMILIES, perplexities
from test_gguf_export import tensors_of
from test_quantize import QUICK, write_numbers
from tiny_models import (
    divergences,
    edit_json,
    edit_weights,
    random_ids,
    reference_logits,
    reference_model,
    save_tiny_model,
)

import planish as package

IDS = random_ids(2, 24)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("wide"), "llama", hidden_size=256, intermediate_size=96)


def matrix_types(path):
    return {name: tensor.tensor_type.name for name, tensor in tensors_of(path).items() if len(tensor.shape) > 1}


@pytest.mark.parametrize(
    ("kind", "for_short_rows", "most"),
    [
        ("Q2_K", "IQ4_NL", 0.32),
        ("Q3_K", "IQ4_NL", 0.17),
        ("IQ4_XS", "IQ4_NL", 0.08),
        ("q4_k", "IQ4_NL", 0.08),
        ("Q5_K", "Q5_0", 0.04),
        ("Q6_K", "Q8_0", 0.02),
        ("Q4_0", "Q4_0", 0.09),
        ("Q8_0", "Q8_0", 0.006),
        ("F16", "F16", 0.0005),
    ],
)
def test_the_gguf_package_reads_each_type(planish, model, tmp_path, kind, for_short_rows, most):
    path = tmp_path / "m.gguf"
    method = [] if kind == "F16" else ["--method", "rtn,unscaled,unrotated"]
    report = planish.json("quantize", model, "--weights", kind, *method, "-o", path)
    types = matrix_types(path)
    assert types == {name: for_short_rows if "ffn_down" in name else kind.upper() for name in types}
    assert set(report["types"]) == set(types.values()) and (tmp_path / "m.Modelfile").exists()
    stored = tensors_of(path)["blk.0.ffn_up.weight"]
    exact = load_file(model / "model.safetensors")["model.layers.0.mlp.up_proj.weight"].numpy()
    assert np.linalg.norm(dequantize(stored.data, stored.tensor_type) - exact) < most * np.linalg.norm(exact)


@pytest.mark.parametrize("family", ["llama", "gpt2", "mixtral", "phi3"])
def test_scales_fold_into_the_norms_of_a_gguf(planish, tmp_path, family):
    model = save_tiny_model(tmp_path / "model", family, intermediate_size=96, pad_token_id=None)
    planish("quantize", model, "--weights", "Q8_0", *QUICK, "-o", tmp_path / "m.gguf")
    planish("export", model, "-o", tmp_path / "float.gguf")
    before, after = (tensors_of(tmp_path / name)["blk.0.attn_norm.weight"].data for name in ("float.gguf", "m.gguf"))
    assert not np.allclose(before, after, rtol=0.01)
    expected = reference_logits(reference_model(model), IDS)
    assert np.median(divergences(expected, planish.logits(tmp_path / "m.gguf", IDS))) < 1e-3


@pytest.mark.parametrize("kind", ["Q8_0", "Q5_1"])
def test_loud_hidden_channels_are_scaled_through_the_up_projection(planish, tmp_path, kind):
    def shout(tensors):  # which changes no result
        for name, tensor in tensors.items():
            if "up_proj" in name:
                tensor[5::32] *= 100
            elif "down_proj.weight" in name:
                tensor[:, 5::32] /= 100

    model = save_tiny_model(tmp_path / "model", "llama", intermediate_size=96, mlp_bias=True)
    edit_weights(model, shout)
    others = [f"--exclude={name}" for name in ("attn", "embed", "lm_head")]
    flags = ["quantize", model, "--weights", kind, *others, "-o", tmp_path / "m.gguf", "--method"]
    plain, scaled = (planish.json(*flags, f"rtn,{each}")["kl"] for each in ("unscaled", "balance"))
    assert scaled < plain / 4


def test_a_folded_rotation_tames_loud_channels(planish, tmp_path):
    def shout(tensors):
        for name, weight in tensors.items():
            if weight.ndim == 2 and not any(writer in name for writer in ("embed", "o_proj", "down_proj")):
                weight /= 2
                weight[:, 5::32] *= 10  # one in each block, whose scale it then sets

    model = save_tiny_model(tmp_path / "model", "llama", tie_word_embeddings=False)
    edit_weights(model, shout)
    flags = ["quantize", model, "--weights", "Q4_0", "-o", tmp_path / "m.gguf", "--method"]
    plain, turned = (planish.json(*flags, f"rtn,unscaled,{each}")["kl"] for each in ("unrotated", "hadamard"))
    assert turned < 0.8 * plain
    planish("quantize", model, "--recipe", tmp_path / "m.gguf", "-o", tmp_path / "again.gguf")
    assert (tmp_path / "again.gguf").read_bytes() == (tmp_path / "m.gguf").read_bytes()


def test_a_loud_input_counts_against_the_k_types(planish, tmp_path):
    """llama.cpp gives their inputs one scale for 256 channels, as GPT-2's head finds to its cost."""

    def shout(tensors):
        tensors["model.norm.weight"][7] *= 100
        tensors["model.embed_tokens.weight"][:, 7] = 0

    sizes = {"hidden_size": 256, "intermediate_size": 96, "tie_word_embeddings": True}
    model = save_tiny_model(tmp_path / "model", "llama", **sizes)
    edit_weights(model, shout)
    path = tmp_path / "m.gguf"
    coarse, fine, mixed = (
        planish.json("quantize", model, *flags, *QUICK, "-o", path)["kl"]
        for flags in (["--weights", "Q6_K"], ["--weights", "Q8_0"], ["--bits", 6])
    )
    assert coarse > 4 * fine and mixed < coarse / 2
    assert matrix_types(path)["token_embd.weight"] in ("Q5_0", "Q5_1", "Q8_0")


def test_a_gguf_keeps_a_budget_and_its_recipe(planish, model, tmp_path):
    path = tmp_path / "m.gguf"
    report = planish.json("quantize", model, "--bits", 4.5, *QUICK, "-o", path)
    assert 4.41 <= report["bits_per_weight"] <= 4.5 and report["bytes"] == path.stat().st_size
    assert len(set(matrix_types(path).values())) > 1
    planish("quantize", model, "--recipe", path, "-o", tmp_path / "again.gguf")
    assert (tmp_path / "again.gguf").read_bytes() == path.read_bytes()
    named = planish.json("quantize", model, "--weights", "Q4_K_M", *QUICK, cwd=tmp_path)
    assert named["output"].endswith("-Q4_K_M.gguf") and named["kl"] < report["kl"]


@pytest.mark.full
def test_llama_cpp_agrees_on_a_mixed_gguf(planish, model, tmp_path):
    planish("quantize", model, "--bits", 4, *QUICK, "-o", tmp_path / "m.gguf")
    ours, theirs = perplexities(planish, tmp_path / "m.gguf", write_numbers(tmp_path / "text.txt", 0), 256, 2)
    assert ours == pytest.approx(theirs, rel=0.01)  # both round activations


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--weights", "int4", "-o", "m.gguf"], "gguf has no weight type"),
        (["--weights", "Q4_0", "-o", "m.planish"], "*.gguf"),
        (["--method", "hadamard", "-o", "m.onnx"], "no fast rotation"),
        (["--activations", "float", "-o", "m.gguf"], "Leave out --activations"),
        (["--format", "vptq", "-o", "m.planish"], "Name a folder"),
        (["--format", "compressed-tensors", "--weights", "int3"], "int4, int8 or fp8"),
        (["--weights", "vptq", "--method", "awq"], "its own columns"),
    ],
)
def test_a_format_limits_the_choices(planish, model, tmp_path, flags, named):
    assert named in planish.error("quantize", model, *flags, cwd=tmp_path, status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "flags", [[], ["--weights", "int8"], ["--activations", "int8"], ["--weights", "fp8"], ["--bits", 12]]
)
def test_transformers_runs_compressed_tensors(planish, model, tmp_path, flags):
    folder = tmp_path / "out"
    report = planish.json("quantize", model, "--format", "compressed-tensors", *flags, *QUICK, "-o", folder)
    assert report["bytes"] == sum(file.stat().st_size for file in folder.iterdir())
    exact, theirs = (reference_logits(reference_model(each), IDS) for each in (model, folder))
    # Rounded activations fall to either side of a tie.
    most = 0.5 * divergences(exact, theirs).mean() if "--activations" in flags else 1e-6
    assert divergences(theirs, planish.logits(folder, IDS)).mean() < most
    assert list(tmp_path.iterdir()) == [folder]


@pytest.mark.parametrize("name", ["mixtral", "qwen2moe", "qwen3moe"])
def test_transformers_decodes_experts_at_any_budget(planish, tmp_path, name):
    family, settings = FAMILIES[name]
    model = save_tiny_model(tmp_path / "model", family, **settings | {"intermediate_size": 96})
    flags = ["quantize", model, "--format", "compressed-tensors", "--method", "rtn"]
    least, most = (planish.json(*flags, "--weights", kind, "-o", tmp_path / kind)["bytes"] for kind in ("int4", "int8"))
    for share in 0.2, 0.97:
        folder = tmp_path / str(share)
        planish(*flags, "--size", int(least + share * (most - least)), "-o", folder)
        assert divergences(reference_logits(reference_model(folder), IDS), planish.logits(folder, IDS)).mean() < 1e-6
    assert "transformers will not load" in planish(*flags, "--activations", "int8", "-o", tmp_path / "w8a8").stderr
    assert "decodes alike" in planish.error(*flags, "--exclude", "layers.0.*experts", "-o", tmp_path / "some")


def test_a_folder_gives_its_recipe_and_format(planish, model, tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    planish("quantize", model, "--format", "compressed-tensors", "--bits", 14, *QUICK, "-o", first)
    planish("quantize", model, "--recipe", first, "-o", second)
    assert all(file.read_bytes() == (second / file.name).read_bytes() for file in first.iterdir())


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--weights", "Q5_K_M", "--max-kl", 0.5], "names a size of its own"),
        (["--max-kl", 0.5, "-o", "m-{bits}.gguf"], "only --bits and --size"),
        (["--max-drop", 0], "a number above 0"),
        (["--format", "vptq", "-o", "m", "--work-dir", "m/work"], "lies in the output"),
    ],
)
def test_flags_that_cannot_go_together(planish, model, tmp_path, flags, named):
    assert named in planish.error("quantize", model, *flags, status=2, cwd=tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def vptq_folder(planish, model, tmp_path):
    planish("quantize", model, "--format", "vptq", "--bits", 9, *QUICK, "-o", tmp_path / "vptq")
    return tmp_path / "vptq"


def test_vptq_survives_both_formats(planish, vptq_folder, tmp_path):
    planish("export", vptq_folder, "-o", tmp_path / "m.planish")
    planish("export", tmp_path / "m.planish", "--format", "vptq", "-o", tmp_path / "again")
    assert (tmp_path / "again/model.safetensors").read_bytes() == (vptq_folder / "model.safetensors").read_bytes()
    np.testing.assert_array_equal(*(planish.logits(each, IDS) for each in (vptq_folder, tmp_path / "m.planish")))
    assert "VPTQ" in planish.error("export", vptq_folder, "-o", tmp_path / "m.onnx")


def test_tuning_improves_vptq(planish, tiny_model, tmp_path):
    result = planish("quantize", tiny_model, "--weights", "vptq", "--effort", "thorough", "-o", tmp_path / "m.planish")
    before, after = map(float, result.stderr.split("held-out samples from ")[1].split("\n")[0].split(" to "))
    assert after < before


def test_a_vptq_layer_takes_torch_tensors(vptq_folder):
    name = "model.layers.0.mlp.up_proj"
    settings = json.loads((vptq_folder / "config.json").read_text())["quantization_config"]["config_for_layers"][name]
    stored = load_file(vptq_folder / "model.safetensors")
    tensors = {key.removeprefix(name + "."): value for key, value in stored.items() if key.startswith(name)}
    for dtype, gap in (torch.float16, 2**-9), (torch.bfloat16, 2**-6):
        typed = {key: value.to(dtype) if value.is_floating_point() else value for key, value in tensors.items()}
        layer = package.VptqLayer(settings, typed)
        for x in torch.randn(256).to(dtype), torch.randn(2, 5, 256).to(dtype):
            y, expected = layer(x), x.float() @ layer.expand().float().T
            assert y.dtype == layer.expand().dtype == dtype and y.shape == expected.shape
            assert (y - expected).abs().max() < gap * expected.abs().max()
    with pytest.raises(package.Error, match="lacks the tensor weight_scale"):
        package.VptqLayer(settings, {key: value for key, value in tensors.items() if key != "weight_scale"})


def test_unsound_vptq_is_refused(planish, vptq_folder):
    name = "model.layers.0.mlp.up_proj"
    config = json.loads((vptq_folder / "config.json").read_text())["quantization_config"]

    def error(**changes):
        layers = config["config_for_layers"] | {name: config["config_for_layers"][name] | changes}
        edit_json(vptq_folder / "config.json", quantization_config=config | {"config_for_layers": layers})
        return planish.error("inspect", vptq_folder)

    assert "norm_dim" in error(norm_dim=1)
    assert "powers of two" in error(num_centroids=[-1, 100])
    assert "add up" in error(group_num=2)
    edit_weights(vptq_folder, lambda tensors: tensors | {name + ".perm": torch.zeros(256, dtype=torch.int16)})
    assert "each input once" in error(enable_perm=True)
