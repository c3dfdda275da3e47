"""Times planish beside llama.cpp, ONNX Runtime and OpenVINO, each at its best, in interleaved rounds."""

import argparse
import json
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import language
import language_tables
import network_tables
import networks
import peer
from common import BenchError, cpu_name, require_program, run_main, usable_cores
from language_files import SHAPES
from network_files import NETWORKS


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    every = {
        "--part": ["language", "networks"],
        "--shape": [model.name for model in SHAPES] + [model.name for model in NETWORKS],
        "--case": list(dict.fromkeys([*language.CASES, *networks.CASES])),
    }
    what = parser.add_argument_group("what to time; by default all")
    for flag, choices in every.items():
        what.add_argument(flag, nargs="+", choices=choices, default=choices)
    what.add_argument("--batch", nargs="+", type=int, choices=[1, 8, 32], default=[1, 8, 32], help="of the networks")

    how = parser.add_argument_group("how")
    how.add_argument("--planish", default="planish", help="the command; a build folder's also brings its python/")
    how.add_argument("--threads", type=int, default=usable_cores(), help="by default one for each physical core")
    how.add_argument("--rounds", type=int, default=3)
    how.add_argument("--iters", type=int, default=1, help="timed repeats in each turn")
    how.add_argument("--warm-up", action="store_true", help="also before the large language models' prompts")
    how.add_argument("--bandwidth-probe", type=Path, metavar="PROGRAM", help="prints GB/s; runs beside large shapes")
    how.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")

    files = parser.add_argument_group("files")
    files.add_argument("--text", type=Path, metavar="FILE", help="English prose, for a text encoder's first run")
    files.add_argument("--images", type=Path, metavar="FOLDER", help="photographs, for an image model's first run")
    files.add_argument("--prepare-only", action="store_true", help="write the files, and stop")
    files.add_argument("--peers-only", action="store_true", help="write all but planish's files, and stop")
    files.add_argument("--key", default="default", help="the name under which planish's files are kept")
    files.add_argument("--refresh", action="store_true", help="quantize planish's files again")
    files.add_argument("--gptq", action="store_true", help="give real 4-bit models the whole default recipe")
    files.add_argument("--rescreen", action="store_true", help="seek llama.cpp's fastest settings again")
    args = parser.parse_args()
    if min(args.threads, args.rounds, args.iters) < 1:
        parser.error("--threads, --rounds and --iters must be at least 1")
    return args


def require_network_packages(args: argparse.Namespace) -> None:
    beside = Path(args.planish).parent / "python"
    if any(beside.glob("planish/_native*.so")):
        sys.path.insert(0, str(beside.resolve()))
    elif "/" in args.planish and not args.peers_only:
        raise BenchError(f"{beside} has no Python package of that build. Build with -DPLANISH_BUILD_PYTHON=ON.")
    if not args.peers_only and not find_spec("planish"):
        raise BenchError("networks need planish's Python package. Install it, or build with -DPLANISH_BUILD_PYTHON=ON.")
    if not all(map(find_spec, ("onnxruntime", "openvino", "nncf"))):
        raise BenchError("networks need their peers. Run: pip install -r bench/requirements.txt")


def main() -> None:
    args = parse_arguments()

    def is_wanted(part: str, cases: tuple[str, ...]) -> bool:
        return part in args.part and not set(cases).isdisjoint(args.case)

    shapes = [each for each in SHAPES if each.name in args.shape and is_wanted("language", language.CASES)]
    models = [each for each in NETWORKS if each.name in args.shape and is_wanted("networks", networks.CASES)]
    if not shapes and not models:
        raise BenchError("those parts, shapes and cases have nothing in common. Leave out one of the flags.")
    peers = []
    if models:
        require_network_packages(args)
        peers += [f"{name} {version(name)}" for name in ("onnxruntime", "openvino", "nncf")]
    if shapes:
        if not args.peers_only:
            require_program(args.planish)
        peer.install("llama-bench", "llama-imatrix", "llama-quantize")
        peers.append(peer.NAME)
    for model in models:
        networks.prepare(args, model)
    for shape in shapes:
        language.prepare(args, shape)
    if args.prepare_only or args.peers_only:
        return

    settings = {"cpu": cpu_name(), "threads": args.threads, "rounds": args.rounds, "iters": args.iters, "peers": peers}
    report: dict[str, Any] = {**settings, "language": [], "networks": []}

    def keep(part: str, results: list[dict[str, Any]]) -> None:
        report[part] += results
        if args.json:
            args.json.write_text(json.dumps(report, indent=2) + "\n")

    try:
        for shape in shapes:
            keep("language", language.compare(args, shape))
        for model in models:
            for batch in model.batches:
                if batch in args.batch and networks.chosen_variants(args, model):
                    keep("networks", [networks.compare(args, model, batch)])
    finally:
        # What was finished is shown even after a failure or Ctrl-C.
        method = f"{cpu_name()}, {args.threads} threads, beside {', '.join(peers)}. Medians of {args.rounds} round(s)."
        tables = language_tables.tables(report["language"]) + network_tables.tables(report["networks"])
        print(method, *tables, sep="\n\n")


if __name__ == "__main__":
    run_main(main)
