"""quantize writes what was asked for, and reports what the file does."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors import safe_open
from tiny_models import divergences, edit_weights, random_ids, reference_logits, reference_model, save_tiny_model

QUICK = "--effort", "quick"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.planish"


def weight_types(planish, file):
    return {weight["name"]: weight["type"] for weight in planish.json("inspect", file)["weights"]}


def write_numbers(path, start, count=1500):
    path.write_text(" ".join(f"{number} squared is {number**2}." for number in range(start, start + count)))
    return path


def test_the_card_describes_the_written_file(planish, tiny_model, tmp_path):
    data = write_numbers(tmp_path / "data.txt", 0, 60)
    report = planish.json("quantize", tiny_model, "--data", data, *QUICK, cwd=tmp_path)
    file = tmp_path / "tiny.planish"
    assert (report["output"], report["bytes"]) == (file.name, file.stat().st_size)
    assert report["source_bytes"] == (tiny_model / "model.safetensors").stat().st_size

    scores = planish.json("eval", file, "--reference", tiny_model, "--data", data)["results"][0]
    stored = planish.json("inspect", file)["measurements"]
    for field in "kl", "top1_agreement", "count":
        assert report[field] == scores[field] == stored[field]
    assert report["sample"] == planish.json("run", file, "-p", report["prompt"], "-n", 16, "--temperature", 0)["text"]

    card = planish("quantize", tiny_model, "--method", "rtn", cwd=tmp_path).stdout
    for part in "Size", "KL divergence", "Top-1 agreement", "tokens/s", "Verdict", "model-written", "After":
        assert part in card


@pytest.mark.parametrize("family", ["gpt2", "llama", "qwen3"])
def test_each_further_bit_lowers_the_error_at_any_width(planish, tmp_path, out, family):
    sizes = {"n_embd": 72, "n_inner": 301} if family == "gpt2" else {"hidden_size": 72, "intermediate_size": 301}
    folder = save_tiny_model(tmp_path / "model", family, tie_word_embeddings=family != "llama", **sizes)
    ids = random_ids(2, 100)
    expected = reference_logits(reference_model(folder), ids)
    errors = []
    for weights in "int4", "int5", "int6", "int8", "bf16", "f16", "f32":
        planish("quantize", folder, "--weights", weights, "--method", "rtn", "--activations", "float", "-o", out)
        assert set(weight_types(planish, out).values()) == {weights}
        errors.append(divergences(expected, planish.logits(out, ids)).mean())
    assert all(finer < coarser / 2 for coarser, finer in zip(errors, errors[1:], strict=False)), errors
    assert errors[0] < 0.1 and errors[-1] < 1e-9


def test_gptq_beats_plain_rounding(planish, tiny_model, out):
    def kl(method):
        return planish.json("quantize", tiny_model, "--weights", "int4", "--method", method, *QUICK, "-o", out)["kl"]

    assert kl("gptq") < 0.8 * kl("rtn")


def test_a_budget_is_kept_and_used(planish, tiny_model, tiny_file, out):
    smallest = tiny_file.stat().st_size
    errors = []
    for extra in 3_000, 15_000, 40_000:
        report = planish.json("quantize", tiny_model, "--size", smallest + extra, *QUICK, "-o", out)
        assert smallest + extra - 3_000 < out.stat().st_size <= smallest + extra
        errors.append(report["kl"])
    assert errors == sorted(errors, reverse=True)
    assert 6.7 < planish.json("quantize", tiny_model, "--bits", 7, *QUICK, "-o", out)["bits_per_weight"] <= 7


def test_a_missed_budget_names_one_that_works(planish, tiny_model, out):
    message = planish.error("quantize", tiny_model, "--size", "1KB", *QUICK, "-o", out, status=3)
    assert not out.exists()
    size = int(message.split("the smallest file is ")[1].split()[0])
    assert planish.json("quantize", tiny_model, "--size", size, *QUICK, "-o", out)["bytes"] <= size


def test_a_dry_run_foretells_the_size(planish, tiny_model, tiny_file, out):
    estimate = planish.json("quantize", tiny_model, "--dry-run", "-o", out)
    assert estimate["bytes"] == pytest.approx(tiny_file.stat().st_size, rel=0.05)
    assert not out.exists()


def test_a_tied_table_is_stored_once(planish, tmp_path, out):
    folder = save_tiny_model(tmp_path / "model", "llama", tie_word_embeddings=True)
    parameters = reference_model(folder).num_parameters()
    edit_weights(folder, lambda tensors: tensors | {"lm_head.weight": tensors["model.embed_tokens.weight"].clone()})
    planish("quantize", folder, "--method", "rtn", "-o", out)
    assert "lm_head.weight" not in weight_types(planish, out)
    assert planish.json("inspect", out)["parameters"] == parameters


def test_excluded_weights_stay(planish, tiny_model, out):
    planish("quantize", tiny_model, "--method", "rtn", "--exclude", "layers.*.k_proj", "--exclude", "head", "-o", out)
    for name, kind in weight_types(planish, out).items():
        assert (kind == "f32") == ("k_proj" in name or "head" in name)
    assert "fits no weight" in planish.error("quantize", tiny_model, "--exclude", "typo", "-o", out, status=2)


def test_the_file_is_safetensors_and_stands_alone(planish, editable_model, out):
    planish("quantize", editable_model, "--method", "rtn", "-o", out)
    prompt = planish.json("tokenize", editable_model, "--chat", "-p", "Hi")["ids"]
    shutil.rmtree(editable_model)
    with safe_open(out, "pt") as file:
        assert file.metadata()["planish.format"] == "1"
        assert json.loads(file.metadata()["planish.measurements"])["kl"] > 0
        assert file.get_tensor("lm_head.weight").shape[0] == 257
    assert planish.json("run", out, "-p", "Hi", "-n", 1)["prompt_ids"] == prompt
    assert str(out.parent).encode() not in out.read_bytes()


def test_the_same_command_writes_the_same_file(planish, tiny_model, tiny_file, out):
    planish("quantize", tiny_model, *QUICK, "--threads", 3, "-o", out)
    assert out.read_bytes() == tiny_file.read_bytes()


def test_rounding_again_must_be_asked_for(planish, tiny_file, out):
    assert "--requantize" in planish.error("quantize", tiny_file, "-o", out)
    report = planish.json("quantize", tiny_file, "--requantize", "--weights", "f32", "-o", out)
    assert report["kl"] < 1e-3 and "already quantized" in report["verdict"]


def test_a_faulty_chat_template_does_not_lose_the_file(planish, editable_model, out):
    (editable_model / "chat_template.jinja").write_text("{% if %}")
    assert "no sample of text" in planish("quantize", editable_model, "--method", "rtn", "-o", out).stderr
    assert len(planish.greedy(out, "Hi", 2, "--ignore-eos")["ids"]) == 2


def test_values_too_large_for_an_f16_cache(planish, editable_model, out):
    def stretch(tensors):
        tensors["model.layers.0.self_attn.v_proj.weight"] *= 1e6
        tensors["model.layers.0.self_attn.o_proj.weight"] /= 1e6

    edit_weights(editable_model, stretch)
    assert "--activations float" in planish.error("quantize", editable_model, *QUICK, "-o", out)
    assert planish.json("quantize", editable_model, "--activations", "float", *QUICK, "-o", out)["kl"] < 0.1


def test_documents_are_parted_by_the_configs_token_if_the_tokenizer_names_none(planish, editable_model, tmp_path):
    (editable_model / "tokenizer_config.json").write_text("{}")
    (tmp_path / "piped").write_text('{"text": "ab"}\n{"text": "cd"}\n')
    assert planish.json("eval", editable_model, "--data", tmp_path / "piped")["context"] == 5


def test_a_model_without_a_tokenizer(planish, editable_model, out):
    (editable_model / "tokenizer.json").unlink()
    assert "--method rtn" in planish.error("quantize", editable_model, "-o", out)
    report = planish.json("quantize", editable_model, "--method", "rtn", "--bits", 7, "-o", out)
    assert report["kl"] is None and "not measured" in report["verdict"]
    ids = random_ids(1, 50)
    assert divergences(planish.logits(editable_model, ids), planish.logits(out, ids)).mean() < 0.01


def test_dead_channels_and_zero_weights(planish, editable_model, out):
    def deaden(tensors):
        tensors["model.layers.0.input_layernorm.weight"][:40] = 0
        tensors["model.layers.0.mlp.up_proj.weight"][:] = 0
        tensors["model.layers.1.self_attn.o_proj.weight"][:] *= 1e-35
        tensors["lm_head.weight"][:5] = 0

    edit_weights(editable_model, deaden)
    assert planish.json("quantize", editable_model, "--bits", 7, *QUICK, "-o", out)["kl"] < 0.01


def test_a_few_huge_channels_survive_int8(planish, editable_model, tiny_model, out):
    def stretch(tensors):
        tensors["model.norm.weight"][[3, 40]] *= 2000
        tensors["lm_head.weight"][:, [3, 40]] /= 2000
        tensors["model.layers.0.mlp.up_proj.weight"][7] *= 2e5
        tensors["model.layers.0.mlp.down_proj.weight"][:, 7] /= 2e5

    edit_weights(editable_model, stretch)
    usual, stretched = (
        planish.json("quantize", model, "--weights", "int4", *QUICK, "-o", out)["kl"]
        for model in (tiny_model, editable_model)
    )
    assert stretched < 1.5 * usual


def test_weights_that_are_not_finite_are_named(planish, editable_model, out):
    name = "model.layers.1.mlp.up_proj.weight"
    edit_weights(editable_model, lambda tensors: tensors[name][2].fill_(1e6))
    assert f"{name} holds 1000000" in planish.error("quantize", editable_model, "--weights", "f16", "-o", out)
    edit_weights(editable_model, lambda tensors: tensors[name][2].fill_(torch.nan))
    assert f"{name} holds NaN" in planish.error("quantize", editable_model, "-o", out)
    assert "NaN" in planish.error("run", editable_model, "-p", "Hi")


def test_scant_calibration_text_gives_a_warning_and_a_usable_model(planish, tiny_model, tmp_path, out):
    (tmp_path / "calib.txt").write_text("aaaaaaaa")
    result = planish("quantize", tiny_model, "--calib", tmp_path / "calib.txt", *QUICK, "-o", out, "--json")
    assert "only 8 tokens" in result.stderr
    assert json.loads(result.stdout)["kl"] < 0.2


def test_judging_on_the_calibration_text_is_refused(planish, tiny_model, tmp_path, out):
    calib = write_numbers(tmp_path / "calib.txt", 0)
    for data in calib, write_numbers(tmp_path / "shifted.txt", 7):
        assert "share text" in planish.error("quantize", tiny_model, "--calib", calib, "--data", data, "-o", out)
    planish("quantize", tiny_model, "--calib", calib, *QUICK, "-o", out)
    assert "was calibrated on" in planish("eval", out, "--data", calib, "--limit", 1).stderr
    assert "was calibrated on" not in planish("eval", out, "--limit", 1).stderr


def test_a_few_tokens_earn_no_verdict(planish, tiny_model, tmp_path, out):
    (tmp_path / "data.txt").write_text("Hi")
    assert "too few" in planish.error("quantize", tiny_model, "--data", tmp_path / "data.txt", "-o", out)


def test_calibration_files_as_editors_save_them(planish, tiny_model, tmp_path):
    lines = [json.dumps({"text": f"{n} apples\n" * 40}) for n in range(9)]
    lines.append(json.dumps({"messages": [{"role": "user", "content": "Hello"}]}))
    saved = "\ufeff" + "\r\n\r\n".join(lines).replace('"text"', '"Text"') + "\r\n"
    saved = saved.replace('"Hello"', '[{"type": "text", "text": "Hel"}, {"type": "text", "text": "lo"}]')
    results = []
    for name, text in ("clean.jsonl", "\n".join(lines)), ("SAVED.JSONL", saved):
        (tmp_path / name).write_bytes(text.encode())
        planish("quantize", tiny_model, "--calib", tmp_path / name, *QUICK, "-o", tmp_path / "out.planish")
        results.append(planish.logits(tmp_path / "out.planish", random_ids(1, 9)))
    assert np.array_equal(*results)


def test_real_model_with_plain_rounding(planish, hub_model, out):
    hub_model("distilbert/distilgpt2")
    report = planish.json("quantize", "distilbert/distilgpt2", "--method", "rtn", "-o", out)
    assert 4.7 < report["bits_per_weight"] <= 4.75
    assert report["kl"] < 0.2


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "max_kl"), [("openai-community/gpt2", 0.05), ("HuggingFaceTB/SmolLM2-135M-Instruct", 0.1)]
)
def test_real_model_by_default(planish, hub_model, out, name, max_kl):
    hub_model(name)
    report = planish.json("quantize", name, "-o", out)
    assert 4.7 < report["bits_per_weight"] <= 4.75
    assert report["kl"] < max_kl
