#pragma once

#include "planish/ops/enums.h"

// Norms, functions of single elements, and products.

namespace planish::ops {

/// Centres and scales along the last axis; plain NORM does so from `begin_norm_axis` on. s is x + zoom_scale_value *
/// res.
///
/// - NORM: x, gamma, beta -> y
/// - NORM, int8: x, gamma, beta, scale, offset -> q8(y / scale + offset)
/// - NORM, dynamic int8: x, gamma, beta -> codes, scale, offset?
/// - PRENORM: x, res, gamma, beta -> y of s, s
/// - POSTNORM: x, res, gamma, beta -> y of s
/// - POSTNORM, int8: x, res, gamma, beta, scale, offset -> y of x + res, q8(y / scale + offset)
struct LayerNormParam {
  PLANISH_ENUM(LayerNormType, LAYER_NORM_UNDEFINED, LAYER_NORM_NORM, LAYER_NORM_PRENORM, LAYER_NORM_POSTNORM,
               LAYER_NORM_MAX)
  struct NormParam {
    QuantType quant_type = QUANT_UNQUANT;
    double epsilon = 1e-5;
    int64_t begin_norm_axis = 0;
    int64_t begin_params_axis = 0;  ///< no effect
    DynamicQuantType dynamic_quant_type = DYNAMIC_QUANT_UNDEFINED;
    PLANISH_FIELDS(NormParam, quant_type, epsilon, begin_norm_axis, begin_params_axis, dynamic_quant_type)
  };
  struct PreNormParam {
    QuantType quant_type = QUANT_UNQUANT;
    double epsilon = 1e-5;
    int64_t op_mode = 0;  ///< no effect
    double zoom_scale_value = 1;
    PLANISH_FIELDS(PreNormParam, quant_type, epsilon, op_mode, zoom_scale_value)
  };
  struct PostNormParam {
    QuantType quant_type = QUANT_UNQUANT;
    double epsilon = 1e-5;
    int64_t op_mode = 0;  ///< no effect
    double zoom_scale_value = 1;
    PLANISH_FIELDS(PostNormParam, quant_type, epsilon, op_mode, zoom_scale_value)
  };

  LayerNormType layer_type = LAYER_NORM_UNDEFINED;
  NormParam norm_param;
  PreNormParam pre_norm_param;
  PostNormParam post_norm_param;
  PLANISH_FIELDS(LayerNormParam, layer_type, norm_param, pre_norm_param, post_norm_param)
};

/// Divides by the root mean square of the last axis, and multiplies by gamma. s is x + bias? + res.
///
/// - NORM: x, gamma -> y, and with `rstd` the f32 factor, whose mean spans all of gamma's axes
/// - NORM, int8: x, gamma, beta, scale, offset -> q8((y + beta) / scale + offset)
/// - NORM, dynamic int8: x, gamma, beta -> codes, scale, offset?
/// - PRENORM: x, bias?, res, gamma -> y of s, s
/// - PRENORM, int8: x, res, gamma, beta, scale, offset -> q8((y + beta) / scale + offset), s
/// - POSTNORM: x, bias?, res, gamma -> y of s
/// - POSTNORM, int8: x, res, gamma, scale, offset -> q8(y / scale + offset), y
struct RmsNormParam {
  PLANISH_ENUM(RmsNormType, RMS_NORM_UNDEFINED, RMS_NORM_NORM, RMS_NORM_PRENORM, RMS_NORM_POSTNORM)
  PLANISH_ENUM(PrecisionMode, HIGH_PRECISION_MODE, HIGH_PERFORMANCE_MODE)
  PLANISH_ENUM(ModelType, LLAMA_MODEL, GEMMA_MODEL)
  struct NormParam {
    QuantType quant_type = QUANT_UNQUANT;
    double epsilon = 1e-5;
    double layer_norm_eps = 1e-5;  ///< no effect
    bool rstd = false;
    PrecisionMode precision_mode = HIGH_PRECISION_MODE;  ///< no effect
    ModelType model_type = LLAMA_MODEL;                  ///< Gemma multiplies by 1 + gamma
    DynamicQuantType dynamic_quant_type = DYNAMIC_QUANT_UNDEFINED;
    PLANISH_FIELDS(NormParam, quant_type, epsilon, layer_norm_eps, rstd, precision_mode, model_type, dynamic_quant_type)
  };
  struct PreNormParam {
    QuantType quant_type = QUANT_UNQUANT;
    double epsilon = 1e-5;
    bool has_bias = false;
    PLANISH_FIELDS(PreNormParam, quant_type, epsilon, has_bias)
  };
  struct PostNormParam {
    QuantType quant_type = QUANT_UNQUANT;
    double epsilon = 1e-5;
    bool has_bias = false;
    PLANISH_FIELDS(PostNormParam, quant_type, epsilon, has_bias)
  };

