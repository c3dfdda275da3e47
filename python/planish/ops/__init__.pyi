# Made by scripts/ops_reference.py. Change the headers in include/planish/ops, and run that.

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
    class GeLUMode(IntEnum):
        TANH_MODE = 0
        NONE_MODE = 1

    activation_type: ActivationType
    scale: float
    dim: int
    gelu_mode: ActivationParam.GeLUMode
    def __init__(
        self,
        activation_type: ActivationType = ...,
        scale: float = ...,
        dim: int = ...,
        gelu_mode: ActivationParam.GeLUMode = ...,
    ) -> None: ...

class AllGatherParam(Param):
    rank: int
    rank_size: int
    rank_root: int
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        backend: str = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        rank_table_file: str = ...,
        comm_domain: str = ...,
    ) -> None: ...

class AllReduceParam(Param):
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
    rank_table_file: str
    comm_domain: str
    quant_type: AllReduceParam.QuantType
    out_data_type: AclDataType
    def __init__(
        self,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        all_reduce_type: str = ...,
        backend: str = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        rank_table_file: str = ...,
        comm_domain: str = ...,
        quant_type: AllReduceParam.QuantType = ...,
        out_data_type: AclDataType = ...,
    ) -> None: ...

class AllToAllParam(Param):
    rank: int
    rank_size: int
    rank_root: int
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    rank_table_file: str
    comm_domain: str
    transpose: bool
    def __init__(
        self,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        backend: str = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        rank_table_file: str = ...,
        comm_domain: str = ...,
        transpose: bool = ...,
    ) -> None: ...

class AsStridedParam(Param):
    size: list[int]
    stride: list[int]
    offset: list[int]
    def __init__(self, size: list[int] = ..., stride: list[int] = ..., offset: list[int] = ...) -> None: ...

class BroadcastParam(Param):
    rank: int
    rank_size: int
    rank_root: int
    hccl_comm: object
    comm_mode: CommMode
    backend: str
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        backend: str = ...,
        rank_table_file: str = ...,
        comm_domain: str = ...,
    ) -> None: ...

class ConcatParam(Param):
    concat_dim: int
    def __init__(self, concat_dim: int = ...) -> None: ...

class CumsumParam(Param):
    axes: list[int]
    exclusive: bool
    reverse: bool
    def __init__(self, axes: list[int] = ..., exclusive: bool = ..., reverse: bool = ...) -> None: ...

class DynamicNTKParam(Param):
    out_data_type: AclDataType
    def __init__(self, out_data_type: AclDataType = ...) -> None: ...

class ElewiseParam(Param):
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
        def __init__(self, input_scale: float = ..., asymmetric: bool = ..., input_offset: int = ...) -> None: ...

    class MulsParam:
        var_attr: float
        def __init__(self, var_attr: float = ...) -> None: ...

    elewise_type: ElewiseParam.ElewiseType
    quant_param: ElewiseParam.QuantParam
    muls_param: ElewiseParam.MulsParam
    out_tensor_type: AclDataType
    def __init__(
        self,
        elewise_type: ElewiseParam.ElewiseType = ...,
        quant_param: ElewiseParam.QuantParam = ...,
        muls_param: ElewiseParam.MulsParam = ...,
        out_tensor_type: AclDataType = ...,
    ) -> None: ...

class FaUpdateParam(Param):
    class FaUpdateType(IntEnum):
        DECODE_UPDATE = 0

    fa_update_type: FaUpdateParam.FaUpdateType
    sp: int
    def __init__(self, fa_update_type: FaUpdateParam.FaUpdateType = ..., sp: int = ...) -> None: ...

class FillParam(Param):
    with_mask: bool
    value: list[float]
    out_dim: list[int]
    def __init__(self, with_mask: bool = ..., value: list[float] = ..., out_dim: list[int] = ...) -> None: ...

class GatherParam(Param):
    axis: int
    batch_dims: int
    def __init__(self, axis: int = ..., batch_dims: int = ...) -> None: ...

class GatingParam(Param):
    topk_expert_num: int
    cum_sum_num: int
    cum_sum_int64: bool
    device_expert: list[int]
    def __init__(
        self,
        topk_expert_num: int = ...,
        cum_sum_num: int = ...,
        cum_sum_int64: bool = ...,
        device_expert: list[int] = ...,
    ) -> None: ...

