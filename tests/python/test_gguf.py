"""GGUF files, beside transformers, the gguf package and llama.cpp."""

import json
import os
import random
import re
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
from gguf_files import decoded_tensors, program, write_gguf
from tiny_models import END, VOCABULARY, random_ids, reference_logits, reference_model, save_tiny_model

IDS = random_ids(1, 40)
GEMMA = {"head_dim": 32, "query_pre_attn_scalar": 32, "sliding_window": 8}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def rope(kind, **settings):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0} | settings}


FAMILIES = {
    "llama": ("llama", {"attention_bias": True, "head_dim": 32}),
    "llama3": (
        "llama",
        rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
        | {"tie_word_embeddings": True},
    ),
    "mistral": ("mistral", rope("linear", factor=2.0)),
    "mixtral": ("mixtral", {"num_local_experts": 4, "intermediate_size": 96}),
    "gpt2": ("gpt2", {}),
    "qwen2": ("qwen2", rope("yarn", factor=4.0, original_max_position_embeddings=96)),
    "qwen3": ("qwen3", {"head_dim": 32}),
    "qwen2moe": ("qwen2_moe", EXPERTS | {"shared_expert_intermediate_size": 64}),
    "qwen3moe": ("qwen3_moe", EXPERTS | {"norm_topk_prob": True}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 5.0}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 6}),
    "phi3": (
        "phi3",
        rope("longrope", partial_rotary_factor=0.75, short_factor=[1.5] * 6, long_factor=[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])
        | {"original_max_position_embeddings": 24, "pad_token_id": None},
    ),
}
AWKWARD = [
    " ",
    "  ",
    "\n",
    "\t",
    " " * 19,
    "the",
    "The",
    "'s",
    "'LL",
    "1",
    "2024",
    ".",
    "...",
    "é",
    "ß",
    "中文",
    "🙂",
    "ing",
    "\r\n",
    "HTTPServer",
    "/",
    "<|endoftext|>",
    "<s>",
    "<|end|>",
    "\u0301",
    "Привет",
]


def save_family(folder, name):
    family, settings = FAMILIES[name]
    return save_tiny_model(folder, family, vocab_size=VOCABULARY + 1, **settings)


def awkward_text(count):
    return "".join(random.Random(1).choices(AWKWARD, k=count))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return save_family(tmp_path_factory.mktemp("llama"), "llama")


@pytest.fixture(scope="module")
def expected(llama):
    return reference_logits(reference_model(llama), IDS)


@pytest.mark.parametrize("name", FAMILIES)
def test_families_match_transformers(planish, tmp_path, name):
    expected = reference_logits(reference_model(save_family(tmp_path, name)), IDS)
    np.testing.assert_allclose(planish.logits(write_gguf(tmp_path, tmp_path / "m.gguf"), IDS), expected, atol=2e-4)


@pytest.mark.parametrize("sees_images", [False, True])
def test_gemma3_as_ollama_converts_it(planish, tmp_path, sees_images):
    full = {"rope_theta": 1e6} | ({"rope_type": "linear", "factor": 8.0} if sees_images else {"rope_type": "default"})
    ropes = {"full_attention": full, "sliding_attention": {"rope_type": "default", "rope_theta": 1e4}}
    settings = FAMILIES["gemma3"][1] | {"vocab_size": VOCABULARY + 1, "rope_parameters": ropes, "rms_norm_eps": 1e-6}
    expected = reference_logits(reference_model(save_tiny_model(tmp_path, "gemma3_text", **settings)), IDS)
    keys = dict.fromkeys(["rope.freq_base", "rope.dimension_count", "rope.scaling.type", "rope.scaling.factor"])
    if sees_images:
        keys |= {"attention.layer_norm_rms_epsilon": None, "mm.tokens_per_image": 256}
    else:
        keys |= {"rope.global.freq_base": 1e6, "rope.local.freq_base": 1e4, "final_logit_softcapping": 30.0}
    path = write_gguf(tmp_path, tmp_path / "m.gguf", keys={f"gemma3.{key}": value for key, value in keys.items()})
    np.testing.assert_allclose(planish.logits(path, IDS), expected, atol=2e-4)


