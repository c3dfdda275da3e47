"""`run` and `quantize` under mpirun."""

import re
import sys

import numpy as np
import pytest
from mpi_support import mpirun, needs_mpi, on_ranks
from test_encoder_decoders import T5_KINDS, check_answer, save_t5
from test_families import CHECKPOINTS, PROMPT
from tiny_models import random_ids, save_tiny_model

pytestmark = needs_mpi
WIDE = {
    "hidden_size": 192,
    "intermediate_size": 328,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
IDS = random_ids(2, 70)
QUICK_INT4 = ("--weights", "int4", "--effort", "quick")


@pytest.fixture(scope="module")
def ranks(planish, tmp_path_factory):
    return {count: on_ranks(planish, count, tmp_path_factory.mktemp("ranks")) for count in (2, 3, 4)}


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("wide"), "llama", **WIDE)


def check_as_alone(planish, split, model, *flags, **options):
    # No sum is cut up, so not one bit may change.
    assert np.array_equal(split.logits(model, IDS, *flags, **options), planish.logits(model, IDS, *flags, **options))
    generate = ("run", model, "-p", PROMPT, "--raw", "-n", 12, "--seed", 3, *flags)
    assert split.json(*generate, **options)["ids"] == planish.json(*generate, **options)["ids"]


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_every_family_gives_the_logits_of_one_process(planish, ranks, tmp_path, name):
    family, settings = CHECKPOINTS[name]
    check_as_alone(planish, ranks[2], save_tiny_model(tmp_path, family, **settings))


@pytest.mark.parametrize(
    "weights, suffix",
    [("int4", "planish"), ("vq2", "planish"), ("vptq", "planish"), ("Q4_0", "gguf"), ("int8", "onnx")],
)
def test_quantized_weights_are_split_too(planish, ranks, wide, tmp_path, weights, suffix):
    model = tmp_path / f"model.{suffix}"
    planish("quantize", wide, "--weights", weights, "--method", "rtn", "--effort", "quick", "-o", model)
    for count in (3, 4):  # the second has more ranks than KV heads
        check_as_alone(planish, ranks[count], model)


def test_uneven_shares_propose_the_same_tokens(planish, ranks, wide, tiny_model):
    command = ("run", wide, "-p", PROMPT, "--raw", "-n", 60, "--temperature", 0, "--ignore-eos", "--draft", tiny_model)
    assert ranks[2].json(*command)["ids"] == planish.json(*command)["ids"]


def test_two_split_models_run_side_by_side(wide):
    code = """import planish, sys
from concurrent.futures import ThreadPoolExecutor
models = [planish.load(sys.argv[1], split=True, threads=1) for _ in range(2)]
first, second = ThreadPoolExecutor(2).map(lambda model: model.generate("a", max_tokens=20, seed=1).ids, models)
assert first == second"""
    result = mpirun("-n", 2, sys.executable, "-c", code, wide)
    assert result.returncode == 0, result.stderr


def test_an_encoder_decoder(ranks, tmp_path):
    check_answer(ranks[2], tmp_path, save_t5(tmp_path, **next(iter(T5_KINDS.values()))), 70)


@pytest.mark.parametrize("cards", ["2", "1"], ids=["through NCCL", "through the host"])
def test_on_the_emulated_gpu(planish, ranks, wide, emulated_gpu, tmp_path, cards):
    env = emulated_gpu | {"PLANISH_EMULATED_CARDS": cards, "TMPDIR": str(tmp_path)}
    check_as_alone(planish, ranks[2], wide, "--backend", "cuda", env=env)


def test_a_real_model(planish, ranks, hub_model):
    check_as_alone(planish, ranks[3], hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"))


def test_python_ranks_draw_the_same_tokens_without_a_seed(wide):
    code = """import planish, sys
ids = planish.load(sys.argv[1], split=True).generate("a", max_tokens=20, temperature=5).ids
print(f"<{ids}>")"""
    result = mpirun("-n", 3, sys.executable, "-c", code, wide)
    texts = re.findall("<(.*?)>", result.stdout)
    assert len(texts) == 3 and len(set(texts)) == 1, result.stderr


def test_ranks_with_other_jobs_are_refused_unless_they_say_so(planish, wide, tiny_model):
    def run_both(first, second, *flags):
        command = ["-n", 1, planish.binary, "run", "-n", 2, "--json", *flags]
        return mpirun(*command, *first, ":", *command, *second)

    for other, cause in (
        ([tiny_model, "-p", "a"], "their model"),
        ([wide, "-p", "b"], "their prompt"),
        (["absent/", "-p", "a"], "on rank 1"),
    ):
        result = run_both([wide, "-p", "a"], other)
        assert result.returncode != 0 and cause in result.stderr and not result.stdout.count('"text"')
    assert run_both([wide, "-p", "a"], [tiny_model, "-p", "b"], "--no-split").stdout.count('"text"') == 2


def test_without_samples_ranks_write_the_file_of_one_process(planish, ranks, wide, tmp_path):
    for name, command in {"alone": planish, "shared": ranks[3]}.items():
        command("quantize", wide, *QUICK_INT4, "--method", "rtn", "-o", tmp_path / f"{name}.planish")
    assert np.array_equal(*(planish.logits(tmp_path / f"{name}.planish", IDS) for name in ("alone", "shared")))


@pytest.mark.parametrize(
    "family, settings, flags",
    [
        ("llama", WIDE, ["--weights", "int3", "--method", "gptq"]),
        ("llama", WIDE, ["--weights", "int3", "--method", "gptaq,awq"]),
        ("llama", WIDE, ["--bits", "4.5"]),
        (*CHECKPOINTS["qwen3 moe"], ["--weights", "int4"]),
    ],
)
def test_ranks_calibrate_as_well_as_one_process(planish, ranks, tmp_path, family, settings, flags):
    model = save_tiny_model(tmp_path / "model", family, **settings)
    alone, shared = (
        command.json("quantize", model, *flags, "--effort", "quick", "-o", tmp_path / "out.planish")
        for command in (planish, ranks[3])
    )
    # Hessians are summed in another order, so some codes differ.
    assert abs(shared["kl"] - alone["kl"]) < 3 * alone["kl_stderr"]
    errors = [np.mean([layer["error"] for layer in report["layers"] if layer["error"]]) for report in (alone, shared)]
    assert errors[1] == pytest.approx(errors[0], rel=0.02)


def test_ranks_go_on_from_a_work_folder(planish, ranks, wide, tmp_path):
    command = ("quantize", wide, *QUICK_INT4, "--method", "gptaq", "--work-dir", tmp_path / "work")
    first = planish.json(*command, "-o", tmp_path / "a.planish")
    assert ranks[2].json(*command, "-o", tmp_path / "b.planish")["kl"] == first["kl"]


def test_a_missed_budget_keeps_its_status(ranks, wide, tmp_path):
    result = ranks[2](
        "quantize", wide, "--max-kl", 1e-12, "--effort", "quick", "-o", tmp_path / "out.planish", check=False
    )
    assert result.returncode == 3 and not (tmp_path / "out.planish").exists()
