"""`planish serve` through the official client, against transformers."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
import torch
from mpi_support import needs_mpi, on_ranks
from sentence_transformers import SentenceTransformer
from serve_support import serving
from test_families import CHECKPOINTS, PROMPT
from tiny_encoders import POSITIONS, save_encoder
from tiny_models import CONTEXT, END, random_ids, reference_logits, reference_model, save_tiny_model

GREEDY = {"temperature": 0, "extra_body": {"ignore_eos": True}}
# f32 rounding through two layers.
LOGIT_GAP = 1e-4
CALL = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}


@pytest.fixture(scope="module")
def server(planish, tiny_model):
    with serving(planish, tiny_model) as started:
        yield started


def log_probabilities(folder, ids):
    return torch.tensor(reference_logits(reference_model(folder), [ids])[0]).log_softmax(-1)


def test_the_model_is_listed(server):
    (card,) = server.client.models.list()
    assert (card.id, card.max_model_len) == ("tiny", CONTEXT)
    assert server.client.models.retrieve("tiny").id == "tiny"
    with pytest.raises(openai.NotFoundError):
        server.client.models.retrieve("org/other")
    assert json.loads(server.send("/health").text) == {"status": "ok"}


def test_a_completion_is_that_of_run(planish, server, tiny_model):
    expected = planish.greedy(tiny_model, PROMPT, 30, "--ignore-eos")
    for prompt in PROMPT, expected["prompt_ids"], [PROMPT], [expected["prompt_ids"]]:
        answer = server.complete(prompt, max_tokens=30, **GREEDY)
        assert (answer.choices[0].text, answer.choices[0].finish_reason) == (expected["text"], "length")
        assert (answer.usage.prompt_tokens, answer.usage.total_tokens) == (len(PROMPT), len(PROMPT) + 30)
    assert answer.usage.prompt_tokens_details.cached_tokens == len(PROMPT) - 1


def test_a_chat_is_that_of_run(planish, server, tiny_model):
    flags = "-p", "Hi\nyou", "--system", "Be brief", "-n", 20, "--seed", 5, "--temperature", 1
    expected = planish.json("run", tiny_model, *flags)
    parts = [{"type": "text", "text": "Hi"}, {"type": "text", "text": "you"}]
    messages = [{"role": "developer", "content": "Be brief"}, {"role": "user", "content": parts, "name": None}]
    nulls = dict.fromkeys(["stop", "top_p", "n", "tools", "response_format", "max_tokens", "logit_bias", "audio"])
    answer = server.chat(messages, max_completion_tokens=20, seed=5, **nulls)
    assert answer.choices[0].message.content == expected["text"]
    assert answer.usage.prompt_tokens == len(expected["prompt_ids"])


def test_a_stream_is_the_whole_answer_in_pieces(server):
    fields = {"max_tokens": 40, "seed": 1, "n": 3, "stop": ["e", "ab"]}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    whole = server.complete([PROMPT, "é"], echo=True, logprobs=2, **fields)
    *chunks, last = server.complete([PROMPT, "é"], echo=True, logprobs=2, **fields, **streamed)
    assert last.usage == whole.usage and last.choices == [] and len({choice.text for choice in whole.choices}) == 6
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(piece.text for piece in own) == choice.text
        assert [piece.finish_reason for piece in own] == [None] * (len(own) - 1) + [choice.finish_reason]
        assert [at for piece in own for at in piece.logprobs.text_offset] == choice.logprobs.text_offset

    whole = server.chat("Hello", logprobs=True, **fields)
    messages = [{"role": "user", "content": "Hello"}]
    with server.client.chat.completions.stream(model="any", messages=messages, logprobs=True, **fields) as stream:
        stream.until_done()
        for ours, theirs in zip(stream.current_completion_snapshot.choices, whole.choices, strict=True):
            assert (ours.message.role, ours.message.content) == ("assistant", theirs.message.content)
            assert [one.bytes for one in ours.logprobs.content] == [one.bytes for one in theirs.logprobs.content]


def test_a_stop_string_ends_the_text_before_it(server):
    text = server.complete(PROMPT, max_tokens=60, seed=2).choices[0].text
    stop = next(text[at : at + 2] for at in range(5, len(text)) if text[at : at + 2].isascii())
    choice = server.complete(PROMPT, max_tokens=60, seed=2, stop=stop).choices[0]
    assert (choice.text, choice.finish_reason) == (text[: text.index(stop)], "stop")


@pytest.mark.parametrize("new", [0, 1])
def test_echoed_tokens_have_the_scores_of_transformers(server, tiny_model, new):
    ids = random_ids(1, 300)[0].tolist()
    server.complete(ids, max_tokens=1)  # what is cached must be scored too
    scores = server.complete(ids, max_tokens=new, echo=True, logprobs=3, temperature=0).choices[0].logprobs
    expected = log_probabilities(tiny_model, ids)
    assert len(scores.tokens) == 300 + new and scores.token_logprobs[0] is None and scores.top_logprobs[0] is None
    chosen = [*ids[1:], int(expected[-1].argmax())][: 299 + new]
    assert scores.token_logprobs[1:] == pytest.approx(expected[range(299 + new), chosen].tolist(), abs=LOGIT_GAP)
    for top, row in zip(scores.top_logprobs[1:], expected, strict=False):
        assert list(top.values())[:3] == pytest.approx(row.topk(3).values.tolist(), abs=LOGIT_GAP)


def test_offsets_count_characters_and_the_last_token_is_scored(server):
    choice = server.complete("aéb", echo=True, logprobs=0, logit_bias={END: 100}).choices[0]
    assert (choice.text, choice.finish_reason) == ("aéb", "stop")
    assert choice.logprobs.tokens == ["a", r"bytes:\xc3", r"bytes:\xa9", "b", "</s>"]
    assert choice.logprobs.text_offset == [0, 1, 2, 2, 3]


def test_penalties_and_biases_follow_the_formula(server, tiny_model):
    prompt, biases = [5, 6, 7], {5: 6, 9: 5.5, END: -100}
    fields = {"presence_penalty": 0.5, "frequency_penalty": 1, "logit_bias": biases, "temperature": 0}
    scores = server.complete(prompt, max_tokens=20, logprobs=0, **fields).choices[0].logprobs.token_logprobs
    model, ids = reference_model(tiny_model), list(prompt)
    for score in scores:
        row = torch.tensor(reference_logits(model, [ids])[0, -1]).log_softmax(-1)
        uses = torch.bincount(torch.tensor(ids[3:], dtype=torch.long), minlength=len(row))
        adjusted = row - uses - 0.5 * (uses > 0)
        adjusted[list(biases)] += torch.tensor(list(biases.values()))
        ids.append(int(adjusted.argmax()))
        assert score == pytest.approx(float(row[ids[-1]]), abs=LOGIT_GAP)


def test_a_long_prompt_is_refused_unless_it_may_be_cut(server):
    with pytest.raises(openai.BadRequestError, match=f"has 500 tokens, and the context holds {CONTEXT}") as refusal:
        server.complete("a" * 500, stream=True)
    assert refusal.value.code == "context_length_exceeded"
    cut = server.complete("a" * 490 + "0123456789", seed=1, extra_body={"truncate_prompt_tokens": 10})
    assert cut.truncated_tokens == 490 and cut.choices[0].text == server.complete("0123456789", seed=1).choices[0].text
    assert "far more than the context" in server.refusal("/v1/completions", {"prompt": "a" * 2_000_000})["message"]
    full = server.complete("a" * (CONTEXT - 3), max_tokens=100, **GREEDY)
    assert (full.usage.total_tokens, full.choices[0].finish_reason) == (CONTEXT, "length")


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("completions", {"prompt": None}, "prompt"),
        ("completions", {"prompt": []}, "prompt"),
        ("completions", {"prompt": [1, 257]}, "prompt"),
        ("completions", {"prompt": [[1], [-1]]}, "prompt"),
        ("completions", {"temperature": "hot"}, "temperature"),
        ("completions", {"max_tokens": -1}, "max_tokens"),
        ("completions", {"n": 1.5}, "n"),
        ("completions", {"best_of": 2}, "best_of"),
        ("completions", {"suffix": "end"}, "suffix"),
        ("completions", {"logprobs": 21}, "logprobs"),
        ("completions", {"stop": [1]}, "stop"),
        ("completions", {"logit_bias": {"257": 1}}, "logit_bias.257"),
        ("completions", {"typical_p": 0.5}, "typical_p"),
        ("completions", {"response_format": {"type": "xml"}}, "response_format.type"),
        ("chat/completions", {"messages": []}, "messages"),
        ("chat/completions", {"messages": [{"role": "king", "content": ""}]}, "messages[0].role"),
        ("chat/completions", {"messages": [{"role": "user"}]}, "messages[0].content"),
        (
            "chat/completions",
            {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]},
            "messages[0].content[0].type",
        ),
        ("chat/completions", {"messages": [{"role": "assistant", "tool_calls": [CALL]}]}, "messages"),
        ("chat/completions", {"stream_options": {"other": True}}, "stream_options.other"),
        ("chat/completions", {"top_logprobs": 2}, "top_logprobs"),
        ("chat/completions", {"functions": [{"name": "f"}]}, "functions"),
        ("chat/completions", {"reasoning_effort": "high"}, "reasoning_effort"),
        ("chat/completions", {"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ("chat/completions", {"tool_choice": "required"}, "tool_choice"),
        ("embeddings", {}, "model"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(server, path, fields, param):
    valid = {"prompt": "a"} if path == "completions" else {"messages": [{"role": "user", "content": "a"}]}
    assert server.refusal(f"/v1/{path}", valid | fields)["param"] == param


def test_a_seed_may_use_all_64_bits(server):
    unsigned, signed = (server.complete(PROMPT, max_tokens=20, seed=seed) for seed in (2**64 - 1, -1))
    assert unsigned.choices[0].text == signed.choices[0].text


def test_a_seed_gives_one_text_from_a_cold_or_a_warm_cache(planish, tiny_file):
    fields = {"prompt": PROMPT * 4, "seed": 3, "max_tokens": 40, "logprobs": 0}
    with serving(planish, tiny_file) as server:
        cold, warm = (server.complete(**fields) for _ in range(2))
        afresh = server.complete(**fields, extra_body={"cache_prompt": False})
    assert [one.usage.prompt_tokens_details.cached_tokens for one in (cold, warm, afresh)] == [
        0,
        4 * len(PROMPT) - 1,
        0,
    ]
    assert cold.choices == afresh.choices and cold.choices[0].text == warm.choices[0].text


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_integer_weights_give_the_same_bits_in_any_batch(planish, tmp_path, weights):
    sizes = {"hidden_size": 288, "intermediate_size": 544, "max_position_embeddings": 1024, "sliding_window": 400}
    folder, model = save_tiny_model(tmp_path / "m", "mistral", **sizes), tmp_path / "m.planish"
    planish("quantize", folder, "--weights", weights, "--method", "rtn", "--effort", "quick", "-o", model)
    text = random_ids(1, 800)[0].tolist()
    prompts = [text[:length] + [length % 200] for length in (3, 250, 510, 790, 20, 21, 22, 300)]
    fields = {"max_tokens": 20, "seed": 1, "logprobs": 0}
    with serving(planish, model, "--prompt-chunk", 23) as server:
        alone = [server.complete(one, **fields, extra_body={"cache_prompt": False}).choices[0] for one in prompts]
        for _ in "cold", "warm":
            together = server.complete(prompts, **fields).choices
            assert [choice.logprobs for choice in together] == [choice.logprobs for choice in alone]


def check_answers_under_load(planish, server, model, *flags, **options):
    """Its cache must be too small for the batch."""
    rng = random.Random(0)
    prompts = [
        (PROMPT * 3)[: rng.choice([0, 40, 150])] + "".join(rng.choices("abc ", k=rng.randint(1, 50))) for _ in range(6)
    ]
    command = "run", model, "--raw", "-n", 100, "--temperature", 0, "--ignore-eos", *flags
    alone = [planish.json(*command, "-p", prompt, **options)["text"] for prompt in prompts]
    together = server.complete(prompts * 2, max_tokens=100, **GREEDY)
    assert [choice.text for choice in together.choices] == alone * 2
    with ThreadPoolExecutor(6) as pool:
        answers = pool.map(lambda prompt: server.complete(prompt, max_tokens=100, **GREEDY), prompts)
        assert [answer.choices[0].text for answer in answers] == alone
    metrics = server.wait_until_idle()
    assert metrics["preemptions_total"] > 0 and metrics["cached_prompt_tokens_total"] > 0
    assert metrics["steps_total"] < metrics["generated_tokens_total"]


@pytest.mark.parametrize("name", ["gpt2", "gemma2", "phi3 longrope", "mixtral"])
def test_answers_under_load_are_those_given_alone(planish, tmp_path, name):
    family, settings = CHECKPOINTS[name]
    folder = save_tiny_model(tmp_path, family, **settings)
    with serving(planish, folder, "--memory", "600KB" if name == "gpt2" else "400KB") as server:
        check_answers_under_load(planish, server, folder)


def test_onnx_runtime_can_serve(planish, tiny_model):
    with serving(planish, tiny_model, "--backend", "ort", "--memory", "700KB") as server:
        check_answers_under_load(planish, server, tiny_model)


def test_a_gpu_and_the_simulator_can_serve(planish, tiny_model, emulated_gpu):
    expected = [planish.greedy(tiny_model, PROMPT + end, 4, "--ignore-eos")["text"] for end in "ab"]
    for backend in "cuda", "pim":
        with serving(planish, tiny_model, "--backend", backend, env=emulated_gpu) as server:
            answer = server.complete([PROMPT + "a", PROMPT + "b"], max_tokens=4, **GREEDY)
        assert [choice.text for choice in answer.choices] == expected
        assert answer.usage.prompt_tokens_details.cached_tokens == len(PROMPT)


@needs_mpi
def test_ranks_serve_together(planish, tiny_model, tmp_path):
    ranks = on_ranks(planish, 2, tmp_path)
    with serving(ranks, tiny_model, "--memory", "170KB", env={"PLANISH_COMM_TIMEOUT": "20"}, status=None) as server:
        check_answers_under_load(planish, server, tiny_model)
    encoder = tmp_path / "encoder"
    save_encoder(encoder, "BertModel")
    with serving(ranks, encoder, status=None) as server:
        check_embeddings(server, encoder)


TEXTS = ["a b c", "hello there, you?", "x", "the quick brown fox.", "d e f"] * 3


def check_embeddings(server, folder):
    expected = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, normalize_embeddings=True)
    for encoding in {}, {"encoding_format": "float"}:
        answer = server.client.embeddings.create(model=server.model, input=TEXTS, **encoding)
        assert [item.index for item in answer.data] == list(range(len(TEXTS)))
        np.testing.assert_allclose([item.embedding for item in answer.data], expected, atol=1e-5)


@pytest.mark.parametrize("name", ["BertModel", "RobertaModel"])
def test_embeddings_are_batched_and_those_of_sentence_transformers(planish, tmp_path, name):
    save_encoder(tmp_path, name)
    with serving(planish, tmp_path) as server:
        check_embeddings(server, tmp_path)
        assert server.metrics()["steps_total"] < len(TEXTS)
        long = {"input": "a " * POSITIONS}
        assert f"has {POSITIONS + 2} tokens" in server.refusal("/v1/embeddings", long)["message"]
        cut = json.loads(server.send("/v1/embeddings", long | {"truncate_prompt_tokens": 5}).text)
        assert cut["truncated_tokens"] == POSITIONS - 3
        past_context = server.send("/v1/embeddings", long | {"truncate_prompt_tokens": 2 * POSITIONS})
        assert json.loads(past_context.text)["truncated_tokens"] == (2 if name == "BertModel" else 4)
        assert cut["data"] == json.loads(server.send("/v1/embeddings", {"input": [2, 5, 5, 5, 3]}).text)["data"]
        assert "2048" in server.refusal("/v1/embeddings", {"input": ["a"] * 2049})["message"]
        assert server.refusal("/v1/embeddings", {"input": "a", "dimensions": 8})["param"] == "dimensions"
        assert "/v1/embeddings" in server.refusal("/v1/completions", {"prompt": "a"})["message"]


def test_a_name_is_enforced_and_a_missing_template_is_told(planish, tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "plain")
    (folder / "tokenizer_config.json").write_text("{}")
    with serving(planish, folder, "--name", "org/my model") as server:
        assert server.client.models.retrieve("org/my model").id == server.complete("a").model == "org/my model"
        assert server.refusal("/v1/completions", {"model": "other", "prompt": "a"}, 404)["code"] == "model_not_found"
        with pytest.raises(openai.BadRequestError, match="no chat template"):
            server.chat("Hello")


@pytest.mark.full
def test_real_models_chat_and_embed(planish, hub_model):
    with serving(planish, hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")) as server:
        choice = server.chat("What is the capital of France?", temperature=0, logprobs=True).choices[0]
    assert "Paris" in choice.message.content and choice.finish_reason == "stop"
    assert b"".join(bytes(token.bytes) for token in choice.logprobs.content).decode() == choice.message.content
    with serving(planish, "sentence-transformers/all-MiniLM-L6-v2") as server:
        check_embeddings(server, "sentence-transformers/all-MiniLM-L6-v2")
