"""Float logits and greedy tokens equal those of transformers."""

import json

import numpy as np
import onnx
import onnxruntime
import peft
import pytest
import torch
import transformers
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
GEMMA = {"head_dim": 24, "sliding_window": 50, "query_pre_attn_scalar": 20}
GRANITE = {"embedding_multiplier": 3, "logits_scaling": 2, "residual_multiplier": 0.4, "attention_multiplier": 0.1}
PHI = {"pad_token_id": None}
LONGROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0, 1.1, 1.2, 1.3, 1.4, 1.5],
    "long_factor": [1.5, 2.0, 3.0, 4.0, 5.0, 6.0],
}
EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 36}

CHECKPOINTS = {
    "gpt2": ("gpt2", {}),
    "gpt2 options": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 72, "activation_function": "relu"}),
    "gpt2 unscaled": ("gpt2", {"scale_attn_weights": False, "tie_word_embeddings": False, "dtype": torch.float16}),
    "granite": ("granite", GRANITE),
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
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 1.5, "final_logit_softcapping": 4.0}),
    "gemma2 uncapped": ("gemma2", GEMMA | {"attn_logit_softcapping": None, "final_logit_softcapping": None}),
    "gemma3": ("gemma3_text", GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 3, "dtype": torch.bfloat16}),
    "phi3": ("phi3", PHI | {"sliding_window": 50}),
    # Generation crosses from the short factors to the long ones.
    "phi3 longrope": ("phi3", PHI | TRAINED | {"rope_parameters": LONGROPE}),
    "mixtral": ("mixtral", {"num_local_experts": 5, "sliding_window": 50}),
    "qwen2 moe": ("qwen2_moe", SLIDING | EXPERTS | {"shared_expert_intermediate_size": 40}),
    "qwen3 moe": ("qwen3_moe", SLIDING | EXPERTS | {"norm_topk_prob": True, "mlp_only_layers": [0]}),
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
    # With longrope, the logits of a position depend on how long the text has become.
    short = getattr(model.config, "original_max_position_embeddings", 0)
    choices = reference_logits(model, [ids]).argmax(-1)[0]
    if 0 < short < len(ids):
        choices[:short] = reference_logits(model, [ids[:short]]).argmax(-1)[0]
    assert choices[-65:-1].tolist() == result["ids"]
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


@pytest.mark.parametrize("inner", [{}, TRAINED])
def test_phi3_has_a_default_for_its_original_context(planish, tmp_path, inner):
    save_tiny_model(tmp_path, "phi3", **PHI, max_position_embeddings=16384)
    edit_json(tmp_path / "config.json", drop=list(TRAINED), rope_parameters=LONGROPE | inner | {"rope_theta": 1e4})
    check_logits(planish, tmp_path, random_ids(1, 120))


def test_gemma3_in_the_old_layout(planish, tmp_path):
    settings = {"rope_scaling": {"rope_type": "linear", "factor": 8.0}, "rope_theta": 900.0, "rope_local_base_freq": 70}
    save_tiny_model(tmp_path, "gemma3_text", **GEMMA)
    edit_json(tmp_path / "config.json", ["rope_parameters", "layer_types"], sliding_window_pattern=2, **settings)
    check_logits(planish, tmp_path, random_ids(1, 120))


def test_the_text_of_a_gemma3_that_sees_images(planish, tmp_path):
    save_tiny_model(tmp_path, "gemma3_text", **GEMMA, final_logit_softcapping=1.0)  # which this class ignores
    text = json.loads((tmp_path / "config.json").read_text())
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(text_config=text, vision_config=vision, mm_tokens_per_image=4)
    model = transformers.Gemma3ForConditionalGeneration(config).eval()
    model.model.language_model.load_state_dict(reference_model(tmp_path).model.state_dict())
    model.save_pretrained(tmp_path)
    check_logits(planish, tmp_path, random_ids(1, 120), model)

    # An adapter has the names of the loaded model, which are not those of the file.
    settings = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    tuned = peft.get_peft_model(reference_model(tmp_path), settings).eval()
    tuned.save_pretrained(tmp_path / "adapter")
    check_logits(planish, tmp_path / "adapter", random_ids(1, 20), tuned)


@pytest.mark.parametrize("name", ["gemma2", "gemma3", "phi3 longrope", "mixtral", "qwen2 moe", "qwen3 moe"])
def test_export_to_onnx_runtime(planish, tmp_path, name):
    family, settings = CHECKPOINTS[name]
    model = reference_model(save_tiny_model(tmp_path, family, **settings))
    planish("export", tmp_path, "-o", tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for ids in random_ids(2, 120), random_ids(1, 1):
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "position_ids": ids * 0 + np.arange(ids.shape[1])}
        for port in session.get_inputs()[3:]:
            feed[port.name] = np.zeros((len(ids), port.shape[1], 0, port.shape[3]), np.float32)
        assert divergences(reference_logits(model, ids), session.run(["logits"], feed)[0]).max() < MAX_KL


@pytest.mark.parametrize("name", ["gemma2", "phi3 longrope", "qwen2 moe"])
def test_quantize(planish, tmp_path, name):
    family, settings = CHECKPOINTS[name]
    output = save_tiny_model(tmp_path, family, **settings) / "out.planish"
    assert planish.json("quantize", tmp_path, "--effort", "quick", "--weights", "int8", "-o", output)["kl"] < 0.01
    assert "fallback" not in planish("inspect", output, "--ir", "program").stdout


@pytest.mark.parametrize(
    "flags",
    [
        ["--bits", 9],
        ["--activations", "int8-static", "--weights", "int8"],
        ["--config", "products", "--method", "gptq", "--exclude", "mlp.gate.weight"],
    ],
)
def test_experts_that_calibration_never_reaches(planish, tmp_path, flags):
    save_tiny_model(tmp_path, "qwen3_moe", **EXPERTS)
    # With equal scores, the first three always win.
    edit_weights(tmp_path, lambda tensors: tensors["model.layers.1.mlp.gate.weight"].zero_())
    result = planish("quantize", tmp_path, "--effort", "quick", "-o", tmp_path / "out.planish", *flags)
    assert "such as model.layers.1.mlp.experts.3.gate_proj.weight, saw no samples" in result.stderr
    weights = planish.json("inspect", tmp_path / "out.planish", "--weights")["weights"]
    assert {weight["type"] for weight in weights if weight["name"].endswith("mlp.gate.weight")} == {"f32"}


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
