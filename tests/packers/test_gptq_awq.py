"""Checkpoints packed by GPTQModel and AutoAWQ give those libraries' logits. scripts/test --full runs these."""

import json

import pytest
import torch
from awq.modules.linear.gemm import WQLinear_GEMM
from awq.utils.packing_utils import dequantize_gemm
from gptqmodel import BACKEND, GPTQModel
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import QuantizeConfig
from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module
from tiny_models import (
    divergences,
    edit_json,
    edit_weights,
    random_ids,
    reference_logits,
    reference_model,
    save_tiny_model,
)
from transformers.pytorch_utils import Conv1D

MAX_KL = 1e-8
IDS = random_ids(2, 24)


def layers_of(model):
    kinds = (torch.nn.Linear, Conv1D)
    return [(name, layer) for name, layer in model.named_modules() if isinstance(layer, kinds) and name != "lm_head"]


def grid_of(weight, groups, bits, symmetric):
    """Scales and zero points as [outputs, groups]. Some zero points are at the ends of their range."""
    top = 2**bits - 1
    peaks = torch.stack([weight[:, groups == group].abs().amax(1) for group in groups.unique()], 1)
    zeros = torch.full(peaks.shape, top // 2 + 1) if symmetric else torch.randint(0, top + 1, peaks.shape)
    return (2 * peaks / top).half().float(), zeros.float()


def replace_tensors(folder, packed):
    def change(tensors):
        for name, parts in packed.items():
            del tensors[f"{name}.weight"]
            tensors |= {f"{name}.{part}": tensor.contiguous() for part, tensor in parts.items()}

    edit_weights(folder, change)


def save_gptq(folder, family="llama", **settings):
    """Returns the model with GPTQModel's own layers."""
    model = reference_model(save_tiny_model(folder, family, **({} if family == "gpt2" else {"intermediate_size": 96})))
    config = QuantizeConfig(**{"group_size": 32, "desc_act": False} | settings)
    packed = {}
    for name, layer in layers_of(model):
        if config.dynamic_get(name) is False:
            continue
        bits, size = (config.dynamic_get(name, key, getattr(config, key)) for key in ("bits", "group_size"))
        weight = layer.weight.data.T if isinstance(layer, Conv1D) else layer.weight.data
        outputs, inputs = weight.shape
        order = torch.randperm(inputs, generator=torch.Generator().manual_seed(inputs))
        groups = ((order if config.desc_act else torch.arange(inputs)) // (size if size > 0 else inputs)).int()
        module = TorchLinear(bits, size, config.sym, config.desc_act, inputs, outputs, layer.bias is not None)
        module.pack_original(layer, *grid_of(weight, groups, bits, config.sym), groups)
        zeros = module.qzeros.clone()
        if config.format == "gptq":
            convert_gptq_v2_to_v1_format_module(module, config)
        packed[name] = {part: tensor.clone() for part, tensor in module.state_dict().items()}
        module.qzeros = zeros
        model.set_submodule(name, module.float())
    replace_tensors(folder, packed)
    edit_json(folder / "config.json", quantization_config=json.loads(json.dumps(config.to_dict())))
    return model.eval()


def check_logits(planish, folder, model):
    assert divergences(reference_logits(model, IDS), planish.logits(folder, IDS)).max() < MAX_KL
    assert "fallback" not in planish("inspect", folder, "--ir", "program").stdout


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("version", ["gptq", "gptq_v2"])
@pytest.mark.parametrize(("sym", "desc_act"), [(True, False), (False, True)])
def test_gptq(planish, tmp_path, bits, version, sym, desc_act):
    check_logits(planish, tmp_path, save_gptq(tmp_path, bits=bits, format=version, sym=sym, desc_act=desc_act))


@pytest.mark.parametrize(
    "settings",
    [
        {"group_size": -1},
        {"group_size": 64, "desc_act": True},
        {"group_size": 128, "sym": False},
        {"family": "gpt2", "desc_act": True},
        {"family": "qwen2", "dynamic": {"-:.*k_proj": {}, "+:.*mlp.*": {"bits": 8, "group_size": 16}}},
    ],
    ids=str,
)
def test_gptq_variants(planish, tmp_path, settings):
    check_logits(planish, tmp_path, save_gptq(tmp_path, **settings))


def test_gptq_from_calibration_to_logits(planish, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # for its logs
    monkeypatch.setenv("GPTQMODEL_CPU_WORKERS", "2")  # it fails with the 1 that it takes on two cores
    source = save_tiny_model(tmp_path / "float", "llama", intermediate_size=128)
    edit_json(source / "tokenizer_config.json", pad_token="</s>", tokenizer_class="PreTrainedTokenizerFast")
    settings = {"device": "cpu", "offload_to_disk": False, "pack_impl": "original"}
    config = QuantizeConfig(bits=4, group_size=32, desc_act=True, sym=False, **settings)
    samples = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in torch.tensor(random_ids(8, 64))]
    with torch.compiler.set_stance("force_eager"):
        model = GPTQModel.load(str(source), config, dtype=torch.float16)
        model.quantize(samples, backend=BACKEND.TORCH)
        model.save(str(tmp_path / "packed"))
        loaded = GPTQModel.load(str(tmp_path / "packed"), device="cpu", backend=BACKEND.TORCH, dtype=torch.float16)
        check_logits(planish, tmp_path / "packed", loaded.model.float())


def test_gptq_as_autogptq_saved_it(planish, tmp_path):
    model = save_gptq(tmp_path)
    edit_json(tmp_path / "config.json", drop=["quantization_config"])
    (tmp_path / "quantize_config.json").write_text('{"bits": 4, "group_size": 32, "desc_act": false, "sym": true}')
    edit_weights(tmp_path, lambda all: all | {"model.layers.0.mlp.up_proj.bias": torch.zeros(96).half()})
    check_logits(planish, tmp_path, model)


@pytest.mark.parametrize(("version", "label"), [("gptq", "gptq_v2"), ("gptq_v2", "gptq")])
def test_a_wrong_version_is_noticed(planish, tmp_path, version, label):
    save_gptq(tmp_path, format=version)
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 32, "checkpoint_format": label}
    edit_json(tmp_path / "config.json", quantization_config=settings)
    assert f"checkpoint_format {version}," in planish.error("inspect", tmp_path)


@pytest.mark.parametrize(("family", "size"), [("llama", 32), ("qwen2", 16), ("qwen3", 64)])
def test_awq(planish, tmp_path, family, size):
    """AutoAWQ multiplies in f16, so its decoded weights go into the float model."""
    model = reference_model(save_tiny_model(tmp_path, family, intermediate_size=128))
    packed = {}
    for name, layer in layers_of(model):
        scales, zeros = grid_of(layer.weight.data, torch.arange(layer.in_features) // size, 4, False)
        # AutoAWQ packs weights that lie on the grid already.
        wide_scales, wide_zeros = (each.repeat_interleave(size, 1) for each in (scales, zeros))
        layer.weight.data = (
            (layer.weight.data / wide_scales + wide_zeros).clamp(0, 15).round() - wide_zeros
        ) * wide_scales
        module = WQLinear_GEMM.from_linear(layer, 4, size, False, scales.T, zeros.T)
        packed[name] = {part: getattr(module, part) for part in ("qweight", "qzeros", "scales")}
        layer.weight.data = dequantize_gemm(module.qweight, module.qzeros, module.scales.float(), 4, size).T
    replace_tensors(tmp_path, packed)
    settings = {"quant_method": "awq", "bits": 4, "group_size": size, "zero_point": True, "version": "GEMM"}
    edit_json(tmp_path / "config.json", quantization_config=settings)
    check_logits(planish, tmp_path, model)
