"""Bad input and mishaps give a clear error, and leave nothing half-written."""

import json
import os
import random
import resource
import signal
import subprocess
import time

import numpy as np
import pytest
from tiny_models import CONTEXT, edit_json, edit_weights, random_ids, save_tiny_model

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n".encode()


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(lambda data: data[:-100], "cut short"), (lambda data: LFS_POINTER, "LFS"), (lambda data: b"", "0 bytes")],
)
def test_a_spoiled_weights_file(planish, editable_model, tiny_file, tmp_path, spoil, cause):
    weights = editable_model / "model.safetensors"
    weights.write_bytes(spoil(weights.read_bytes()))
    (tmp_path / "spoiled.planish").write_bytes(spoil(tiny_file.read_bytes()))
    for model, name in (editable_model, weights.name), (tmp_path / "spoiled.planish", "spoiled.planish"):
        message = planish.error("run", model, "-p", "Hi")
        assert name in message and cause in message


def test_a_flipped_bit_never_changes_the_result_unnoticed(planish, tiny_file, tmp_path):
    whole = tiny_file.read_bytes()
    expected = planish.greedy(tiny_file, "Hi", 8)["ids"]
    header = 8 + int.from_bytes(whole[:8], "little")
    rng = random.Random(1)
    for place in rng.sample(range(header), 150) + rng.sample(range(header, len(whole)), 50):
        data = bytearray(whole)
        data[place] ^= 1 << rng.randrange(8)
        (tmp_path / "bad.planish").write_bytes(data)
        result = planish("run", tmp_path / "bad.planish", "-p", "Hi", "-n", 1, check=False, errors="replace")
        if result.returncode == 0:
            assert place < header and planish.greedy(tmp_path / "bad.planish", "Hi", 8)["ids"] == expected
        else:
            assert result.returncode == 1 and "bad.planish" in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"model_type": "mamba"}, '"mamba" model, as its config.json says, and only bert, distilbert'),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"architectures": ["LlamaBidirectionalModel"]}, "LlamaBidirectionalModel"),
        ({"rope_parameters": {"rope_theta": 1e6}, "rope_scaling": {"type": "linear", "factor": 2}}, "would hide"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "its own code"),
        ({"rope_parameters": {"rope_type": "proportional"}}, "proportional"),
        ({"rope_parameters": {"rope_type": "longrope"}}, "long_factor"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "by layer type"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"hidden_act": "xielu"}, "xielu"),
        ({"hidden_size": "64"}, "hidden_size"),
        ({"num_hidden_layers": 10**9}, "the limit is"),
        ({"num_key_value_heads": 3}, "must divide"),
    ],
)
def test_a_config_is_refused_by_name_before_the_weights_are_needed(planish, editable_model, changes, named):
    edit_json(editable_model / "config.json", **changes)
    (editable_model / "model.safetensors").unlink()
    message = planish.error("inspect", editable_model, env={"PLANISH_PYTHON": "", "PATH": ""})
    assert "config.json" in message and named in message


def test_tensors_that_do_not_fit_the_config(planish, editable_model):
    edit_weights(editable_model, lambda tensors: tensors | {"extra.weight": tensors["lm_head.weight"].clone()})
    assert "no use for these tensors: extra.weight" in planish("inspect", editable_model).stderr
    edit_json(editable_model / "config.json", num_hidden_layers=1)
    assert "gives no use: model.layers.1." in planish.error("inspect", editable_model)
    edit_json(editable_model / "config.json", num_hidden_layers=3)
    assert "lacks tensors that config.json implies: layers.2." in planish.error("inspect", editable_model)
    edit_json(editable_model / "config.json", intermediate_size=99)
    assert "[104, 64] but config.json implies [99, 64]" in planish.error("inspect", editable_model)


def test_a_tokenizer_that_cannot_be_used_stops_only_text(planish, editable_model):
    edit_json(editable_model / "tokenizer.json", model={"type": "Abacus"})
    assert not planish.json("inspect", editable_model)["has_chat_template"]
    for command in ["run", "-p", "Hi"], ["chat"]:
        assert "Abacus" in planish.error(*command, editable_model)


def test_an_empty_tokenizer_config_does_not_pass_for_none(planish, editable_model):
    (editable_model / "tokenizer_config.json").write_text("")
    assert "tokenizer_config.json is empty" in planish.error("run", editable_model, "-p", "Hi")


def test_a_wrong_name(planish, tmp_path):
    assert "missing.planish" in planish.error("run", tmp_path / "missing.planish", "-p", "Hi")
    assert "no config.json" in planish.error("quantize", tmp_path)


def test_a_prompt_that_is_too_long(planish, tiny_file):
    message = planish.error("run", tiny_file, "--raw", "-p", "a" * 1000)
    assert f"has 1000 tokens and the context holds {CONTEXT}" in message
    assert "context holds 5" in planish.error("run", tiny_file, "--raw", "-p", "abcdef", "--context", 5)


@pytest.mark.parametrize(
    ("ids", "cause"),
    [
        (random_ids(1, CONTEXT + 1), "too long"),
        (np.array([[1, -1]]), "outside the model's vocabulary"),
        (np.array([1, 2]), "i64[2] but the model takes i64[batch, length]"),
        (np.array([[1.5]]), "f64[1, 1] but the model takes"),
    ],
)
def test_tensors_that_the_model_cannot_take(planish, tiny_file, tmp_path, ids, cause):
    np.save(tmp_path / "ids.npy", ids)
    assert cause in planish.error("run", tiny_file, "--input", f"input_ids={tmp_path}/ids.npy", "-o", tmp_path / "o")
    assert not (tmp_path / "o").exists()


