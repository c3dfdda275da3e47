"""Optimised runs agree with the operators' definitions and with ONNX Runtime."""

import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from random_graphs import RandomGraph

# A share of the largest magnitude, or of 1. Nine steps sum a few thousand f32 terms in all, each off by 6e-8.
GAP = 1e-4


def run_in_onnx_runtime(graph):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    results = onnxruntime.InferenceSession(graph.model.SerializeToString(), options).run(None, graph.feed)
    return {port.name: result for port, result in zip(graph.model.graph.output, results, strict=True)}


@pytest.fixture(scope="module")
def instruction_sets(planish):
    return re.search(r"Instruction sets +(.*)", planish("--version").stdout)[1].replace(" (in use)", "").split(", ")


def seeds():
    return [seed if seed < 200 else pytest.param(seed, marks=pytest.mark.full) for seed in range(2000)]


@pytest.mark.parametrize("seed", seeds())
def test_a_random_graph(planish, instruction_sets, tmp_path, seed):
    graph = RandomGraph(seed)
    onnx.save(graph.model, tmp_path / "model.onnx")
    flags = ["--threads", 1 + seed % 3]
    for name, value in graph.feed.items():
        np.save(tmp_path / name, value)
        flags += ["--input", f"{name}={name}.npy"]
    # The fastest takes every other graph.
    isa = instruction_sets[seed % 2 * (seed // 2) % len(instruction_sets)]
    planish("run", "model.onnx", *flags, "-o", "optimised.npz", cwd=tmp_path, env={"PLANISH_ISA": isa})
    subprocess.run([Path(planish.binary).parent / "tests/run_as_defined", tmp_path], check=True)

    with np.load(tmp_path / "optimised.npz") as optimised, np.load(tmp_path / "defined.npz") as defined:
        for name, theirs in run_in_onnx_runtime(graph).items():
            gap = GAP * np.abs(theirs).max(initial=1)
            assert np.isfinite(gap)
            np.testing.assert_allclose(optimised[name], theirs, 0, gap, strict=True, err_msg=f"{name}: ONNX Runtime")
            np.testing.assert_allclose(optimised[name], defined[name], 0, gap, strict=True, err_msg=name)