def test_gemma_puts_no_space_before_a_text(planish, tmp_path):
    keys = {"model": "llama", "tokens": ["<unk>", "<s>", "</s>", "▁", "a"], "token_type": [2, 3, 3, 1, 1]}
    keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    path = write_gguf(save_family(tmp_path, "gemma3"), tmp_path / "m.gguf", keys=keys)
    assert planish.json("tokenize", path, "-p", "a a")["ids"] == [4, 3, 4]


@pytest.mark.parametrize(
    ("name", "kind"),
    [("llama", "F16"), ("llama", "BF16"), ("llama", "Q4_1"), ("mixtral", "Q8_0"), ("phi3", "Q5_0"), ("gpt2", "Q4_0")],
)
def test_rounded_weights_keep_their_rows(planish, tmp_path, name, kind):
    rounded = write_gguf(save_family(tmp_path, name), tmp_path / "rounded.gguf", kind)
    plain = write_gguf(tmp_path, tmp_path / "plain.gguf", extra=decoded_tensors(rounded))
    # A token that changes experts disturbs the rest of its sequence. Among eight, the median is spared.
    ids = random_ids(8, 40)
    exact = planish.logits(rounded, ids, "--activations", "float")
    np.testing.assert_allclose(exact, planish.logits(plain, ids), atol=2e-4)
    logits = planish.logits(rounded, ids)
    if kind.startswith("Q"):
        # int8 errs by about half a per cent in each of a dozen products.
        assert 0 < np.median(np.abs(logits - exact)) < 0.03 * exact.std()
        assert "x int8" in planish("inspect", rounded, "--ir", "program").stdout
    planish("export", rounded, "-o", tmp_path / "m.planish")
    np.testing.assert_array_equal(planish.logits(tmp_path / "m.planish", ids), logits)
    if kind.startswith("Q"):
        assert "--requantize" in planish.error("quantize", rounded, "-o", tmp_path / "again.planish")


@pytest.mark.parametrize("alignment", [1, 4096])
def test_alignment_and_padding(planish, llama, expected, tmp_path, alignment):
    path = write_gguf(llama, tmp_path / "no extension", alignment=alignment)
    path.write_bytes(path.read_bytes() + bytes(100))
    np.testing.assert_allclose(planish.logits(path, IDS), expected, atol=2e-4)


def test_ollamas_key_for_the_size_of_a_head(planish, llama, expected, tmp_path):
    path = write_gguf(llama, tmp_path / "m.gguf", keys={"llama.attention.head_dim": 32})
    np.testing.assert_allclose(planish.logits(path, IDS), expected, atol=2e-4)


def test_split_files(planish, llama, expected, tmp_path):
    write_gguf(llama, tmp_path / "m.gguf", split=12)
    first, second, third = sorted(tmp_path.iterdir())
    for part in first, third:
        np.testing.assert_allclose(planish.logits(part, IDS), expected, atol=2e-4)
    second.unlink()
    assert "m-00002-of-00003.gguf is missing" in planish.error("inspect", first)
    assert "one of 3 parts" in planish.error("inspect", first.rename(tmp_path / "m.gguf"))


def test_text_and_chat(planish, llama, tmp_path):
    path = write_gguf(llama, tmp_path / "m.gguf")
    for flags in ["--raw"], ["--system", "Be brief."]:
        ours, theirs = (planish.json("run", each, "-p", "Hi </s> é", "-n", 1, *flags) for each in (path, llama))
        assert ours["prompt_ids"] == theirs["prompt_ids"]
    keys = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": END}
    write_gguf(llama, path, keys=keys | {"tokenizer.chat_template": "{{ bos_token }}!"})
    for flags in [], ["--chat"]:
        assert planish.json("tokenize", path, "-p", "!", *flags)["ids"] == [END, 0]


