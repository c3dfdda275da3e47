"""GGUF files that planish writes, beside transformers, the gguf package, llama.cpp and Ollama."""

import contextlib
import json
import os
import re
import shutil
import socket
import subprocess
import time
import urllib.request
from pathlib import Path

import gguf
import numpy as np
import pytest
import sentencepiece
import tokenizers
from gguf_files import program, write_gguf
from mock_stores import MockStore
from test_gguf import EXPERTS, FAMILIES, GEMMA, IDS, awkward_text, llama_cpp_tokens, perplexities, rope, save_family
from tiny_models import END, edit_json, reference_logits, reference_model, save_tiny_model
from tokenizers import Regex, normalizers, pre_tokenizers
from transformers import AutoTokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
)
# A default system message, and text that would end a Modelfile's string or start an action of Go's.
AWKWARD_TEMPLATE = (
    "{{ bos_token }}{% if messages[0].role != 'system' %}system: {{ '{{ .Prompt }}' }} \"\"\"\nSYSTEM é\\🙂<end>\n"
    "{% endif %}{% for m in messages %}{{ m.role }}: {{ m.content }}<end>\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)


def export(planish, model, path):
    planish("export", model, "-o", path)
    return path


def keys_of(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def assert_same_bytes(path, other):
    ours, theirs = tensors_of(path), tensors_of(other)
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        assert (tensor.tensor_type, list(tensor.shape)) == (theirs[name].tensor_type, list(theirs[name].shape)), name
        assert tensor.data.tobytes() == theirs[name].data.tobytes(), name


def edit_tokenizer(folder, **parts):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(parts.pop("special", []))
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    tokenizer.save(str(folder / "tokenizer.json"))


def cut_by(pattern):
    split = pre_tokenizers.Split(Regex(pattern), "isolated")
    return pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)])


@pytest.fixture(scope="module")
def roomy_model(tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp("roomy"), "llama", vocab_size=700)


@pytest.fixture
def model(roomy_model, tmp_path):
    return Path(shutil.copytree(roomy_model, tmp_path / "model"))


@pytest.fixture
def chat_model(model):
    start = tokenizers.processors.TemplateProcessing(single="<go> $A", special_tokens=[("<go>", END + 1)])
    edit_tokenizer(model, special=["<go>", "<end>", "<stop>"], post_processor=start)
    edit_json(model / "tokenizer_config.json", bos_token="<go>", chat_template=AWKWARD_TEMPLATE)
    edit_json(model / "generation_config.json", eos_token_id=[END, END + 3])
    return model


@pytest.mark.parametrize("name", FAMILIES)
def test_families_keep_their_weights_and_logits(planish, tmp_path, name):
    path = export(planish, save_family(tmp_path, name), tmp_path / "m.gguf")
    ours, theirs = tensors_of(path), tensors_of(write_gguf(tmp_path, tmp_path / "theirs.gguf"))
    assert ours.keys() == theirs.keys() and max(map(len, ours)) < 64  # llama.cpp's limit
    for key, tensor in ours.items():
        np.testing.assert_allclose(tensor.data, theirs[key].data, rtol=1e-5 if "rope" in key else 0, strict=True)
    expected = reference_logits(reference_model(tmp_path), IDS)
    np.testing.assert_allclose(planish.logits(path, IDS), expected, atol=2e-4)
    again = export(planish, path, tmp_path / "again.gguf")
    np.testing.assert_allclose(planish.logits(again, IDS), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "kind"), [("llama", "BF16"), ("llama", "Q5_1"), ("mixtral", "Q8_0"), ("phi3", "Q5_0"), ("gpt2", "Q4_0")]
)
def test_rounded_weights_come_back_through_a_planish_file(planish, tmp_path, name, kind):
    source = write_gguf(save_family(tmp_path, name), tmp_path / "source.gguf", kind)
    path = export(planish, export(planish, source, tmp_path / "m.planish"), tmp_path / "m.gguf")
    if name != "phi3":
        assert_same_bytes(path, source)
    np.testing.assert_array_equal(*(planish.logits(each, IDS[:, :20]) for each in (path, source)))
    assert keys_of(path)["general.file_type"] == gguf.LlamaFileType[f"MOSTLY_{kind}"]


