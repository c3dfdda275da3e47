"""Times `planish serve` against llama-server, with several clients that each send one request after another."""

import argparse
import contextlib
import http.client
import json
import random
import socket
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from statistics import median, quantiles

import peer
from common import BenchError, markdown_table, require_program, run_main, say, usable_cores
from language import own_language_file
from language_files import SHAPES
from rounds import ratios, spread, turns

CONTEXT = 1152
# The tokens of a prompt, and of its answer.
WORKLOADS = {"long answers": (32, 128), "even": (128, 64), "long prompts": (384, 32)}


@dataclass(frozen=True)
class Answer:
    first_token_s: float
    text: str


def complete(port: int, prompt: list[int], tokens: int, cached: bool = True) -> Answer:
    body = {"prompt": prompt, "max_tokens": tokens, "temperature": 0, "ignore_eos": True, "cache_prompt": cached}
    start = time.perf_counter()
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=1800)) as connection:
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        connection.request("POST", "/v1/completions", json.dumps(body | streamed))
        lines = (line for line in connection.getresponse() if line.startswith(b"data: {"))
        events = [(time.perf_counter() - start, json.loads(line[6:])) for line in lines]
    if not events or (events[-1][1].get("usage") or {}).get("completion_tokens") != tokens:
        raise BenchError(f"a server gave other than {tokens} tokens: {events[-1:]}")
    return Answer(events[0][0], "".join(choice["text"] for _, event in events for choice in event["choices"]))


@contextlib.contextmanager
def started(command: list[object]) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(1200):
                with contextlib.suppress(OSError, BenchError):
                    complete(port, [100, 200], 4)
                    break
                if server.poll() is not None:
                    raise BenchError(f"{' '.join(words)} ended with status {server.returncode}. Run it to see why.")
                time.sleep(0.1)
            yield port
        finally:
            server.terminate()


def random_prompt(seed: object, tokens: int) -> list[int]:
    return random.Random(str(seed)).choices(range(1000, 30000), k=tokens)


def under_load(port: int, workload: str, args: argparse.Namespace, checks: bool) -> tuple[float, float]:
    """New tokens a second, and the 95th percentile of the time to the first."""
    length, tokens = WORKLOADS[workload]

    def client(index: int) -> list[Answer]:
        return [complete(port, random_prompt((workload, index, turn), length), tokens) for turn in range(args.requests)]

    start = time.perf_counter()
    with ThreadPoolExecutor(args.clients) as pool:
        answers = [answer for own in pool.map(client, range(args.clients)) for answer in own]
    rate = len(answers) * tokens / (time.perf_counter() - start)
    if checks:
        alone = complete(port, random_prompt((workload, 0, 0), length), tokens, cached=False)
        if alone.text != answers[0].text:
            raise BenchError("planish gave another text under load than alone.")
    return rate, quantiles([answer.first_token_s for answer in answers], n=20, method="inclusive")[-1]


def prefix_times(port: int) -> tuple[float, float]:
    prefix = random_prompt("prefix", 1000)
    cold, warm = (complete(port, prefix + random_prompt(turn, 16), 1).first_token_s for turn in range(2))
    return cold, warm


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shapes = {shape.name: shape for shape in SHAPES if shape.context >= CONTEXT}
    parser.add_argument("--shape", choices=shapes, default="TinyLlama-1.1B")
    parser.add_argument("--workload", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--planish", default="build/planish")
    parser.add_argument("--threads", type=int, default=usable_cores())
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("--requests", type=int, default=2, help="of each client")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--prepare-only", action="store_true", help="write the files, and stop")
    parser.set_defaults(key="default", refresh=False, gptq=False)
    args = parser.parse_args()
    require_program(args.planish)
    peer.install("llama-quantize", "llama-server")
    shape = shapes[args.shape]
    own = [args.planish, "serve", own_language_file(args, shape, "4-bit"), "--threads", args.threads]
    slots = ["-t", args.threads, "-np", args.clients, "-c", args.clients * CONTEXT]
    peers = {
        f"{recipe}, flash attention {flash}": [
            *(peer.tool("llama-server"), "-m", shape.peer_file(recipe, args.threads), *slots, "-fa", flash)
        ]
        for recipe in shape.decoding_recipes
        for flash in ("on", "off")
    }
    if args.prepare_only:
        return

    rates = {}
    for name, command in peers.items():
        with started(command) as port:
            rates[name] = under_load(port, "even", argparse.Namespace(clients=args.clients, requests=1), False)[0]
        say(f"llama-server with {name}: {rates[name]:.1f} tokens/s")
    best = max(rates, key=rates.__getitem__)

    commands = {"planish": own, "llama-server": peers[best]}
    runs: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for index in range(args.rounds):
        for name in turns("serving", list(commands), index, args.rounds):
            with started(commands[name]) as port:
                for workload in args.workload:
                    runs.setdefault((name, workload), []).append(under_load(port, workload, args, name == "planish"))
                if name == "planish":
                    runs.setdefault((name, "prefix"), []).append(prefix_times(port))

    rows = []
    for workload in args.workload:
        row = ["{} and {}".format(*WORKLOADS[workload])]
        for figure in range(2):
            ours, theirs = ([run[figure] for run in runs[name, workload]] for name in commands)
            row += [f"{median(ours):.1f}", f"{median(theirs):.1f}", spread(ratios(ours, theirs))]
        rows.append(row)
    header = [
        "Tokens in and out",
        "New tokens/s",
        "llama-server",
        "Ratio",
        "First token, p95, s",
        "llama-server",
        "Ratio",
    ]
    print(f"llama-server has {best}.\n\n{markdown_table(header, rows)}\n")
    cold, warm = zip(*runs["planish", "prefix"], strict=True)
    print(f"A repeated prefix: {median(cold):.2f} s to {median(warm):.3f} s, {spread(ratios(cold, warm))} times less.")


if __name__ == "__main__":
    run_main(main)
