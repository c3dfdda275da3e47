"""The command with --backend cuda, on the emulated GPU of the C++ tests or, with PLANISH_TEST_GPU=1, on a real one."""

import json
import os
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import Planish
from test_encoder_decoders import T5_KINDS, check_answer, save_t5
from test_families import CHECKPOINTS, MAX_KL, PROMPT, check_greedy_tokens
from test_networks import cnn, normal, outputs_of, relative_error, samples  # noqa: F401
from test_onnx_nodes import outcome, run_node_tests
from tiny_encoders import save_encoder
from tiny_models import divergences, random_ids, reference_logits, reference_model, save_tiny_model

IS_EMULATED = not os.environ.get("PLANISH_TEST_GPU")


@pytest.fixture(scope="module")
def cuda(planish, tmp_path_factory):
    emulation = Path(planish.binary).parent / "tests/emulated"
    if IS_EMULATED and not (emulation / "libplanish_cuda.so").exists():
        pytest.skip("build with -DPLANISH_TEST_CUDA=ON")
    folder = tmp_path_factory.mktemp("cuda")
    script = folder / "planish"
    setting = f"LD_LIBRARY_PATH={shlex.quote(str(emulation))}" if IS_EMULATED else ""
    script.write_text(f'#!/bin/sh\n{setting} exec {shlex.quote(planish.binary)} "$@" --backend cuda\n')
    script.chmod(0o755)
    return Planish(str(script), folder)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_every_family_agrees_with_transformers(cuda, tmp_path, name):
    family, settings = CHECKPOINTS[name]
    model = reference_model(save_tiny_model(tmp_path, family, **settings))
    ids = random_ids(2, 70)
    expected = reference_logits(model, ids)
    errors = divergences(expected, cuda.logits(tmp_path, ids))
    assert "on the cpu" not in cuda("inspect", tmp_path, "--ir", "program").stdout
    if "dtype" in settings:
        # Weights of 16 bits meet inputs in f16. transformers in that type rounds everything else as well.
        assert errors.mean() < divergences(expected, reference_logits(model.half(), ids)).mean()
    else:
        assert errors.max() < MAX_KL
        check_greedy_tokens(cuda, tmp_path, model)


@pytest.mark.parametrize("kind", T5_KINDS)
def test_t5_answers_as_in_transformers(cuda, tmp_path, kind):
    check_answer(cuda, tmp_path, save_t5(tmp_path, **T5_KINDS[kind]), 70)


def test_an_encoder_agrees_with_transformers(cuda, tmp_path):
    module = save_encoder(tmp_path, "BertForSequenceClassification")
    ids = np.random.default_rng(1).integers(2, 30, (3, 30))
    feed = {"input_ids": ids, "attention_mask": (ids % 7 > 0).astype(np.int64), "token_type_ids": ids % 2}
    expected = module(**{name: torch.as_tensor(value) for name, value in feed.items()}).logits.detach().numpy()
    assert relative_error(outputs_of(cuda, tmp_path, **feed)["logits"], expected) < 1e-5


def test_quantizing_gives_the_cpus_quality(planish, cuda, tiny_model, tmp_path):
    for seed, name in enumerate(["calib", "data"]):
        letters = np.random.default_rng(seed).choice(list("abcdefghijklmnopqrstuvwxyz  ,."), 1500)
        (tmp_path / f"{name}.txt").write_text("".join(letters))
    flags = [tiny_model, "--calib", tmp_path / "calib.txt", "--data", tmp_path / "data.txt", "--weights", "int4", "-o"]
    on_cpu = planish.json("quantize", *flags, tmp_path / "cpu.planish")
    on_gpu = cuda.json("quantize", *flags, tmp_path / "gpu.planish")
    assert on_gpu["backend"] == "cuda"
    assert on_gpu["kl"] == pytest.approx(on_cpu["kl"], rel=0.1)
    ids = random_ids(1, 100)
    between = divergences(*(each.logits(tmp_path / "gpu.planish", ids) for each in (planish, cuda)))
    assert between.mean() < 0.05 * on_cpu["kl"]


def test_a_network_in_float_and_in_int8(planish, cuda, cnn, samples, tmp_path):  # noqa: F811
    x = normal(2, 3, 21, 18)
    expected = outputs_of(planish, cnn, x=x)["logits"]
    assert relative_error(outputs_of(cuda, cnn, x=x)["logits"], expected) < 1e-5
    cuda("quantize", cnn, "--calib", samples, "-o", tmp_path / "int8.planish")
    on_cpu, on_gpu = (outputs_of(each, tmp_path / "int8.planish", x=x)["logits"] for each in (planish, cuda))
    assert relative_error(on_gpu, on_cpu) < relative_error(on_cpu, expected) < 0.02