def test_the_recipe_and_measurements_travel(planish, tiny_model, tmp_path):
    planish("quantize", tiny_model, "--weights", "f16", "-o", tmp_path / "m.planish")
    path = export(planish, tmp_path / "m.planish", tmp_path / "m.gguf")
    before, after = (planish.json("inspect", each) for each in (tmp_path / "m.planish", path))
    assert before["recipe"] == after["recipe"] and before["measurements"] == after["measurements"]
    assert after["recipe"] and after["measurements"]


def test_a_window_becomes_the_context(planish, tmp_path):
    result = planish("export", save_tiny_model(tmp_path, "mistral", sliding_window=50), "-o", tmp_path / "m.gguf")
    assert "window of 50 tokens" in result.stderr and keys_of(tmp_path / "m.gguf")["llama.context_length"] == 50


@pytest.mark.parametrize(
    ("family", "settings", "named"),
    [
        ("llama", {"hidden_act": "relu"}, "the activation relu"),
        ("qwen2", rope("yarn", factor=2.0, original_max_position_embeddings=192, beta_fast=8.0), "YaRN"),
        ("qwen3", {"attention_bias": True}, "the bias model.layers.0.self_attn.q_proj.bias"),
        ("qwen3_moe", EXPERTS | {"norm_topk_prob": False}, "norm_topk_prob"),
        ("gemma2", GEMMA | {"query_pre_attn_scalar": 16}, "scores of attention"),
        ("gemma2", GEMMA | {"layer_types": ["full_attention", "sliding_attention"]}, "order of sliding"),
        ("gpt2", {"vocab_size": 200}, "more tokens than rows"),
    ],
)
def test_what_gguf_lacks_is_refused(planish, tmp_path, family, settings, named):
    model = save_tiny_model(tmp_path / "model", family, **settings)
    assert named in planish.error("export", model, "-o", tmp_path / "m.gguf")
    assert list(tmp_path.iterdir()) == [model]


def test_export_never_rounds(planish, tiny_file, tmp_path):
    error = planish.error("export", tiny_file, "-o", tmp_path / "a b.gguf")
    assert error.endswith(f"planish quantize tiny -o '{tmp_path}/a b.gguf'\n")
    assert "does not fit" in planish.error("export", tiny_file, "-o", "m.gguf", "--format", "onnx", status=2)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("steps", "ignores_merges", "expected"),
    [
        (pre_tokenizers.ByteLevel(add_prefix_space=False), False, "gpt-2"),
        (pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)]), False, "smollm"),
        (cut_by(LLAMA3_WORDS), True, "llama-bpe"),
        (cut_by(LLAMA3_WORDS), False, "smaug-bpe"),
        (cut_by(LLAMA3_WORDS.replace("{1,3}", "")), False, "qwen2"),
        (cut_by(LLAMA3_WORDS.replace("{1,3}", "{1,2}")), False, None),
        (pre_tokenizers.ByteLevel(add_prefix_space=True), False, None),
    ],
)
def test_word_splittings_are_known_by_what_they_do(planish, model, tmp_path, steps, ignores_merges, expected):
    edit_tokenizer(model, pre_tokenizer=steps)
    settings = json.loads((model / "tokenizer.json").read_text())["model"]
    edit_json(model / "tokenizer.json", model=settings | {"ignore_merges": ignores_merges})
    if expected:
        assert keys_of(export(planish, model, tmp_path / "m.gguf"))["tokenizer.ggml.pre"] == expected
    else:
        assert "cuts it into words" in planish.error("export", model, "-o", tmp_path / "m.gguf")


