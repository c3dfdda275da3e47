"""Runs clang-tidy on every unit of a finished Ninja build, except those that passed before with the same inputs."""

import argparse
import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The commands were written for GCC, whose warnings are the ones that stop a build.
TIDY = [
    "clang-tidy-19",
    "--quiet",
    f"--config-file={ROOT / '.clang-tidy'}",
    "--extra-arg=-Wno-unknown-warning-option",
    "--extra-arg=-Wno-error",
]


def digest(data: bytes) -> str:
    """The same in every clone."""
    return hashlib.sha256(data.replace(os.fsencode(ROOT), b"")).hexdigest()


@functools.cache
def file_digest(path: Path) -> str:
    return digest(path.read_bytes())


def inputs_by_source(build: Path) -> dict[Path, list[Path]]:
    """Every file that the compiler read for each unit. It lists the source first."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps"], text=True)
    units = [[(build / line.strip()).resolve() for line in block.splitlines()[1:]] for block in listing.split("\n\n")]
    return {inputs[0]: inputs for inputs in units if inputs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("cache", type=Path, help="the folder that remembers what passed")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    settings = [*TIDY, subprocess.check_output([TIDY[0], "--version"], text=True), file_digest(ROOT / ".clang-tidy")]
    inputs = inputs_by_source(arguments.build)

    def passes(unit: dict[str, str]) -> bool:
        source = Path(unit["file"]).resolve()
        if source not in inputs:
            print(f"{source} has not been built. Build everything first.", flush=True)
            return False
        key = "\n".join([*settings, unit["command"], *map(file_digest, inputs[source])])
        passed = arguments.cache / digest(key.encode())
        if passed.exists():
            return True
        print(f"clang-tidy {os.path.relpath(source)}", flush=True)
        result = subprocess.run([*TIDY, "-p", arguments.build, source], capture_output=True, text=True, check=False)
        if result.returncode == 0:
            passed.touch()
        else:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    # It cannot read nvcc's commands, and sees the kernels as the emulation compiles them.
    units = json.loads((arguments.build / "compile_commands.json").read_text())
    units = [unit for unit in units if not unit["file"].endswith(".cu")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, units))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
