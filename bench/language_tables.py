"""The language models' figures as Markdown."""

from collections.abc import Callable
from statistics import median
from typing import Any

from common import markdown_table
from rounds import ratios, spread

Result = dict[str, Any]


def _middle(side: Result, scale: float = 1, digits: int = 1) -> str:
    return f"{median(side['values']) * scale:.{digits}f}"


def _ratio(result: Result, other: Result, scale: float = 1) -> str:
    return spread([scale * ratio for ratio in ratios(result["planish"]["values"], other["values"])])


def _speed(result: Result) -> list[str]:
    (other,) = result["others"]
    setting = ", ".join(other["run"].split(", ")[1:3])
    error = max(taken["output_error"] for taken in result["planish"]["rounds"])
    return [setting, _middle(other), _middle(result["planish"]), _ratio(result, other), f"{error:.1e}"]


def _bandwidth(result: Result) -> list[str]:
    total = sum(result["types"].values())
    types = ", ".join(f"{count / total:.0%} {name}" for name, count in sorted(result["types"].items()))
    sizes = [f"{result[name] / 1e6:.0f}" for name in ("file_bytes", "token_bytes")]
    beside = ["", ""]
    for probe in result["others"]:
        beside = [_middle(probe, 1e-9), _ratio(result, probe, result["token_bytes"])]
    return [types, *sizes, _middle(result["planish"], result["token_bytes"] / 1e9), *beside]


def _beside_itself(result: Result) -> list[str]:
    (other,) = result["others"]
    return [_middle(other), _middle(result["planish"]), _ratio(result, other)]


def _cost(scale: float) -> Callable[[Result], list[str]]:
    def cells(result: Result) -> list[str]:
        least = min(result["others"], key=lambda other: median(other["values"]))
        theirs = [_middle(other, scale, 0) for other in result["others"]]
        return [*(theirs + [""])[:2], _middle(result["planish"], scale, 0), _ratio(result, least)]

    return cells


_COSTS = ["llama.cpp", "without repacking", "planish", "Ratio to the lesser"]
_TABLES = {
    "speed": ("Tokens a second", ["llama.cpp's fastest", "llama.cpp", "planish", "Ratio", "Kernel error"], _speed),
    "bandwidth": (
        "Weights that planish reads in decoding",
        ["Types", "File, MB", "MB a token", "GB/s", "The probe's GB/s", "Ratio"],
        _bandwidth,
    ),
    "batch": ("planish's tokens a second over all sequences", ["Prompt", "Decoding", "Ratio"], _beside_itself),
    "codebooks": ("planish's tokens a second by type", ["int4", "Codebooks", "Ratio"], _beside_itself),
    "start": ("Milliseconds to the first token; lower is better", _COSTS, _cost(1e3)),
    "memory": ("Peak memory in MB; lower is better", _COSTS, _cost(1e-6)),
}


def tables(results: list[Result]) -> list[str]:
    sections = []
    for name, (title, header, cells) in _TABLES.items():
        if rows := [[each["shape"], each["case"], *cells(each)] for each in results if each["table"] == name]:
            sections.append(f"### {title}\n\n{markdown_table(['Shape', 'Case', *header], rows)}")
    return sections
