"""Writes checkpoints as GGUF with the gguf package, and finds llama.cpp's programs."""

import json
import math
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest
from safetensors.torch import load_file
from transformers import AutoConfig

ARCHITECTURES = {
    "mistral": "llama",
    "mixtral": "llama",
    "gemma3_text": "gemma3",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
}
SIZES = {
    "max_position_embeddings": "context_length",
    "hidden_size": "embedding_length",
    "num_hidden_layers": "block_count",
    "intermediate_size": "feed_forward_length",
    "num_attention_heads": "attention.head_count",
    "num_key_value_heads": "attention.head_count_kv",
    "head_dim": "attention.key_length",
    "rms_norm_eps": "attention.layer_norm_rms_epsilon",
    "layer_norm_epsilon": "attention.layer_norm_epsilon",
    "attn_logit_softcapping": "attn_logit_softcapping",
    "final_logit_softcapping": "final_logit_softcapping",
    "num_local_experts": "expert_count",
    "num_experts": "expert_count",
    "num_experts_per_tok": "expert_used_count",
    "moe_intermediate_size": "expert_feed_forward_length",
    "shared_expert_intermediate_size": "expert_shared_feed_forward_length",
}


def program(name):
    """Runs one of the programs that conda-forge's llama.cpp and ollama packages have."""
    if not shutil.which(name):
        pytest.skip(f"{name} is not on the PATH")

    def run(*args, **options):
        result = subprocess.run([name, *map(str, args)], capture_output=True, text=True, errors="replace", **options)
        assert result.returncode == 0, result.stderr[-3000:]
        return result

    return run


def tokenizer_keys(folder, rows, pre):
    source = json.loads((folder / "tokenizer.json").read_text())
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    added = {token["content"]: token["id"] for token in source["added_tokens"]}
    ids = source["model"]["vocab"] | added
    tokens = sorted(ids, key=ids.get) + [f"[PAD{index}]" for index in range(len(ids), rows)]
    merges = [merge if isinstance(merge, str) else " ".join(merge) for merge in source["model"]["merges"]]
    keys = {
        "model": "gpt2",
        "pre": pre,
        "tokens": tokens,
        "token_type": [3 if token in added else 1 for token in tokens],
    }
    keys |= {"eos_token_id": ids[settings["eos_token"]], "add_bos_token": False}
    if not merges:  # an array cannot be empty
        tokens[-1], merges = "ĀĀ", ["Ā Ā"]
    return {f"tokenizer.ggml.{key}": value for key, value in (keys | {"merges": merges}).items()} | {
        "tokenizer.chat_template": settings["chat_template"]
    }


def rope_keys_and_tensors(config, head_size):
    settings = config.rope_parameters.get("full_attention", config.rope_parameters)
    kind, size = settings["rope_type"], int(head_size * settings.get("partial_rotary_factor", 1))
    keys, tensors = {"rope.freq_base": float(settings["rope_theta"]), "rope.dimension_count": size}, {}
    trained = settings.get("original_max_position_embeddings")
    if kind in ("linear", "yarn"):
        keys |= {"rope.scaling.type": kind, "rope.scaling.factor": float(settings["factor"])}
    if kind in ("yarn", "longrope"):
        keys["rope.scaling.original_context_length"] = trained
    if kind == "longrope":
        keys["rope.scaling.attn_factor"] = math.sqrt(math.log(config.max_position_embeddings, trained))
        tensors = {f"rope_factors_{each}.weight": np.float32(settings[f"{each}_factor"]) for each in ("long", "short")}
    if kind == "llama3":
        turns = trained / (2 * np.pi * settings["rope_theta"] ** (np.arange(0, size, 2) / size))
        kept = np.interp(turns, [settings["low_freq_factor"], settings["high_freq_factor"]], [0, 1])
        tensors["rope_freqs.weight"] = np.float32(1 / (kept + (1 - kept) / settings["factor"]))
    return keys, tensors


def gguf_tensors(folder, architecture, config, head_size):
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, config.num_hidden_layers)
    tensors, experts = {}, {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        data = tensor.float().numpy()
        if architecture == "gpt2" and ".c_" in name:
            data = data.T
        if architecture.startswith("gemma") and name.endswith("norm.weight"):
            data = data + 1
        if architecture == "llama" and re.search(r"\.[qk]_proj", name):
            data = data.reshape(-1, 2, head_size // 2, *data.shape[1:]).swapaxes(1, 2).reshape(data.shape)
        if "shared_expert_gate" in name:
            data = data[0]
        if expert := re.fullmatch(r"(.*experts)\.(\d+)(\..*)", name):
            experts.setdefault(expert[1] + expert[3], {})[int(expert[2])] = data
        else:
            tensors[name] = data
    tensors |= {name: np.stack([parts[index] for index in sorted(parts)]) for name, parts in experts.items()}
    return {names.get_name(name, (".weight", ".bias")): np.ascontiguousarray(data) for name, data in tensors.items()}


def write_gguf(folder, path, kind="F32", pre="gpt-2", keys=None, extra=None, alignment=32, split=0):
    """`keys` and `extra` add metadata and tensors, or with None remove them."""
    config = AutoConfig.from_pretrained(folder)
    architecture = ARCHITECTURES.get(config.model_type, config.model_type)
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    own = {"feed_forward_length": 4 * config.hidden_size}
    own |= {key: getattr(config, name) for name, key in SIZES.items() if getattr(config, name, None)}
    own["attention.value_length"] = head_size
    tensors = gguf_tensors(folder, architecture, config, head_size)
    if architecture != "gpt2":
        rope_keys, rope_tensors = rope_keys_and_tensors(config, head_size)
        own, tensors = own | rope_keys, tensors | rope_tensors
    if architecture in ("gemma2", "gemma3", "phi3"):
        own["attention.sliding_window"] = config.sliding_window or 0
    metadata = {f"{architecture}.{key}": value for key, value in own.items()}
    metadata |= tokenizer_keys(folder, config.vocab_size, pre)

    writer = gguf.GGUFWriter(path, architecture, split_max_tensors=split)
    if alignment != 32:
        writer.add_custom_alignment(alignment)
    for key, value in (metadata | (keys or {})).items():
        if type(value) is int:
            writer.add_uint32(key, value)
        elif value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, data in (tensors | (extra or {})).items():
        if data is not None:
            is_weight = data.ndim > 1 and "gate_inp" not in name and data.shape[-1] % 32 == 0
            dtype = gguf.GGMLQuantizationType[kind if is_weight else "F32"]
            writer.add_tensor(name, gguf.quantize(data, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def decoded_tensors(path):
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors}
