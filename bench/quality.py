"""Compares planish's KL divergence from the float model with llama.cpp's and with other methods', at equal size."""

import argparse
from pathlib import Path

import peer
import quality_chart
from common import BenchError, file_name, markdown_table, require_program, run_json, run_main, say
from envelope import best_at
from quality_figures import LLAMA_CPP, Figures, Score
from quality_peer import CONTEXT, SCORED_TOKENS, SCORED_WINDOWS, SKIP, PeerQuality
from quality_variants import LARGEST, VARIANTS

OWN, NO_DATA, GGUF = "planish", "planish, no data given", "planish's GGUF, in llama.cpp"
INTEGERS, VPTQ = "planish's integer GPTQ", "planish's VPTQ"
FLAGS = {OWN: [], NO_DATA: [], GGUF: [], INTEGERS: ["--weights", "int"], VPTQ: ["--weights", "vptq"]}
PARTS = ["peer", "own", "no-data", "gguf", "low-bits"]
LOW_BITS = ["2.5", "3"]
STEPS = range(4)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wikitext", type=Path, help="a folder with the raw WikiText-2 valid.txt and test.txt")
    parser.add_argument("figures", type=Path, help="a JSON file; only what it lacks is measured")
    parser.add_argument("--text", type=Path, nargs="+", default=[], help="more texts to score on")
    parser.add_argument("--model", nargs="+", choices=list(VARIANTS), default=list(VARIANTS))
    parser.add_argument("--part", nargs="*", choices=PARTS, default=PARTS)
    parser.add_argument("--step", type=int, nargs="+", choices=STEPS, default=STEPS, help="the sizes, from the least")
    parser.add_argument("--planish", default="planish", help="the command to measure")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the figures for WikiText")
    return parser.parse_args()


class Comparison:
    def __init__(self, args: argparse.Namespace, figures: Figures, model: str) -> None:
        self._args = args
        self._figures = figures
        self._model = model
        self._texts: list[Path] = [args.wikitext / "test.txt", *args.text]
        self._peer = PeerQuality(model, args.wikitext / "valid.txt", args.threads)

    def run(self, part: str) -> None:
        if part == "peer":
            self._score_peer()
        elif part == "low-bits":
            for series in OWN, INTEGERS, VPTQ:
                self._score_own(series, "--bits", LOW_BITS)
        else:
            self._score_own({"own": OWN, "no-data": NO_DATA, "gguf": GGUF}[part], "--size", self._sizes(part))

    def _lacking(self, series: str, name: str) -> list[Path]:
        return [text for text in self._texts if not self._figures.has(self._model, text.name, series, name)]

    def _score_peer(self) -> None:
        for variant in VARIANTS[self._model]:
            for text in self._lacking(LLAMA_CPP, str(variant)):
                score = self._peer.score(self._peer.file(variant), text, str(variant))
                self._figures.add(self._model, text.name, LLAMA_CPP, score)

    def _sizes(self, part: str) -> list[str]:
        """Even steps from llama.cpp's smallest file up. We write no type below Q2_K, so GGUF leaves that one out."""
        theirs = {s.name: s.bytes for s in self._figures.series(self._model, self._texts[0].name).get(LLAMA_CPP, [])}
        if len(theirs) < len(VARIANTS[self._model]):
            raise BenchError("the sizes are those of llama.cpp's files. Run --part peer first.")
        least, most = min(theirs.values()), theirs[str(LARGEST)]
        steps = [step for step in self._args.step if step or part != "gguf"]
        return [str(least + (most - least) * step // STEPS[-1]) for step in steps]

    def _quantize(self, series: str, flag: str, budgets: list[str]) -> list[Path]:
        say(f"{series}: {self._model} with {flag} {' and '.join(budgets)}")
        name = f"{file_name(series)}-{{{flag[2:]}}}.{'gguf' if series == GGUF else 'planish'}"
        flags: list[object] = [*FLAGS[series], *(word for budget in budgets for word in (flag, budget))]
        flags += [] if series == NO_DATA else ["--calib", self._peer.excerpt()]
        flags += ["-o", self._peer.folder / name, "--threads", self._args.threads, "--json"]
        reply = run_json(self._args.planish, "quantize", self._model, *flags)
        return [Path(result["output"]) for result in reply.get("results", [reply])]

    def _evaluate(self, files: list[Path], names: list[str], text: Path) -> list[Score]:
        method = ["--context", CONTEXT, "--skip", SKIP, "--limit", SCORED_WINDOWS, "--threads", self._args.threads]
        reply = run_json(
            self._args.planish, "eval", *files, "--reference", self._model, "--data", text, *method, "--json"
        )
        if reply["results"][0]["count"] != SCORED_TOKENS:
            raise BenchError(f"{text} does not have {SCORED_WINDOWS} windows. Give a longer text.")
        return [
            Score(name, file.stat().st_size, result["kl"], result["kl_stderr"])
            for name, file, result in zip(names, files, reply["results"], strict=False)
        ]

    def _score_own(self, series: str, flag: str, budgets: list[str]) -> None:
        budgets = [budget for budget in budgets if self._lacking(series, f"{flag} {budget}")]
        files = self._quantize(series, flag, budgets) if budgets else []
        names = [f"{flag} {budget}" for budget in budgets]
        for text in self._texts if budgets else []:
            if series == GGUF:
                scores = [self._peer.score(file, text, name) for file, name in zip(files, names, strict=True)]
            else:
                scores = self._evaluate(files, names, text)
            for score in scores:
                if text in self._lacking(series, score.name):
                    self._figures.add(self._model, text.name, series, score)


def table(figures: Figures, model: str, text: str) -> str:
    found = figures.series(model, text)
    theirs = found.get(LLAMA_CPP, [])
    rows = []
    for series, scores in found.items():
        for score in sorted(scores, key=lambda score: score.bytes):
            is_in_range = any(0.99 * other.bytes <= score.bytes for other in theirs)
            best = best_at(theirs, max(score.bytes, min(other.bytes for other in theirs))) if is_in_range else None
            kl = f"{score.kl:.4f} ± {score.kl_stderr:.4f}"
            rows.append(
                [series, f"`{score.name}`", f"{score.bytes:,}", kl, f"{score.kl / best.kl:.2f}" if best else ""]
            )
    return markdown_table(["Made by", "With", "Bytes", "KL", "Ratio to llama.cpp's best"], rows)


def main() -> None:
    args = parse_arguments()
    figures = Figures(args.figures)
    if set(args.part) - {"peer"}:
        require_program(args.planish)
    if {"peer", "gguf"} & set(args.part):
        peer.install("llama-imatrix", "llama-perplexity", "llama-quantize")
    for model in args.model if args.part else []:
        comparison = Comparison(args, figures, model)
        for part in args.part:
            comparison.run(part)
    print(f"Peer: {peer.NAME}. KL in nats over {SCORED_TOKENS:,} tokens, with its standard error.\n")
    for model in figures.models():
        for text in figures.texts(model):
            print(f"## {model} on {text}\n\n{table(figures, model, text)}\n")
    if args.chart:
        quality_chart.draw(figures, "test.txt", [LLAMA_CPP, *FLAGS], args.chart)


if __name__ == "__main__":
    run_main(main)