def test_a_cache_that_cannot_fit_in_memory(planish, tmp_path):
    save_tiny_model(tmp_path, "llama", max_position_embeddings=2**30)
    message = planish.error("bench", tmp_path, "--depth", 10**9, "--batch-sizes", 1000)
    assert "for the KV cache" in message and "for weights" in message
    assert len(planish.greedy(tmp_path, "Hi", 2, "--ignore-eos")["ids"]) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ["quantize", "--weights", "int9"],
        ["quantize", "--bits", "5", "--size", "1MB"],
        ["quantize", "--size", "big"],
        ["quantize", "--size", "0"],
        ["quantize", "--weights", "f16", "--activations", "int8"],
        ["quantize", "-o", "out.safetensors"],
        ["run"],
        ["run", "--input", "input_ids=ids.npy", "-o", "same", "--profile", "./same"],
        ["run", "-p", "Hi", "--template-variables", '{"messages": []}'],
        ["run", "-p", "Hi", "--temperature", "-1"],
        ["run", "-p", "Hi", "--backend", "abacus"],
        ["run", "-p", "Hi", "--top", "40"],
        ["run", "--input", "input_ids=ids.npy", "--ignore-eos"],
        ["run", "--input", "input_ids=ids.npy", "--temperature", "1"],
        ["run", "--input", "input_ids=ids.npy", "--system", "Be brief."],
        ["inspect", "--ir", "graph", "--weights"],
        ["eval", "--skip", "999"],
        ["bench", "--iters", "0"],
        ["polish"],
    ],
    ids=" ".join,
)
def test_wrong_usage(planish, tiny_model, tmp_path, arguments):
    planish.error(arguments[0], tiny_model, *arguments[1:], status=2, cwd=tmp_path)
    assert not os.listdir(tmp_path)


def test_an_output_never_replaces_an_input(planish, editable_model, tmp_path):
    before = {path: path.read_bytes() for path in editable_model.iterdir()}
    for name in "model.safetensors", "config.json", "tokenizer.json":
        output = editable_model / name
        (tmp_path / f"{name}.planish").symlink_to(output)
        assert "one of the inputs" in planish.error("quantize", editable_model, "-o", tmp_path / f"{name}.planish")
        assert "one of the inputs" in planish.error("run", editable_model, "-p", "Hi", "--profile", output)
        assert "one of the inputs" in planish.error("bench", editable_model, "-o", output)
    assert {path: path.read_bytes() for path in editable_model.iterdir()} == before


def test_a_full_disk_keeps_the_old_output(planish, tiny_model, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    out = tmp_path / "out.planish"
    out.write_text("old")
    message = planish.error("quantize", tiny_model, "--method", "rtn", "-o", out, preexec_fn=limit_file_size)
    assert "out.planish" in message and "Free some space" in message
    assert (os.listdir(tmp_path), out.read_text()) == ([out.name], "old")


def test_a_lack_of_room_is_found_before_the_work(planish, tmp_path):
    rows = 2**30
    weights = save_tiny_model(tmp_path / "model", "gpt2", n_embd=256, n_layer=1) / "model.safetensors"
    edit_json(weights.parent / "config.json", vocab_size=rows)
    data = weights.read_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    table = header["transformer.wte.weight"]  # the last in the file
    table["shape"][0], table["data_offsets"][1] = rows, table["data_offsets"][0] + rows * 256 * 4
    text = json.dumps(header).encode()
    weights.write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(weights, 8 + len(text) + table["data_offsets"][1])  # a hole of 1 TB
    result = planish("quantize", weights.parent, "-o", tmp_path / "out.planish", check=False)
    weights.unlink()
    assert result.returncode == 1 and "GB" in result.stderr and "Quantizing" not in result.stderr, result.stderr
    assert os.listdir(tmp_path) == ["model"]


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_a_stopped_quantize_leaves_nothing(planish, tmp_path, stop, status):
    model = save_tiny_model(tmp_path / "model", "llama", num_hidden_layers=30)
    command = [planish.binary, "quantize", model, "--effort", "thorough", "-o", tmp_path / "out.planish"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "Quantizing" in process.stderr.readline()
        process.send_signal(stop)
        assert stop == signal.SIGKILL or "interrupted" in process.stderr.read()
    assert process.returncode == status
    assert os.listdir(tmp_path) == ["model"]
    planish("quantize", model, "--method", "rtn", "-o", tmp_path / "out.planish")


def test_ctrl_c_ends_a_wait_for_input(planish, tiny_file, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    command = [planish.binary, "run", tiny_file, "-f", tmp_path / "pipe"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process, (tmp_path / "pipe").open("w"):
        deadline = time.monotonic() + 60
        while process.poll() is None and time.monotonic() < deadline:
            process.send_signal(signal.SIGINT)
            time.sleep(0.1)
        assert process.poll() == 130


def test_two_runs_to_one_output(planish, tiny_model, tiny_file, tmp_path):
    command = [planish.binary, "quantize", tiny_model, "--effort", "quick", "-o", tmp_path / "out.planish"]
    processes = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert os.listdir(tmp_path) == ["out.planish"]
    assert (tmp_path / "out.planish").read_bytes() == tiny_file.read_bytes()
