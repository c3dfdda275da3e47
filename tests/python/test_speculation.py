"""Speculative decoding changes no text."""

import json

import pytest
import torch
from test_encoder_decoders import save_t5
from test_families import CHECKPOINTS
from tiny_models import CONTEXT, END, edit_json, edit_weights, save_tiny_model

import planish as package

PROMPT = "one two three, one two three, one two"
SAMPLINGS = [{"temperature": 0}, {"temperature": 0, "repetition_penalty": 1.3}, {"temperature": 0.1, "seed": 3}]


def check_same_texts(model, prompt=PROMPT, count=150):
    accepted = 0
    for sampling in SAMPLINGS:
        quick, plain = (
            model.generate(prompt, max_tokens=count, ignore_eos=True, speculate=speculate, **sampling)
            for speculate in (True, False)
        )
        assert (quick.ids, quick.text, quick.stop_reason) == (plain.ids, plain.text, plain.stop_reason)
        assert plain.proposed_tokens == 0 <= quick.accepted_tokens <= quick.proposed_tokens
        accepted += quick.accepted_tokens
    return accepted


@pytest.mark.parametrize("name", ["gpt2", "mistral", "gemma2", "phi3 longrope", "mixtral"])
def test_families_with_themselves_as_drafts(tmp_path, name):
    family, settings = CHECKPOINTS[name]
    save_tiny_model(tmp_path, family, **settings)
    assert check_same_texts(package.load(tmp_path, draft=tmp_path)) > 20


@pytest.mark.full
def test_a_quantized_model_quoting_a_long_text(planish, hub_model, tmp_path):
    file = tmp_path / "model.planish"
    planish("quantize", hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), "--method", "rtn", "-o", file)
    text = " ".join(f"Boat {number % 17} left the harbour." for number in range(60))
    assert check_same_texts(package.load(file), text) > 50


def test_a_step_never_crosses_the_length_where_longrope_changes(tmp_path):
    save_tiny_model(tmp_path, "phi3", **CHECKPOINTS["phi3 longrope"][1])
    model = package.load(tmp_path, draft=tmp_path)
    assert sum(check_same_texts(model, (PROMPT * 3)[:length], 30) for length in range(80, 99)) > 100


def test_an_encoder_decoder_continues_its_own_passages(tmp_path):
    save_t5(tmp_path)
    assert check_same_texts(package.load(tmp_path)) > 20


def test_up_to_the_end_of_the_context(tiny_model):
    model = package.load(tiny_model, draft=tiny_model, context=100)
    assert check_same_texts(model) > 20
    assert model.generate(PROMPT, temperature=0, ignore_eos=True).stop_reason == "context_full"


def test_an_end_token_among_the_proposals_ends_the_text(planish, editable_model):
    ids = planish.greedy(editable_model, "Hello", 60, "--repetition-penalty", 2)["ids"]
    for end in ids[30:34]:
        edit_json(editable_model / "generation_config.json", eos_token_id=[END, end])
        model = package.load(editable_model, draft=editable_model)
        result = model.generate("Hello", temperature=0, repetition_penalty=2)
        assert (result.ids, result.stop_reason) == (ids[: ids.index(end) + 1], "end_of_text")
        assert result.accepted_tokens > 0


@pytest.mark.parametrize("change", ["padded", "short of a row", "short context", "damaged"])
def test_a_draft_that_differs(tiny_model, editable_model, change):
    tables = "model.embed_tokens.weight", "lm_head.weight"
    if change == "padded":
        # Rows that stand for no token would win, if they were let.
        edit_weights(editable_model, lambda t: t | {name: torch.cat([t[name], 9 * t[name][:63]]) for name in tables})
        edit_json(editable_model / "config.json", vocab_size=END + 64)
    elif change == "short of a row":
        edit_weights(editable_model, lambda t: t | {name: t[name][:END] for name in tables})
        edit_json(editable_model / "config.json", vocab_size=END)
    elif change == "short context":
        edit_json(editable_model / "config.json", max_position_embeddings=80)
    else:
        edit_weights(editable_model, lambda t: t["model.norm.weight"].fill_(float("nan")))
    with_draft = check_same_texts(package.load(tiny_model, draft=editable_model), PROMPT + "</s>")
    assert change == "damaged" or with_draft > check_same_texts(package.load(tiny_model), PROMPT + "</s>")


def test_a_draft_must_have_the_same_tokens(planish, tiny_model, editable_model):
    path = editable_model / "tokenizer.json"
    path.write_text(path.read_text().replace("</s>", "<end>"))
    edit_json(editable_model / "tokenizer_config.json", eos_token="<end>")
    assert planish.greedy(tiny_model, PROMPT, 30, "--draft", editable_model)["accepted_tokens"] > 0

    tokenizer = json.loads(path.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    path.write_text(json.dumps(tokenizer))
    error = planish.error("run", tiny_model, "-p", "Hi", "--draft", editable_model)
    assert f"the draft {editable_model} has another tokenizer than {tiny_model}" in error


def test_what_takes_no_draft(planish, tiny_model, tmp_path):
    save_t5(tmp_path)
    for model, draft in (tmp_path, tiny_model), (tiny_model, tmp_path):
        assert "decoder-only" in planish.error("run", model, "-p", "Hi", "--draft", draft, status=2)
    for flags in ["-p", "Hi", "--no-speculation"], ["--input", "input_ids=ids.npy"]:
        assert "excludes" in planish.error("run", tiny_model, "--draft", tiny_model, *flags, status=2)
    output = tiny_model / "config.json"
    assert "one of the inputs" in planish.error("run", tmp_path, "-p", "Hi", "--draft", tiny_model, "--profile", output)


def test_the_commands_count_what_was_proposed(planish, tiny_model, tiny_file):
    def counts(result):
        return result.pop("accepted_tokens"), result.pop("proposed_tokens")

    default, off = (planish.greedy(tiny_model, PROMPT, CONTEXT - 50, *flags) for flags in ([], ["--no-speculation"]))
    assert default["ids"] == off["ids"]
    assert min(counts(default)) > 0 == max(counts(off))
    options = "chat", tiny_model, "-n", 30, "--temperature", 0
    drafted, off = (planish.json(*options, *f, input="a\nb\n") for f in (["--draft", tiny_file], ["--no-speculation"]))
    assert min(counts(drafted)) > 0 == max(counts(off))
    assert drafted == off
