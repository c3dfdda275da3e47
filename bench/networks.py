"""The rounds of one network at one batch size, with every variant's error against PyTorch."""

import argparse
import time
from dataclasses import dataclass, field
from statistics import median
from typing import Any

import numpy as np

from common import BenchError, say
from network_engines import Runner, Variant, variants
from network_files import Network, part_of
from rounds import turns

CASES = ("float", "int8", "int8-no-data")
# Float sums in another order differ by about 1e-6 of the output, and Winograd's by ten or a hundred times that.
_MAX_FLOAT_ERROR = 1e-3
# A wrong kernel gives about 1. A peer's int8 may be that bad, and is then only never "as exact".
_MAX_OWN_INT8_ERROR = 0.5
_FEWEST_SCORED = 4
_TURN_SECONDS = 0.3
_HOPELESS = 1.3


@dataclass
class Entrant:
    variant: Variant
    run: Runner
    error: float
    seconds: list[float] = field(default_factory=list)

    def __str__(self) -> str:
        return str(self.variant)


def chosen_variants(args: argparse.Namespace, network: Network) -> list[Variant]:
    every = list(variants(args, network))
    ours = [each for each in every if each.engine == "planish" and each.name in args.case]
    kinds = {each.is_int8 for each in ours}
    theirs = [each for each in every if each.engine != "planish" and each.is_int8 in kinds]
    return sorted(theirs if args.peers_only else ours + theirs, key=lambda each: each.is_int8)


def prepare(args: argparse.Namespace, network: Network) -> None:
    network.prepare(args)
    for variant in chosen_variants(args, network):
        variant.file()


def compare(args: argparse.Namespace, network: Network, batch: int) -> dict[str, Any]:
    label = f"{network.name}, batch {batch}"
    entrants = [_enter(args, network, batch, variant) for variant in chosen_variants(args, network)]
    inputs = part_of(network.judged(), 0, batch)
    racing = entrants
    for index in range(args.rounds):
        for entrant in turns(label, racing, index, args.rounds):
            _wait_for_idle_threads()
            times: list[float] = []
            while len(times) < args.iters or sum(times) < _TURN_SECONDS:
                start = time.perf_counter()
                entrant.run(inputs)
                times.append(time.perf_counter() - start)
            entrant.seconds.append(median(times))
        if index > 0:  # one turn may have met a busy neighbour
            racing = [entrant for entrant in racing if not _is_hopeless(entrant, entrants)]
    results = [
        {
            "engine": entrant.variant.engine,
            "variant": entrant.variant.name,
            "is_int8": entrant.variant.is_int8,
            "error": entrant.error,
            "seconds": entrant.seconds,
        }
        for entrant in entrants
    ]
    return {"network": network.name, "batch": batch, "variants": results}


def _enter(args: argparse.Namespace, network: Network, batch: int, variant: Variant) -> Entrant:
    """Opens a variant, and scores it as it will be timed. That is also its warm-up."""
    say(f"{network.name}, batch {batch}: checking {variant}")
    judged = network.judged()
    run = variant.open(variant.file(), args.threads, part_of(judged, 0, batch))
    # OpenVINO writes each output over the last.
    outputs = np.concatenate([run(part_of(judged, start, batch)).copy() for start in range(0, _FEWEST_SCORED, batch)])
    expected = network.expected()[: len(outputs)].reshape(len(outputs), -1)
    difference = outputs.reshape(expected.shape) - expected
    error = float(np.mean(np.linalg.norm(difference, axis=1) / np.linalg.norm(expected, axis=1)))
    int8_limit = _MAX_OWN_INT8_ERROR if variant.engine == "planish" else np.inf
    if not error < (int8_limit if variant.is_int8 else _MAX_FLOAT_ERROR):
        raise BenchError(f"{variant} is off by {error:.1e} on {network.name}, so its time would mean nothing.")
    return Entrant(variant, run, error)


def _wait_for_idle_threads() -> None:
    """An engine's threads spin for a while after a run, which would slow the next engine."""
    pause, deadline = 0.02, time.monotonic() + 10
    while time.monotonic() < deadline:
        before = time.process_time()
        time.sleep(pause)
        if time.process_time() - before < 0.05 * pause:
            return
    raise BenchError("some engine's threads are still busy ten seconds after its run, and would slow the others.")


def _is_hopeless(entrant: Entrant, entrants: list[Entrant]) -> bool:
    """Whether it is a peer that another beats by far, at no more error. Timing it again would change no ratio."""
    peers = [each for each in entrants if each.variant.engine != "planish"]
    return entrant in peers and any(
        other.variant.is_int8 == entrant.variant.is_int8
        and (other.error <= entrant.error or not other.variant.is_int8)
        and _HOPELESS * min(other.seconds) < min(entrant.seconds)
        for other in peers
    )