def test_generation_stops_at_any_listed_end(planish, llama, tmp_path):
    path = write_gguf(llama, tmp_path / "m.gguf")
    flags = "--raw", "-p", "Hi", "-n", 4, "--temperature", 0
    ids = planish.json("run", path, *flags)["ids"]
    write_gguf(llama, path, keys={"tokenizer.ggml.eos_token_ids": [END, ids[0]]})
    assert len(planish.json("run", path, *flags)["ids"]) <= 1 < len(ids)


def test_sentencepiece(planish, llama, tmp_path):
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    options = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.splitlines()),
        model_prefix=tmp_path / "sp",
        model_type="bpe",
        vocab_size=700,
        minloglevel=2,
        **options,
    )
    reference = sentencepiece.SentencePieceProcessor(str(tmp_path / "sp.model"))
    ids = range(len(reference))
    keys = {"model": "llama", "pre": None, "merges": None, "add_bos_token": None, "eos_token_id": None}
    keys |= {"tokens": [reference.id_to_piece(id) for id in ids], "scores": [reference.get_score(id) for id in ids]}
    keys["token_type"] = [2, 3, 3] + [6] * 256 + [1] * (len(ids) - 259)
    path = write_gguf(llama, tmp_path / "m.gguf", keys={f"tokenizer.ggml.{key}": value for key, value in keys.items()})
    text = text[:3000] + awkward_text(500).replace("<s>", "").replace("\r", "")
    assert planish.json("tokenize", path, "-p", text)["ids"] == reference.encode(text, add_bos=True)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"tokenizer.ggml.pre": "abacus"}, "tokenizer.ggml.pre is 'abacus'"),
        ({"tokenizer.ggml.model": "rwkv"}, "tokenizer.ggml.model is 'rwkv'"),
        ({"general.architecture": "mamba"}, "general.architecture is 'mamba'"),
        ({"general.type": "adapter"}, "general.type is 'adapter'"),
        ({"llama.residual_scale": 0.5}, "llama.residual_scale"),
        ({"llama.rope.dimension_count": 8}, "llama.rope.dimension_count is 8"),
        ({"llama.attention.head_count_kv": [2, 1]}, "llama.attention.head_count_kv"),
        ({"llama.block_count": None}, "lacks the key llama.block_count"),
        ({"llama.block_count": 1}, "has the tensor blk.1."),
    ],
)
def test_refusals_name_their_cause(planish, llama, tmp_path, keys, named):
    assert named in planish.error("inspect", write_gguf(llama, tmp_path / "m.gguf", keys=keys))


def llama_cpp_tokens(path, text_file):
    output = program("llama-tokenize")("-m", path, "-f", text_file, "--ids", "--no-escape", "--log-disable")
    return json.loads(output.stdout)


def perplexities(planish, path, text_file, context, chunks):
    """llama.cpp scores the second half of each window."""
    output = program("llama-perplexity")(
        "-m", path, "-f", text_file, "-c", context, "-b", context, "--chunks", chunks, "-t", 2, "-fa", "off"
    )
    ours = planish.json(
        "eval", path, "--data", text_file, "--context", context, "--skip", context // 2, "--limit", chunks
    )
    return ours["results"][0]["perplexity"], float(re.search(r"PPL = ([\d.]+)", output.stdout + output.stderr)[1])


@pytest.mark.full
@pytest.mark.parametrize("name", FAMILIES)
def test_families_match_llama_cpp(planish, tmp_path, name):
    (tmp_path / "text.txt").write_text(awkward_text(600).replace("\r", ""))
    path = write_gguf(save_family(tmp_path, name), tmp_path / "m.gguf")
    ours, theirs = perplexities(planish, path, tmp_path / "text.txt", 256, 2)
    assert ours == pytest.approx(theirs, rel=1e-3)  # its cache holds f16


