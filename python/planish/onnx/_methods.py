"""The methods take the first 2 GB of batches and freeze the weights' encodings. Compute the others after them."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

from planish._arguments import PathName
from planish._errors import BudgetError
from planish._grids import Candidate, float16, kept_batches, mix_precisions, qtype
from planish.onnx._simulation import QuantizationSimModel, Session, load_encodings_to_sim

Batches: TypeAlias = Iterable[Mapping[str, Any]]
Metric: TypeAlias = Callable[[Session], float]


def _apply(sim: QuantizationSimModel, method: str, inputs: Batches, **settings: object) -> None:
    sim._native.apply(method, kept_batches(inputs), json.dumps(settings))


def _names(weights: Iterable[Any]) -> set[str]:
    return {weight.name for weight in weights}


def apply_seq_mse(
    sim: QuantizationSimModel, inputs: Batches, num_candidates: int = 20, nodes_to_exclude: Iterable[str] | None = None
) -> None:
    _apply(
        sim,
        "seqmse",
        inputs,
        candidates=num_candidates,
        skipped=list(_names(sim._weights(None, nodes_to_exclude or ()))),
    )


def apply_gptq(sim: QuantizationSimModel, inputs: Batches, nodes_to_exclude: Iterable[str] | None = None) -> None:
    """AIMET has no such call. It is quicker than AdaRound, and chooses the ranges too."""
    _apply(sim, "gptq", inputs, skipped=list(_names(sim._weights(None, nodes_to_exclude or ()))))


def apply_adaround(
    sim: QuantizationSimModel,
    inputs: Batches,
    num_iterations: int = 10000,
    nodes_to_include: Iterable[str] | None = None,
) -> None:
    skipped = _names(sim._weights()) - _names(sim._weights(None, nodes_to_include))
    _apply(sim, "adaround", inputs, steps=num_iterations, skipped=list(skipped))


def apply_adascale(sim: QuantizationSimModel, inputs: Batches, *, num_iterations: int = 1500) -> None:
    _apply(sim, "adascale", inputs, steps=num_iterations)


def apply_omniquant(sim: QuantizationSimModel, inputs: Batches, *, num_iterations: int = 800) -> None:
    _apply(sim, "omniquant", inputs, steps=num_iterations)


def apply_bias_correction(sim: QuantizationSimModel, inputs: Batches) -> None:
    _apply(sim, "bias-correction", inputs)


def _rewrite(model: Any, methods: Iterable[str], folds: bool, inputs: Batches = (), **settings: object) -> None:
    sim = QuantizationSimModel(model, _settings={"folds": folds})
    for method in methods:
        _apply(sim, method, inputs, **settings)
    model.CopyFrom(sim._written("float"))


def fold_all_batch_norms_to_weight(model: Any) -> None:
    """In place, into the Conv, ConvTranspose or Gemm before each."""
    _rewrite(model, (), folds=True)


def equalize_model(model: Any, inputs: Batches = ()) -> None:
    """In place: folds batch norms, equalizes, and absorbs high biases. `inputs` find those that no batch norm tells."""
    _rewrite(model, ("cle", "bias-absorption"), True, kept_batches(inputs))


def apply_spinquant(model: Any, *, inputs: Batches = (), num_iterations: int = 0) -> None:
    """In place. The rotation is fixed, and then learned for so many steps. `inputs` find the channels to leave out."""
    _rewrite(model, ["spinquant-learned" if num_iterations else "spinquant"], False, inputs, steps=num_iterations or 1)


def encodings_to_onnx_qdq(model: Any, encodings: PathName | Mapping[str, Any]) -> Any:
    sim = QuantizationSimModel(model)
    load_encodings_to_sim(sim, encodings, strict=False)
    return sim.to_onnx_qdq()


def choose_mixed_precision(
    sim: QuantizationSimModel,
    candidates: Iterable[Candidate],
    eval_callback_for_phase1: Metric,
    eval_callback_for_phase2: Metric,
    allowed_accuracy_drop: float | None,
    results_dir: PathName | None,
    clean_start: bool,
    forward_pass_callback: Callable[[Session], object],
) -> list[dict[str, Any]]:
    """Returns the Pareto list. It always starts afresh."""
    sim.compute_encodings(forward_pass_callback)
    return mix_precisions(
        sim._native,
        candidates,
        lambda: eval_callback_for_phase1(sim.session),
        lambda: eval_callback_for_phase2(sim.session),
        allowed_accuracy_drop,
        results_dir,
    )


def auto_quantize(
    sim: QuantizationSimModel, inputs: Batches, eval_fn: Metric, allowed_accuracy_drop: float
) -> dict[str, Any]:
    """Tries the cheap methods first, and stops once `eval_fn` is within that much of the float model's score."""
    batches = kept_batches(inputs)
    probes = min(math.ceil(len(batches) / 5), 2)
    text = sim._native.search(
        batches[probes:] or batches, batches[:probes], lambda: float(eval_fn(sim.session)), allowed_accuracy_drop
    )
    outcome: dict[str, Any] = json.loads(text)
    if not outcome.pop("met"):
        raise BudgetError(f"no mix comes within {allowed_accuracy_drop} of the float model's score. Allow more.")
    return outcome


def _own_quantizers(sim: QuantizationSimModel, step: Mapping[str, Any]) -> list[Any]:
    return [
        one
        for name in (*step["inputs"], *step["parameters"].values(), *step["outputs"])
        if (one := sim._quantizer(name)).enabled
    ]


def analyze_per_layer_sensitivity(sim: QuantizationSimModel, eval_fn: Metric) -> dict[str, float]:
    """The score with only each node's tensors rounded, by the node's name."""
    by_node = {step["name"]: own for step in sim._steps if (own := _own_quantizers(sim, step))}
    enabled = [one for one in sim.qc_quantize_op_dict.values() if one.enabled]
    scores = {}
    try:
        for name, own in by_node.items():
            for one in enabled:
                one.enabled = False
            for one in own:
                one.enabled = True
            scores[name] = eval_fn(sim.session)
    finally:
        for one in enabled:
            one.enabled = True
    return scores


def flip_layers_to_higher_precision(
    sim: QuantizationSimModel,
    layer_sensitivity_dict: Mapping[str, float],
    percent_to_flip: float = 10.0,
    override_precision: qtype | str = float16,
) -> None:
    """Lifts the nodes with the lowest scores. Compute the encodings again after it."""
    worst = sorted(layer_sensitivity_dict, key=layer_sensitivity_dict.__getitem__)
    for step in sim._nodes(worst[: math.ceil(len(worst) * percent_to_flip / 100)]):
        for one in _own_quantizers(sim, step):
            one._set(type=str(override_precision), frozen=False)
