"""Batch norms are modules that train, so these work on modules."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from planish._errors import UsageError
from planish.torch._placement import channel_axis
from planish.torch._quantizer import QuantizeDequantize
from planish.torch._tracing import Step, trace
from planish.torch.nn import QuantizationMixin


def example_for(model: Any, input_shapes: Sequence[Any] | None, dummy_input: Any) -> Any:
    if dummy_input is not None:
        return dummy_input
    if not input_shapes:
        raise UsageError("give the shapes of the inputs, or a dummy_input.")
    shapes = input_shapes if isinstance(input_shapes[0], Sequence) else [input_shapes]
    return tuple(next(model.parameters()).new_ones(tuple(shape)) for shape in shapes)


def _fold(model: Any, product: Any, step: Step) -> Any:
    """Takes the norm out, and returns the factor that each output got."""
    norm = step.module
    factors = (norm.weight if norm.affine else 1) / (norm.running_var + norm.eps).sqrt()
    bias = ((0 if product.bias is None else product.bias) - norm.running_mean) * factors
    product.bias = torch.nn.Parameter(bias + (norm.bias if norm.affine else 0))
    weight = product.weight
    if channel_axis(product):
        grouped = weight.view(product.groups, -1, *weight.shape[1:])
        grouped.mul_(factors.view(product.groups, 1, -1, *[1] * (weight.dim() - 2)))
    else:
        weight.mul_(factors.view(-1, *[1] * (weight.dim() - 1)))
    for path in [path for path, module in model.named_modules(remove_duplicate=False) if module is norm]:
        model.set_submodule(path, torch.nn.Identity().train(norm.training))
    return factors


def _is_plain(module: Any) -> bool:
    """A subclass with a forward of its own may add an activation, or standardize its weight."""
    return all(
        kind is QuantizationMixin or kind.__module__.startswith("torch.nn.") or "forward" not in vars(kind)
        for kind in type(module).__mro__
    )


def _foldable_pairs(model: Any, example: Any) -> list[tuple[Any, Step]]:
    holders = [id(parameter) for _, parameter in model.named_parameters(remove_duplicate=False)]
    pairs = []
    for product, norm in trace(model, example).batch_norm_pairs():
        if not _is_plain(product.module) or not _is_plain(norm.module):
            warnings.warn(f"{norm.path} stays, since it or {product.path} has a forward of its own", stacklevel=3)
        elif holders.count(id(product.module.weight)) == 1:
            pairs.append((product.module, norm))
    return pairs


def fold_all_batch_norms(
    model: Any, input_shapes: Sequence[Any] | None = None, dummy_input: Any = None
) -> list[tuple[Any, Any]]:
    """In place, into the convolution or the linear layer before each. Returns the pairs."""
    pairs = _foldable_pairs(model, example_for(model, input_shapes, dummy_input))
    with torch.no_grad():
        for product, norm in pairs:
            _fold(model, product, norm)
    return [(product, norm.module) for product, norm in pairs]


def fold_all_batch_norms_to_scale(sim: Any) -> list[tuple[Any, Any]]:
    """After training: each norm goes into its weight and into that weight's scales, so the codes stay.

    A negative factor turns their sign, and the lowest code has no negative unless the grid is strict.
    """
    pairs = _foldable_pairs(sim.model, sim._example)
    for product, norm in pairs:
        quantizer = product.param_quantizers["weight"]
        if isinstance(quantizer, QuantizeDequantize) and quantizer.min.numel() < norm.module.num_features:
            raise UsageError(
                f"{norm.path} has a factor for each channel, and its weight one scale. Quantize by channel."
            )
    with torch.no_grad():
        for product, norm in pairs:
            quantizer = product.param_quantizers["weight"]
            if quantizer is not None:
                product.weight.copy_(quantizer(product.weight))
            factors = _fold(sim.model, product, norm)
            product.output_quantizers[0] = norm.module.output_quantizers[0]
            if not isinstance(quantizer, QuantizeDequantize):
                continue
            factors = factors.view([-1 if axis == channel_axis(product) else 1 for axis in range(product.weight.dim())])
            ends = [
                end * (factors.abs() if quantizer.symmetric else factors)
                for end in (quantizer.get_min(), quantizer.get_max())
            ]
            quantizer.min.copy_(torch.minimum(*ends))
            quantizer.max.copy_(torch.maximum(*ends))
            if clipped := int(((quantizer(product.weight) - product.weight).abs() > 1e-3 * product.weight.abs()).sum()):
                warnings.warn(f"{norm.path} has negative factors, so {clipped} weights moved by one step", stacklevel=2)
    return [(product, norm.module) for product, norm in pairs]


def reestimate_bn_stats(
    model: Any,
    dataloader: Iterable[Any],
    num_batches: int = 100,
    forward_fn: Callable[[Any, Any], object] | None = None,
) -> None:
    """Gives each norm the plain averages of its batches' means and variances, with all else in evaluation mode."""
    norms = [
        module
        for module in model.modules()
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm) and module.track_running_stats
    ]
    modes = [(module, module.training) for module in model.modules()]
    before = [(norm, norm.momentum, [buffer.clone() for buffer in norm.buffers(recurse=False)]) for norm in norms]
    is_done = False
    try:
        model.eval()
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum, norm.training = None, True
        with torch.no_grad():
            for batch in itertools.islice(dataloader, num_batches):
                forward_fn(model, batch) if forward_fn else model(
                    batch[0] if isinstance(batch, tuple | list) else batch
                )
        if norms and not any(norm.num_batches_tracked for norm in norms):
            raise UsageError("there are no batches. If they come from an iterator, it may have been used up.")
        is_done = True
    finally:
        for module, mode in modes:
            module.training = mode
        for norm, momentum, buffers in before:
            norm.momentum = momentum
            if not is_done or not norm.num_batches_tracked:
                for buffer, saved in zip(norm.buffers(recurse=False), buffers, strict=True):
                    buffer.copy_(saved)
