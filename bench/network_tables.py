"""The networks' figures as Markdown."""

from statistics import geometric_mean, median
from typing import Any

from common import markdown_table
from rounds import ratios, spread

Result = dict[str, Any]

# Errors on a few samples that are within this factor of each other count as equal.
_EQUAL_ERROR = 1.25


def _name(variant: Result) -> str:
    return f"{variant['engine']} {variant['variant']}"


def _cells(variant: Result) -> list[str]:
    return [f"{1e3 * median(variant['seconds']):.1f}", f"{variant['error']:.2g}"]


def _rivals(ours: Result, variants: list[Result]) -> dict[str, Result | None]:
    peers = sorted((each for each in variants if each["engine"] != "planish"), key=lambda each: median(each["seconds"]))
    if not ours["is_int8"]:
        return {"fastest peer": next(each for each in peers if not each["is_int8"])}
    as_exact = (each for each in peers if each["error"] <= _EQUAL_ERROR * ours["error"])
    return {"fastest peer": peers[0], "fastest peer that is as exact": next(as_exact, None)}


def _section(title: str, pairs: list[tuple[Result, Result, Result | None]]) -> tuple[str, list[str]]:
    """A table, and its row of the summary."""
    rows, middles, less_exact = [], {}, 0
    for result, ours, theirs in pairs:
        case = f"{result['network']}, batch {result['batch']}"
        if theirs is None:
            rows.append([case, "none was timed", "", "", *_cells(ours), ""])
            continue
        speedups = ratios(theirs["seconds"], ours["seconds"])
        middles[case] = median(speedups)
        rounding = (each for each in result["variants"] if each["engine"] != "planish" and each["is_int8"])
        less_exact += any(ours["error"] > _EQUAL_ERROR * each["error"] for each in rounding)
        rows.append([case, _name(theirs), *_cells(theirs), *_cells(ours), spread(speedups)])
    header = ["Case", "Peer", "Its ms", "Its error", "planish's ms", "planish's error", "Ratio"]
    summary = [title, "0", "", "", ""]
    if middles:
        lowest = min(middles, key=middles.__getitem__)
        mean = geometric_mean(middles.values())
        summary[1:] = [str(len(middles)), f"{mean:.2f}", f"{middles[lowest]:.2f}: {lowest}", str(less_exact)]
    return f"### planish in {title}\n\n{markdown_table(header, rows)}", summary


def tables(results: list[Result]) -> list[str]:
    if not results:
        return []
    groups: dict[str, list[tuple[Result, Result, Result | None]]] = {}
    for result in results:
        for ours in result["variants"]:
            if ours["engine"] == "planish":
                for against, theirs in _rivals(ours, result["variants"]).items():
                    groups.setdefault(f"{ours['variant']}, against the {against}", []).append((result, ours, theirs))
    sections = [_section(title, pairs) for title, pairs in groups.items()]
    header = ["planish in", "Cases", "Geometric mean", "Lowest ratio", "Cases where an int8 peer is more exact"]
    summary = markdown_table(header, [row for _, row in sections])

    names = list(dict.fromkeys(_name(variant) for result in results for variant in result["variants"]))
    rows = []
    for result in results:
        cells = {_name(variant): "{} ({})".format(*_cells(variant)) for variant in result["variants"]}
        rows.append([f"{result['network']}, batch {result['batch']}", *(cells.get(name, "") for name in names)])
    every = f"### Every variant: milliseconds (relative error)\n\n{markdown_table(['Case', *names], rows)}"
    return [every, *(table for table, _ in sections), f"### Networks in sum\n\n{summary}"]
