"""Times a model that is split over ranks of one thread against one process with as many threads."""

import argparse
import json
import subprocess
import sys
from statistics import median
from typing import Any

from rounds import ratios, spread, turns

PROMPT = "The lighthouse keeper counted 47 ships that winter, and wrote in her log. " * 12
# Runs the rest of its arguments, and adds their peak of resident memory to stderr.
MEASURED = [
    sys.executable,
    "-c",
    "import os, resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "os.write(2, b'\\npeak %d\\n' % resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)",
]


def generate(launcher: list[str], command: list[str]) -> dict[str, Any]:
    finished = subprocess.run([*launcher, *MEASURED, *command], capture_output=True, text=True, check=True)
    peaks = [int(line.split()[1]) * 1024 / 1e6 for line in finished.stderr.splitlines() if line.startswith("peak ")]
    return {**json.loads(finished.stdout), "peak": max(peaks)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--planish", default="build/planish")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    command = [arguments.planish, "run", arguments.model, "--raw", "-p", PROMPT, "-n", "64", "--seed", "1", "--json"]
    command += ["--ignore-eos", "--no-speculation", "--threads"]
    count = str(arguments.ranks)
    cases = {"threads": ([], [*command, count]), "ranks": (["mpirun", "--oversubscribe", "-n", count], [*command, "1"])}
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in cases}
    for index in range(arguments.rounds):
        for name in turns("split", list(cases), index, arguments.rounds):
            runs[name].append(generate(*cases[name]))
    if len({tuple(run["ids"]) for each in runs.values() for run in each}) > 1:
        sys.exit("error: the runs gave different tokens")
    print(f"| | One process | {count} ranks | Ratio |\n|---|---|---|---|")
    for title, key in {
        "Decoded tokens/s": "decode_tokens_per_s",
        "Prompt tokens/s": "prompt_tokens_per_s",
        "Peak MB of a process": "peak",
    }.items():
        alone, split = ([run[key] for run in runs[name]] for name in cases)
        print(f"| {title} | {median(alone):.0f} | {median(split):.0f} | {spread(ratios(split, alone))} |")


if __name__ == "__main__":
    main()
