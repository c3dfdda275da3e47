"""Adapters that peft wrote."""

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny_models import VOCABULARY, edit_json, random_ids, reference_logits, reference_model, save_tiny_model
from transformers import AutoConfig, AutoModelForMaskedLM, AutoModelForSequenceClassification, PreTrainedTokenizerFast

IDS = random_ids(2, 12)
TABLES = ["embed_tokens", "lm_head"]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def bases(tiny_model, tmp_path_factory):
    return {
        "llama": tiny_model,
        "tied": save_tiny_model(tmp_path_factory.mktemp("tied"), "qwen2", torch.bfloat16, tie_word_embeddings=True),
        "gpt2": save_tiny_model(tmp_path_factory.mktemp("gpt2"), "gpt2"),
    }


def save_adapter(base, folder, vocabulary=None, safe=True, **settings):
    torch.manual_seed(2)
    model = reference_model(base)
    if vocabulary:
        model.resize_token_embeddings(vocabulary, mean_resizing=False)
    model = get_peft_model(model, LoraConfig(**{"r": 4, "lora_alpha": 6, "task_type": "CAUSAL_LM"} | settings)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.requires_grad:
                parameter.add_(torch.randn_like(parameter), alpha=0.05)
    model.save_pretrained(folder, safe_serialization=safe)
    return model


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("llama", {"safe": False}),
        ("llama", {"target_modules": "all-linear", "use_rslora": True, "layers_to_transform": None}),
        ("llama", {"rank_pattern": {"v_proj": 2}, "alpha_pattern": {r"^model.layers.[1-9].*q_proj": 20, "q_proj": 1}}),
        ("llama", {"target_modules": [*TABLES, "down_proj"], "use_dora": True}),
        ("llama", {"modules_to_save": ["lm_head", "input_layernorm"], "layers_to_transform": [1]}),
        ("llama", {"trainable_token_indices": {"embed_tokens": IDS[0, :3].tolist(), "lm_head": [7]}}),
        ("tied", {"target_modules": ["embed_tokens"]}),
        ("tied", {"target_modules": ["lm_head"]}),
        ("tied", {"target_modules": ["embed_tokens"], "ensure_weight_tying": True}),
        ("tied", {"modules_to_save": ["embed_tokens"]}),
        ("tied", {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
        ("tied", {"trainable_token_indices": IDS[0, :3].tolist()}),
        ("tied", {"bias": "all", "lora_bias": True}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj", "wte", "wpe"], "fan_in_fan_out": True}),
        ("gpt2", {"target_modules": ["c_proj", "lm_head"], "use_dora": True, "bias": "lora_only"}),
    ],
    ids=str,
)
def test_logits_match_peft(planish, bases, tmp_path, base, settings):
    expected = reference_logits(save_adapter(bases[base], tmp_path, **settings), IDS)
    assert np.abs(expected - reference_logits(reference_model(bases[base]), IDS)).max() > 0.01
    np.testing.assert_allclose(planish.logits(tmp_path, IDS), expected, atol=1e-4)


def test_a_base_that_says_tied_keeps_a_head_that_differs(planish, tmp_path):
    base = save_tiny_model(tmp_path / "base", "llama", tie_word_embeddings=False)
    edit_json(base / "config.json", tie_word_embeddings=True)
    expected = reference_logits(save_adapter(base, tmp_path / "adapter"), IDS)
    np.testing.assert_allclose(planish.logits(tmp_path / "adapter", IDS), expected, atol=1e-4)


@pytest.mark.parametrize("base", ["llama", "tied"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"modules_to_save": TABLES}, {"target_modules": TABLES}, {"trainable_token_indices": [258]}],
    ids=str,
)
def test_added_tokens(planish, bases, tmp_path, base, settings):
    tokenizer = PreTrainedTokenizerFast.from_pretrained(bases[base])
    tokenizer.add_tokens(["<a>", "<b>"])
    tokenizer.chat_template = "<b>{{ messages[0].content }}<a>"
    tokenizer.save_pretrained(tmp_path)
    model = save_adapter(bases[base], tmp_path, len(tokenizer), **settings)
    ids = planish.json("run", tmp_path, "-p", "Hi", "-n", 1)["prompt_ids"]
    assert ids == [VOCABULARY + 1, *tokenizer.encode("Hi"), VOCABULARY]
    np.testing.assert_allclose(planish.logits(tmp_path, [ids]), reference_logits(model, [ids]), atol=1e-4)


@pytest.mark.parametrize("family", ["bert", "roberta", "distilbert"])
def test_a_classifier_on_a_masked_model(planish, tmp_path, family):
    sizes = {
        "hidden_size": 32,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "intermediate_size": 48,
        "hidden_dim": 48,
    }
    base = AutoModelForMaskedLM.from_config(
        AutoConfig.for_model(family, vocab_size=VOCABULARY, initializer_range=0.2, **sizes)
    )
    base.config.architectures = [type(base).__name__]
    base.config.save_pretrained(tmp_path / "base")
    torch.save(base.state_dict(), tmp_path / "base/pytorch_model.bin")
    model = AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)
    heads = ["pooler", "pre_classifier"] if family != "roberta" else None
    settings = LoraConfig(
        task_type="SEQ_CLS", target_modules=r".*(query|q_lin)", modules_to_save=heads, init_lora_weights=False
    )
    model = get_peft_model(model, settings).eval()
    model.save_pretrained(tmp_path / "adapter")
    np.testing.assert_allclose(planish.logits(tmp_path / "adapter", IDS), reference_logits(model, IDS), atol=1e-4)


def test_another_base(planish, bases, tiny_model, tmp_path):
    adapter = tmp_path / "adapter"
    expected = reference_logits(save_adapter(tiny_model, adapter), IDS)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/gone/base")
    message = planish.error("inspect", adapter)
    assert "/gone/base" in message and "--base" in message
    assert "does not fit its base" in planish.error("inspect", adapter, "--base", bases["gpt2"])
    assert "an adapter too" in planish.error("inspect", adapter, "--base", adapter)
    assert planish.json("tokenize", adapter, "--base", tiny_model, "-p", "</s>")["ids"] == [256]
    planish("export", adapter, "--base", tiny_model, "-o", tmp_path / "merged.planish")
    np.testing.assert_allclose(planish.logits(tmp_path / "merged.planish", IDS), expected, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"peft_type": "IA3"},
        {"init_lora_weights": "pissa"},
        {"alora_invocation_tokens": [1]},
        {"layer_replication": [[0, 2], [1, 2]]},
        {"use_dora": True},
        {"task_type": "SEQ_CLS"},
        {"r": 16},
        {"option_of_tomorrow": 2},
    ],
    ids=str,
)
def test_options_are_refused_by_name(planish, tiny_model, tmp_path, change):
    save_adapter(tiny_model, tmp_path)
    edit_json(tmp_path / "adapter_config.json", **change)
    assert f"{next(iter(change))} is " in planish.error("inspect", tmp_path)
