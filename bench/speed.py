"""Compares planish's prompt and decoding speed with llama.cpp's fastest 4-bit type, in interleaved rounds."""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import peer
from common import CACHE, markdown_table, require_program, run, run_json, run_main, say
from speed_files import SHAPES, Shape


@dataclass(frozen=True)
class Phase:
    name: str
    prompt_tokens: int
    new_tokens: int
    planish_field: str


@dataclass(frozen=True)
class Setting:
    recipe: str
    file: Path
    flash_attention: str

    def __str__(self) -> str:
        return f"`{self.recipe}`, flash attention {self.flash_attention}"


PROMPT = Phase("prompt", 512, 0, "prompt_tokens_per_s")
DECODE = Phase("decode", 0, 64, "decode_tokens_per_s")
PHASES = (PROMPT, DECODE)
FINALISTS = 3


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", action="append", choices=[shape.name for shape in SHAPES], help="default: all")
    parser.add_argument("--planish", default="planish", help="the command to measure")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--iters", type=int, default=3, help="timed repeats of each side in a round")
    parser.add_argument("--prepare-only", action="store_true", help="write the models and llama.cpp's files, and stop")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.iters) < 1:
        parser.error("--threads, --rounds and --iters must be at least 1")
    return args


def time_peer(setting: Setting, phase: Phase, threads: int, iters: int) -> float:
    """Median tokens a second. llama-bench warms up by itself."""
    work = ["-p", phase.prompt_tokens, "-n", phase.new_tokens, "-r", iters]
    how = ["-t", threads, "-fa", setting.flash_attention, "-o", "json"]
    (result,) = run_json(peer.tool("llama-bench"), "-m", setting.file, *work, *how)
    return float(median(result["samples_ts"]))


def time_planish(args: argparse.Namespace, file: Path) -> dict[str, Any]:
    work = ["--prompt-tokens", PROMPT.prompt_tokens, "--new-tokens", DECODE.new_tokens]
    how = ["--threads", args.threads, "--warmup", 1, "--iters", args.iters, "--json"]
    return dict(run_json(args.planish, "bench", file, *work, *how)["results"][0])


def screen(settings: list[Setting], phase: Phase, threads: int) -> Setting:
    """Times every setting once and the leaders twice more. Noise only slows a run, so the best time decides."""
    speeds = dict.fromkeys(settings, 0.0)
    for count in (len(settings), FINALISTS, FINALISTS):
        for setting in sorted(settings, key=speeds.__getitem__, reverse=True)[:count]:
            speed = time_peer(setting, phase, threads, 1)
            say(f"screening {phase.name}: {setting}: {speed:.1f} tokens/s")
            speeds[setting] = max(speeds[setting], speed)
    return max(settings, key=speeds.__getitem__)


def compare(args: argparse.Namespace, shape: Shape, settings: list[Setting], file: Path) -> dict[str, Any]:
    fastest = {phase: screen(settings, phase, args.threads) for phase in PHASES}
    ours: list[dict[str, Any]] = []
    theirs: dict[Phase, list[float]] = {phase: [] for phase in PHASES}
    for index in range(args.rounds):
        say(f"{shape.name}: round {index + 1} of {args.rounds}")
        # The sides take turns to go first, so that drift favours neither.
        if index % 2 == 0:
            ours.append(time_planish(args, file))
        for phase in PHASES:
            theirs[phase].append(time_peer(fastest[phase], phase, args.threads, args.iters))
        if index % 2 == 1:
            ours.append(time_planish(args, file))
    phases = [
        {
            "phase": phase.name,
            "peer_setting": str(fastest[phase]),
            "peer_bytes": fastest[phase].file.stat().st_size,
            "peer": theirs[phase],
            "planish": [result[phase.planish_field] for result in ours],
        }
        for phase in PHASES
    ]
    return {"shape": shape.name, "phases": phases, "planish_runs": ours}


def speed_table(results: list[dict[str, Any]]) -> str:
    rows = []
    for result in results:
        for phase in result["phases"]:
            ratios = [ours / theirs for ours, theirs in zip(phase["planish"], phase["peer"], strict=True)]
            setting = f"{phase['peer_setting']}, {phase['peer_bytes'] / 1e6:.0f} MB"
            speeds = [f"{median(phase[side]):.1f}" for side in ("peer", "planish")]
            ratio = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
            rows.append([result["shape"], phase["phase"], setting, *speeds, ratio])
    return markdown_table(["Shape", "Phase", "llama.cpp's fastest", "llama.cpp", "planish", "Ratio (range)"], rows)


def planish_table(results: list[dict[str, Any]]) -> str:
    rows = []
    for result in results:
        size, memory, error = (
            max(each[field] for each in result["planish_runs"]) for field in ("bytes", "peak_rss_bytes", "output_error")
        )
        rows.append([result["shape"], f"{size / 1e6:.0f}", f"{memory / 1e6:.0f}", f"{error:.1e}"])
    return markdown_table(["planish", "File, MB", "Peak memory, MB", "Error against the portable kernels"], rows)


def main() -> None:
    args = parse_arguments()
    if not args.prepare_only:
        require_program(args.planish)
    peer.install()
    results = []
    for shape in SHAPES:
        if args.shape and shape.name not in args.shape:
            continue
        folder = shape.folder()
        files = {str(recipe): shape.peer_file(recipe, args.threads) for recipe in shape.recipes}
        if args.prepare_only:
            continue
        settings = [Setting(recipe, file, flash) for recipe, file in files.items() for flash in ("on", "off")]
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            say(f"{shape.name}: planish quantize")
            ours = Path(scratch) / "model.planish"
            run(args.planish, "quantize", folder, *shape.planish_flags, "--threads", args.threads, "-o", ours)
            results.append(compare(args, shape, settings, ours))
    if not results:
        return
    print(f"Peer: {peer.NAME}. Tokens a second on {args.threads} threads, medians of {args.rounds} rounds.\n")
    print(f"{speed_table(results)}\n\n{planish_table(results)}")
    if args.json:
        report = {"peer": peer.NAME, "threads": args.threads, "results": results}
        args.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    run_main(main)