@pytest.mark.full
@pytest.mark.parametrize(
    "kind",
    ["F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"],
)
def test_files_of_llama_quantize_decode_bit_for_bit(planish, tmp_path, kind):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_local_experts": 2, "vocab_size": VOCABULARY + 1}
    source = write_gguf(save_tiny_model(tmp_path, "mixtral", **sizes), tmp_path / "m.gguf")
    program("llama-quantize")("--pure", source, tmp_path / "rounded.gguf", kind, 2)
    assert kind in {tensor.tensor_type.name for tensor in gguf.GGUFReader(tmp_path / "rounded.gguf").tensors}
    write_gguf(tmp_path, tmp_path / "plain.gguf", extra=decoded_tensors(tmp_path / "rounded.gguf"))
    compare = program(str(Path(planish.binary).parent / "tests/convert_test"))
    result = compare(
        "--gtest_filter=*DecodesAsTheGgufPackageDoes", env=os.environ | {"PLANISH_TEST_GGUF_PAIR": str(tmp_path)}
    )
    assert "[  PASSED  ] 1 test" in result.stdout


@pytest.fixture(scope="module")
def smollm(hub_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("smollm") / "m.gguf"
    return write_gguf(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), path, "F16", "smollm")


@pytest.mark.full
@pytest.mark.parametrize("kind", ["Q4_K_M", "Q2_K", "IQ4_XS"])
def test_a_real_model_matches_llama_cpp(planish, smollm, data_dir, tmp_path, kind):
    program("llama-quantize")(smollm, tmp_path / "m.gguf", kind, 2)
    text = tmp_path / "text.txt"
    text.write_text((data_dir / "wikitext2/test.txt").read_text()[:50_000])
    assert planish.json("tokenize", tmp_path / "m.gguf", "-f", text)["ids"] == llama_cpp_tokens(
        tmp_path / "m.gguf", text
    )
    ours, theirs = perplexities(planish, tmp_path / "m.gguf", text, 512, 4)
    print(f"{kind}: perplexity {ours:.3f}, and {theirs:.3f} in llama.cpp")
    assert ours == pytest.approx(theirs, rel=0.01)


@pytest.mark.full
@pytest.mark.parametrize(
    "name",
    [
        "gpt-2",
        "llama-bpe",
        "llama-spm",
        "phi-3",
        "qwen2",
        "starcoder",
        "falcon",
        "mpt",
        "command-r",
        "deepseek-coder",
        "gpt-neox",
        "baichuan",
    ],
)
def test_real_vocabularies_match_llama_cpp(planish, data_dir, tmp_path, name):
    path = Path(os.environ.get("PLANISH_LLAMA_CPP_SOURCE", "")) / f"models/ggml-vocab-{name}.gguf"
    if not path.exists():
        pytest.skip("set PLANISH_LLAMA_CPP_SOURCE to a copy of llama.cpp")
    texts = [file.read_text()[:8000] for file in sorted((data_dir / "texts").glob("*.txt"))]
    (tmp_path / "text.txt").write_text("".join(texts) + awkward_text(3000).replace("\r", ""))
    assert planish.json("tokenize", path, "-f", tmp_path / "text.txt")["ids"] == llama_cpp_tokens(
        path, tmp_path / "text.txt"
    )


@pytest.mark.full
@pytest.mark.parametrize("pre", ["tekken", "gpt-4o", "dbrx", "default"])
def test_other_word_splittings_match_llama_cpp(planish, hub_model, tmp_path, pre):
    keys = {"tokenizer.ggml.bos_token_id": 1, "tokenizer.ggml.add_bos_token": None}
    path = write_gguf(hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), tmp_path / "m.gguf", "F16", pre, keys)
    (tmp_path / "text.txt").write_text(awkward_text(3000).replace("\r", ""))
    assert planish.json("tokenize", path, "-f", tmp_path / "text.txt")["ids"] == llama_cpp_tokens(
        path, tmp_path / "text.txt"
    )
