"""Interleaved rounds, and the ratios that come of them."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import TypeVar

from common import say

Contender = TypeVar("Contender")


def turns(label: str, contenders: Sequence[Contender], index: int, count: int) -> Iterator[Contender]:
    """The order of one round. Every other round runs backwards, so that drift favours nobody."""
    for place, contender in enumerate(contenders[:: -1 if index % 2 else 1]):
        say(f"{label}: round {index + 1} of {count}, {place + 1} of {len(contenders)}: {contender}")
        yield contender


def ratios(numerators: Sequence[float], denominators: Sequence[float]) -> list[float]:
    """Round by round, over the rounds that both took part in."""
    return [above / below for above, below in zip(numerators, denominators, strict=False)]


def spread(values: Sequence[float]) -> str:
    middle = f"{median(values):.2f}"
    return middle if len(values) == 1 else f"{middle} ({min(values):.2f}-{max(values):.2f})"
