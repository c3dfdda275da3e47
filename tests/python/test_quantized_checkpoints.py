"""Checkpoints in compressed-tensors and FP8 form give the logits of those libraries. tests/packers has GPTQ and AWQ."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
import transformers
from compressed_tensors import ModelCompressor
from compressed_tensors.compressors import PackedQuantizationCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import (
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    disable_quantization,
)
from compressed_tensors.quantization.utils import calculate_qparams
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
from transformers import FineGrainedFP8Config
from transformers.integrations.finegrained_fp8 import Fp8Quantize

MAX_KL = 1e-8
IDS = random_ids(2, 24)

GROUPS = {"num_bits": 4, "strategy": "group", "group_size": 32}
INT8 = {"num_bits": 8, "strategy": "channel"}
FP8 = {"num_bits": 8, "type": "float"}
BY_TOKEN = {"strategy": "token", "dynamic": True}

WEIGHTS = {
    "int4": GROUPS,
    "int4 zero points": GROUPS | {"symmetric": False},
    "int3 zero points": GROUPS | {"num_bits": 3, "group_size": 16, "symmetric": False},
    "int8 tensor zero point": {"num_bits": 8, "strategy": "tensor", "symmetric": False},
    "fp8 blocks": FP8 | {"strategy": "block", "block_structure": [24, 48]},
}
WEIGHTS_AND_INPUTS = {
    "int8 by token": (INT8, BY_TOKEN),
    "int8 by token with zero points": (INT8, BY_TOKEN | {"symmetric": False}),
    "int8 static": (INT8, {"strategy": "tensor"}),
    "int8 static with zero points": (INT8, {"strategy": "tensor", "symmetric": False}),
    "fp8 by token": (FP8 | {"strategy": "channel"}, FP8 | BY_TOKEN),
    "fp8 static": (FP8 | {"strategy": "tensor"}, FP8 | {"strategy": "tensor"}),
    "fp8 by group": (
        FP8 | {"strategy": "block", "block_structure": [32, 32]},
        FP8 | {"strategy": "group", "group_size": 32, "dynamic": True},
    ),
}


def set_ranges(module, name, lowest, highest, rule):
    for part, value in zip(("scale", "zero_point"), calculate_qparams(lowest, highest, rule), strict=True):
        if (parameter := getattr(module, f"{name}_{part}", None)) is not None:
            parameter.data = value.reshape(parameter.shape).to(parameter.dtype)


def calibrate(module):
    rule, inputs = module.quantization_scheme.weights, module.quantization_scheme.input_activations
    rows, columns = module.weight.shape
    block = rule.block_structure or (rows if rule.strategy == "tensor" else 1, rule.group_size or columns)
    peaks = [
        torch.nn.functional.max_pool2d(sign * module.weight.data[None], block, ceil_mode=True)[0] for sign in (-1, 1)
    ]
    set_ranges(module, "weight", -peaks[0], peaks[1], rule)
    if inputs and not inputs.dynamic:
        set_ranges(module, "input", torch.tensor(-2.0), torch.tensor(2.5), inputs)


def compressed_model(folder, groups, family="llama", ignore=("lm_head",), **settings):
    model = reference_model(save_tiny_model(folder, family, **{"intermediate_size": 96} | settings))
    groups = {f"group_{index}": {"targets": ["Linear"]} | group for index, group in enumerate(groups)}
    apply_quantization_config(model, QuantizationConfig(config_groups=groups, ignore=list(ignore)), show_progress=False)
    for module in model.modules():
        if hasattr(module, "quantization_scheme"):
            calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return model


def save_compressed(folder, groups):
    compressed_model(folder, groups)
    return folder


def save_fp8(folder, block):
    save_tiny_model(folder, "qwen2", intermediate_size=96)
    config = FineGrainedFP8Config(weight_block_size=block)
    quantizer = Fp8Quantize(SimpleNamespace(quantization_config=config))
    edit_weights(folder, lambda all: all | quantizer.convert({n: t for n, t in all.items() if "proj.weight" in n}))
    edit_json(folder / "config.json", quantization_config=config.to_dict())
    return folder


def encodings(planish, model):
    return {line.split(" as ")[1].split()[0] for line in planish("inspect", model, "--ir", "graph").stdout.splitlines()
            if " as " in line and "Encode" not in line}  # fmt: skip


def check_logits(planish, folder, model=None):
    expected = reference_logits(model or reference_model(folder), IDS)
    assert divergences(expected, planish.logits(folder, IDS)).max() < MAX_KL
    assert "fallback" not in planish("inspect", folder, "--ir", "program").stdout
    return expected


@pytest.fixture(scope="module")
def int4_model(tmp_path_factory):
    return save_compressed(tmp_path_factory.mktemp("int4"), [{"weights": WEIGHTS["int4 zero points"]}])


@pytest.mark.parametrize("name", WEIGHTS)
def test_compressed_weights(planish, tmp_path, name):
    check_logits(planish, save_compressed(tmp_path, [{"weights": WEIGHTS[name]}]))


def test_groups_by_name_pattern_and_class(planish, tmp_path):
    groups = [
        {"weights": GROUPS},
        {"weights": INT8, "targets": ["re:.*down_proj$", "Embedding"]},
        {"weights": GROUPS | {"num_bits": 2}, "targets": ["model.layers.0.mlp.down_proj"]},
    ]
    # transformers cannot load a packed embedding, so the model that was saved is the reference.
    check_logits(planish, tmp_path, compressed_model(tmp_path, groups, ignore=["re:.*k_proj"]))
    assert encodings(planish, tmp_path) == {"int4/f32:32", "int8/f32:0", "int2/f32:32"}


@pytest.mark.parametrize("name", WEIGHTS_AND_INPUTS)
def test_compressed_weights_and_inputs(planish, tmp_path, name):
    weights, inputs = WEIGHTS_AND_INPUTS[name]
    model = reference_model(save_compressed(tmp_path, [{"weights": weights, "input_activations": inputs}]))
    ids = random_ids(60, 2)
    expected = reference_logits(model, ids)
    unrounded = reference_logits(model.apply(disable_quantization), ids)
    found = divergences(expected, planish.logits(tmp_path, ids))
    # The last bit of a float may tip a code, and all that follows it. Sequences that are spared must agree exactly.
    assert np.quantile(found, 0.25) < MAX_KL < divergences(expected, unrounded).min()
    assert found.mean() < divergences(expected, unrounded).mean() / 2
    assert "fallback" not in planish("inspect", tmp_path, "--ir", "program").stdout


def pack_saved_weights(folder, settings):
    """Packs the matrices in the layers of a saved checkpoint. A copy of it gets the numbers that they stand for."""
    scheme = QuantizationScheme(targets=["Linear"], **settings)
    decoded = {}

    def pack(tensors):
        for name, weight in list(tensors.items()):
            if weight.ndim != 2 or not re.search(r"\.\d+\.", name) or "relative_attention" in name:
                continue
            groups = weight.unflatten(1, (-1, scheme.weights.group_size))
            scale, zero = calculate_qparams(groups.amin(2), groups.amax(2), scheme.weights)
            parts = {"weight": tensors.pop(name), "weight_scale": scale, "weight_zero_point": zero}
            parts = PackedQuantizationCompressor.compress(parts, scheme)
            tensors |= {name.removesuffix("weight") + part: tensor for part, tensor in parts.items()}
            decoded[name] = PackedQuantizationCompressor.decompress(parts, scheme)["weight"].contiguous()

    copy = shutil.copytree(folder, folder.with_name("decoded"))
    edit_weights(folder, pack)
    edit_weights(copy, lambda tensors: tensors | decoded)
    config = {"quant_method": "compressed-tensors", "config_groups": {"all": {"targets": ["Linear"]} | settings}}
    edit_json(folder / "config.json", quantization_config=config)
    return copy


def test_groups_that_the_cpu_cannot_pack_run_on_pim_too(planish, tmp_path):
    folder = save_tiny_model(tmp_path / "m", "llama", intermediate_size=96)
    expected = reference_logits(
        reference_model(pack_saved_weights(folder, {"weights": GROUPS | {"group_size": 8}})), IDS
    )
    assert divergences(expected, planish.logits(folder, IDS, "--backend", "pim", "--offload", "all")).mean() < 0.01


EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
FAMILIES = {
    "gemma2": {"head_dim": 16},
    "gemma3_text": {"head_dim": 16},
    "phi3": {"pad_token_id": None},
    "mixtral": {},
    "qwen2_moe": EXPERTS | {"shared_expert_intermediate_size": 48},
    "qwen3_moe": EXPERTS,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_decoder(planish, tmp_path, family):
    folder = save_tiny_model(tmp_path / "m", family, intermediate_size=96, **FAMILIES[family])
    decoded = pack_saved_weights(folder, {"weights": GROUPS | {"group_size": 16, "symmetric": False}})
    check_logits(planish, folder, reference_model(decoded))
    assert planish.greedy(folder, "Hello", 12)["ids"] == planish.greedy(decoded, "Hello", 12)["ids"]


@pytest.mark.parametrize(
    "name", ["BertForMaskedLM", "RobertaForSequenceClassification", "DistilBertModel", "ViTForImageClassification"]
)
def test_every_encoder(planish, tmp_path, name):
    is_vision = name.startswith("ViT")
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"image_size": 32, "patch_size": 8} if is_vision else {"vocab_size": 257, "type_vocab_size": 1}
    kind = getattr(transformers, name)
    kind(kind.config_class(**sizes, initializer_range=0.2)).save_pretrained(tmp_path / "m")
    decoded = pack_saved_weights(tmp_path / "m", {"weights": GROUPS | {"group_size": 16, "symmetric": False}})
    inputs = {"input_ids": IDS, "attention_mask": np.ones_like(IDS)}
    if is_vision:
        inputs = {"pixel_values": np.random.default_rng(1).normal(size=(2, 3, 32, 32)).astype(np.float32)}
    flags = []
    for key, array in inputs.items():
        np.save(tmp_path / f"{key}.npy", array)
        flags += ["--input", f"{key}={tmp_path / key}.npy"]
    planish("run", tmp_path / "m", *flags, "-o", tmp_path / "out.npz")
    with torch.no_grad():
        expected = kind.from_pretrained(decoded)(**{key: torch.tensor(array) for key, array in inputs.items()})
    for key, found in np.load(tmp_path / "out.npz").items():
        np.testing.assert_allclose(found, expected[key], atol=1e-5 * np.abs(found).max())
    assert encodings(planish, tmp_path / "m") == {"int4/f32:16-i8:16"}


@pytest.mark.full
def test_a_real_model(planish, hub_model, tmp_path):
    folder = shutil.copytree(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "m")
    edit_weights(folder, lambda tensors: {name: tensor.float() for name, tensor in tensors.items()})
    decoded = pack_saved_weights(folder, {"weights": GROUPS | {"symmetric": False}})
    ids = [
        planish.json("tokenize", folder, "-p", "The lighthouse keeper counted 47 ships that winter, and wrote")["ids"]
    ]
    assert divergences(reference_logits(reference_model(decoded), ids), planish.logits(folder, ids)).max() < MAX_KL
    assert planish.greedy(folder, "Once", 16)["ids"] == planish.greedy(decoded, "Once", 16)["ids"]


def test_experts_with_rounded_inputs(planish, tmp_path):
    folder = save_tiny_model(tmp_path / "m", "mixtral", intermediate_size=96)
    decoded = pack_saved_weights(folder, {"weights": GROUPS, "input_activations": BY_TOKEN})
    # Two tokens leave some experts without any.
    assert MAX_KL < divergences(planish.logits(decoded, IDS[:1, :2]), planish.logits(folder, IDS[:1, :2])).max() < 1e-2
    assert len(planish.greedy(folder, "Hello", 4, "--ignore-eos")["ids"]) == 4


@pytest.mark.parametrize("block", [(16, 32), None])
def test_fp8(planish, tmp_path, block):
    expected = check_logits(planish, save_fp8(tmp_path, block))
    assert encodings(planish, tmp_path) == {"fp8/f32:32" if block else "fp8/f32:0"}
    if block is None:  # as AutoFP8 names them
        edit_weights(tmp_path, lambda all: {name.removesuffix("_inv"): tensor for name, tensor in all.items()})
        assert divergences(expected, planish.logits(tmp_path, IDS)).max() < MAX_KL


def test_columns_in_another_order(planish, int4_model, tmp_path):
    """Only older versions of the library wrote weight_g_idx, so this shuffles a module's inputs by hand."""
    order = torch.randperm(96, generator=torch.Generator().manual_seed(1))

    def shuffle(tensors):
        def repack(name, shape, change, axis=1):
            name = "model.layers.0.mlp." + name
            tensors[name] = pack_to_int32(change(unpack_from_int32(tensors[name], 4, shape, axis)), 4, axis)

        repack("down_proj.weight_packed", (64, 96), lambda codes: codes[:, order])
        tensors["model.layers.0.mlp.down_proj.weight_g_idx"] = (order // 32).int()
        for module in "up_proj", "gate_proj":
            repack(f"{module}.weight_packed", (96, 64), lambda codes: codes[order])
            repack(f"{module}.weight_zero_point", (96, 2), lambda zeros: zeros[order], 0)
            scales = f"model.layers.0.mlp.{module}.weight_scale"
            tensors[scales] = tensors[scales][order]

    edit_weights(shutil.copytree(int4_model, tmp_path / "m"), shuffle)
    assert divergences(planish.logits(int4_model, IDS), planish.logits(tmp_path / "m", IDS)).max() < MAX_KL
    assert planish.greedy(tmp_path / "m", "Hello", 12)["ids"] == planish.greedy(int4_model, "Hello", 12)["ids"]
    planish("export", tmp_path / "m", "-o", tmp_path / "m.onnx")
    assert divergences(planish.logits(int4_model, IDS), onnx_logits(tmp_path / "m.onnx")).max() < MAX_KL


@pytest.mark.parametrize("kind", ["int4", "fp8"])
def test_export_keeps_the_numbers_and_quantize_asks_first(planish, int4_model, tmp_path, kind):
    source = int4_model if kind == "int4" else save_fp8(tmp_path / "fp8", (16, 32))
    expected = planish.logits(source, IDS)
    planish("export", source, "-o", tmp_path / "m.planish")
    assert np.array_equal(planish.logits(tmp_path / "m.planish", IDS), expected)
    assert encodings(planish, tmp_path / "m.planish") == encodings(planish, source)

    planish("export", source, "-o", tmp_path / "m.onnx")
    assert divergences(expected, onnx_logits(tmp_path / "m.onnx")).max() < MAX_KL

    quantize = ["--weights", "int8", "--method", "rtn", "-o", tmp_path / "again.planish"]
    for model in source, tmp_path / "m.planish":
        assert "--requantize" in planish.error("quantize", model, *quantize)
    assert planish.json("quantize", source, "--requantize", *quantize)["kl"] < 1e-3


@pytest.mark.parametrize("name", ["int8 by token with zero points", "int8 static", "fp8 by group"])
def test_export_keeps_the_rounding_of_inputs(planish, tmp_path, name):
    weights, inputs = WEIGHTS_AND_INPUTS[name]
    source = save_compressed(tmp_path / "m", [{"weights": weights, "input_activations": inputs}])
    ids = random_ids(60, 2)
    expected = planish.logits(source, ids)
    planish("export", source, "-o", tmp_path / "m.planish")
    assert np.array_equal(planish.logits(tmp_path / "m.planish", ids), expected)
    planish("export", source, "-o", tmp_path / "m.onnx")
    assert np.quantile(divergences(expected, onnx_logits(tmp_path / "m.onnx", ids)), 0.25) < MAX_KL
    planish("quantize", source, "--requantize", "--method", "rtn", "--weights", "int8", "-o", tmp_path / "q.planish")


def onnx_logits(path, ids=IDS):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(path, options)
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.indices(ids.shape)[1]}
    for past in session.get_inputs():
        inputs.setdefault(past.name, np.zeros((len(ids), 2, 0, 16), np.float32))
    return session.run(["logits"], {each.name: inputs[each.name] for each in session.get_inputs()})[0]


