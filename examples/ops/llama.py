"""Builds a Llama layer from planish.ops, and generates text with a real model's weights.

python examples/ops/llama.py "The capital of France is"
"""

import argparse
import sys

import torch
import transformers

from planish import ops

WEIGHTS = [
    "input_layernorm",
    "self_attn.q_proj",
    "self_attn.k_proj",
    "self_attn.v_proj",
    "self_attn.o_proj",
    "post_attention_layernorm",
    "mlp.gate_proj",
    "mlp.up_proj",
    "mlp.down_proj",
]
LINEAR = ops.LinearParam(has_bias=False)


def rms_norm(config: transformers.LlamaConfig) -> ops.RmsNormParam:
    param = ops.RmsNormParam(ops.RmsNormParam.RmsNormType.RMS_NORM_NORM)
    param.norm_param.epsilon = config.rms_norm_eps
    return param


def build_layer(config: transformers.LlamaConfig) -> ops.Operation:
    """It serves every layer, since the weights are inputs, and both the prompt and single tokens."""
    graph = ops.Builder("llama_layer")
    x, cos, sin, k_cache, v_cache, mask, ends, lengths, layer = map(
        graph.add_input, ["x", "cos", "sin", "k_cache", "v_cache", "mask", "ends", "lengths", "layer"]
    )
    first_gain, w_q, w_k, w_v, w_out, second_gain, w_gate, w_up, w_down = map(graph.add_input, WEIGHTS)

    def node(param: ops.Param, *inputs: str) -> str:
        return graph.add_node(inputs, param).get_output(0)

    add = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_ADD)
    multiply = ops.ElewiseParam(ops.ElewiseParam.ElewiseType.ELEWISE_MUL)
    attention = ops.SelfAttentionParam(
        head_num=config.num_attention_heads,
        kv_head_num=config.num_key_value_heads,
        qk_scale=config.head_dim**-0.5,
        mask_type=ops.SelfAttentionParam.MaskType.MASK_TYPE_NORM_COMPRESS,
    )

    h = node(rms_norm(config), x, first_gain)
    q, k, v = (node(LINEAR, h, weight) for weight in (w_q, w_k, w_v))
    q, k = graph.add_node([q, k, cos, sin, lengths], ops.RopeParam(rotary_coeff=2)).outTensorIds
    mixed = node(attention, q, k, v, k_cache, v_cache, mask, ends, lengths, layer)
    x = node(add, x, node(LINEAR, mixed, w_out))

    h = node(rms_norm(config), x, second_gain)
    gate, up = (node(LINEAR, h, weight) for weight in (w_gate, w_up))
    wide = node(multiply, node(ops.ActivationParam(ops.ACTIVATION_SWISH), gate), up)
    graph.mark_output(node(add, x, node(LINEAR, wide, w_down)))
    return graph.build()


class Llama:
    """Takes the weights, and the table of angles, from transformers."""

    def __init__(self, model: transformers.LlamaForCausalLM, context: int) -> None:
        config = model.config
        if config.model_type != "llama" or config.attention_bias or config.mlp_bias or config.hidden_act != "silu":
            raise ValueError("this example takes a Llama with SiLU and no biases.")
        self.source = model
        self.layer, self.norm, self.head = build_layer(config), ops.Operation(rms_norm(config)), ops.Operation(LINEAR)
        self.weights = [[layer.get_submodule(name).weight for name in WEIGHTS] for layer in model.model.layers]
        self.layer_ids = torch.arange(len(self.weights), dtype=torch.int32).split(1)
        self.tables = [table[0] for table in model.model.rotary_emb(torch.zeros(1), torch.arange(context)[None])]
        shape = (len(self.weights), 1, context, config.num_key_value_heads * config.head_dim)
        self.caches = [torch.zeros(shape, dtype=model.dtype) for _ in range(2)]
        self.unread_mask = torch.zeros(128, 128, dtype=model.dtype)

    def run_layers(self, x: torch.Tensor, start: int) -> torch.Tensor:
        """`x` holds the tokens from position `start` on."""
        end = start + len(x)
        lengths = torch.tensor([[end], [len(x)]], dtype=torch.int32)
        shared = [*(table[start:end] for table in self.tables), *self.caches, self.unread_mask, *lengths]
        for layer_id, weights in zip(self.layer_ids, self.weights, strict=True):
            (x,) = self.layer.forward([x, *shared, layer_id, *weights])
        return x

    def next_logits(self, tokens: list[int], start: int) -> torch.Tensor:
        x = self.run_layers(self.source.model.embed_tokens.weight[tokens], start)
        (last,) = self.norm.forward([x[-1:], self.source.model.norm.weight])
        return self.head.forward([last, self.source.lm_head.weight])[0][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", default="bfloat16", choices=["float32", "float16", "bfloat16"])
    parser.add_argument("-n", type=int, default=32, help="new tokens")
    arguments = parser.parse_args()

    torch.set_grad_enabled(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer.encode(arguments.prompt)
    if not tokens:
        sys.exit("error: the prompt is empty. Give some text.")
    source = transformers.AutoModelForCausalLM.from_pretrained(arguments.model, dtype=getattr(torch, arguments.dtype))
    llama = Llama(source, len(tokens) + arguments.n)
    done = 0
    for _ in range(arguments.n):
        token = int(llama.next_logits(tokens[done:], done).argmax())
        done = len(tokens)
        tokens.append(token)
        if token == tokenizer.eos_token_id:
            break
    print(tokenizer.decode(tokens))


if __name__ == "__main__":
    main()
