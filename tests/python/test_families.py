"""Float logits and greedy tokens equal those of transformers."""

import pytest
import torch
from tiny_models import (
    CONTEXT,
    divergences,
    edit_json,
    edit_weights,
    random_ids,
    reference_logits,
    reference_model,
    save_tiny_model,
)

MAX_KL = 1e-5
PROMPT = "The lighthouse keeper counted 47 ships that winter, and wrote in her log:"
SLIDING = {"use_sliding_window": True, "sliding_window": 70}
TRAINED = {"original_max_position_embeddings": 96}

CHECKPOINTS = {
    "gpt2": ("gpt2", {}),
    "gpt2 options": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 72, "activation_function": "relu"}),
    "gpt2 unscaled": ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False, "dtype": torch.float16}),
    "llama": ("llama", {}),
    "llama tied bf16": ("llama", {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
    "llama sharded f16": ("llama", {"shard_size": "40KB", "dtype": torch.float16}),
    "llama biases": ("llama", {"attention_bias": True, "mlp_bias": True, "hidden_act": "gelu", "rms_norm_eps": 1e-2}),
    "llama head size": ("llama", {"head_dim": 22, "num_key_value_heads": 1}),
    "llama odd widths": ("llama", {"hidden_size": 60, "num_attention_heads": 6, "intermediate_size": 77}),
    "mistral": ("mistral", {"sliding_window": 50}),
    "mistral no window": ("mistral", {"sliding_window": None}),
    "qwen2": ("qwen2", {}),
    "qwen2 sliding": ("qwen2", SLIDING | {"max_window_layers": 1}),
    "qwen3": ("qwen3", {"head_dim": 32, "tie_word_embeddings": True}),
    "qwen3 layer types": ("qwen3", SLIDING | {"head_dim": 16, "layer_types": ["sliding_attention", "full_attention"]}),
}
ROPE_SCALINGS = [
    {"rope_type": "default"},
    {"rope_type": "linear", "factor": 4.0},
    {"rope_type": "dynamic", "factor": 4.0},
    {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0} | TRAINED,
    {"rope_type": "yarn", "factor": 4.0} | TRAINED,
    {"rope_type": "yarn", "factor": 4.0, "beta_fast": 8, "truncate": False, "attention_factor": 1.3} | TRAINED,
]


def check_logits(planish, folder, ids, model=None, **options):
    expected = reference_logits(model or reference_model(folder), ids)
    assert divergences(expected, planish.logits(folder, ids, **options)).max() < MAX_KL


def check_greedy_tokens(planish, folder, model):
    result = planish.greedy(folder, PROMPT, 64, "--ignore-eos")
    ids = result["prompt_ids"] + result["ids"]
    assert len(result["ids"]) == 64
    # Each token is transformers' first choice after those before it, so the two generate the same text.
    assert reference_logits(model, [ids])[0, -65:-1].argmax(-1).tolist() == result["ids"]
    return ids


@pytest.mark.parametrize(
    "name", ["openai-community/gpt2", "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
)
def test_real_model(planish, hub_model, name):
    model = reference_model(hub_model(name))
    ids = check_greedy_tokens(planish, name, model)
    check_logits(planish, name, [ids * 4], model)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_family(planish, tmp_path, name):
    family, settings = CHECKPOINTS[name]
    model = reference_model(save_tiny_model(tmp_path, family, **settings))
    check_logits(planish, tmp_path, random_ids(2, CONTEXT), model)
    check_logits(planish, tmp_path, random_ids(1, 70), model, env={"PLANISH_ISA": "portable"})
    check_greedy_tokens(planish, tmp_path, model)


@pytest.mark.parametrize("scaling", ROPE_SCALINGS, ids=lambda scaling: scaling["rope_type"])
def test_rope_scaling_in_the_new_and_the_old_layout(planish, tmp_path, scaling):
    model = reference_model(save_tiny_model(tmp_path, "llama", rope_parameters=scaling | {"rope_theta": 500.0}))
    check_logits(planish, tmp_path, random_ids(1, CONTEXT), model)
    old = {key.replace("rope_type", "type"): value for key, value in scaling.items()}
    edit_json(tmp_path / "config.json", drop=["rope_parameters"], rope_theta=500.0, rope_scaling=old)
    check_logits(planish, tmp_path, random_ids(1, CONTEXT), model)


def test_a_window_that_is_switched_off(planish, tmp_path):
    save_tiny_model(tmp_path, "qwen2")
    changes = {"sliding_window": 8, "use_sliding_window": False, "max_window_layers": 0}
    edit_json(tmp_path / "config.json", drop=["layer_types"], **changes)
    check_logits(planish, tmp_path, random_ids(1, 100))


@pytest.mark.parametrize(
    "rename",
    [
        lambda name: name.removeprefix("transformer."),
        lambda name: "_orig_mod." + name,
        lambda name: name.replace("ln_1.weight", "ln_1.gamma").replace("ln_1.bias", "ln_1.beta"),
    ],
)
def test_other_tensor_names(planish, tmp_path, rename):
    model = reference_model(save_tiny_model(tmp_path, "gpt2"))
    edit_weights(tmp_path, lambda tensors: {rename(name): tensor for name, tensor in tensors.items()})
    check_logits(planish, tmp_path, random_ids(1, 20), model)


def test_only_the_indexed_shards_are_read(planish, tmp_path):
    model = reference_model(save_tiny_model(tmp_path, "mistral", shard_size="100KB"))
    (tmp_path / "consolidated.safetensors").write_bytes(b"not to be read")
    check_logits(planish, tmp_path, random_ids(1, 20), model)
