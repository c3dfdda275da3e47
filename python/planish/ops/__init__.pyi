# Made by scripts/ops_reference.py. Change the headers in include/planish/ops, and run that.
# ruff: noqa: E501
"""Fused operators for transformers, and graphs of them. docs/operators.md says how to run them.

Each Param describes an operator. Inputs come before the arrow, and outputs after it. One marked `?` is there only in
some modes. q8 rounds to even, and saturates to int8.
"""

from enum import IntEnum

from planish.ops._operations import Builder as Builder
from planish.ops._operations import GraphBuilder as GraphBuilder
from planish.ops._operations import Node as Node
from planish.ops._operations import Operation as Operation
from planish.ops._operations import OperationError as OperationError
from planish.ops._operations import Prof as Prof
from planish.ops._operations import compress_sparse as compress_sparse
from planish.ops._operations import set_buffer_size as set_buffer_size
from planish.ops._operations import set_num_threads as set_num_threads
from planish.ops._params import Param as Param

class AclDataType(IntEnum):
    ACL_DT_UNDEFINED = -1
    ACL_FLOAT = 0
    ACL_FLOAT16 = 1
    ACL_INT8 = 2
    ACL_INT32 = 3
    ACL_UINT8 = 4
    ACL_INT16 = 6
    ACL_UINT16 = 7
    ACL_UINT32 = 8
    ACL_INT64 = 9
    ACL_UINT64 = 10
    ACL_DOUBLE = 11
    ACL_BOOL = 12
    ACL_STRING = 13
    ACL_COMPLEX64 = 16
    ACL_COMPLEX128 = 17
    ACL_BF16 = 27
    ACL_INT4 = 29
    ACL_UINT1 = 30
    ACL_COMPLEX32 = 33

ACL_DT_UNDEFINED = AclDataType.ACL_DT_UNDEFINED
ACL_FLOAT = AclDataType.ACL_FLOAT
ACL_FLOAT16 = AclDataType.ACL_FLOAT16
ACL_INT8 = AclDataType.ACL_INT8
ACL_INT32 = AclDataType.ACL_INT32
ACL_UINT8 = AclDataType.ACL_UINT8
ACL_INT16 = AclDataType.ACL_INT16
ACL_UINT16 = AclDataType.ACL_UINT16
ACL_UINT32 = AclDataType.ACL_UINT32
ACL_INT64 = AclDataType.ACL_INT64
ACL_UINT64 = AclDataType.ACL_UINT64
ACL_DOUBLE = AclDataType.ACL_DOUBLE
ACL_BOOL = AclDataType.ACL_BOOL
ACL_STRING = AclDataType.ACL_STRING
ACL_COMPLEX64 = AclDataType.ACL_COMPLEX64
ACL_COMPLEX128 = AclDataType.ACL_COMPLEX128
ACL_BF16 = AclDataType.ACL_BF16
ACL_INT4 = AclDataType.ACL_INT4
ACL_UINT1 = AclDataType.ACL_UINT1
ACL_COMPLEX32 = AclDataType.ACL_COMPLEX32

class AclFormat(IntEnum):
    ACL_FORMAT_UNDEFINED = -1
    ACL_FORMAT_NCHW = 0
    ACL_FORMAT_NHWC = 1
    ACL_FORMAT_ND = 2
    ACL_FORMAT_NC1HWC0 = 3
    ACL_FORMAT_FRACTAL_Z = 4
    ACL_FORMAT_NC1HWC0_C04 = 5
    ACL_FORMAT_HWCN = 6
    ACL_FORMAT_NDHWC = 7
    ACL_FORMAT_FRACTAL_NZ = 8
    ACL_FORMAT_NCDHW = 9
    ACL_FORMAT_NDC1HWC0 = 10
    ACL_FRACTAL_Z_3D = 11

ACL_FORMAT_UNDEFINED = AclFormat.ACL_FORMAT_UNDEFINED
ACL_FORMAT_NCHW = AclFormat.ACL_FORMAT_NCHW
ACL_FORMAT_NHWC = AclFormat.ACL_FORMAT_NHWC
ACL_FORMAT_ND = AclFormat.ACL_FORMAT_ND
ACL_FORMAT_NC1HWC0 = AclFormat.ACL_FORMAT_NC1HWC0
ACL_FORMAT_FRACTAL_Z = AclFormat.ACL_FORMAT_FRACTAL_Z
ACL_FORMAT_NC1HWC0_C04 = AclFormat.ACL_FORMAT_NC1HWC0_C04
ACL_FORMAT_HWCN = AclFormat.ACL_FORMAT_HWCN
ACL_FORMAT_NDHWC = AclFormat.ACL_FORMAT_NDHWC
ACL_FORMAT_FRACTAL_NZ = AclFormat.ACL_FORMAT_FRACTAL_NZ
ACL_FORMAT_NCDHW = AclFormat.ACL_FORMAT_NCDHW
ACL_FORMAT_NDC1HWC0 = AclFormat.ACL_FORMAT_NDC1HWC0
ACL_FRACTAL_Z_3D = AclFormat.ACL_FRACTAL_Z_3D

class InputLayout(IntEnum):
    TYPE_BSND = 0
    TYPE_BNSD = 1

TYPE_BSND = InputLayout.TYPE_BSND
TYPE_BNSD = InputLayout.TYPE_BNSD

class QuantType(IntEnum):
    QUANT_UNQUANT = 0
    QUANT_INT4 = 1
    QUANT_INT8 = 2
    QUANT_INT16 = 3
    QUANT_FLOAT8 = 4
    QUANT_FLOAT16 = 5