class LayerNormParam(Param):
    class LayerNormType(IntEnum):
        LAYER_NORM_UNDEFINED = 0
        LAYER_NORM_NORM = 1
        LAYER_NORM_PRENORM = 2
        LAYER_NORM_POSTNORM = 3
        LAYER_NORM_MAX = 4

    class NormParam:
        quant_type: QuantType
        epsilon: float
        begin_norm_axis: int
        begin_params_axis: int
        dynamic_quant_type: DynamicQuantType
        def __init__(
            self,
            quant_type: QuantType = ...,
            epsilon: float = ...,
            begin_norm_axis: int = ...,
            begin_params_axis: int = ...,
            dynamic_quant_type: DynamicQuantType = ...,
        ) -> None: ...

    class PreNormParam:
        quant_type: QuantType
        epsilon: float
        op_mode: int
        zoom_scale_value: float
        def __init__(
            self, quant_type: QuantType = ..., epsilon: float = ..., op_mode: int = ..., zoom_scale_value: float = ...
        ) -> None: ...

    class PostNormParam:
        quant_type: QuantType
        epsilon: float
        op_mode: int
        zoom_scale_value: float
        def __init__(
            self, quant_type: QuantType = ..., epsilon: float = ..., op_mode: int = ..., zoom_scale_value: float = ...
        ) -> None: ...

    layer_type: LayerNormParam.LayerNormType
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
        def __init__(self, ag_dim: int = ..., rs_dim: int = ..., inner_dim_is_ag: int = ...) -> None: ...

    class MoeInfo:
        localExpertNums: int
        epSize: int
        tpSize: int
        def __init__(self, localExpertNums: int = ..., epSize: int = ..., tpSize: int = ...) -> None: ...

    trans_weight: bool
    rank: int
    rank_size: int
    rank_root: int
    has_residual: bool
    backend: str
    hccl_comm: object
    comm_mode: CommMode
    rank_table_file: str
    type: LinearParallelParam.ParallelType
    keep_intermediate: bool
    quant_type: LinearParallelParam.QuantType
    quant_group_size: int
    out_data_type: AclDataType
    comm_domain: str
    two_dim_TP_info: LinearParallelParam.TwoDimTPInfo
    moe_info: LinearParallelParam.MoeInfo
    def __init__(
        self,
        trans_weight: bool = ...,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        has_residual: bool = ...,
        backend: str = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        rank_table_file: str = ...,
        type: LinearParallelParam.ParallelType = ...,
        keep_intermediate: bool = ...,
        quant_type: LinearParallelParam.QuantType = ...,
        quant_group_size: int = ...,
        out_data_type: AclDataType = ...,
        comm_domain: str = ...,
        two_dim_TP_info: LinearParallelParam.TwoDimTPInfo = ...,
        moe_info: LinearParallelParam.MoeInfo = ...,
    ) -> None: ...

class LinearParam(Param):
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
    en_accum: bool
    matmul_type: LinearParam.MatmulType
    quant_mode: LinearParam.QuantMode
    def __init__(
        self,
        transpose_a: bool = ...,
        transpose_b: bool = ...,
        has_bias: bool = ...,
        out_data_type: AclDataType = ...,
        en_accum: bool = ...,
        matmul_type: LinearParam.MatmulType = ...,
        quant_mode: LinearParam.QuantMode = ...,
    ) -> None: ...

class LinearSparseParam(Param):
    transpose_a: bool
    transpose_b: bool
    tiling_k: int
    tiling_n: int
    def __init__(
        self, transpose_a: bool = ..., transpose_b: bool = ..., tiling_k: int = ..., tiling_n: int = ...
    ) -> None: ...

class MultinomialParam(Param):
    num_samples: int
    rand_seed: int
    def __init__(self, num_samples: int = ..., rand_seed: int = ...) -> None: ...

