"""KL divergence against file size, with a panel for each model."""

from pathlib import Path

from envelope import best_at
from quality_figures import LLAMA_CPP, Figures

# Okabe and Ito's colours, which suit colour-blind readers.
_STYLES = [("#000000", "o"), ("#0072B2", "s"), ("#56B4E9", "D"), ("#009E73", "^"), ("#E69F00", "v"), ("#CC79A7", "P")]


def draw(figures: Figures, text: str, order: list[str], output: Path) -> None:
    import matplotlib.pyplot as plt

    models = figures.models()
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "planish"})
    chart, panels = plt.subplots(1, len(models), figsize=(5.5 * len(models), 4.2), squeeze=False, layout="constrained")
    for model, panel in zip(models, panels[0], strict=True):
        found = figures.series(model, text)
        for series, (colour, marker) in zip(order, _STYLES, strict=True):
            scores = sorted(found.get(series, []), key=lambda score: score.bytes)
            if series == LLAMA_CPP:
                scores = [score for score in scores if best_at(scores, score.bytes).kl >= 0.999 * score.kl]
            if scores:
                sizes = [score.bytes / 1e6 for score in scores]
                panel.plot(sizes, [score.kl for score in scores], color=colour, marker=marker, label=series)
        panel.set(title=model.partition("/")[2], xlabel="File size (MB)", ylabel="KL divergence (nats)", yscale="log")
        panel.grid(alpha=0.3)
        panel.legend()
    chart.savefig(output, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