QUANT_UNQUANT = QuantType.QUANT_UNQUANT
QUANT_INT4 = QuantType.QUANT_INT4
QUANT_INT8 = QuantType.QUANT_INT8
QUANT_INT16 = QuantType.QUANT_INT16
QUANT_FLOAT8 = QuantType.QUANT_FLOAT8
QUANT_FLOAT16 = QuantType.QUANT_FLOAT16

class DynamicQuantType(IntEnum):
    DYNAMIC_QUANT_UNDEFINED = 0
    DYNAMIC_QUANT_SYMMETRIC = 1
    DYNAMIC_QUANT_ASYMMETRIC = 2

DYNAMIC_QUANT_UNDEFINED = DynamicQuantType.DYNAMIC_QUANT_UNDEFINED
DYNAMIC_QUANT_SYMMETRIC = DynamicQuantType.DYNAMIC_QUANT_SYMMETRIC
DYNAMIC_QUANT_ASYMMETRIC = DynamicQuantType.DYNAMIC_QUANT_ASYMMETRIC

class ActivationType(IntEnum):
    ACTIVATION_UNDEFINED = 0
    ACTIVATION_RELU = 1
    ACTIVATION_GELU = 2
    ACTIVATION_FAST_GELU = 3
    ACTIVATION_SWISH = 4
    ACTIVATION_LOG = 5
    ACTIVATION_SWIGLU_FORWARD = 6
    ACTIVATION_SWIGLU_BACKWARD = 7
    ACTIVATION_SIGMOID = 8
    ACTIVATION_FASTER_GELU_FORWARD = 9
    ACTIVATION_MAX = 10

ACTIVATION_UNDEFINED = ActivationType.ACTIVATION_UNDEFINED
ACTIVATION_RELU = ActivationType.ACTIVATION_RELU
ACTIVATION_GELU = ActivationType.ACTIVATION_GELU
ACTIVATION_FAST_GELU = ActivationType.ACTIVATION_FAST_GELU
ACTIVATION_SWISH = ActivationType.ACTIVATION_SWISH
ACTIVATION_LOG = ActivationType.ACTIVATION_LOG
ACTIVATION_SWIGLU_FORWARD = ActivationType.ACTIVATION_SWIGLU_FORWARD
ACTIVATION_SWIGLU_BACKWARD = ActivationType.ACTIVATION_SWIGLU_BACKWARD
ACTIVATION_SIGMOID = ActivationType.ACTIVATION_SIGMOID
ACTIVATION_FASTER_GELU_FORWARD = ActivationType.ACTIVATION_FASTER_GELU_FORWARD
ACTIVATION_MAX = ActivationType.ACTIVATION_MAX

class CommMode(IntEnum):
    COMM_UNDEFINED = -1
    COMM_MULTI_PROCESS = 0
    COMM_MULTI_THREAD = 1

COMM_UNDEFINED = CommMode.COMM_UNDEFINED
COMM_MULTI_PROCESS = CommMode.COMM_MULTI_PROCESS
COMM_MULTI_THREAD = CommMode.COMM_MULTI_THREAD

class ActivationParam(Param):
    """x → y. SWIGLU_FORWARD halves x along `dim` and gives silu(first) × second. SWIGLU_BACKWARD takes g, x and gives the
    gradient for x. Both fast GELUs are x × sigmoid(1.702 x).
    """
    class GeLUMode(IntEnum):
        TANH_MODE = 0
        NONE_MODE = 1

    activation_type: ActivationType
    """by default ACTIVATION_UNDEFINED"""
    scale: float
    """inside the sigmoid of SWISH"""
    dim: int
    gelu_mode: ActivationParam.GeLUMode
    """by default TANH_MODE"""
    def __init__(
        self,
        activation_type: ActivationType = ...,
        scale: float = 1.0,
        dim: int = -1,
        gelu_mode: ActivationParam.GeLUMode = ...,
    ) -> None: ...

class AllGatherParam(Param):
    """x → every rank's, along a new first axis."""

    rank: int
    rank_size: int
    rank_root: int
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        backend: str = "hccl",
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        rank_table_file: str = "",
        comm_domain: str = "",
    ) -> None: ...

class AllReduceParam(Param):
    """x → the "sum", "prod", "max" or "min" over the ranks. Quantized: int8 x, scale, offset → the f16 sum of
    (x + offset) × scale.
    """
    class QuantType(IntEnum):
        QUANT_TYPE_UNQUANT = 0
        QUANT_TYPE_UNDEFINED = 0
        QUANT_TYPE_PER_TENSOR = 1
        QUANT_TYPE_PER_CHANNEL = 2
        QUANT_TYPE_MAX = 3

    rank: int
    rank_size: int
    rank_root: int
    all_reduce_type: str
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    rank_table_file: str
    comm_domain: str
    quant_type: AllReduceParam.QuantType
    """by default QUANT_TYPE_UNQUANT"""
    out_data_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    def __init__(
        self,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        all_reduce_type: str = "sum",
        backend: str = "hccl",
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        rank_table_file: str = "",
        comm_domain: str = "",
        quant_type: AllReduceParam.QuantType = ...,
        out_data_type: AclDataType = ...,
    ) -> None: ...

