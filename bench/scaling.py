"""Checks that ten times the layers or nodes cost about ten times the CPU time to load, compile and run once.

The models are so narrow that their weights count for little. The cost of a model of one layer is taken off both
sizes, so that starting the process does not flatter the ratio. A larger graph also misses the caches more often;
`--instructions` counts under Valgrind instead, which shows the growth of the work alone.
"""

import argparse
import json
import re
import resource
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper
from safetensors.numpy import save_file

from common import markdown_table, require_program, run, run_main, say

WIDTH = 32
Writer = Callable[[Path, int], list[object]]
"""Writes a model of some size into a folder, and gives the arguments of `planish run` for it."""


def write_llama(folder: Path, layers: int) -> list[object]:
    random = np.random.default_rng(1)
    matrices = ["model.embed_tokens", "lm_head"]
    norms = ["model.norm"]
    for layer in range(layers):
        matrices += [f"model.layers.{layer}.self_attn.{name}_proj" for name in "qkvo"]
        matrices += [f"model.layers.{layer}.mlp.{name}_proj" for name in ("gate", "up", "down")]
        norms += [f"model.layers.{layer}.{name}_layernorm" for name in ("input", "post_attention")]
    weights = {name: random.normal(0, 0.02, (WIDTH, WIDTH)) for name in matrices} | dict.fromkeys(norms, np.ones(WIDTH))
    save_file({f"{name}.weight": x.astype(np.float32) for name, x in weights.items()}, folder / "model.safetensors")
    config = {"model_type": "llama", "num_hidden_layers": layers, "num_attention_heads": 2}
    config |= dict.fromkeys(["hidden_size", "intermediate_size", "vocab_size", "max_position_embeddings"], WIDTH)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = {"model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "c": 2}, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return [folder, "-p", "a", "-n", 1]


def write_quantized(planish: str, folder: Path, layers: int) -> list[object]:
    write_llama(folder, layers)
    (folder / "tokenizer.json").unlink()  # without it, quantize measures nothing
    run(planish, "quantize", folder, "--method", "rtn", "--weights", "int4", "-o", folder / "model.planish")
    np.save(folder / "ids.npy", np.zeros((1, 1), np.int64))
    return [folder / "model.planish", "--input", f"input_ids={folder}/ids.npy"]


class Chain:
    """An ONNX graph in which each node reads the one before."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, onnx.TensorProto] = {}
        self.outputs: list[str] = []
        self.random = np.random.default_rng(1)

    def add(self, operator: str, *inputs: str) -> str:
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name]))
        return name

    def constant(self, values: np.ndarray, name: str = "") -> str:
        name = name or f"c{len(self.constants)}"
        self.constants.setdefault(name, numpy_helper.from_array(values, name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.normal(0, 0.02, shape).astype(np.float32))


def dense_block(chain: Chain, x: str) -> str:
    y = chain.add("Add", chain.add("MatMul", x, chain.weight(8, 8)), chain.weight(8))
    return chain.add("Tanh", chain.add("Add", x, chain.add("Relu", y)))


def shared_constant_block(chain: Chain, x: str) -> str:
    return chain.add("Tanh", chain.add("Mul", x, chain.constant(np.array(0.5, np.float32), "half")))


def view_block(chain: Chain, x: str) -> str:
    axes = chain.constant(np.array([0]), "axes")
    return chain.add("Squeeze", chain.add("Unsqueeze", x, axes), axes)


def computed_shape_block(chain: Chain, x: str) -> str:
    flat = chain.add("Reshape", x, chain.constant(np.array([-1])))
    return chain.add("Reshape", chain.add("Tanh", flat), chain.add("Shape", x))


def data_dependent_block(chain: Chain, x: str) -> str:
    places = chain.add("Transpose", chain.add("NonZero", x))
    return chain.add("Add", x, chain.add("ReduceMean", chain.add("GatherND", x, places)))


def output_block(chain: Chain, x: str) -> str:
    chain.outputs.append(x)
    return dense_block(chain, x)


def write_chain(block: Callable[[Chain, str], str], folder: Path, nodes: int) -> list[object]:
    chain = Chain()
    x = chain.add("Tanh", "x")
    while len(chain.nodes) < nodes:
        x = block(chain, x)
    ports = [helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["batch", 8]) for n in ["x", x, *chain.outputs]]
    graph = helper.make_graph(chain.nodes, "chain", ports[:1], ports[1:], list(chain.constants.values()))
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "model.onnx")
    np.save(folder / "x.npy", np.ones((1, 8), np.float32))
    return [folder / "model.onnx", "--input", f"x={folder}/x.npy"]


def cpu_seconds(*command: object) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run(*command)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def billions_of_instructions(*command: object) -> float:
    log = run("valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=/dev/null", *command).stderr
    return int(re.findall(r"I\s+refs:\s+([\d,]+)", log)[-1].replace(",", "")) / 1e9


def measure(planish: str, cost: Callable[..., float], write: Writer, largest: int, rounds: int) -> tuple[float, float]:
    """The least costs of interleaved runs, at a tenth of the size and at the whole."""
    with tempfile.TemporaryDirectory() as scratch:
        models = [write(Path(tempfile.mkdtemp(dir=scratch)), size) for size in (1, largest // 10, largest)]
        costs = [[cost(planish, "run", *model, "--threads", 1) for model in models] for _ in range(rounds)]
    start, small, large = np.min(costs, axis=0)
    return small - start, large - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--planish", default="planish", help="the command")
    parser.add_argument("--layers", type=int, default=1000, help="of the larger Llama")
    parser.add_argument("--nodes", type=int, default=50_000, help="of the larger ONNX graphs")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="measure the models whose names hold this text")
    parser.add_argument("--instructions", action="store_true", help="count instructions; needs valgrind")
    options = parser.parse_args()
    require_program(options.planish)
    cost, unit, rounds = (
        (billions_of_instructions, "Instructions (10⁹)", 1)
        if options.instructions
        else (cpu_seconds, "CPU seconds", options.rounds)
    )

    cases: dict[str, tuple[Writer, int]] = {
        "Llama checkpoint": (write_llama, options.layers),
        "Llama .planish": (partial(write_quantized, options.planish), options.layers),
    }
    for name, block in {
        "dense layers": dense_block,
        "one shared constant": shared_constant_block,
        "views": view_block,
        "computed shapes": computed_shape_block,
        "data-dependent shapes": data_dependent_block,
        "an output for each layer": output_block,
    }.items():
        cases[f"ONNX, {name}"] = partial(write_chain, block), options.nodes
    rows = []
    for name, (write, size) in cases.items():
        if options.only in name:
            say(f"measuring {name}")
            small, large = measure(options.planish, cost, write, size, rounds)
            rows.append([name, f"{size:,}", f"{small:.3f}", f"{large:.3f}", f"{large / small:.1f}"])
    print(markdown_table(["Model", "Layers or nodes", f"{unit} at a tenth", unit, "Ratio"], rows))


if __name__ == "__main__":
    run_main(main)
