"""Each exports the model, has planish apply the method, and takes the parameters and the encodings back."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from planish._arguments import PathName
from planish._convert.torch_calls import for_inference
from planish._grids import Candidate, QuantScheme, mix_precisions
from planish.torch._batch_norms import example_for, fold_all_batch_norms
from planish.torch._bridge import Bridge, feed_of
from planish.torch._simulation import QuantizationSimModel
from planish.torch._tracing import call_arguments

Forward: TypeAlias = Callable[[Any, Any], object] | None
"""Passes a batch to the model. By default a batch is an input, or that and its labels."""


def _apply(
    sim: QuantizationSimModel,
    method: str,
    batches: Iterable[Any],
    forward_fn: Forward,
    excluded: Iterable[Any] | None = None,
    **settings: object,
) -> Bridge:
    bridge, kept = Bridge.with_batches(sim.model, batches, forward_fn)
    left_out = {each for module in excluded or () for each in module.modules()}
    bridge.apply(
        method,
        kept,
        skipped=[name for name, (module, _) in bridge.parameters.items() if module in left_out],
        **settings,
    )
    bridge.receive_constants()
    bridge.receive_quantizers()
    return bridge


def apply_seq_mse(
    sim: QuantizationSimModel,
    data_loader: Iterable[Any],
    num_candidates: int = 20,
    forward_fn: Forward = None,
    modules_to_exclude: Iterable[Any] | None = None,
) -> None:
    _apply(sim, "seqmse", data_loader, forward_fn, modules_to_exclude, candidates=num_candidates)


def apply_gptq(
    sim: QuantizationSimModel,
    data_loader: Iterable[Any],
    forward_fn: Forward = None,
    modules_to_exclude: Iterable[Any] | None = None,
) -> None:
    _apply(sim, "gptq", data_loader, forward_fn, modules_to_exclude)


def apply_adaround(
    sim: QuantizationSimModel, data_loader: Iterable[Any], forward_fn: Forward = None, num_iterations: int = 10000
) -> None:
    _apply(sim, "adaround", data_loader, forward_fn, steps=num_iterations)


def apply_adascale(
    sim: QuantizationSimModel, data_loader: Iterable[Any], forward_fn: Forward = None, num_iterations: int = 1500
) -> None:
    _apply(sim, "adascale", data_loader, forward_fn, steps=num_iterations)


def apply_omniquant(
    sim: QuantizationSimModel, data_loader: Iterable[Any], forward_fn: Forward = None, num_iterations: int = 800
) -> None:
    _apply(sim, "omniquant", data_loader, forward_fn, steps=num_iterations)


def apply_bias_correction(sim: QuantizationSimModel, data_loader: Iterable[Any], forward_fn: Forward = None) -> None:
    _apply(sim, "bias-correction", data_loader, forward_fn)


@dataclass
class AdaroundParameters:
    data_loader: Iterable[Any]
    num_batches: int
    default_num_iterations: int | None = None
    forward_fn: Forward = None


class Adaround:
    @staticmethod
    def apply_adaround(
        model: Any,
        dummy_input: Any,
        params: AdaroundParameters,
        path: PathName,
        filename_prefix: str,
        default_param_bw: int = 4,
        default_quant_scheme: QuantScheme | str = QuantScheme.post_training_tf_enhanced,
        default_config_file: PathName | None = None,
    ) -> Any:
        """Returns a copy with the chosen weights, and writes their encodings for set_and_freeze_param_encodings."""
        sim = QuantizationSimModel(
            model, dummy_input, default_quant_scheme, 8, default_param_bw, config_file=default_config_file
        )
        batches = itertools.islice(params.data_loader, params.num_batches)
        bridge = _apply(sim, "adaround", batches, params.forward_fn, steps=params.default_num_iterations or 10000)
        for name in bridge.sim.activation_names:
            bridge.sim._quantizer(name).enabled = False
        bridge.sim.export(path, filename_prefix, export_model=False)
        rounded = copy.deepcopy(model)
        rounded.load_state_dict(sim.model.state_dict(), strict=False)
        return rounded


def equalize_model(model: Any, input_shapes: Sequence[Any] | None = None, dummy_input: Any = None) -> None:
    """In place: folds batch norms, equalizes, and absorbs high biases."""
    example = example_for(model, input_shapes, dummy_input)
    bridge = Bridge(model, *call_arguments(example), folds=True)
    products = {product for product, _ in fold_all_batch_norms(model, dummy_input=example)}
    folded = {f"{path}.weight" for path, module in model.named_modules() if module in products}
    if folded != {name for name in bridge.native.altered_constants() if name.endswith("weight")}:
        # The export shows other pairs, as across a Dropout, so its weights would not suit the module.
        bridge = Bridge(model, *call_arguments(example))
    for method in "cle", "bias-absorption":
        bridge.apply(method, [])
    bridge.receive_constants()


def apply_spinquant(model: Any, dummy_input: Any, *, num_iterations: int = 0) -> None:
    """In place. The rotation is fixed, and then learned for so many steps."""
    bridge = Bridge(model, *call_arguments(dummy_input))
    for weight in bridge.sim._weights():
        weight.enabled = True
    bridge.apply("spinquant-learned" if num_iterations else "spinquant", [], steps=num_iterations or 1)
    bridge.receive_constants()


def choose_mixed_precision(
    sim: QuantizationSimModel,
    dummy_input: Any,
    candidates: Iterable[Candidate],
    eval_callback_for_phase1: Callable[[Any], float],
    eval_callback_for_phase2: Callable[[Any], float],
    allowed_accuracy_drop: float | None,
    results_dir: PathName | None,
    clean_start: bool,
    forward_pass_callback: Callable[[Any], object],
) -> list[dict[str, Any]]:
    """Returns the Pareto list. It always starts afresh."""
    bridge = Bridge(sim.model, *call_arguments(dummy_input))

    def observe(module: Any, args: Any, kwargs: Any) -> None:
        bridge.native.run(feed_of(sim.model, args, kwargs))

    with sim.model.register_forward_pre_hook(observe, with_kwargs=True):
        bridge.sim.compute_encodings(lambda session: sim.compute_encodings(forward_pass_callback))

    def scored(callback: Callable[[Any], float]) -> float:
        bridge.receive_quantizers()
        with for_inference(sim.model):
            return callback(sim.model)

    try:
        return mix_precisions(
            bridge.native,
            candidates,
            lambda: scored(eval_callback_for_phase1),
            lambda: scored(eval_callback_for_phase2),
            allowed_accuracy_drop,
            results_dir,
        )
    finally:
        bridge.receive_quantizers()
