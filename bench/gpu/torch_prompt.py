"""Times PyTorch's reading of a prompt in bf16, on Llama-3-8B's shape with random weights. Prints one JSON object."""

import argparse
import json
import statistics
import time

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="try this script on the CPU; the time means nothing")
    small = parser.parse_args().small
    shrink, device, tokens = (8, "cpu", 80) if small else (1, "cuda", 2048)
    config = transformers.LlamaConfig(
        vocab_size=128256 // shrink**2,
        hidden_size=4096 // shrink,
        intermediate_size=14336 // shrink,
        num_hidden_layers=1 if small else 32,
        num_attention_heads=32 // shrink,
        num_key_value_heads=8 // shrink,
    )
    with torch.device(device), torch.inference_mode():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16, attn_implementation="sdpa")
        ids = torch.randint(config.vocab_size, (1, tokens))
        rates = []
        for _ in range(10):
            start = time.perf_counter()
            logits = model(ids, logits_to_keep=1).logits.cpu()
            rates.append(tokens / (time.perf_counter() - start))
    rate = statistics.median(rates[3:])
    print(
        json.dumps({"passed": bool(logits.isfinite().all()), "torch": torch.__version__, "prompt_tokens_per_s": rate})
    )


if __name__ == "__main__":
    main()
