"""Generates with GPT-2's real weights on the simulator, and measures what FP16 costs it.

python examples/pim/gpt2.py
"""

from costs import print_costs

import planish

NAME = "openai-community/gpt2"

model = planish.load(NAME, backend="pim")
print(model.generate("Once upon a time", max_tokens=64, temperature=0).text)
print_costs(model)

# Scoring takes many tokens at once, which would otherwise stay on the host.
scores = planish.evaluate(NAME, reference=NAME, backend="pim", offload="all", context=128, limit=2)
print(f"KL divergence from float: {scores.kl:.1e}")
