"""The language models that are timed, and their files for each engine."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import checkpoints
import peer
import random_checkpoints
from common import CACHE, cached, file_name, run
from peer import Recipe

Q4_0, Q4_K_M, Q8_0 = Recipe("Q4_0"), Recipe("Q4_K_M"), Recipe("Q8_0")
# llama.cpp repacks these three types for AVX2. The pure files have a 4-bit embedding and head, the least to read.
PURE_Q4_0, _PURE_Q4_K, _PURE_IQ4_NL = (Recipe(kind, pure=True) for kind in ("Q4_0", "Q4_K", "IQ4_NL"))
IQ2_XXS = Recipe("IQ2_XXS")


@dataclass(frozen=True)
class Shape:
    name: str
    folder: Callable[[], Path]
    gguf: Callable[[], Path]
    # The 4-bit recipes that might beat Q4_0. Q4_K needs rows that are a multiple of 256.
    rivals: tuple[Recipe, ...]
    context: int
    # Its runs last seconds, so they need no warm-up and fewer tokens.
    is_large: bool = False
    times_codebooks: bool = False

    @property
    def new_tokens(self) -> int:
        return 32 if self.is_large else 64

    @property
    def depth(self) -> int:
        return min(2048, self.context - self.new_tokens)

    @property
    def prompt_recipes(self) -> tuple[Recipe, ...]:
        """A prompt uses the head once, so that its type does not matter."""
        return (Q4_0, *self.rivals)

    @property
    def decoding_recipes(self) -> tuple[Recipe, ...]:
        return (PURE_Q4_0, *self.rivals)

    def peer_file(self, recipe: Recipe, threads: int) -> Path:
        path = peer.WORK / "speed" / self.name / f"{file_name(recipe)}.gguf"
        imatrix = cached(path.with_name("imatrix.gguf"), self._write_imatrix) if recipe == IQ2_XXS else None
        return cached(path, lambda output: peer.quantize(self.gguf(), output, recipe, threads, imatrix))

    def _write_imatrix(self, output: Path) -> None:
        """The type insists on one, and its speed does not depend on the text."""
        text = ["-f", peer.source() / "README.md", "-c", 128, "--chunks", 1]
        run(peer.tool("llama-imatrix"), "-m", self.gguf(), *text, "--process-output", "--no-ppl", "-o", output)


def _real(name: str, model: str, rivals: tuple[Recipe, ...], context: int) -> Shape:
    return Shape(name, partial(checkpoints.download, model), partial(checkpoints.float_gguf, model), rivals, context)


def _random(name: str, config: dict[str, Any], rivals: tuple[Recipe, ...]) -> Shape:
    def folder() -> Path:
        return cached(CACHE / f"{name}-random", partial(random_checkpoints.write, config))

    def gguf() -> Path:
        return cached(peer.WORK / f"{name}-random.gguf", lambda output: peer.convert(folder(), output, "f16"))

    return Shape(name, folder, gguf, rivals, config["max_position_embeddings"], is_large=True)


# IQ4_NL is Q4_0's kernel with a table look-up added, and takes many minutes to quantize at the larger sizes.
SHAPES = (
    _real("SmolLM2-135M", checkpoints.SMOLLM2, (_PURE_IQ4_NL,), 8192),
    _real("gpt2", checkpoints.GPT2, (_PURE_Q4_K,), 1024),
    _random("Qwen2.5-0.5B", random_checkpoints.QWEN, ()),
    replace(_random("TinyLlama-1.1B", random_checkpoints.TINYLLAMA, (_PURE_Q4_K,)), times_codebooks=True),
)
