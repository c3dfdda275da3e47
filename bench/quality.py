"""Compares planish's KL divergence from the float model with llama.cpp's, at equal file size."""

import argparse
import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import peer
from common import CACHE, BenchError, markdown_table, require_program, run, run_json, run_main, say
from envelope import best_at
from quality_peer import CONTEXT, SCORED_TOKENS, SCORED_WINDOWS, SKIP, PeerQuality, Score
from quality_variants import ALTERNATIVES, DEFAULTS


@dataclass(frozen=True)
class Comparison:
    default: Score
    best: Score
    ours: list[Score]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wikitext", type=Path, help="a folder with the raw WikiText-2 valid.txt and test.txt")
    parser.add_argument("--model", action="append", choices=list(ALTERNATIVES), help="default: all")
    parser.add_argument("--planish", default="planish", help="the command to measure")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--built-in", action="store_true", help="also calibrate planish on its built-in text")
    parser.add_argument("--peer-only", action="store_true", help="score only llama.cpp")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    return parser.parse_args()


def score_planish(args: argparse.Namespace, model: str, size: int, text: Path | None) -> Score:
    name = "same text" if text else "built-in text"
    say(f"planish: {model} in {size} bytes, calibrated on the {name}")
    common = ["--threads", args.threads, "--json"]
    calibration = ["--calib", text] if text else []
    method = ["--context", CONTEXT, "--skip", SKIP, "--limit", SCORED_WINDOWS]
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        file = Path(scratch) / "model.planish"
        run(args.planish, "quantize", model, "--size", size, *calibration, "-o", file, *common)
        written = file.stat().st_size
        if written > size:
            raise BenchError(f"planish wrote {written} bytes for a budget of {size}.")
        data = ["--data", args.wikitext / "test.txt"]
        result = run_json(args.planish, "eval", file, "--reference", model, *data, *method, *common)["results"][0]
    if result["count"] != SCORED_TOKENS:
        raise BenchError(f"planish scored {result['count']} tokens and llama.cpp {SCORED_TOKENS}.")
    return Score(name, written, result["kl"], result["kl_stderr"])


def show_kl(score: Score) -> str:
    return f"{score.kl:.4f} ± {score.kl_stderr:.4f}"


def peer_table(scores: list[Score]) -> str:
    rows = [
        [f"`{score.name}`", f"{score.bytes:,}", show_kl(score), "yes" if best_at(scores, score.bytes) == score else ""]
        for score in sorted(scores, key=lambda score: score.bytes)
    ]
    return markdown_table(["llama.cpp file", "Bytes", "KL", "Best at its size"], rows)


def comparison_table(comparisons: list[Comparison]) -> str:
    header = ["Size of", "Bytes", "KL of that file", "llama.cpp's best KL", "planish", "Bytes", "KL", "Ratio to best"]
    rows = []
    for each in comparisons:
        theirs = [each.default.name, f"{each.default.bytes:,}", show_kl(each.default), show_kl(each.best)]
        ours = [[s.name, f"{s.bytes:,}", show_kl(s), f"{s.kl / each.best.kl:.2f}"] for s in each.ours]
        rows += [theirs + cells for cells in ours or [["-"] * 4]]
    return markdown_table(header, rows)


def compare(args: argparse.Namespace, model: str) -> dict[str, object]:
    theirs = PeerQuality(model, args.wikitext / "valid.txt", args.wikitext / "test.txt", args.threads)
    defaults = [theirs.score(variant) for variant in DEFAULTS]
    scores = defaults + [theirs.score(variant) for variant in ALTERNATIVES[model]]
    texts: list[Path | None] = []
    if not args.peer_only:
        texts = [theirs.excerpt(), None] if args.built_in else [theirs.excerpt()]
    comparisons = []
    for default in defaults:
        ours = [score_planish(args, model, default.bytes, text) for text in texts]
        comparisons.append(Comparison(default, best_at(scores, default.bytes), ours))
    print(f"## {model}\n\n{peer_table(scores)}\n\n{comparison_table(comparisons)}\n", flush=True)
    return {"model": model, "peer_files": list(map(asdict, scores)), "comparisons": list(map(asdict, comparisons))}


def main() -> None:
    args = parse_arguments()
    if not args.peer_only:
        require_program(args.planish)
    peer.install("llama-imatrix", "llama-perplexity", "llama-quantize")
    print(f"Peer: {peer.NAME}. KL in nats over {SCORED_TOKENS:,} tokens, with its standard error.\n")
    models = [compare(args, model) for model in args.model or ALTERNATIVES]
    if args.json:
        args.json.write_text(json.dumps({"peer": peer.NAME, "models": models}, indent=2) + "\n")


if __name__ == "__main__":
    run_main(main)