def test_no_normalizer_is_dropped_in_silence(planish, model, tmp_path):
    edit_tokenizer(model, normalizer=normalizers.NFC())
    assert "does not compose" in planish("export", model, "-o", tmp_path / "m.gguf").stderr
    edit_tokenizer(model, normalizer=normalizers.Replace("\u2019", "'"))
    assert "a Replace step" in planish.error("export", model, "-o", tmp_path / "m.gguf")


@pytest.mark.parametrize("merges", [[["a", "b"], ["ab", "c"]], ["a b", "ab c"]], ids=["pairs", "strings"])
def test_merges_are_exported_from_either_form(planish, model, tmp_path, merges):
    settings = json.loads((model / "tokenizer.json").read_text())["model"]
    vocabulary = settings["vocab"] | {"</s>": END, "ab": END + 1, "abc": END + 2}
    edit_json(model / "tokenizer.json", model=settings | {"vocab": vocabulary, "merges": merges})
    path = export(planish, model, tmp_path / "m.gguf")
    assert keys_of(path)["tokenizer.ggml.merges"] == ["a b", "ab c"]
    assert planish.json("tokenize", path, "-p", "abcab")["ids"] == [END + 2, END + 1]


def test_sentencepiece_keeps_its_tokens(planish, model, tmp_path):
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    options = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    options |= {"model_type": "bpe", "vocab_size": 690, "minloglevel": 2, "allow_whitespace_only_pieces": True}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(text.splitlines()), model_prefix=model / "tokenizer", **options
    )
    (model / "tokenizer.json").unlink()
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer", "add_bos_token": true}')
    AutoTokenizer.from_pretrained(model).save_pretrained(model)
    path = export(planish, model, tmp_path / "m.gguf")
    assert keys_of(path)["tokenizer.ggml.token_type"] == [2, 3, 3] + [6] * 256 + [1] * 431 + [5] * 10
    text = "A" + text[:3000] + re.sub("<s>|\r", "", awkward_text(500))
    reference = sentencepiece.SentencePieceProcessor(str(model / "tokenizer.model"))
    assert planish.json("tokenize", path, "-p", text)["ids"] == reference.encode(text, add_bos=True)


def test_special_tokens_and_the_template(planish, chat_model, tmp_path):
    keys = keys_of(export(planish, chat_model, tmp_path / "m.gguf"))
    ids = {name: keys[f"tokenizer.ggml.{name}_token_id"] - END for name in ("eos", "bos", "eot", "eom")}
    assert ids == {"eos": 0, "bos": 1, "eot": 2, "eom": 3} and keys["tokenizer.ggml.add_bos_token"]
    assert keys["tokenizer.ggml.token_type"][END - 1 : END + 5] == [1, 3, 3, 3, 3, 5]
    assert len(set(keys["tokenizer.ggml.tokens"])) == 700 and keys["tokenizer.chat_template"] == AWKWARD_TEMPLATE
    lines = (tmp_path / "m.Modelfile").read_text().splitlines()
    assert lines[1] == 'FROM "./m.gguf"' and not any(line.startswith("SYSTEM") for line in lines)
    assert lines[-3:] == [f'PARAMETER stop "{token}"' for token in ("</s>", "<end>", "<stop>")]


def test_only_an_unedited_modelfile_is_replaced(planish, tiny_model, chat_model, tmp_path):
    path, modelfile = tmp_path / "m.gguf", tmp_path / "m.Modelfile"
    export(planish, tiny_model, path)
    export(planish, chat_model, path)
    assert "<stop>" in modelfile.read_text()
    modelfile.write_text(edited := modelfile.read_text() + "PARAMETER top_k 7\n")
    assert "stays as it is" in planish("export", tiny_model, "-o", path).stderr
    assert modelfile.read_text() == edited and keys_of(path)["general.name"] == "tiny"
    assert "Modelfile cannot name" in planish.error("export", tiny_model, "-o", tmp_path / "a\nb.gguf", status=2)


