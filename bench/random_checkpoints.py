"""Checkpoints of seeded random weights in the shapes of published models, with their real vocabularies."""

import argparse
import json
from functools import partial
from pathlib import Path
from typing import Any

import peer
from common import cached, run_main

_SHARED = {
    "hidden_act": "silu",
    # TinyLlama's own 2,048 would leave no room to decode at that depth.
    "max_position_embeddings": 4096,
    "dtype": "float16",
}
TINYLLAMA = _SHARED | {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 22,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": 32000,
    "rms_norm_eps": 1e-5,
    "rope_theta": 1e4,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
QWEN = _SHARED | {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "hidden_size": 896,
    "intermediate_size": 4864,
    "num_hidden_layers": 24,
    "num_attention_heads": 14,
    "num_key_value_heads": 2,
    "vocab_size": 151936,
    "rms_norm_eps": 1e-6,
    "rope_theta": 1e6,
    "tie_word_embeddings": True,
    "bos_token_id": 151643,
    "eos_token_id": 151643,
}
LLAMA3 = TINYLLAMA | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "rope_theta": 5e5,
    "bos_token_id": 128000,
    "eos_token_id": 128001,
}
# llama.cpp's source carries these for its tests. Reading a vocabulary is part of the time to the first token.
_VOCABULARIES = {32000: "llama-spm", 128256: "llama-bpe", 151936: "qwen2"}


def write(config: dict[str, Any], folder: Path) -> None:
    import torch
    from safetensors.torch import save_file
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    vocabulary = f"ggml-vocab-{_VOCABULARIES[config['vocab_size']]}.gguf"
    AutoTokenizer.from_pretrained(peer.source() / "models", gguf_file=vocabulary).save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder))
    generator = torch.Generator().manual_seed(0)
    weights = {
        name: torch.empty(weight.shape).normal_(float("norm" in name), 0.02, generator=generator).half()
        for name, weight in model.named_parameters()
    }
    save_file(weights, folder / "model.safetensors", {"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a random model of Llama-3-8B's widths.")
    parser.add_argument("blocks", type=int, help="0.44 GB each, on top of 2.1 GB")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    cached(args.folder, partial(write, LLAMA3 | {"num_hidden_layers": args.blocks}))


if __name__ == "__main__":
    run_main(main)
