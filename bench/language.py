"""The cases for language models: which runs each one compares, and the rounds of one shape."""

import argparse
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import Any

from common import BenchError, run, run_json
from language_files import IQ2_XXS, PURE_Q4_0, Q4_0, Q4_K_M, Q8_0, Shape
from language_runs import BandwidthProbe, Figures, PeerStart, PlanishRun, PlanishStart, Run
from language_screening import PROMPT_TOKENS, Screening
from own_files import own_file
from peer import Recipe
from rounds import turns

_SAME_FILE = {"q4_0": Q4_0, "q4_k_m": Q4_K_M, "q8_0": Q8_0}
CASES = ("4-bit", "batch", "depth", "int8", *_SAME_FILE, "start", "codebooks")
_CODEBOOKS = ("vq2", "vq3")
_PHASES = ("prompt", "decoding")
_SEQUENCES = 8


@dataclass(frozen=True)
class Comparison:
    """One figure of planish's beside one of each other run's. `table` is where it is shown."""

    table: str
    label: str
    ours: Run
    figure: str
    others: tuple[Run, ...]
    their_figure: str | None = None
    facts: dict[str, Any] = field(default_factory=dict)


def prepare(args: argparse.Namespace, shape: Shape) -> None:
    """Writes every file now, so that no timing waits for one."""
    cases = set(args.case)
    recipes = [recipe for case, recipe in _SAME_FILE.items() if case in cases]
    recipes += [Q8_0] if cases & {"int8", "start"} else []
    recipes += [*shape.decoding_recipes, *shape.prompt_recipes] if cases & {"4-bit", "depth"} else []
    has_codebooks = "codebooks" in cases and shape.times_codebooks
    recipes += [IQ2_XXS] if has_codebooks else []
    for recipe in (Q4_0, PURE_Q4_0, *recipes):
        shape.peer_file(recipe, args.threads)
    if not args.peers_only:
        if cases & {"4-bit", "batch", "depth", "start"}:
            own_language_file(args, shape, "4-bit")
        if cases & {"int8", "start"}:
            own_language_file(args, shape, "int8")
        for kind in ("int4", *_CODEBOOKS) if has_codebooks else ():
            own_language_file(args, shape, kind)


def compare(args: argparse.Namespace, shape: Shape) -> list[dict[str, Any]]:
    with ExitStack() as processes:
        comparisons = list(_comparisons(args, shape, Screening(args, shape, processes)))
        figures: dict[Run, list[Figures]] = {each: [] for pair in comparisons for each in (pair.ours, *pair.others)}
        for index in range(args.rounds):
            for each in turns(shape.name, list(figures), index, args.rounds):
                figures[each].append(each.measure(args))

    def side(each: Run, figure: str) -> dict[str, Any]:
        return {"run": str(each), "values": [taken[figure] for taken in figures[each]], "rounds": figures[each]}

    return [
        {
            "table": pair.table,
            "shape": shape.name,
            "case": pair.label,
            "planish": side(pair.ours, pair.figure),
            "others": [side(other, pair.their_figure or pair.figure) for other in pair.others],
            **pair.facts,
        }
        for pair in comparisons
    ]


def own_language_file(args: argparse.Namespace, shape: Shape, kind: str) -> Path:
    # A named type has one encoding whatever the method. In 4 bits the method leaves the size as it is, but can move
    # bits between matrices, which only means something if the weights are real.
    calibrates = args.gptq and kind == "4-bit" and not shape.is_large
    flags = ([] if calibrates else ["--method", "rtn"]) + ([] if kind == "4-bit" else ["--weights", kind])

    def make(output: Path) -> None:
        # The card's figures are not used, so it is given little to judge.
        text = output.with_name("judged.txt")
        text.write_text(" ".join(f"Boat {number} left the harbour." for number in range(16)))
        run(args.planish, "quantize", shape.folder(), *flags, "--data", text, "--threads", args.threads, "-o", output)

    return own_file(args, shape.name, kind + ("-gptq" if calibrates else ""), make)