class PagedAttentionParam(Param):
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
    mask_type: PagedAttentionParam.MaskType
    batch_run_status_enable: bool
    quant_type: PagedAttentionParam.QuantType
    out_data_type: AclDataType
    has_quant_offset: bool
    compress_type: PagedAttentionParam.CompressType
    calc_type: PagedAttentionParam.CalcType
    scale_type: PagedAttentionParam.ScaleType
    input_layout: InputLayout
    def __init__(
        self,
        head_num: int = ...,
        qk_scale: float = ...,
        kv_head_num: int = ...,
        mask_type: PagedAttentionParam.MaskType = ...,
        batch_run_status_enable: bool = ...,
        quant_type: PagedAttentionParam.QuantType = ...,
        out_data_type: AclDataType = ...,
        has_quant_offset: bool = ...,
        compress_type: PagedAttentionParam.CompressType = ...,
        calc_type: PagedAttentionParam.CalcType = ...,
        scale_type: PagedAttentionParam.ScaleType = ...,
        input_layout: InputLayout = ...,
    ) -> None: ...

class RazorFusionAttentionParam(Param):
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
        head_num: int = ...,
        kv_head_num: int = ...,
        qk_scale: float = ...,
        razor_len: int = ...,
        pre_tokens: int = ...,
        next_tokens: int = ...,
        tile_q: int = ...,
        tile_kv: int = ...,
        text_q_len: int = ...,
        text_kv_len: int = ...,
    ) -> None: ...

class ReduceScatterParam(Param):
    rank: int
    rank_size: int
    rank_root: int
    reduce_type: str
    hccl_comm: object
    comm_mode: CommMode
    backend: str
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        reduce_type: str = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        backend: str = ...,
        rank_table_file: str = ...,
        comm_domain: str = ...,
    ) -> None: ...

class ReduceScatterVParam(Param):
    rank: int
    rank_size: int
    rank_root: int
    send_counts: list[int]
    sdispls: list[int]
    recv_count: int
    reduce_type: str
    hccl_comm: object
    comm_mode: CommMode
    backend: str
    rank_table_file: str
    comm_domain: str
    def __init__(
        self,
        rank: int = ...,
        rank_size: int = ...,
        rank_root: int = ...,
        send_counts: list[int] = ...,
        sdispls: list[int] = ...,
        recv_count: int = ...,
        reduce_type: str = ...,
        hccl_comm: object = ...,
        comm_mode: CommMode = ...,
        backend: str = ...,
        rank_table_file: str = ...,
        comm_domain: str = ...,
    ) -> None: ...

class RelayAttentionParam(Param):
    class MaskType(IntEnum):
        MASK_TYPE_UNDEFINED = 0
        MASK_TYPE_NORM = 1

    head_num: int
    qk_scale: float
    kv_head_num: int
    mask_type: RelayAttentionParam.MaskType
    def __init__(
        self,
        head_num: int = ...,
        qk_scale: float = ...,
        kv_head_num: int = ...,
        mask_type: RelayAttentionParam.MaskType = ...,
        *,
        expected_kv_head_num: int = ...,
    ) -> None: ...

class ReshapeAndCacheParam(Param):
    class CompressType(IntEnum):
        COMPRESS_TYPE_UNDEFINED = 0
        COMPRESS_TYPE_KVHEAD = 1
        COMPRESS_TYPE_KVHEAD_ROPE = 2

    class KvCacheCfg(IntEnum):
        K_CACHE_V_CACHE = 0
        K_CACHE_V_BYPASS = 1

    compress_type: ReshapeAndCacheParam.CompressType
    kv_cache_cfg: ReshapeAndCacheParam.KvCacheCfg
    QuantType = AllReduceParam.QuantType
    def __init__(
        self,
        compress_type: ReshapeAndCacheParam.CompressType = ...,
        kv_cache_cfg: ReshapeAndCacheParam.KvCacheCfg = ...,
    ) -> None: ...

