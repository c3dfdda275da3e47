"""The best that a set of scored files offers at a given size."""

from collections.abc import Sequence
from itertools import product

from common import BenchError
from quality_figures import Score


def _between(small: Score, large: Score, size: int) -> Score:
    share = (size - small.bytes) / (large.bytes - small.bytes)
    kl = small.kl ** (1 - share) * large.kl**share
    # The files are scored on the same tokens, so their errors are taken as fully correlated.
    relative_error = (1 - share) * small.kl_stderr / small.kl + share * large.kl_stderr / large.kl
    return Score(f"{small.name} and {large.name}", size, kl, kl * relative_error)


def best_at(scores: Sequence[Score], size: int) -> Score:
    """The lowest KL of any file that fits, or of log KL interpolated between any smaller and any larger file."""
    fitting = [score for score in scores if score.bytes <= size]
    larger = [score for score in scores if score.bytes > size]
    if not fitting:
        raise BenchError(f"llama.cpp has no file of {size} bytes or fewer. Add one to quality_variants.py.")
    lines = [_between(small, large, size) for small, large in product(fitting, larger)]
    return min(fitting + lines, key=lambda score: score.kl)
