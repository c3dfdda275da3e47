"""The models that the speed comparison times."""

import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from sentencepiece import SentencePieceTrainer

import checkpoints
import peer
from common import CACHE, cached, file_name
from peer import Recipe

_HIDDEN, _KV, _FEED_FORWARD, _LAYERS, _VOCABULARY = 2048, 256, 5632, 22, 32000
_TINYLLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": _HIDDEN,
    "intermediate_size": _FEED_FORWARD,
    "num_hidden_layers": _LAYERS,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "vocab_size": _VOCABULARY,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "bos_token_id": 1,
    "eos_token_id": 2,
}


@dataclass(frozen=True)
class Shape:
    """A model as each side reads it, and the 4-bit recipes that llama.cpp may choose from."""

    name: str
    folder: Callable[[], Path]
    gguf: Callable[[], Path]
    recipes: tuple[Recipe, ...]
    planish_flags: tuple[str, ...] = ()

    def peer_file(self, recipe: Recipe, threads: int) -> Path:
        path = peer.WORK / "speed" / self.name / f"{file_name(recipe)}.gguf"
        return cached(path, lambda output: peer.quantize(self.gguf(), output, recipe, threads))


def _tinyllama_folder() -> Path:
    return cached(CACHE / "tinyllama-1.1b-random", _write_tinyllama)


def _tinyllama_gguf() -> Path:
    return cached(peer.WORK / "tinyllama-1.1b-random.gguf", _convert_tinyllama)


def _write_tinyllama(folder: Path) -> None:
    matrices = {"model.embed_tokens": (_VOCABULARY, _HIDDEN), "lm_head": (_VOCABULARY, _HIDDEN)}
    norms = ["model.norm"]
    for index in range(_LAYERS):
        layer = f"model.layers.{index}"
        norms += [f"{layer}.input_layernorm", f"{layer}.post_attention_layernorm"]
        matrices |= {
            f"{layer}.self_attn.q_proj": (_HIDDEN, _HIDDEN),
            f"{layer}.self_attn.k_proj": (_KV, _HIDDEN),
            f"{layer}.self_attn.v_proj": (_KV, _HIDDEN),
            f"{layer}.self_attn.o_proj": (_HIDDEN, _HIDDEN),
            f"{layer}.mlp.gate_proj": (_FEED_FORWARD, _HIDDEN),
            f"{layer}.mlp.up_proj": (_FEED_FORWARD, _HIDDEN),
            f"{layer}.mlp.down_proj": (_HIDDEN, _FEED_FORWARD),
        }
    generator = torch.Generator().manual_seed(0)
    weights = {name: torch.ones(_HIDDEN).bfloat16() for name in norms}
    for name, shape in matrices.items():
        weights[name] = torch.empty(shape).normal_(std=0.02, generator=generator).bfloat16()
    folder.mkdir()
    tensors = {f"{name}.weight": tensor for name, tensor in weights.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(json.dumps(_TINYLLAMA, indent=2))


def _convert_tinyllama(output: Path) -> None:
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        copy = Path(scratch) / "model"
        shutil.copytree(_tinyllama_folder(), copy, copy_function=lambda source, link: Path(link).symlink_to(source))
        _write_placeholder_tokenizer(copy / "tokenizer.model")
        peer.convert(copy, output, "bf16")


def _write_placeholder_tokenizer(path: Path) -> None:
    """The converter insists on a tokenizer, which llama-bench never uses. It pads this one to the vocabulary size."""
    with path.open("wb") as file:
        SentencePieceTrainer.train(
            sentence_iterator=iter(["a b"]),
            model_writer=file,
            model_type="char",
            vocab_size=262,
            byte_fallback=True,
            minloglevel=2,
        )


# llama.cpp repacks these three types for AVX2. The pure files have a 4-bit embedding and head, the least to read.
_REPACKED = (
    Recipe("Q4_0"),
    Recipe("Q4_0", pure=True),
    Recipe("Q4_K", pure=True),
    Recipe("IQ4_NL", pure=True),
)

SHAPES = (
    Shape(
        "SmolLM2-135M",
        partial(checkpoints.download, checkpoints.SMOLLM2),
        partial(checkpoints.float_gguf, checkpoints.SMOLLM2),
        (*_REPACKED, Recipe("Q4_K_M"), Recipe("IQ4_XS", pure=True)),
    ),
    # IQ4_XS is not repacked, and takes minutes to quantize at this size. Q4_K_M is pure Q4_K with some 6-bit tensors.
    Shape("TinyLlama-1.1B", _tinyllama_folder, _tinyllama_gguf, _REPACKED, ("--method", "rtn")),
)