class AllToAllParam(Param):
    """x → y. Part j of rank r becomes part r of rank j. With `transpose` the parts are blocks of columns, and [m, n]
    gives [R × m, n / R].
    """

    rank: int
    rank_size: int
    rank_root: int
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    rank_table_file: str
    comm_domain: str
    transpose: bool
    def __init__(
        self,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        backend: str = "hccl",
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        rank_table_file: str = "",
        comm_domain: str = "",
        transpose: bool = False,
    ) -> None: ...

class AsStridedParam(Param):
    """x → a copy of the elements that one offset and the strides reach."""

    size: list[int]
    stride: list[int]
    offset: list[int]
    def __init__(self, size: list[int] = [], stride: list[int] = [], offset: list[int] = []) -> None: ...

class BroadcastParam(Param):
    """x → nothing. x becomes that of `rank_root`, in place."""

    rank: int
    rank_size: int
    rank_root: int
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    backend: str
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        backend: str = "hccl",
        rank_table_file: str = "",
        comm_domain: str = "",
    ) -> None: ...

class ConcatParam(Param):
    """x, y → both along one axis."""

    concat_dim: int
    def __init__(self, concat_dim: int = 0) -> None: ...

class CumsumParam(Param):
    """x → its running sums along one axis."""

    axes: list[int]
    exclusive: bool
    reverse: bool
    def __init__(self, axes: list[int] = [], exclusive: bool = False, reverse: bool = False) -> None: ...

class DynamicNTKParam(Param):
    """pos [T], inv_freq [B, D / 2], seq_len → sin, cos, each [T, D]."""

    out_data_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    def __init__(self, out_data_type: AclDataType = ...) -> None: ...

class ElewiseParam(Param):
    """One function of single elements. Two operands have one type, and broadcast. Truth values are int8.

    - CAST, MULS, COS, SIN, NEG, TANH, LOGICAL_NOT: x → y
    - ADD, SUB, MUL, REALDIV, LESS, GREATER, EQUAL, LOGICAL_AND, LOGICAL_OR: x, y → z
    - QUANT: x → q8(x × input_scale + input_offset)
    - QUANT_PER_CHANNEL: x, scale, offset → q8(x / scale + offset); an empty offset is 0
    - DEQUANT_PER_CHANNEL: x, scale, offset → f16 (x - offset) × scale
    - DYNAMIC_QUANT: x → codes, scale, offset?
    """
    class ElewiseType(IntEnum):
        ELEWISE_UNDEFINED = 0
        ELEWISE_CAST = 1
        ELEWISE_MULS = 2
        ELEWISE_COS = 3
        ELEWISE_SIN = 4
        ELEWISE_NEG = 5
        ELEWISE_QUANT = 6
        ELEWISE_LOGICAL_NOT = 7
        ELEWISE_ADD = 8
        ELEWISE_MUL = 9
        ELEWISE_REALDIV = 10
        ELEWISE_LOGICAL_AND = 11
        ELEWISE_LOGICAL_OR = 12
        ELEWISE_LESS = 13
        ELEWISE_GREATER = 14
        ELEWISE_SUB = 15
        ELEWISE_EQUAL = 16
        ELEWISE_QUANT_PER_CHANNEL = 17
        ELEWISE_DEQUANT_PER_CHANNEL = 18
        ELEWISE_DYNAMIC_QUANT = 19
        ELEWISE_TANH = 20

    class QuantParam:
        input_scale: float
        asymmetric: bool
        input_offset: int
        def __init__(self, input_scale: float = 1.0, asymmetric: bool = False, input_offset: int = 0) -> None: ...

    class MulsParam:
        var_attr: float
        def __init__(self, var_attr: float = 0.0) -> None: ...

    elewise_type: ElewiseParam.ElewiseType
    """by default ELEWISE_UNDEFINED"""
    quant_param: ElewiseParam.QuantParam
    muls_param: ElewiseParam.MulsParam
    out_tensor_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    def __init__(
        self,
        elewise_type: ElewiseParam.ElewiseType = ...,
        quant_param: ElewiseParam.QuantParam = ...,
        muls_param: ElewiseParam.MulsParam = ...,
        out_tensor_type: AclDataType = ...,
    ) -> None: ...

class FaUpdateParam(Param):
    """lse [sp, N], o [sp, N, D] → [N, D], the attention over all of `sp` shards of keys."""
    class FaUpdateType(IntEnum):
        DECODE_UPDATE = 0

    fa_update_type: FaUpdateParam.FaUpdateType
    """by default DECODE_UPDATE"""
    sp: int
    def __init__(self, fa_update_type: FaUpdateParam.FaUpdateType = ..., sp: int = 1) -> None: ...

class FillParam(Param):
    """- `with_mask`: x, mask → x, with the value wherever the mask is set
    - otherwise: no inputs → the value, as f16 of shape `out_dim`
    """

    with_mask: bool
    value: list[float]
    out_dim: list[int]
    def __init__(self, with_mask: bool = True, value: list[float] = [], out_dim: list[int] = []) -> None: ...

class GatherParam(Param):
    """x, idx → the elements at idx along `axis`. The first `batch_dims` axes belong to both. No index may be negative."""

    axis: int
    batch_dims: int
    def __init__(self, axis: int = 0, batch_dims: int = 0) -> None: ...

class GatingParam(Param):
    """experts, idx → token_index, cum_sum, original_index, valid?. It sorts the choices by expert, stably. With
    `device_expert` it keeps only those experts' choices, fills up with zeros, and gives their number as valid.
    """

    topk_expert_num: int
    """for each token"""
    cum_sum_num: int
    """all the experts, or 0 to sort without counting"""
    cum_sum_int64: bool
    device_expert: list[int]
    def __init__(
        self, topk_expert_num: int = 1, cum_sum_num: int = 0, cum_sum_int64: bool = False, device_expert: list[int] = []
    ) -> None: ...