@pytest.mark.full
@pytest.mark.parametrize("name", [*FAMILIES, "tied qwen2moe", "gemma3 by threes"])
def test_llama_cpp_computes_the_source(planish, tmp_path, name):
    changes = {"tied qwen2moe": {"tie_word_embeddings": True}}
    changes["gemma3 by threes"] = {"layer_types": ["sliding_attention", "sliding_attention", "full_attention"] * 2}
    family, settings = FAMILIES[next(word for word in name.split() if word in FAMILIES)]
    save_tiny_model(tmp_path, family, **settings | changes.get(name, {}))
    (text := tmp_path / "text.txt").write_text(awkward_text(600).replace("\r", ""))
    _, theirs = perplexities(planish, export(planish, tmp_path, tmp_path / "m.gguf"), text, 256, 2)
    source = planish.json("eval", tmp_path, "--data", text, "--context", 256, "--skip", 128, "--limit", 2)
    assert source["results"][0]["perplexity"] == pytest.approx(theirs, rel=1e-3)  # its cache holds f16


@pytest.mark.full
def test_llama_cpp_takes_a_rounded_position_table(planish, tmp_path):
    source = write_gguf(save_family(tmp_path, "gpt2"), tmp_path / "source.gguf", "Q5_0")
    path = export(planish, source, tmp_path / "m.gguf")
    assert tensors_of(path)["position_embd.weight"].tensor_type.name == "Q5_0"
    (text := tmp_path / "text.txt").write_text(awkward_text(600).replace("\r", ""))
    ours, theirs = perplexities(planish, path, text, 256, 2)
    assert ours == pytest.approx(theirs, rel=0.01)  # both round activations


@pytest.mark.full
def test_files_of_llama_quantize_come_back_bit_for_bit(planish, tmp_path):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_local_experts": 2}
    source = export(planish, save_tiny_model(tmp_path, "mixtral", **sizes), tmp_path / "m.gguf")
    for kind in ["F16", "Q4_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]:
        program("llama-quantize")("--pure", source, tmp_path / "rounded.gguf", kind, 2)
        path = export(planish, tmp_path / "rounded.gguf", tmp_path / "again.gguf")
        assert_same_bytes(path, tmp_path / "rounded.gguf")
        assert keys_of(path)["general.file_type"] == keys_of(tmp_path / "rounded.gguf")["general.file_type"]


@pytest.mark.full
@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "llama-spm", "phi-3", "qwen2"])
def test_real_vocabularies_come_back(planish, data_dir, tmp_path, name):
    original = Path(os.environ.get("PLANISH_LLAMA_CPP_SOURCE", "")) / f"models/ggml-vocab-{name}.gguf"
    if not original.exists():
        pytest.skip("set PLANISH_LLAMA_CPP_SOURCE to a copy of llama.cpp")
    keys = {key: value for key, value in keys_of(original).items() if key.startswith(("tokenizer", "general.name"))}
    sizes = {"vocab_size": len(keys["tokenizer.ggml.tokens"]), "pad_token_id": None}
    model = save_tiny_model(tmp_path, "phi3" if name == "phi-3" else "llama", **sizes)
    unset = dict.fromkeys(f"tokenizer.ggml.{key}" for key in ("merges", "add_bos_token", "eos_token_id"))
    source = write_gguf(model, tmp_path / "source.gguf", keys=unset | keys)
    texts = [file.read_text()[:8000] for file in sorted((data_dir / "texts").glob("*.txt"))]
    (text := tmp_path / "text.txt").write_text("".join(texts) + awkward_text(3000).replace("\r", ""))
    assert llama_cpp_tokens(export(planish, source, tmp_path / "m.gguf"), text) == llama_cpp_tokens(original, text)


