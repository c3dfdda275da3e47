"""VPTQ checkpoints beside the vptq package's own packing and decoding. scripts/test --full runs these."""

import json

import pytest
import torch
from safetensors.torch import load_file
from tiny_models import (
    divergences,
    edit_json,
    edit_weights,
    random_ids,
    reference_logits,
    reference_model,
    save_tiny_model,
)
from vptq import VQuantLinear
from vptq.utils.pack import pack_index

import planish as package

IDS = random_ids(2, 24)


def weight_of(layer):
    with torch.no_grad():
        identity = torch.eye(layer.in_features)[None]
        bias, layer.bias = layer.bias, None
        weight, layer.bias = layer.float()(identity)[0].T, bias
    return weight


def assert_same_logits(planish, folder, model):
    assert divergences(reference_logits(model, IDS), planish.logits(folder, IDS)).max() < 1e-8


@pytest.mark.parametrize("bits", [4.2, 5.3, 7])
def test_the_package_decodes_our_checkpoints(planish, tmp_path, bits):
    source = save_tiny_model(tmp_path / "model", "qwen2", hidden_size=256, intermediate_size=1026)
    folder = tmp_path / "out"
    planish("quantize", source, "--format", "vptq", "--bits", bits, "--effort", "quick", "-o", folder)
    layers = json.loads((folder / "config.json").read_text())["quantization_config"]["config_for_layers"]
    tensors = load_file(folder / "model.safetensors")
    model = reference_model(source)
    for name, settings in layers.items():
        own = {key.removeprefix(name + "."): value for key, value in tensors.items() if key.startswith(name + ".")}
        layer = VQuantLinear(**settings, enable_proxy_error=False)
        layer.load_state_dict(own)
        model.set_submodule(name, layer)
        as_floats = {key: value.float() if value.is_floating_point() else value for key, value in own.items()}
        assert torch.equal(package.VptqLayer(settings, as_floats).expand(), weight_of(layer))
    model.load_state_dict(tensors)  # a folded rotation changes the tables and gains too
    assert bits > 5 or any(settings["outlier_size"] for settings in layers.values())
    assert_same_logits(planish, folder, model)


def random_layer(linear, dtype, vector_lens, centroids, residuals, groups, outliers, **switches):
    settings = {"in_features": linear.in_features, "out_features": linear.out_features, "vector_lens": vector_lens}
    settings |= {"num_centroids": centroids, "num_res_centroids": [-1, residuals], "group_num": groups}
    settings |= {"group_size": (linear.in_features - outliers) // groups, "outlier_size": outliers}
    settings |= {"indices_as_float": False, "is_indice_packed": True, "bias": linear.bias is not None} | switches
    layer = VQuantLinear(**settings, dtype=dtype, enable_proxy_error=False).requires_grad_(False)
    for parameter in layer.parameters():
        if parameter.is_floating_point():
            parameter.normal_(0, 0.2)

    def indices(count, shape):
        return torch.randint(count, tuple(shape)).to(torch.uint16)

    shape = groups, layer.num_indices, layer.group_size
    second = indices(residuals, shape) if residuals > 0 else None
    layer.indices.data = pack_index(indices(centroids[1], shape), layer.index_bits, second, layer.res_index_bits)
    if outliers:
        layer.outlier_indices.data = indices(centroids[0], layer.outlier_indices.shape).view(torch.int16)
    if layer.enable_perm:
        layer.perm.data = torch.randperm(linear.in_features).to(torch.int16)
    return layer, settings


@pytest.mark.parametrize(
    ("family", "dtype", "form", "switches"),
    [
        ("llama", torch.float16, ([-1, 8], [-1, 65536], 256, 1, 0), {"enable_norm": True, "enable_perm": True}),
        ("qwen2", torch.bfloat16, ([4, 6], [64, 4096], -1, 2, 4), {"enable_norm": True, "enable_perm": True}),
        ("phi3", torch.float16, ([4, 12], [16, 4096], 4096, 4, 8), {"enable_norm": True}),
        ("phi3", torch.bfloat16, ([-1, 16], [-1, 65536], 65536, 1, 0), {}),
    ],
)
def test_we_decode_what_the_package_packs(planish, tmp_path, family, dtype, form, switches):
    model = reference_model(save_tiny_model(tmp_path, family, pad_token_id=None))
    layers, packed = {}, {}
    for name, linear in list(model.named_modules()):
        if isinstance(linear, torch.nn.Linear) and name != "lm_head":
            layer, layers[name] = random_layer(linear, dtype, *form, **switches)
            packed |= {f"{name}.{key}": value.clone() for key, value in layer.state_dict().items()}
            model.set_submodule(name, layer.float())
    edit_weights(tmp_path, lambda old: {key: old[key] for key in old if key.rpartition(".")[0] not in layers} | packed)
    shared = {"o_proj": layers.pop("model.layers.1.self_attn.o_proj")}
    config = {"quant_method": "vptq", "config_for_layers": layers, "shared_layer_config": shared}
    edit_json(tmp_path / "config.json", quantization_config=config)
    assert_same_logits(planish, tmp_path, model)