def _weight_facts(args: argparse.Namespace, file: Path) -> dict[str, Any]:
    """What one token reads: every matrix but the tables that are only looked up. A tied table is also the head."""
    info = run_json(args.planish, "inspect", file, "--json")
    names = [weight["name"] for weight in info["weights"]]
    tables = ["wpe", "embed_tokens"] if any("lm_head" in name for name in names) else ["wpe"]
    read = [weight for weight in info["weights"] if not any(table in weight["name"] for table in tables)]
    if sum(info["vocabulary"] in weight["shape"] for weight in read) != 1:
        raise BenchError(f"cannot tell the head of {file} from its embedding. See `planish inspect --weights`.")
    types: Counter[str] = Counter()
    for weight in read:
        types[weight["type"]] += prod(weight["shape"])
    return {"file_bytes": info["bytes"], "token_bytes": sum(weight["bytes"] for weight in read), "types": types}


def _comparisons(args: argparse.Namespace, shape: Shape, screening: Screening) -> Iterator[Comparison]:
    warm_up = args.warm_up or not shape.is_large

    def whole(file: Path) -> PlanishRun:
        return PlanishRun(file, PROMPT_TOKENS, shape.new_tokens, warm_up)

    def both_phases(label: str, ours: Path, theirs: Path | None) -> Iterator[Comparison]:
        for phase in _PHASES:
            yield Comparison("speed", f"{label}, {phase}", whole(ours), phase, (screening.best(phase, theirs),))
        if label == "4-bit":
            # Repacking keeps a second copy of the weights.
            fastest = screening.best("prompt")
            leanest = replace(fastest, file=peer_file(PURE_Q4_0), repack=False)
            yield Comparison("memory", f"{label}, prompt", whole(ours), "peak_bytes", (fastest, leanest))

    def starts(label: str, ours: Path, theirs: Path) -> Iterator[Comparison]:
        others = (PeerStart(theirs, repack=True), PeerStart(theirs, repack=False))
        yield Comparison("start", label, PlanishStart(ours), "seconds", others)
        yield Comparison("memory", f"{label}, first token", PlanishStart(ours), "peak_bytes", others)

    def peer_file(recipe: Recipe) -> Path:
        return shape.peer_file(recipe, args.threads)

    if "4-bit" in args.case:
        file = own_language_file(args, shape, "4-bit")
        probe = (BandwidthProbe(args.bandwidth_probe),) if args.bandwidth_probe and shape.is_large else ()
        yield Comparison("bandwidth", "4-bit", whole(file), "decoding", probe, "bytes_per_s", _weight_facts(args, file))
        yield from both_phases("4-bit", file, None)
    if "batch" in args.case:
        file = own_language_file(args, shape, "4-bit")
        together = PlanishRun(file, 0, shape.new_tokens // 2, warm_up=True, batch=_SEQUENCES)
        yield Comparison("batch", f"{_SEQUENCES} sequences", together, "decoding", (whole(file),), "prompt")
    if "depth" in args.case:
        deep = PlanishRun(
            own_language_file(args, shape, "4-bit"), 0, shape.new_tokens, warm_up=False, depth=shape.depth
        )
        yield Comparison("speed", f"4-bit, decoding at {shape.depth:,}", deep, "decoding", (screening.best_at_depth(),))
    for case, recipe in _SAME_FILE.items():
        if case in args.case:
            yield from both_phases(f"same {recipe}", peer_file(recipe), peer_file(recipe))
    if "int8" in args.case:
        yield from both_phases("int8", own_language_file(args, shape, "int8"), peer_file(Q8_0))
    for kind in _CODEBOOKS if "codebooks" in args.case and shape.times_codebooks else ():
        ours, grid = (whole(own_language_file(args, shape, each)) for each in (kind, "int4"))
        for phase in _PHASES:
            yield Comparison("codebooks", f"{kind}, {phase}", ours, phase, (grid,))
            if kind == "vq2":
                yield Comparison("speed", f"{kind}, {phase}", ours, phase, (screening.best(phase, peer_file(IQ2_XXS)),))
    if "start" in args.case:
        yield from starts("4-bit", own_language_file(args, shape, "4-bit"), peer_file(PURE_Q4_0))
        yield from starts("int8", own_language_file(args, shape, "int8"), peer_file(Q8_0))
        yield from starts(f"same {Q4_0}", peer_file(Q4_0), peer_file(Q4_0))