class LayerNormParam(Param):
    """Centres and scales along the last axis; plain NORM does so from `begin_norm_axis` on. s is x + zoom_scale_value ×
    res.

    - NORM: x, gamma, beta → y
    - NORM, int8: x, gamma, beta, scale, offset → q8(y / scale + offset)
    - NORM, dynamic int8: x, gamma, beta → codes, scale, offset?
    - PRENORM: x, res, gamma, beta → y of s, s
    - POSTNORM: x, res, gamma, beta → y of s
    - POSTNORM, int8: x, res, gamma, beta, scale, offset → y of x + res, q8(y / scale + offset)
    """
    class LayerNormType(IntEnum):
        LAYER_NORM_UNDEFINED = 0
        LAYER_NORM_NORM = 1
        LAYER_NORM_PRENORM = 2
        LAYER_NORM_POSTNORM = 3
        LAYER_NORM_MAX = 4

    class NormParam:
        quant_type: QuantType
        """by default QUANT_UNQUANT"""
        epsilon: float
        begin_norm_axis: int
        begin_params_axis: int
        """no effect"""
        dynamic_quant_type: DynamicQuantType
        """by default DYNAMIC_QUANT_UNDEFINED"""
        def __init__(
            self,
            quant_type: QuantType = ...,
            epsilon: float = 1e-05,
            begin_norm_axis: int = 0,
            begin_params_axis: int = 0,
            dynamic_quant_type: DynamicQuantType = ...,
        ) -> None: ...

    class PreNormParam:
        quant_type: QuantType
        """by default QUANT_UNQUANT"""
        epsilon: float
        op_mode: int
        """no effect"""
        zoom_scale_value: float
        def __init__(
            self, quant_type: QuantType = ..., epsilon: float = 1e-05, op_mode: int = 0, zoom_scale_value: float = 1.0
        ) -> None: ...

    class PostNormParam:
        quant_type: QuantType
        """by default QUANT_UNQUANT"""
        epsilon: float
        op_mode: int
        """no effect"""
        zoom_scale_value: float
        def __init__(
            self, quant_type: QuantType = ..., epsilon: float = 1e-05, op_mode: int = 0, zoom_scale_value: float = 1.0
        ) -> None: ...

    layer_type: LayerNormParam.LayerNormType
    """by default LAYER_NORM_UNDEFINED"""
    norm_param: LayerNormParam.NormParam
    pre_norm_param: LayerNormParam.PreNormParam
    post_norm_param: LayerNormParam.PostNormParam
    def __init__(
        self,
        layer_type: LayerNormParam.LayerNormType = ...,
        norm_param: LayerNormParam.NormParam = ...,
        pre_norm_param: LayerNormParam.PreNormParam = ...,
        post_norm_param: LayerNormParam.PostNormParam = ...,
    ) -> None: ...

class LinearParallelParam(Param):
    """x, w, (bias, scale)?, residual?, tok? → y, and with `keep_intermediate` the gathered x. It is a Linear with the
    collectives that `type` names, in that order. The residual is a row, and is added last. An int8 w stands for
    (w + bias) × scale; with an int8 x too, the product is (x w + bias) × scale. The bias may be empty.
    """
    class ParallelType(IntEnum):
        UNDEFINED = -1
        LINEAR_ALL_REDUCE = 0
        LINEAR_REDUCE_SCATTER = 1
        ALL_GATHER_LINEAR = 2
        PURE_LINEAR = 3
        ALL_GATHER_LINEAR_REDUCE_SCATTER = 4
        MAX = 7

    class QuantType(IntEnum):
        QUANT_TYPE_UNQUANT = -1
        QUANT_TYPE_UNDEFINED = -1
        QUANT_TYPE_PER_TENSOR = 0
        QUANT_TYPE_PER_CHANNEL = 1
        QUANT_TYPE_PER_GROUP = 2
        QUANT_TYPE_PER_TOKEN = 3
        QUANT_TYPE_MAX = 4

    class TwoDimTPInfo:
        ag_dim: int
        rs_dim: int
        inner_dim_is_ag: int
        """whether neighbouring ranks gather together"""
        def __init__(self, ag_dim: int = 0, rs_dim: int = 0, inner_dim_is_ag: int = 1) -> None: ...

    class MoeInfo:
        localExpertNums: int
        epSize: int
        tpSize: int
        def __init__(self, localExpertNums: int = 0, epSize: int = 0, tpSize: int = 0) -> None: ...

    trans_weight: bool
    rank: int
    rank_size: int
    rank_root: int
    has_residual: bool
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    rank_table_file: str
    type: LinearParallelParam.ParallelType
    """by default LINEAR_ALL_REDUCE"""
    keep_intermediate: bool
    quant_type: LinearParallelParam.QuantType
    """by default QUANT_TYPE_UNQUANT"""
    quant_group_size: int
    out_data_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    comm_domain: str
    two_dim_TP_info: LinearParallelParam.TwoDimTPInfo
    moe_info: LinearParallelParam.MoeInfo
    """no effect; by default MoeInfo(1, 1, 1)"""
    def __init__(
        self,
        trans_weight: bool = True,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        has_residual: bool = False,
        backend: str = "hccl",
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        rank_table_file: str = "",
        type: LinearParallelParam.ParallelType = ...,
        keep_intermediate: bool = False,
        quant_type: LinearParallelParam.QuantType = ...,
        quant_group_size: int = 0,
        out_data_type: AclDataType = ...,
        comm_domain: str = "",
        two_dim_TP_info: LinearParallelParam.TwoDimTPInfo = ...,
        moe_info: LinearParallelParam.MoeInfo = ...,
    ) -> None: ...

