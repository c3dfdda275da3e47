"""The commands that run a model: run, chat, eval, bench and inspect."""

import itertools
import json

import numpy as np
import pytest
import torch
from tiny_models import (
    CONTEXT,
    END,
    TEMPLATE,
    divergences,
    edit_json,
    reference_logits,
    reference_model,
    save_tiny_model,
)
from tokenizers import Tokenizer


def test_streamed_text_equals_the_whole(planish, tiny_model):
    arguments = "run", tiny_model, "-p", "Hi", "--raw", "-n", 200, "--seed", 1, "--ignore-eos"
    result = planish.json(*arguments)
    assert result["text"] == Tokenizer.from_file(str(tiny_model / "tokenizer.json")).decode(result["ids"])
    assert planish(*arguments, text=False).stdout.decode() == f"Hi{result['text']}\n"


def test_a_seed_repeats_on_any_number_of_threads(planish, tiny_file):
    def sample(seed, threads):
        return planish.json("run", tiny_file, "-p", "Hi", "-n", 40, "--seed", seed, "--threads", threads)["ids"]

    assert sample(1, 1) == sample(1, 3) != sample(2, 1)


def test_the_repetition_penalty_is_that_of_transformers(planish, tiny_model):
    result = planish.greedy(tiny_model, "Hello there", 40, "--repetition-penalty", 1.5)
    prompt = torch.tensor([result["prompt_ids"]])
    expected = reference_model(tiny_model).generate(prompt, max_new_tokens=40, do_sample=False, repetition_penalty=1.5)
    assert result["ids"] == expected[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_any_end_token_stops_the_text_and_is_kept_in_the_file(planish, editable_model, tmp_path, file):
    ids = planish.greedy(editable_model, "Hello", 20)["ids"]
    edit_json(editable_model / file, eos_token_id=[END, ids[5]])
    planish("quantize", editable_model, "--weights", "f32", "-o", tmp_path / "out.planish")
    for model in editable_model, tmp_path / "out.planish":
        result = planish.greedy(model, "Hello", 20)
        assert (result["ids"], result["stop_reason"]) == (ids[: ids.index(ids[5]) + 1], "end_of_text")


def test_the_tokenizers_own_end_token_stops_the_text_too(planish, editable_model, tmp_path):
    ids = planish.greedy(editable_model, "Hello", 20)["ids"]
    token = Tokenizer.from_file(str(editable_model / "tokenizer.json")).id_to_token(ids[5])
    edit_json(editable_model / "tokenizer_config.json", eos_token=token)
    for name in "m.planish", "m.gguf":
        planish("export", editable_model, "-o", tmp_path / name)
    for model in editable_model, tmp_path / "m.planish", tmp_path / "m.gguf":
        assert planish.greedy(model, "Hello", 20)["ids"] == ids[: ids.index(ids[5]) + 1]


@pytest.mark.parametrize("output", [["m.planish"], ["m.gguf"], ["m.onnx"], ["m", "--format", "compressed-tensors"]])
def test_the_template_in_a_file_of_its_own_is_exported(planish, editable_model, tmp_path, output):
    (editable_model / "chat_template.jinja").write_text("<{{ messages[0].content }}>")
    planish("quantize", editable_model, "--method", "rtn", "--effort", "quick", "-o", *output, cwd=tmp_path)
    assert planish.json("tokenize", tmp_path / output[0], "--chat", "-p", "Hi")["text"] == "<Hi>"


def test_padding_rows_are_never_generated(planish, tmp_path):
    save_tiny_model(tmp_path, "llama", vocab_size=2000)
    assert max(planish.json("run", tmp_path, "-p", "Hi", "-n", 100, "--ignore-eos")["ids"]) <= END


def test_text_that_needs_a_missing_row_is_refused(planish, tmp_path):
    save_tiny_model(tmp_path, "llama", vocab_size=256, eos_token_id=None)
    assert "256 is outside the model's vocabulary" in planish.error("run", tmp_path, "-p", "a</s>", "--raw")


def test_generation_stops_where_the_context_ends(planish, tiny_file):
    result = planish.greedy(tiny_file, "a" * (CONTEXT - 3), 50, "--ignore-eos")
    assert (len(result["ids"]), result["stop_reason"]) == (4, "context_full")


def test_chat_equals_runs_on_the_whole_conversation(planish, tiny_file, tmp_path):
    options = "-n", 8, "--temperature", 0
    messages = planish.json("chat", tiny_file, *options, input="gone\n/clear\none\r\n\ntwo\n")["messages"]
    assert [message["content"] for message in messages[::2]] == ["one", "two"]
    (tmp_path / "messages.json").write_text(json.dumps(messages[:3]))
    reply = planish.json("run", tiny_file, "--messages", tmp_path / "messages.json", *options)["text"]
    assert messages[3] == {"role": "assistant", "content": reply}


@pytest.mark.parametrize("message", [{"content": None}, {"Content": "Hi"}])
def test_a_message_with_no_content_is_refused(planish, tiny_model, tmp_path, message):
    path = tmp_path / "messages.json"
    path.write_text(json.dumps([{"role": "assistant", "tool_calls": []}, {"role": "user"} | message]))
    assert f'message 2 of {path} has no "content"' in planish.error("tokenize", tiny_model, "--messages", path)


@pytest.mark.parametrize(
    "save",
    [
        lambda chats: "\n".join(map(json.dumps, chats)),
        lambda chats: "\n".join(map(json.dumps, chats)).replace("user", "User "),
        lambda chats: json.dumps(chats, indent=2),
    ],
    ids=["lines", "roles in capitals", "one list"],
)
def test_chats_in_data_go_through_the_template(planish, editable_model, tmp_path, save):
    (editable_model / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    )
    (tmp_path / "chats.json").write_text(save([{"messages": [{"role": "user", "content": text}]} for text in "ab"]))
    (tmp_path / "text.txt").write_text("<user>a</s><user>b")
    chats, text = (
        planish.json("eval", editable_model, "--data", tmp_path / name) for name in ("chats.json", "text.txt")
    )
    assert chats["results"] == text["results"]


def test_eval_agrees_with_scores_from_the_logits(planish, tiny_model, tiny_file, tmp_path):
    text = " ".join(str(number**3) for number in range(300))
    (tmp_path / "text.txt").write_text(text)
    windows = np.reshape(Tokenizer.from_file(str(tiny_model / "tokenizer.json")).encode(text).ids[:900], (3, 300))
    expected = reference_logits(reference_model(tiny_model), windows)[:, 20:-1]
    logits = planish.logits(tiny_file, windows)[:, 20:-1]
    options = "--data", tmp_path / "text.txt", "--context", 300, "--skip", 20, "--limit", 3
    ours, source = planish.json("eval", tiny_file, tiny_model, "--reference", tiny_model, *options)["results"]

    loss = torch.nn.functional.cross_entropy(torch.tensor(expected).transpose(1, 2), torch.tensor(windows[:, 21:]))
    assert source["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)
    assert (source["kl"], source["top1_agreement"], source["count"]) == (0, 1, 3 * 279)
    assert ours["kl"] == pytest.approx(divergences(expected, logits).mean(), rel=0.01)
    assert ours["top1_agreement"] == pytest.approx((expected.argmax(-1) == logits.argmax(-1)).mean(), abs=0.01)
    assert 0 < ours["kl_stderr"] < ours["kl"]
    printed = planish("eval", tiny_model, *options).stdout
    assert all(part in printed for part in ("text.txt", "300", "standard error"))


def test_eval_refuses_models_that_tokenize_differently(planish, tiny_model, editable_model):
    edit_json(editable_model / "tokenizer.json", normalizer={"type": "Lowercase"})
    assert "cannot be compared" in planish.error("eval", editable_model, tiny_model, "--limit", 1)


def test_bench_reports_each_model_and_batch(planish, tiny_model, tiny_file, tmp_path):
    options = "--batch-sizes", "1,3", "--prompt-tokens", 70, "--new-tokens", 4, "--depth", 9, "--iters", 2
    report = planish.json("bench", tiny_model, tiny_file, *options, "-o", tmp_path / "results.json")
    assert json.loads((tmp_path / "results.json").read_text()) == report
    assert [(each["model"], each["batch"]) for each in report["results"]] == [
        (str(model), batch) for model in (tiny_model, tiny_file) for batch in (1, 3)
    ]
    for result in report["results"]:
        assert min(result["prompt_tokens_per_s"], result["decode_tokens_per_s"], result["peak_rss_bytes"]) > 0
        assert result["latency_ms"]["p50"] <= result["latency_ms"]["p99"]
        assert result["output_error"] < 0.02


@pytest.mark.parametrize("family", ["gpt2", "llama", "mistral", "qwen2", "qwen3"])
def test_no_family_needs_a_fallback(planish, tmp_path, family):
    folder = save_tiny_model(tmp_path / "model", family, tie_word_embeddings=True)
    planish("quantize", folder, "--method", "rtn", "-o", tmp_path / "out.planish")
    for model in folder, tmp_path / "out.planish":
        planish("run", model, "-p", "Hello", "-n", 3, "--profile", tmp_path / "profile.json")
        operators = json.loads((tmp_path / "profile.json").read_text())["operators"]
        assert sum(each["share"] for each in operators) == pytest.approx(1)
        assert not any(each["fallback"] for each in operators)


def test_a_profile_is_a_chrome_trace(planish, tiny_file, tmp_path):
    result = planish("run", tiny_file, "-p", "Hello", "-n", 5, "--profile", tmp_path / "profile.json")
    profile = json.loads((tmp_path / "profile.json").read_text())
    events = profile["traceEvents"]
    assert next(iter(profile)) == "traceEvents"
    assert "Of peak" in result.stderr
    assert {(event["ph"], event["pid"], event["tid"]) for event in events} == {("X", 1, 1)}
    assert all(0 <= a["ts"] <= a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(events))
    assert any("layers.1." in event["args"]["label"] for event in events)
    assert profile["untraced_calls"] == 0
    peaks = {"bytes": profile["peaks"]["bytes_per_s"]} | {
        kind: profile["peaks"][f"{kind}_per_s"] for kind in ("float_operations", "integer_operations")
    }
    for operator in profile["operators"]:
        durations = [event["dur"] for event in events if event["name"] == operator["name"]]
        assert len(durations) == operator["calls"]
        assert sum(durations) == pytest.approx(1e6 * operator["seconds"], abs=1e-3 * len(durations))
        assert operator["bytes"] > 0
        # Each call is bound by one peak, so the whole lies between the slowest kind of work and the sum of the kinds.
        at_peak = [operator[kind] / peak if peak else 0 for kind, peak in peaks.items()]
        least_seconds = (operator["share_of_peak"] or 0) * operator["seconds"]
        assert max(at_peak) * (1 - 1e-9) <= least_seconds <= sum(at_peak) * (1 + 1e-9)


@pytest.mark.parametrize(
    ("stage", "sign"), [("graph", "Encode"), ("optimized", "PagedAttention"), ("program", "x int8")]
)
def test_inspect_shows_each_stage(planish, tiny_file, stage, sign):
    assert sign in planish("inspect", tiny_file, "--ir", stage).stdout


def test_eval_reports_how_tokens_and_templates_differ(planish, tiny_model, editable_model):
    def differences():
        result = planish.json("eval", editable_model, "--reference", tiny_model, "--limit", 1)["results"][0]
        assert result["kl"] == 0
        return result["token_differences"], result["template_differences"]

    assert [(found["differing"], found["first"]) for found in differences()] == [(0, ""), (0, "")]
    edit_json(editable_model / "tokenizer.json", normalizer={"type": "NFKC"})
    edit_json(editable_model / "tokenizer_config.json", chat_template=TEMPLATE.replace("assistant:", "bot:"))
    tokens, chats = differences()
    assert 0 < tokens["differing"] < tokens["compared"] and "where the reference has" in tokens["first"]
    assert chats["differing"] == chats["compared"] and "bot:" in chats["first"]
    assert "token ids DIFFER" in planish("eval", editable_model, "--reference", tiny_model, "--limit", 1).stdout
