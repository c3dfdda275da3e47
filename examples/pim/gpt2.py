"""Generates with GPT-2's real weights on the simulator, and measures what FP16 costs it.

python examples/pim/gpt2.py
"""

import planish

NAME = "openai-community/gpt2"

model = planish.load(NAME, backend="pim")
print(model.generate("Once upon a time", max_tokens=64, temperature=0).text)
report = model.pim_report()
print(f"simulated cycles: {report.total_cycles:,}, and {report.host_only_cycles:,} on the host alone")
print(f"simulated energy: {report.picojoules / 1e6:,.0f} uJ, and {report.host_only_picojoules / 1e6:,.0f} uJ")

# Scoring takes many tokens at once, which would otherwise stay on the host.
scores = planish.evaluate(NAME, reference=NAME, backend="pim", offload="all", context=128, limit=2)
print(f"KL divergence from float: {scores.kl:.1e}")