class LinearParam(Param):
    """x [b?, m, k] times w [b?, n, k]; the two flags say which are stored transposed. Setting `out_data_type` selects
    int8. deq is f32, or 64-bit integers whose lower halves hold an f32.

    - float: x, w, bias? → x w + bias
    - `en_accum`: x, w, acc → acc, an f32 tensor that gains x w in place
    - int8: x, w, bias?, deq → (x w + bias) × deq
    - int8, PER_TOKEN: x, w, deq, tok → x w × deq by column × tok by row
    - MATMUL_EIN_SUM: x [m, b, k], w → [m, b, n]
    """
    class MatmulType(IntEnum):
        MATMUL_UNDEFINED = 0
        MATMUL_EIN_SUM = 1

    class QuantMode(IntEnum):
        QUANT_UNDEFINED = 0
        PER_CHANNEL = 1
        PER_TOKEN = 2

    transpose_a: bool
    transpose_b: bool
    has_bias: bool
    out_data_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    en_accum: bool
    matmul_type: LinearParam.MatmulType
    """by default MATMUL_UNDEFINED"""
    quant_mode: LinearParam.QuantMode
    """by default QUANT_UNDEFINED"""
    def __init__(
        self,
        transpose_a: bool = False,
        transpose_b: bool = True,
        has_bias: bool = True,
        out_data_type: AclDataType = ...,
        en_accum: bool = False,
        matmul_type: LinearParam.MatmulType = ...,
        quant_mode: LinearParam.QuantMode = ...,
    ) -> None: ...

class LinearSparseParam(Param):
    """x, w, bias, deq, idx → f16, as Linear in int8. w and a uint8 idx are what `compress_sparse` gives. With an int8
    idx, which is ignored, w is a dense [n, k]. The fields must keep their defaults.
    """

    transpose_a: bool
    transpose_b: bool
    tiling_k: int
    tiling_n: int
    def __init__(
        self, transpose_a: bool = False, transpose_b: bool = True, tiling_k: int = 8, tiling_n: int = 8
    ) -> None: ...

class MultinomialParam(Param):
    """probs [B, V] → int32 [B, num_samples], drawn with replacement. All rows share the random numbers."""

    num_samples: int
    rand_seed: int
    """0xFFFFFFFF for the clock"""
    def __init__(self, num_samples: int = 1, rand_seed: int = 0) -> None: ...

class PagedAttentionParam(Param):
    """q [T, H, D], k_cache and v_cache [blocks, block size, Hk, D], block_tables, context_lens, mask?, batch_status?,
    k_descale?, k_offset?, v_descale?, v_offset?, q_seq_len?, razor_offset?, p_scale?, logn? → y. Masks are added.

    - CALC_TYPE_SPEC: each sequence has q_seq_len queries, which context_lens includes.
    - TYPE_DEQUANT_FUSION: the caches are int8, and stand for (code + offset) × descale.
    - COMPRESS_TYPE_KVHEAD: the caches have one head, and the two tables a row for each KV head of each sequence.
      KVHEAD_ROPE also adds razor_offset [blocks, block size] to each product, before qk_scale.
    """
    class MaskType(IntEnum):
        UNDEFINED = 0
        MASK_TYPE_NORM = 1
        MASK_TYPE_ALIBI = 2
        MASK_TYPE_SPEC = 3

    class QuantType(IntEnum):
        TYPE_QUANT_UNQUANT = 0
        TYPE_DEQUANT_FUSION = 1
        TYPE_QUANT_QKV_OFFLINE = 2
        TYPE_QUANT_QKV_ONLINE = 3

    class CompressType(IntEnum):
        COMPRESS_TYPE_UNDEFINED = 0
        COMPRESS_TYPE_KVHEAD = 1
        COMPRESS_TYPE_KVHEAD_ROPE = 2
        COMPRESS_TYPE_MAX = 3

    class CalcType(IntEnum):
        CALC_TYPE_UNDEFINED = 0
        CALC_TYPE_SPEC = 1

    class ScaleType(IntEnum):
        SCALE_TYPE_TOR = 0
        SCALE_TYPE_LOGN = 1
        SCALE_TYPE_MAX = 2

    head_num: int
    qk_scale: float
    kv_head_num: int
    """0 for head_num"""
    mask_type: PagedAttentionParam.MaskType
    """by default UNDEFINED"""
    batch_run_status_enable: bool
    quant_type: PagedAttentionParam.QuantType
    """by default TYPE_QUANT_UNQUANT"""
    out_data_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    has_quant_offset: bool
    compress_type: PagedAttentionParam.CompressType
    """by default COMPRESS_TYPE_UNDEFINED"""
    calc_type: PagedAttentionParam.CalcType
    """by default CALC_TYPE_UNDEFINED"""
    scale_type: PagedAttentionParam.ScaleType
    """by default SCALE_TYPE_TOR"""
    input_layout: InputLayout
    """BNSD has caches [blocks, Hk, block size, D]; by default TYPE_BSND"""
    def __init__(
        self,
        head_num: int = 0,
        qk_scale: float = 1.0,
        kv_head_num: int = 0,
        mask_type: PagedAttentionParam.MaskType = ...,
        batch_run_status_enable: bool = False,
        quant_type: PagedAttentionParam.QuantType = ...,
        out_data_type: AclDataType = ...,
        has_quant_offset: bool = False,
        compress_type: PagedAttentionParam.CompressType = ...,
        calc_type: PagedAttentionParam.CalcType = ...,
        scale_type: PagedAttentionParam.ScaleType = ...,
        input_layout: InputLayout = ...,
    ) -> None: ...

