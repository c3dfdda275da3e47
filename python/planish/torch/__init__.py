"""Quantization simulation and training for PyTorch modules, with aimet_torch's calls. See docs/from-aimet.md."""

from planish._grids import QuantizationDataType, QuantScheme
from planish.torch import nn, onnx
from planish.torch._batch_norms import fold_all_batch_norms, fold_all_batch_norms_to_scale, reestimate_bn_stats
from planish.torch._methods import (
    Adaround,
    AdaroundParameters,
    apply_adaround,
    apply_adascale,
    apply_bias_correction,
    apply_gptq,
    apply_omniquant,
    apply_seq_mse,
    apply_spinquant,
    choose_mixed_precision,
    equalize_model,
)
from planish.torch._preparer import prepare_model
from planish.torch._quantizer import FloatQuantizeDequantize, GroupedBlockQuantizeDequantize, QuantizeDequantize
from planish.torch._simulation import QuantizationSimModel

__all__ = [
    "Adaround",
    "AdaroundParameters",
    "FloatQuantizeDequantize",
    "GroupedBlockQuantizeDequantize",
    "QuantScheme",
    "QuantizationDataType",
    "QuantizationSimModel",
    "QuantizeDequantize",
    "apply_adaround",
    "apply_adascale",
    "apply_bias_correction",
    "apply_gptq",
    "apply_omniquant",
    "apply_seq_mse",
    "apply_spinquant",
    "choose_mixed_precision",
    "equalize_model",
    "fold_all_batch_norms",
    "fold_all_batch_norms_to_scale",
    "nn",
    "onnx",
    "prepare_model",
    "reestimate_bn_stats",
]
