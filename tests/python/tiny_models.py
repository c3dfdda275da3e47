"""Small random checkpoints, written by transformers."""

import json

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM

END = 256
VOCABULARY = 257
CONTEXT = 384
TEMPLATE = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}assistant:"

LLAMA_SIZES = {
    "hidden_size": 64,
    "intermediate_size": 104,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": CONTEXT,
}
GPT2_SIZES = {"n_embd": 64, "n_layer": 2, "n_head": 4, "n_positions": CONTEXT}


def save_byte_tokenizer(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["</s>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "</s>", "chat_template": TEMPLATE}))


def save_tiny_model(folder, family, dtype=torch.float32, shard_size="1GB", **settings):
    common = {"vocab_size": VOCABULARY, "bos_token_id": None, "eos_token_id": END}
    config = AutoConfig.for_model(family, **common | (GPT2_SIZES if family == "gpt2" else LLAMA_SIZES) | settings)
    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(config)
    # The usual initial values would hide a dropped bias or gain, and make attention nearly uniform.
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(1.0 if parameter.ndim == 1 and name.endswith("weight") else 0.0, 0.12)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard_size)
    save_byte_tokenizer(folder)
    return folder


def edit_json(path, drop=(), **changes):
    values = json.loads(path.read_text())
    path.write_text(json.dumps({key: value for key, value in values.items() if key not in drop} | changes))


def edit_weights(folder, change):
    """`change` alters the dict of tensors, or returns another."""
    tensors = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    changed = change(tensors)
    save_file(changed if isinstance(changed, dict) else tensors, folder / "model.safetensors", {"format": "pt"})


def random_ids(batch, length):
    return np.random.default_rng(1).integers(0, END, (batch, length))


def reference_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager").eval()


def reference_logits(model, ids):
    with torch.no_grad():
        return model(torch.as_tensor(ids)).logits.numpy()


def divergences(expected, logits):
    p, q = (torch.as_tensor(each).double().log_softmax(-1) for each in (expected, logits))
    return (p.exp() * (p - q)).sum(-1).numpy()