class RazorFusionAttentionParam(Param):
    """q, k, v → y, for tiles of `razor_len` tokens that are followed by text. Text sees all and is seen by all. Within
    the tiles, blocks of 128 see those that start less than `pre_tokens` before and `next_tokens` after them.
    """

    head_num: int
    kv_head_num: int
    qk_scale: float
    razor_len: int
    pre_tokens: int
    next_tokens: int
    tile_q: int
    tile_kv: int
    text_q_len: int
    text_kv_len: int
    def __init__(
        self,
        head_num: int = 1,
        kv_head_num: int = 1,
        qk_scale: float = 1.0,
        razor_len: int = 0,
        pre_tokens: int = 0,
        next_tokens: int = 0,
        tile_q: int = 0,
        tile_kv: int = 0,
        text_q_len: int = 0,
        text_kv_len: int = 0,
    ) -> None: ...

class ReduceScatterParam(Param):
    """x [R × n, ...] → this rank's n rows of the "sum", "max" or "min"."""

    rank: int
    rank_size: int
    rank_root: int
    reduce_type: str
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    backend: str
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        reduce_type: str = "sum",
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        backend: str = "lccl",
        rank_table_file: str = "",
        comm_domain: str = "",
    ) -> None: ...

class ReduceScatterVParam(Param):
    """x [m, n], send_counts, sdispls, recv_count, y → [length of y, n]. Rank r gets send_counts[r] elements of the
    reduction, from sdispls[r] on, and then zeros. The fields of those names have no effect.
    """

    rank: int
    rank_size: int
    rank_root: int
    send_counts: list[int]
    sdispls: list[int]
    recv_count: int
    reduce_type: str
    hccl_comm: object
    comm_mode: CommMode
    """by default COMM_MULTI_PROCESS"""
    backend: str
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = 0,
        rank_size: int = 0,
        rank_root: int = 0,
        send_counts: list[int] = [],
        sdispls: list[int] = [],
        recv_count: int = 0,
        reduce_type: str = "sum",
        hccl_comm: object = None,
        comm_mode: CommMode = ...,
        backend: str = "hccl",
        rank_table_file: str = "",
        comm_domain: str = "",
    ) -> None: ...

class RelayAttentionParam(Param):
    """q, k, v, k_share, v_share, mask, seq_len, kv_seq_len, share_map, share_len → y. The one query of each sequence sees
    the shared prefix that share_map names, or none for -1, and then its own keys. kv_seq_len counts both. The mask is
    ignored.
    """
    class MaskType(IntEnum):
        MASK_TYPE_UNDEFINED = 0
        MASK_TYPE_NORM = 1

    head_num: int
    qk_scale: float
    kv_head_num: int
    """Python also takes it as expected_kv_head_num"""
    mask_type: RelayAttentionParam.MaskType
    """by default MASK_TYPE_UNDEFINED"""
    def __init__(
        self,
        head_num: int = 0,
        qk_scale: float = 1.0,
        kv_head_num: int = 0,
        mask_type: RelayAttentionParam.MaskType = ...,
        *,
        expected_kv_head_num: int = ...,
    ) -> None: ...

class ReshapeAndCacheParam(Param):
    """k, v?, k_cache, v_cache?, slots, wins?, seq_len?, offset_index? → k_cache, v_cache?, written in place. Each token
    goes to its slot, unless that is negative. With compression, each head of each sequence fills slots from its own on:
    KVHEAD keeps its last `wins` tokens, and KVHEAD_ROPE all, with one mean for the `wins` from offset_index on.
    """
    class CompressType(IntEnum):
        COMPRESS_TYPE_UNDEFINED = 0
        COMPRESS_TYPE_KVHEAD = 1
        COMPRESS_TYPE_KVHEAD_ROPE = 2

    class KvCacheCfg(IntEnum):
        K_CACHE_V_CACHE = 0
        K_CACHE_V_BYPASS = 1

    compress_type: ReshapeAndCacheParam.CompressType
    """by default COMPRESS_TYPE_UNDEFINED"""
    kv_cache_cfg: ReshapeAndCacheParam.KvCacheCfg
    """by default K_CACHE_V_CACHE"""
    QuantType = AllReduceParam.QuantType
    def __init__(
        self,
        compress_type: ReshapeAndCacheParam.CompressType = ...,
        kv_cache_cfg: ReshapeAndCacheParam.KvCacheCfg = ...,
    ) -> None: ...