class RmsNormParam(Param):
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
        epsilon: float
        layer_norm_eps: float
        rstd: bool
        precision_mode: RmsNormParam.PrecisionMode
        model_type: RmsNormParam.ModelType
        dynamic_quant_type: DynamicQuantType
        def __init__(
            self,
            quant_type: QuantType = ...,
            epsilon: float = ...,
            layer_norm_eps: float = ...,
            rstd: bool = ...,
            precision_mode: RmsNormParam.PrecisionMode = ...,
            model_type: RmsNormParam.ModelType = ...,
            dynamic_quant_type: DynamicQuantType = ...,
        ) -> None: ...

    class PreNormParam:
        quant_type: QuantType
        epsilon: float
        has_bias: bool
        def __init__(self, quant_type: QuantType = ..., epsilon: float = ..., has_bias: bool = ...) -> None: ...

    class PostNormParam:
        quant_type: QuantType
        epsilon: float
        has_bias: bool
        def __init__(self, quant_type: QuantType = ..., epsilon: float = ..., has_bias: bool = ...) -> None: ...

    layer_type: RmsNormParam.RmsNormType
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
    rotary_coeff: int
    cos_format: int
    def __init__(self, rotary_coeff: int = ..., cos_format: int = ...) -> None: ...

class SelfAttentionParam(Param):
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
    out_data_type: AclDataType
    head_num: int
    kv_head_num: int
    q_scale: float
    qk_scale: float
    batch_run_status_enable: bool
    is_triu_mask: int
    calc_type: SelfAttentionParam.CalcType
    kernel_type: SelfAttentionParam.KernelType
    clamp_type: SelfAttentionParam.ClampType
    clamp_min: float
    clamp_max: float
    mask_type: SelfAttentionParam.MaskType
    kvcache_cfg: SelfAttentionParam.KvCacheCfg
    scale_type: SelfAttentionParam.ScaleType
    input_layout: InputLayout
    mla_v_head_size: int
    cache_type: SelfAttentionParam.CacheType
    window_size: int
    def __init__(
        self,
        quant_type: SelfAttentionParam.QuantType = ...,
        out_data_type: AclDataType = ...,
        head_num: int = ...,
        kv_head_num: int = ...,
        q_scale: float = ...,
        qk_scale: float = ...,
        batch_run_status_enable: bool = ...,
        is_triu_mask: int = ...,
        calc_type: SelfAttentionParam.CalcType = ...,
        kernel_type: SelfAttentionParam.KernelType = ...,
        clamp_type: SelfAttentionParam.ClampType = ...,
        clamp_min: float = ...,
        clamp_max: float = ...,
        mask_type: SelfAttentionParam.MaskType = ...,
        kvcache_cfg: SelfAttentionParam.KvCacheCfg = ...,
        scale_type: SelfAttentionParam.ScaleType = ...,
        input_layout: InputLayout = ...,
        mla_v_head_size: int = ...,
        cache_type: SelfAttentionParam.CacheType = ...,
        window_size: int = ...,
    ) -> None: ...

class SliceParam(Param):
    offsets: list[int]
    size: list[int]
    def __init__(self, offsets: list[int] = ..., size: list[int] = ...) -> None: ...

class SoftmaxParam(Param):
    axes: list[int]
    def __init__(self, axes: list[int] = ...) -> None: ...

class SplitParam(Param):
    split_dim: int
    split_num: int
    split_sizes: list[int]
    def __init__(self, split_dim: int = ..., split_num: int = ..., split_sizes: list[int] = ...) -> None: ...

class TopkToppSamplingParam(Param):
    class TopkToppSamplingType(IntEnum):
        SAMPLING_UNDEFINED = -1
        SINGLE_TOPK_SAMPLING = 0
        BATCH_TOPK_MULTINOMIAL_SAMPLING = 1
        BATCH_TOPK_EXPONENTIAL_SAMPLING = 2
        BATCH_TOPK_MULTINOMIAL_LOGPROBS_SAMPLING = 3
        BATCH_TOPK_EXPONENTIAL_LOGPROBS_SAMPLING = 4
        SAMPLING_MAX = 5

    topk_topp_sampling_type: TopkToppSamplingParam.TopkToppSamplingType
    rand_seeds: list[int]
    rand_seed: int
    topk: int
    log_probs_size: int
    def __init__(
        self,
        topk_topp_sampling_type: TopkToppSamplingParam.TopkToppSamplingType = ...,
        rand_seeds: list[int] = ...,
        rand_seed: int = ...,
        topk: int = ...,
        log_probs_size: int = ...,
    ) -> None: ...

class TransposeParam(Param):
    perm: list[int]
    def __init__(self, perm: list[int] = ...) -> None: ...
