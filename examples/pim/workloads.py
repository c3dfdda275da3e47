"""Runs a PyTorch model with seeded random weights on the CPU and on simulated processing-in-memory hardware.

python examples/pim/workloads.py rnnt
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from attention import switch_transformer, transformer
from costs import print_costs
from numpy.typing import NDArray
from recurrent import Gnmt, Hwr, Rnnt

import planish

WORKLOADS: dict[str, tuple[Callable[[], torch.nn.Module], Callable[[], torch.Tensor]]] = {
    "rnnt": (Rnnt, lambda: torch.randn(341, 1, 240)),
    "gnmt": (Gnmt, lambda: torch.randint(4, 32000, (1, 12))),
    "hwr": (Hwr, lambda: torch.randn(1, 1, 1024, 128)),
    "transformer": (transformer, lambda: torch.randint(4, 32000, (1, 11))),
    "switch": (switch_transformer, lambda: torch.randint(4, 32000, (2, 13))),
}


@torch.no_grad()
def build(name: str) -> tuple[torch.nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    make_model, make_input = WORKLOADS[name]
    model = make_model().eval()
    # With PyTorch's own small weights, the input would fade within a few layers and the results would prove little.
    for key, weight in model.named_parameters():
        if weight.dim() > 1 and "embedding" not in key:
            gain = 3 if "weight_ih" in key else 0.3 if key.endswith(("out.weight", "mlp.2.weight")) else 1
            weight.normal_(0, gain / weight[0].numel() ** 0.5)
    if isinstance(model, Rnnt):
        model.joint[2].bias[model.blank] = 0.2  # most frames of speech add no symbol
    return model, make_input()


def compare(expected: tuple[torch.Tensor, ...], outputs: dict[str, NDArray[np.generic]]) -> tuple[int, float]:
    """How many steps chose PyTorch's tokens, and the scores' largest error, in standard deviations of the scores.

    After a near tie that went the other way the two decode different texts, so that step is the last one compared.
    """
    (tokens, scores), (our_tokens, our_scores) = (x.numpy() for x in expected), outputs.values()
    steps = min(len(tokens), len(our_tokens))
    same = next((step for step in range(steps) if (tokens[step] != our_tokens[step]).any()), steps)
    compared = min(same + 1, steps)
    return same, float(np.abs(scores[:compared] - our_scores[:compared]).max() / scores.std())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    parser.add_argument("--offload", default="auto", choices=["auto", "all", "unsplit"])
    parser.add_argument("--save", type=Path, help="keep the converted model in this .planish file")
    arguments = parser.parse_args()

    model, x = build(arguments.name)
    with torch.no_grad():
        expected = model(x)
    with tempfile.TemporaryDirectory() as folder:
        file = arguments.save or Path(folder) / "model.planish"
        planish.compile(model, x).save(file)
        del model
        for backend, options in {"cpu": {}, "pim": {"offload": arguments.offload}}.items():
            start = time.perf_counter()
            loaded = planish.load(file, backend=backend, **options)
            same, error = compare(expected, loaded.run(x))
            seconds = time.perf_counter() - start
            print(
                f"{backend}: {same} of {len(expected[0])} steps as in PyTorch, error {error:.1e}, {seconds:.1f} s here"
            )
    print_costs(loaded)


if __name__ == "__main__":
    main()
