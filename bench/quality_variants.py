"""The llama.cpp files that are scored for each model."""

from dataclasses import dataclass

from checkpoints import GPT2, SMOLLM2, SMOLLM2_360M
from peer import Recipe


@dataclass(frozen=True)
class Variant:
    recipe: Recipe
    # The type of a learned position table, which llama.cpp's own tools leave in f32.
    positions: str | None = None

    def __str__(self) -> str:
        return f"{self.recipe}, positions {self.positions}" if self.positions else str(self.recipe)


LARGEST = Variant(Recipe("Q5_K_M"))
_DEFAULTS = (Variant(Recipe("IQ4_XS")), Variant(Recipe("Q4_K_M")), LARGEST)

# Its defaults, and other ways to spend bytes. SmolLM2's 576-wide rows rule out the K types except in ffn_down.
VARIANTS = {
    GPT2: (
        *_DEFAULTS,
        Variant(Recipe("IQ2_XXS", embedding="q2_k"), "q8_0"),
        Variant(Recipe("IQ3_XXS", embedding="q4_k"), "q8_0"),
        Variant(Recipe("IQ2_M", embedding="q6_k"), "q8_0"),
        Variant(Recipe("Q5_K", pure=True, embedding="q8_0"), "f16"),
        Variant(Recipe("IQ4_XS"), "q8_0"),
        Variant(Recipe("Q4_K_M", embedding_imatrix=False), "f16"),
        Variant(Recipe("IQ4_XS", embedding="q8_0"), "f16"),
        Variant(Recipe("Q5_K", pure=True), "f16"),
        Variant(Recipe("Q4_K_S", embedding="q5_1"), "q8_0"),
        Variant(Recipe("IQ3_S", embedding="q8_0"), "q8_0"),
        Variant(Recipe("Q5_K", pure=True, embedding="q5_1"), "q8_0"),
        Variant(Recipe("Q4_K", pure=True, embedding="q8_0"), "q8_0"),
    ),
    SMOLLM2: (
        *_DEFAULTS,
        Variant(Recipe("IQ2_XXS", embedding="q4_0")),
        Variant(Recipe("IQ4_XS", embedding="q5_0")),
        Variant(Recipe("Q5_K_M", overrides=("ffn_down=q6_k",))),
        Variant(Recipe("Q4_K_S", embedding="q5_1")),
        Variant(Recipe("Q5_0", pure=True, embedding="q8_0", overrides=("ffn_down=q5_k",))),
        Variant(Recipe("Q5_K_M", embedding="q5_1")),
        Variant(Recipe("IQ4_XS", overrides=("ffn_down=q5_k",))),
    ),
    # Its 960-wide rows do likewise. These are the mixes that did best on the smaller model.
    SMOLLM2_360M: (
        LARGEST,
        Variant(Recipe("IQ2_XXS", embedding="q4_0")),
        Variant(Recipe("IQ4_XS", embedding="q5_0")),
        Variant(Recipe("Q4_K_S", embedding="q5_1")),
        Variant(Recipe("Q5_K_M", embedding="q5_1")),
    ),
}