class RmsNormParam(Param):
    """Divides by the root mean square of the last axis, and multiplies by gamma. s is x + bias? + res.

    - NORM: x, gamma → y, and with `rstd` the f32 factor, whose mean spans all of gamma's axes
    - NORM, int8: x, gamma, beta, scale, offset → q8((y + beta) / scale + offset)
    - NORM, dynamic int8: x, gamma, beta → codes, scale, offset?
    - PRENORM: x, bias?, res, gamma → y of s, s
    - PRENORM, int8: x, res, gamma, beta, scale, offset → q8((y + beta) / scale + offset), s
    - POSTNORM: x, bias?, res, gamma → y of s
    - POSTNORM, int8: x, res, gamma, scale, offset → q8(y / scale + offset), y
    """
    class RmsNormType(IntEnum):
        RMS_NORM_UNDEFINED = 0
        RMS_NORM_NORM = 1
        RMS_NORM_PRENORM = 2
        RMS_NORM_POSTNORM = 3

    class PrecisionMode(IntEnum):
        HIGH_PRECISION_MODE = 0
        HIGH_PERFORMANCE_MODE = 1

    class ModelType(IntEnum):
        LLAMA_MODEL = 0
        GEMMA_MODEL = 1

    class NormParam:
        quant_type: QuantType
        """by default QUANT_UNQUANT"""
        epsilon: float
        layer_norm_eps: float
        """no effect"""
        rstd: bool
        precision_mode: RmsNormParam.PrecisionMode
        """no effect; by default HIGH_PRECISION_MODE"""
        model_type: RmsNormParam.ModelType
        """Gemma multiplies by 1 + gamma; by default LLAMA_MODEL"""
        dynamic_quant_type: DynamicQuantType
        """by default DYNAMIC_QUANT_UNDEFINED"""
        def __init__(
            self,
            quant_type: QuantType = ...,
            epsilon: float = 1e-05,
            layer_norm_eps: float = 1e-05,
            rstd: bool = False,
            precision_mode: RmsNormParam.PrecisionMode = ...,
            model_type: RmsNormParam.ModelType = ...,
            dynamic_quant_type: DynamicQuantType = ...,
        ) -> None: ...

    class PreNormParam:
        quant_type: QuantType
        """by default QUANT_UNQUANT"""
        epsilon: float
        has_bias: bool
        def __init__(self, quant_type: QuantType = ..., epsilon: float = 1e-05, has_bias: bool = False) -> None: ...

    class PostNormParam:
        quant_type: QuantType
        """by default QUANT_UNQUANT"""
        epsilon: float
        has_bias: bool
        def __init__(self, quant_type: QuantType = ..., epsilon: float = 1e-05, has_bias: bool = False) -> None: ...

    layer_type: RmsNormParam.RmsNormType
    """by default RMS_NORM_UNDEFINED"""
    norm_param: RmsNormParam.NormParam
    pre_norm_param: RmsNormParam.PreNormParam
    post_norm_param: RmsNormParam.PostNormParam
    def __init__(
        self,
        layer_type: RmsNormParam.RmsNormType = ...,
        norm_param: RmsNormParam.NormParam = ...,
        pre_norm_param: RmsNormParam.PreNormParam = ...,
        post_norm_param: RmsNormParam.PostNormParam = ...,
    ) -> None: ...

class RopeParam(Param):
    """q, k, cos, sin, seq_len → q, k. Each head is cut into `rotary_coeff` parts, and each two neighbours turn together:
    2 is the usual form, and D turns adjacent pairs. The tables have a row for each token or, with `cos_format` 1, for
    each place in a sequence.
    """

    rotary_coeff: int
    cos_format: int
    def __init__(self, rotary_coeff: int = 4, cos_format: int = 0) -> None: ...