def test_compressing_gives_the_cpus_quality(planish, cuda, cnn, samples, tmp_path):  # noqa: F811
    flags = [cnn, "--macs", 0.7, "--calib", samples, "-o", tmp_path / "small.planish"]
    on_cpu, on_gpu = (each.json("compress", *flags) for each in (planish, cuda))
    assert on_gpu["backend"] == "cuda"
    assert on_gpu["relative_error"] == pytest.approx(on_cpu["relative_error"], rel=0.1)


def test_layers_beyond_the_memory_run_on_the_cpu_and_say_so(planish, cuda, tiny_model, tmp_path):
    flags = ["run", tiny_model, "-p", PROMPT, "--raw", "-n", 20, "--temperature", 0, "--json"]
    result = cuda(*flags, "--device-memory", "400KB", "--profile", tmp_path / "profile.json")
    assert "of weights fit in --device-memory; the later layers run on the cpu" in result.stderr
    assert json.loads(result.stdout)["ids"] == json.loads(planish(*flags).stdout)["ids"]
    names = [operator["name"] for operator in json.loads((tmp_path / "profile.json").read_text())["operators"]]
    assert {name.endswith("on the cpu") for name in names if name.startswith("Linear")} == {False, True}


def test_a_seed_repeats_a_text_that_is_drawn_on_the_card(cuda, tiny_file):
    def text(seed):
        return cuda.json("run", tiny_file, "-p", "Once", "-n", 12, "--top-p", 0.9, "--seed", seed)["ids"]

    assert text(1) == text(1) != text(2)


def test_bench_names_the_card_and_checks_it_against_the_cpu(cuda, tiny_file):
    result = cuda.json("bench", tiny_file, "--prompt-tokens", 70, "--new-tokens", 3, "--iters", 1, "--batch-sizes", 2)
    assert result["machine"]["device"].startswith("Emulated GPU" if IS_EMULATED else ("NVIDIA", "Tesla", "Quadro"))
    assert result["results"][0]["backend"] == "cuda"
    assert 0 < result["results"][0]["output_error"] < 0.05


@pytest.mark.skipif(not IS_EMULATED, reason="only the emulation can be made to lack things")
@pytest.mark.parametrize(
    ("setting", "value", "phrases"),
    [
        ("DRIVER", "0", ["there is no NVIDIA driver", "built with CUDA 1"]),
        ("DRIVER", "11040", ["too old", "the driver supports CUDA 11.4", "built with CUDA 1"]),
        ("CARDS", "0", ["no NVIDIA GPU is visible", "CUDA_VISIBLE_DEVICES"]),
        ("CAPABILITY", "61", ["is sm_61", "needs sm_75", "the driver supports CUDA"]),
        ("LACKS_KERNELS", "1", ["is sm_90", "-DCMAKE_CUDA_ARCHITECTURES=90"]),
        ("MEMORY", "1000000", ["out of GPU memory", "--device-memory"]),
    ],
)
def test_what_the_machine_lacks_is_named(cuda, tiny_model, setting, value, phrases):
    error = cuda.error("run", tiny_model, "-p", "a", env={f"PLANISH_EMULATED_{setting}": value})
    assert all(phrase in error for phrase in phrases), error


def test_the_command_needs_no_plug_in_and_no_cuda(planish, tiny_model, tmp_path):
    for file in planish.binary, *Path(planish.binary).parent.glob("libplanish.so*"):
        shutil.copy(file, tmp_path)
    alone = Planish(str(tmp_path / "planish"), tmp_path)
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    loaded = alone("run", tiny_model, "-p", "a", "-n", 2, env=env | {"LD_DEBUG": "files"}).stderr
    assert "libplanish.so" in loaded
    assert "file=libcu" not in loaded.replace("libcurl", "")
    error = alone.error("run", tiny_model, "-p", "a", "--backend", "cuda", env=env)
    assert "-DPLANISH_WITH_CUDA=ON" in error
    assert "Add --backend cuda" in alone.error("run", tiny_model, "--device-memory", "8GB", "-p", "a", status=2)


@pytest.mark.full
def test_onnx_node_tests(cuda, tmp_path):
    results = run_node_tests(cuda.binary, tmp_path, outcome)
    assert {name: result for name, result in results.items() if result[0] in ("wrong", "failed")} == {}
    assert sum(kind == "passed" for kind, _ in results.values()) >= 0.9 * len(results)
