"""Finds llama.cpp's fastest settings, once for each machine, thread count and set of files."""

import argparse
import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import peer
from common import cached_json, cpu_name, say
from language_files import Q4_0, Shape
from language_runs import PeerAtDepth, PeerRun, Run, peer_at_depth

PROMPT_TOKENS = 512
_FLASH_ATTENTION = ("on", "off")
# The types differ only in their products, which a short run shows.
_SHORT = {"prompt": 64, "decoding": 16}
_TRIES = 2


class Screening:
    """The best file and the best attention are sought apart, since attention never reads the weights."""

    def __init__(self, args: argparse.Namespace, shape: Shape, processes: ExitStack) -> None:
        self._args, self._shape, self._processes = args, shape, processes
        self._fastest_file = cache(self._screen_files)
        self._flash_attention = cache(self._screen_attention)

    def best(self, phase: str, file: Path | None = None) -> PeerRun:
        """On `file`, or on the fastest 4-bit file."""
        return self._full_run(phase, file or self._fastest_file(phase), self._flash_attention(phase))

    def best_at_depth(self) -> PeerAtDepth:
        shape, file = self._shape, self._fastest_file("decoding")

        @cache
        def start(flash: str) -> PeerAtDepth:
            tests = _TRIES + self._args.rounds
            opened = peer_at_depth(self._args, file, flash, shape.depth, shape.new_tokens, tests)
            return self._processes.enter_context(opened)

        def rivals() -> dict[str, Run]:
            return {flash: start(flash) for flash in _FLASH_ATTENTION}

        return start(self._winner("attention at depth", "decoding", [file], rivals))

    def _full_run(self, phase: str, file: Path, flash: str) -> PeerRun:
        if phase == "decoding":
            return PeerRun(file, flash, phase, self._shape.new_tokens)
        return PeerRun(file, flash, phase, PROMPT_TOKENS, self._args.warm_up or not self._shape.is_large)

    def _screen_files(self, phase: str) -> Path:
        recipes = self._shape.prompt_recipes if phase == "prompt" else self._shape.decoding_recipes
        files = [self._shape.peer_file(recipe, self._args.threads) for recipe in recipes]
        if len(files) == 1:
            return files[0]
        tokens = _SHORT[phase] * (1 if self._shape.is_large else 4)
        runs = {file.name: PeerRun(file, "on", phase, tokens, not self._shape.is_large) for file in files}
        return files[0].with_name(self._winner(f"file for {phase}", phase, files, lambda: runs))

    def _screen_attention(self, phase: str) -> str:
        file = self._shape.peer_file(Q4_0, self._args.threads)
        runs = {flash: self._full_run(phase, file, flash) for flash in _FLASH_ATTENTION}
        return self._winner(f"attention for {phase}", phase, [file], lambda: runs)

    def _winner(self, question: str, phase: str, files: list[Path], rivals: Callable[[], Mapping[str, Run]]) -> str:
        stamps = [(str(file), file.stat().st_mtime_ns) for file in files]
        key = hashlib.sha256(repr((cpu_name(), self._args.threads, question, stamps)).encode()).hexdigest()[:16]
        path = peer.WORK / "speed" / self._shape.name / "screening" / f"{key}.json"
        if self._args.rescreen:
            path.unlink(missing_ok=True)
        speeds = cached_json(path, lambda: self._race(phase, rivals()))
        return str(max(speeds, key=speeds.get))

    def _race(self, phase: str, runs: Mapping[str, Run]) -> dict[str, float]:
        """Noise only slows a run, so each one's best speed decides."""
        speeds = dict.fromkeys(runs, 0.0)
        for _ in range(_TRIES):
            for name in runs:
                speed = runs[name].measure(self._args)[phase]
                say(f"screening {runs[name]}: {speed:.1f} tokens/s")
                speeds[name] = max(speeds[name], speed)
        return speeds