  RmsNormType layer_type = RMS_NORM_UNDEFINED;
  NormParam norm_param;
  PreNormParam pre_norm_param;
  PostNormParam post_norm_param;
  PLANISH_FIELDS(RmsNormParam, layer_type, norm_param, pre_norm_param, post_norm_param)
};

/// One function of single elements. Two operands have one type, and broadcast. Truth values are int8.
///
/// - CAST, MULS, COS, SIN, NEG, TANH, LOGICAL_NOT: x -> y
/// - ADD, SUB, MUL, REALDIV, LESS, GREATER, EQUAL, LOGICAL_AND, LOGICAL_OR: x, y -> z
/// - QUANT: x -> q8(x * input_scale + input_offset)
/// - QUANT_PER_CHANNEL: x, scale, offset -> q8(x / scale + offset); an empty offset is 0
/// - DEQUANT_PER_CHANNEL: x, scale, offset -> f16 (x - offset) * scale
/// - DYNAMIC_QUANT: x -> codes, scale, offset?
struct ElewiseParam {
  PLANISH_ENUM(ElewiseType, ELEWISE_UNDEFINED, ELEWISE_CAST, ELEWISE_MULS, ELEWISE_COS, ELEWISE_SIN, ELEWISE_NEG,
               ELEWISE_QUANT, ELEWISE_LOGICAL_NOT, ELEWISE_ADD, ELEWISE_MUL, ELEWISE_REALDIV, ELEWISE_LOGICAL_AND,
               ELEWISE_LOGICAL_OR, ELEWISE_LESS, ELEWISE_GREATER, ELEWISE_SUB, ELEWISE_EQUAL, ELEWISE_QUANT_PER_CHANNEL,
               ELEWISE_DEQUANT_PER_CHANNEL, ELEWISE_DYNAMIC_QUANT, ELEWISE_TANH)
  struct QuantParam {
    double input_scale = 1;
    bool asymmetric = false;
    int64_t input_offset = 0;
    PLANISH_FIELDS(QuantParam, input_scale, asymmetric, input_offset)
  };
  struct MulsParam {
    double var_attr = 0;
    PLANISH_FIELDS(MulsParam, var_attr)
  };

  ElewiseType elewise_type = ELEWISE_UNDEFINED;
  QuantParam quant_param;
  MulsParam muls_param;
  AclDataType out_tensor_type = ACL_DT_UNDEFINED;
  PLANISH_FIELDS(ElewiseParam, elewise_type, quant_param, muls_param, out_tensor_type)
};

/// x -> y. SWIGLU_FORWARD halves x along `dim` and gives silu(first) * second. SWIGLU_BACKWARD takes g, x and gives the
/// gradient for x. Both fast GELUs are x * sigmoid(1.702 x).
struct ActivationParam {
  PLANISH_ENUM(GeLUMode, TANH_MODE, NONE_MODE)

  ActivationType activation_type = ACTIVATION_UNDEFINED;
  double scale = 1;  ///< inside the sigmoid of SWISH
  int64_t dim = -1;
  GeLUMode gelu_mode = TANH_MODE;
  PLANISH_FIELDS(ActivationParam, activation_type, scale, dim, gelu_mode)
};

/// x -> y, over all of `axes` together. They must be neighbours, in ascending order.
struct SoftmaxParam {
  std::vector<int64_t> axes;
  PLANISH_FIELDS(SoftmaxParam, axes)
};

/// x [b?, m, k] times w [b?, n, k]; the two flags say which are stored transposed. Setting `out_data_type` selects
/// int8. deq is f32, or 64-bit integers whose lower halves hold an f32.
///
/// - float: x, w, bias? -> x w + bias
/// - `en_accum`: x, w, acc -> acc, an f32 tensor that gains x w in place
/// - int8: x, w, bias?, deq -> (x w + bias) * deq
/// - int8, PER_TOKEN: x, w, deq, tok -> x w * deq by column * tok by row
/// - MATMUL_EIN_SUM: x [m, b, k], w -> [m, b, n]
struct LinearParam {
  PLANISH_ENUM(MatmulType, MATMUL_UNDEFINED, MATMUL_EIN_SUM)
  PLANISH_ENUM(QuantMode, QUANT_UNDEFINED, PER_CHANNEL, PER_TOKEN)

  bool transpose_a = false;
  bool transpose_b = true;
  bool has_bias = true;
  AclDataType out_data_type = ACL_DT_UNDEFINED;
  bool en_accum = false;
  MatmulType matmul_type = MATMUL_UNDEFINED;
  QuantMode quant_mode = QUANT_UNDEFINED;
  PLANISH_FIELDS(LinearParam, transpose_a, transpose_b, has_bias, out_data_type, en_accum, matmul_type, quant_mode)
};

/// x, w, bias, deq, idx -> f16, as Linear in int8. w and a uint8 idx are what `compress_sparse` gives. With an int8
/// idx, which is ignored, w is a dense [n, k]. The fields must keep their defaults.
struct LinearSparseParam {
  bool transpose_a = false;
  bool transpose_b = true;
  int64_t tiling_k = 8;
  int64_t tiling_n = 8;
  PLANISH_FIELDS(LinearSparseParam, transpose_a, transpose_b, tiling_k, tiling_n)
};

}  // namespace planish::ops