def group_with(**changes):
    return {"config_groups": {"group_0": {"targets": ["Linear"], "weights": WEIGHTS["int4 zero points"]} | changes}}


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"quant_method": "bitsandbytes"}, "bitsandbytes"),
        ({"quant_method": None, "load_in_8bit": True}, "bitsandbytes"),
        ({"quant_method": "gptq", "bits": 4, "format": "marlin"}, "marlin"),
        ({"quant_method": "awq", "format": None, "version": "gemv"}, "gemv"),
        ({"quant_method": "fp8"}, "lacks the tensor weight"),
        ({"format": "nvfp4-pack-quantized"}, "nvfp4"),
        ({"kv_cache_scheme": FP8}, "kv_cache_scheme"),
        ({"transform_config": {"config_groups": {"u": {}}}}, "transform_config"),
        ({"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        ({"ignore": ["re:.*q_proj"]}, "q_proj is ignored"),
        ({"ignore": ["re:("]}, "patterns"),
        (group_with(output_activations=FP8), "output_activations"),
        (group_with(input_activations={"strategy": "tensor", "dynamic": True}), "input_activations.strategy"),
        (group_with(input_activations={"strategy": "tensor"}), "lacks the tensor input_scale"),
        (group_with(weights=GROUPS | {"num_bits": 8}), "weight_packed in the shape"),
        (group_with(weights=GROUPS | {"group_size": 16}), "in the shape"),
        (group_with(weights=GROUPS), "zero points"),
    ],
)
def test_what_cannot_be_honoured_is_named(planish, int4_model, tmp_path, changes, named):
    config = shutil.copytree(int4_model, tmp_path / "m") / "config.json"
    edit_json(config, quantization_config=json.loads(config.read_text())["quantization_config"] | changes)
    assert named in planish.error("inspect", config.parent)


def test_fp8_without_its_config_is_refused(planish, tmp_path):
    edit_json(save_fp8(tmp_path, None) / "config.json", drop=["quantization_config"])
    assert torch.float8_e4m3fn in {tensor.dtype for tensor in load_file(tmp_path / "model.safetensors").values()}
    assert "quantization_config" in planish.error("inspect", tmp_path)