class SelfAttentionParam(Param):
    """softmax(clamp(q k × q_scale × qk_scale × logn) + mask) v, for sequences that are packed along T.

    - PA_ENCODER: q, k, v?, mask?, seq_len, slopes?, (qk_descale, qk_offset, v_descale, v_offset, p_scale?)?, logn? →
      y.
      seq_len may be [2, B], for queries and then keys. `q_scale` has no effect.
    - UNDEFINED, ENCODER, DECODER: q, k?, v?, k_cache, v_cache, mask?, token_offset, seq_len, layer_id, batch_status?,
      logn? → y. k and v are written into the caches [layers, B, S, Hk × D], so that they end at token_offset.
    - PREFIX_ENCODER: q, k_cache, v_cache, block_tables, mask, seq_len, kv_seq_len, slopes? → y, over a paged cache.

    Masks are added, but a non-zero in a NORM mask of bf16 hides its key. The COMPRESS and SLIDING_WINDOW masks are
    computed, and the tensor's contents are ignored. Slopes multiply the distance, its root, or with LEFT_ALIGN the
    key's place.
    """
    class QuantType(IntEnum):
        TYPE_QUANT_UNQUANT = 0
        TYPE_DEQUANT_FUSION = 1
        TYPE_QUANT_QKV_OFFLINE = 2
        TYPE_QUANT_QKV_ONLINE = 3

    class CalcType(IntEnum):
        UNDEFINED = 0
        ENCODER = 1
        DECODER = 2
        PA_ENCODER = 3
        PREFIX_ENCODER = 4

    class KernelType(IntEnum):
        KERNELTYPE_DEFAULT = 0
        KERNELTYPE_HIGH_PRECISION = 1

    class ClampType(IntEnum):
        CLAMP_TYPE_UNDEFINED = 0
        CLAMP_TYPE_MIN_MAX = 1

    class MaskType(IntEnum):
        MASK_TYPE_UNDEFINED = 0
        MASK_TYPE_NORM = 1
        MASK_TYPE_ALIBI = 2
        MASK_TYPE_NORM_COMPRESS = 3
        MASK_TYPE_ALIBI_COMPRESS = 4
        MASK_TYPE_ALIBI_COMPRESS_SQRT = 5
        MASK_TYPE_ALIBI_COMPRESS_LEFT_ALIGN = 6
        MASK_TYPE_SLIDING_WINDOW_NORM = 7
        MASK_TYPE_SLIDING_WINDOW_COMPRESS = 8

    class KvCacheCfg(IntEnum):
        K_CACHE_V_CACHE = 0
        K_BYPASS_V_BYPASS = 1

    class ScaleType(IntEnum):
        SCALE_TYPE_TOR = 0
        SCALE_TYPE_LOGN = 1
        SCALE_TYPE_MAX = 2

    class CacheType(IntEnum):
        CACHE_TYPE_NORM = 0
        CACHE_TYPE_SWA = 1

    quant_type: SelfAttentionParam.QuantType
    """by default TYPE_QUANT_UNQUANT"""
    out_data_type: AclDataType
    """by default ACL_DT_UNDEFINED"""
    head_num: int
    kv_head_num: int
    """0 for head_num"""
    q_scale: float
    qk_scale: float
    """give 1 / sqrt(D) for the usual attention"""
    batch_run_status_enable: bool
    """the caches then have no axis of layers"""
    is_triu_mask: int
    """1 promises a causal mask"""
    calc_type: SelfAttentionParam.CalcType
    """by default UNDEFINED"""
    kernel_type: SelfAttentionParam.KernelType
    """no effect; by default KERNELTYPE_DEFAULT"""
    clamp_type: SelfAttentionParam.ClampType
    """by default CLAMP_TYPE_UNDEFINED"""
    clamp_min: float
    clamp_max: float
    mask_type: SelfAttentionParam.MaskType
    """by default MASK_TYPE_UNDEFINED"""
    kvcache_cfg: SelfAttentionParam.KvCacheCfg
    """bypassing leaves out k, v and the write; by default K_CACHE_V_CACHE"""
    scale_type: SelfAttentionParam.ScaleType
    """by default SCALE_TYPE_TOR"""
    input_layout: InputLayout
    """by default TYPE_BSND"""
    mla_v_head_size: int
    """above 0, v is that many channels of k"""
    cache_type: SelfAttentionParam.CacheType
    """SWA keeps token t in row t mod window_size; by default CACHE_TYPE_NORM"""
    window_size: int
    def __init__(
        self,
        quant_type: SelfAttentionParam.QuantType = ...,
        out_data_type: AclDataType = ...,
        head_num: int = 0,
        kv_head_num: int = 0,
        q_scale: float = 1.0,
        qk_scale: float = 1.0,
        batch_run_status_enable: bool = False,
        is_triu_mask: int = 0,
        calc_type: SelfAttentionParam.CalcType = ...,
        kernel_type: SelfAttentionParam.KernelType = ...,
        clamp_type: SelfAttentionParam.ClampType = ...,
        clamp_min: float = 0.0,
        clamp_max: float = 0.0,
        mask_type: SelfAttentionParam.MaskType = ...,
        kvcache_cfg: SelfAttentionParam.KvCacheCfg = ...,
        scale_type: SelfAttentionParam.ScaleType = ...,
        input_layout: InputLayout = ...,
        mla_v_head_size: int = 0,
        cache_type: SelfAttentionParam.CacheType = ...,
        window_size: int = 0,
    ) -> None: ...

class SliceParam(Param):
    """x → a box, with an entry for each axis. A negative offset counts from the end, and a size of -1 takes the rest."""

    offsets: list[int]
    size: list[int]
    def __init__(self, offsets: list[int] = [], size: list[int] = []) -> None: ...

class SoftmaxParam(Param):
    """x → y, over all of `axes` together. They must be neighbours, in ascending order."""

    axes: list[int]
    def __init__(self, axes: list[int] = []) -> None: ...

class SplitParam(Param):
    """x → `split_num` parts, which are equal unless `split_sizes` lists them."""

    split_dim: int
    split_num: int
    split_sizes: list[int]
    def __init__(self, split_dim: int = 0, split_num: int = 2, split_sizes: list[int] = []) -> None: ...

class TopkToppSamplingParam(Param):
    """Draws from the likeliest of probs [B, V] → index, its probability, and in the LOGPROBS modes those of the
    candidates. The token whose running sum reaches p is left out. The BATCH modes keep k + 1 tokens, and their equals.

    - SINGLE_TOPK: probs, p
    - MULTINOMIAL: probs, k, p; with LOGPROBS also the uniform numbers u
    - EXPONENTIAL: probs, k, p, and the noise e, by sorted place
    """
    class TopkToppSamplingType(IntEnum):
        SAMPLING_UNDEFINED = -1
        SINGLE_TOPK_SAMPLING = 0
        BATCH_TOPK_MULTINOMIAL_SAMPLING = 1
        BATCH_TOPK_EXPONENTIAL_SAMPLING = 2
        BATCH_TOPK_MULTINOMIAL_LOGPROBS_SAMPLING = 3
        BATCH_TOPK_EXPONENTIAL_LOGPROBS_SAMPLING = 4
        SAMPLING_MAX = 5

    topk_topp_sampling_type: TopkToppSamplingParam.TopkToppSamplingType
    """by default SINGLE_TOPK_SAMPLING"""
    rand_seeds: list[int]
    """one for each row"""
    rand_seed: int
    topk: int
    log_probs_size: int
    def __init__(
        self,
        topk_topp_sampling_type: TopkToppSamplingParam.TopkToppSamplingType = ...,
        rand_seeds: list[int] = [],
        rand_seed: int = 0,
        topk: int = 100,
        log_probs_size: int = 0,
    ) -> None: ...

class TransposeParam(Param):
    """x → y, whose axis i is axis perm[i] of x."""

    perm: list[int]
    def __init__(self, perm: list[int] = []) -> None: ...