@contextlib.contextmanager
def ollama_chat(modelfile):
    """Makes a model of the Modelfile in a server of its own, whose proxy is a mock, so that it reaches nothing else."""
    ollama = program("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    proxy = MockStore({})
    env = os.environ | dict.fromkeys(["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"], proxy.url)
    env |= dict.fromkeys(["no_proxy", "NO_PROXY"], "127.0.0.1") | {"OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    env |= {"HOME": str(modelfile.parent), "OLLAMA_MODELS": str(modelfile.parent / "store")}

    def chat(messages, count, **more):
        options = {"temperature": 0, "num_predict": count, "num_ctx": 384, "num_thread": 1, "repeat_penalty": 1}
        body = json.dumps({"model": "made", "messages": messages, "stream": False, "options": options} | more)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://{host}/api/chat", body.encode(), timeout=600) as reply:
            return json.load(reply)

    with subprocess.Popen(["ollama", "serve"], env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as daemon:
        try:
            deadline = time.monotonic() + 60
            while subprocess.run(["ollama", "list"], env=env, capture_output=True).returncode:
                assert daemon.poll() is None and time.monotonic() < deadline
                time.sleep(0.2)
            ollama("create", "made", "-f", modelfile, env=env)
            yield chat
        finally:
            daemon.terminate()
            proxy.close()


@pytest.mark.full
def test_ollama_renders_what_the_template_does(planish, chat_model, tmp_path):
    export(planish, chat_model, tmp_path / "a b.gguf")
    reference = AutoTokenizer.from_pretrained(chat_model)
    turns = [{"role": role, "content": str(index)} for index, role in enumerate(["system", *["user", "assistant"] * 3])]
    with ollama_chat(tmp_path / "a b.Modelfile") as chat:
        for messages in turns[1:2], turns[:2], turns[1:6], turns[:6]:
            expected = reference.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
            assert "<go>" + chat(messages, 1, _debug_render_only=True)["_debug_info"]["rendered_template"] == expected
            assert chat(messages, 1)["prompt_eval_count"] == len(reference.encode(expected, add_special_tokens=False))


@pytest.mark.full
def test_a_real_chat_stops_in_llama_cpp_and_ollama(planish, hub_model, tmp_path):
    question = "What is the capital of France?"
    path = export(planish, hub_model(SMOLLM), tmp_path / "m.gguf")
    expected = planish.json("run", hub_model(SMOLLM), "-p", question, "-n", 60, "--temperature", 0)
    assert "Paris" in expected["text"] and len(expected["ids"]) < 60
    flags = "--jinja", "-cnv", "-st", "--no-display-prompt", "--temp", 0, "-n", 60, "-t", 1, "-c", 256
    output = program("llama-completion")("-m", path, "-p", question, *flags, stdin=subprocess.DEVNULL).stdout
    assert output.strip() == expected["text"] + " [end of text]"
    with ollama_chat(tmp_path / "m.Modelfile") as chat:
        reply = chat([{"role": "user", "content": question}], 60)
    assert (reply["message"]["content"], reply["done_reason"]) == (expected["text"], "stop")
    assert reply["prompt_eval_count"] == len(expected["prompt_ids"])


@pytest.mark.full
def test_real_gpt2_in_llama_cpp(planish, hub_model, data_dir, tmp_path):
    source = hub_model("openai-community/gpt2")
    path = export(planish, source, tmp_path / "m.gguf")
    (text := tmp_path / "text.txt").write_text((data_dir / "wikitext2/test.txt").read_text()[:20_000])
    assert llama_cpp_tokens(path, text) == AutoTokenizer.from_pretrained(source).encode(text.read_text())
    _, theirs = perplexities(planish, path, text, 256, 1)
    ours = planish.json("eval", source, "--data", text, "--context", 256, "--skip", 128, "--limit", 1)
    assert ours["results"][0]["perplexity"] == pytest.approx(theirs, rel=0.01)  # its GELU is a table of f16
