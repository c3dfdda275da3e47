"""One timed run of a language model, in either engine. Equal runs are made once a round and shared between cases."""

import argparse
import json
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Protocol

import peer
from common import BenchError, run, run_json

Figures = dict[str, float]

_FIRST_PROMPT = "The old man walked down to the sea and looked at the boats for a while"
_FIRST_PROMPT_TOKENS = 16


class Run(Protocol):
    def measure(self, args: argparse.Namespace) -> Figures: ...


def _launch(*command: object) -> tuple[str, Figures]:
    done = run(sys.executable, "-S", Path(__file__).with_name("launch.py"), *command)
    seconds, peak_bytes = map(float, done.stderr.splitlines()[-1].split())
    return done.stdout, {"seconds": seconds, "peak_bytes": peak_bytes}


def _llama_bench(args: argparse.Namespace, file: Path, *flags: object) -> list[object]:
    return [peer.tool("llama-bench"), "-m", file, "-t", args.threads, "-o", "jsonl", *flags]


def _warm_page_cache(file: Path) -> None:
    with file.open("rb") as stream:
        while stream.read(1 << 20):
            pass


@dataclass(frozen=True)
class PlanishRun:
    """`planish bench`, which fails if the timed kernels disagree with the portable ones."""

    file: Path
    prompt_tokens: int
    new_tokens: int
    warm_up: bool
    depth: int = 0
    batch: int = 1

    def measure(self, args: argparse.Namespace) -> Figures:
        _warm_page_cache(self.file)
        work = ["--prompt-tokens", self.prompt_tokens, "--new-tokens", self.new_tokens]
        state = ["--depth", self.depth, "--batch-sizes", self.batch]
        how = ["--threads", args.threads, "--warmup", int(self.warm_up), "--iters", args.iters, "--rounds", 1]
        (result,) = run_json(args.planish, "bench", self.file, *work, *state, *how, "--json")["results"]
        return {
            "prompt": result["prompt_tokens_per_s"],
            "decoding": result["decode_tokens_per_s"],
            "peak_bytes": result["peak_rss_bytes"],
            "output_error": result["output_error"],
        }

    def __str__(self) -> str:
        return f"planish, {self.file.stem}, depth {self.depth}, {self.batch} sequence(s)"


@dataclass(frozen=True)
class PeerRun:
    """`llama-bench` on a prompt or on decoding, whose best settings differ."""

    file: Path
    flash_attention: str
    phase: str
    tokens: int
    warm_up: bool = True
    repack: bool = True

    def measure(self, args: argparse.Namespace) -> Figures:
        if self.phase == "decoding":
            work = ["-p", 0, "-n", self.tokens]
        elif self.warm_up:
            work = ["-p", self.tokens, "-n", 0]
        else:
            # Its own warm-up would be the whole prompt. A short one touches the weights just as well.
            work = ["-p", f"8,{self.tokens}", "-n", 0, "--no-warmup"]
        how = ["-fa", self.flash_attention, "-r", args.iters, "--repack", int(self.repack)]
        output, process = _launch(*_llama_bench(args, self.file, *how, *work))
        speed = median(json.loads(output.splitlines()[-1])["samples_ts"])
        return {self.phase: speed, "peak_bytes": process["peak_bytes"]}

    def __str__(self) -> str:
        how = f"flash attention {self.flash_attention}" + ("" if self.repack else ", repacking off")
        return f"llama.cpp, {self.file.stem}, {how}, {self.phase}"


@dataclass(frozen=True, eq=False)
class PeerAtDepth:
    """Decoding from a full cache. One `llama-bench` fills it once, and is stopped between its tests."""

    file: Path
    flash_attention: str
    process: subprocess.Popen[str]

    def measure(self, args: argparse.Namespace) -> Figures:
        assert self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        line = self.process.stdout.readline()
        # It now waits for a second before the next test, so the stop falls outside what it times.
        time.sleep(0.3)
        self.process.send_signal(signal.SIGSTOP)
        if not line:
            raise BenchError(f"{self} gave no result. Run it alone to see why: {self.process.args!r}")
        return {"decoding": median(json.loads(line)["samples_ts"])}

    def __str__(self) -> str:
        return f"llama.cpp, {self.file.stem}, flash attention {self.flash_attention}, at depth"


@contextmanager
def peer_at_depth(
    args: argparse.Namespace, file: Path, flash_attention: str, depth: int, tokens: int, tests: int
) -> Iterator[PeerAtDepth]:
    work = ["-p", 0, "-n", ",".join([str(tokens)] * tests), "-d", depth, "-r", args.iters, "--delay", 1]
    command = [str(word) for word in _llama_bench(args, file, "-fa", flash_attention, *work)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            process.send_signal(signal.SIGSTOP)
            yield PeerAtDepth(file, flash_attention, process)
        finally:
            process.kill()


@dataclass(frozen=True)
class PlanishStart:
    """A whole process that tokenizes a short prompt and samples one token."""

    file: Path

    def measure(self, args: argparse.Namespace) -> Figures:
        _warm_page_cache(self.file)
        work = ["--raw", "-p", _FIRST_PROMPT, "-n", 1, "--threads", args.threads, "--json"]
        return _launch(args.planish, "run", self.file, *work)[1]

    def __str__(self) -> str:
        return f"planish, {self.file.stem}, first token"


@dataclass(frozen=True)
class PeerStart:
    """The least that llama.cpp can do for that: no tokenizing or sampling, and a cache that just holds the prompt."""

    file: Path
    repack: bool

    def measure(self, args: argparse.Namespace) -> Figures:
        _warm_page_cache(self.file)
        work = ["-p", _FIRST_PROMPT_TOKENS, "-n", 0, "-r", 1, "--no-warmup", "--repack", int(self.repack)]
        return _launch(*_llama_bench(args, self.file, *work))[1]

    def __str__(self) -> str:
        return f"llama.cpp, {self.file.stem}, repacking {'on' if self.repack else 'off'}, first token"


@dataclass(frozen=True)
class BandwidthProbe:
    """An outside program, whose last figure in GB/s is the rate to compare with."""

    program: Path

    def measure(self, args: argparse.Namespace) -> Figures:
        rates = re.findall(r"(\d+(?:\.\d+)?) GB/s", run(self.program.resolve()).stdout)
        if not rates:
            raise BenchError(f"{self.program} printed no rate. --bandwidth-probe needs one such as '20.5 GB/s'.")
        return {"bytes_per_s": 1e9 * float(rates[-1])}

    def __str__(self) -> str:
        return self.program.name
