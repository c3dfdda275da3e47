#pragma once

#include "planish/ops/enums.h"

// Positions and attention. T counts tokens, B sequences, H heads of queries and Hk those of keys; D is the size of one.

namespace planish::ops {

/// q, k, cos, sin, seq_len -> q, k. Each head is cut into `rotary_coeff` parts, and each two neighbours turn together:
/// 2 is the usual form, and D turns adjacent pairs. The tables have a row for each token or, with `cos_format` 1, for
/// each place in a sequence.
struct RopeParam {
  int64_t rotary_coeff = 4;
  int64_t cos_format = 0;
  PLANISH_FIELDS(RopeParam, rotary_coeff, cos_format)
};

/// pos [T], inv_freq [B, D / 2], seq_len -> sin, cos, each [T, D].
struct DynamicNTKParam {
  AclDataType out_data_type = ACL_DT_UNDEFINED;
  PLANISH_FIELDS(DynamicNTKParam, out_data_type)
};

/// softmax(clamp(q k * q_scale * qk_scale * logn) + mask) v, for sequences that are packed along T.
///
/// - PA_ENCODER: q, k, v?, mask?, seq_len, slopes?, (qk_descale, qk_offset, v_descale, v_offset, p_scale?)?, logn? ->
/// y.
///   seq_len may be [2, B], for queries and then keys. `q_scale` has no effect.
/// - UNDEFINED, ENCODER, DECODER: q, k?, v?, k_cache, v_cache, mask?, token_offset, seq_len, layer_id, batch_status?,
///   logn? -> y. k and v are written into the caches [layers, B, S, Hk * D], so that they end at token_offset.
/// - PREFIX_ENCODER: q, k_cache, v_cache, block_tables, mask, seq_len, kv_seq_len, slopes? -> y, over a paged cache.
///
/// Masks are added, but a non-zero in a NORM mask of bf16 hides its key. The COMPRESS and SLIDING_WINDOW masks are
/// computed, and the tensor's contents are ignored. Slopes multiply the distance, its root, or with LEFT_ALIGN the
/// key's place.
struct SelfAttentionParam {
  PLANISH_ENUM(CalcType, UNDEFINED, ENCODER, DECODER, PA_ENCODER, PREFIX_ENCODER)
  PLANISH_ENUM(KernelType, KERNELTYPE_DEFAULT, KERNELTYPE_HIGH_PRECISION)
  PLANISH_ENUM(ClampType, CLAMP_TYPE_UNDEFINED, CLAMP_TYPE_MIN_MAX)
  PLANISH_ENUM(MaskType, MASK_TYPE_UNDEFINED, MASK_TYPE_NORM, MASK_TYPE_ALIBI, MASK_TYPE_NORM_COMPRESS,
               MASK_TYPE_ALIBI_COMPRESS, MASK_TYPE_ALIBI_COMPRESS_SQRT, MASK_TYPE_ALIBI_COMPRESS_LEFT_ALIGN,
               MASK_TYPE_SLIDING_WINDOW_NORM, MASK_TYPE_SLIDING_WINDOW_COMPRESS)
  PLANISH_ENUM(KvCacheCfg, K_CACHE_V_CACHE, K_BYPASS_V_BYPASS)
  PLANISH_ENUM(ScaleType, SCALE_TYPE_TOR, SCALE_TYPE_LOGN, SCALE_TYPE_MAX)
  PLANISH_ENUM(QuantType, TYPE_QUANT_UNQUANT, TYPE_DEQUANT_FUSION, TYPE_QUANT_QKV_OFFLINE, TYPE_QUANT_QKV_ONLINE)
  PLANISH_ENUM(CacheType, CACHE_TYPE_NORM, CACHE_TYPE_SWA)

  QuantType quant_type = TYPE_QUANT_UNQUANT;
  AclDataType out_data_type = ACL_DT_UNDEFINED;
  int64_t head_num = 0;
  int64_t kv_head_num = 0;  ///< 0 for head_num
  double q_scale = 1;
  double qk_scale = 1;                   ///< give 1 / sqrt(D) for the usual attention
  bool batch_run_status_enable = false;  ///< the caches then have no axis of layers
  int64_t is_triu_mask = 0;              ///< 1 promises a causal mask
  CalcType calc_type = UNDEFINED;
  KernelType kernel_type = KERNELTYPE_DEFAULT;  ///< no effect
  ClampType clamp_type = CLAMP_TYPE_UNDEFINED;
  double clamp_min = 0;
  double clamp_max = 0;
  MaskType mask_type = MASK_TYPE_UNDEFINED;
  KvCacheCfg kvcache_cfg = K_CACHE_V_CACHE;  ///< bypassing leaves out k, v and the write
  ScaleType scale_type = SCALE_TYPE_TOR;
  InputLayout input_layout = TYPE_BSND;
  int64_t mla_v_head_size = 0;             ///< above 0, v is that many channels of k
  CacheType cache_type = CACHE_TYPE_NORM;  ///< SWA keeps token t in row t mod window_size
  int64_t window_size = 0;
  PLANISH_FIELDS(SelfAttentionParam, quant_type, out_data_type, head_num, kv_head_num, q_scale, qk_scale,
                 batch_run_status_enable, is_triu_mask, calc_type, kernel_type, clamp_type, clamp_min, clamp_max,
                 mask_type, kvcache_cfg, scale_type, input_layout, mla_v_head_size, cache_type, window_size)
};

/// q [T, H, D], k_cache and v_cache [blocks, block size, Hk, D], block_tables, context_lens, mask?, batch_status?,
/// k_descale?, k_offset?, v_descale?, v_offset?, q_seq_len?, razor_offset?, p_scale?, logn? -> y. Masks are added.
///
/// - CALC_TYPE_SPEC: each sequence has q_seq_len queries, which context_lens includes.
/// - TYPE_DEQUANT_FUSION: the caches are int8, and stand for (code + offset) * descale.
/// - COMPRESS_TYPE_KVHEAD: the caches have one head, and the two tables a row for each KV head of each sequence.
///   KVHEAD_ROPE also adds razor_offset [blocks, block size] to each product, before qk_scale.
struct PagedAttentionParam {
  PLANISH_ENUM(MaskType, UNDEFINED, MASK_TYPE_NORM, MASK_TYPE_ALIBI, MASK_TYPE_SPEC)
  PLANISH_ENUM(QuantType, TYPE_QUANT_UNQUANT, TYPE_DEQUANT_FUSION, TYPE_QUANT_QKV_OFFLINE, TYPE_QUANT_QKV_ONLINE)
  PLANISH_ENUM(CompressType, COMPRESS_TYPE_UNDEFINED, COMPRESS_TYPE_KVHEAD, COMPRESS_TYPE_KVHEAD_ROPE,
               COMPRESS_TYPE_MAX)
  PLANISH_ENUM(CalcType, CALC_TYPE_UNDEFINED, CALC_TYPE_SPEC)
  PLANISH_ENUM(ScaleType, SCALE_TYPE_TOR, SCALE_TYPE_LOGN, SCALE_TYPE_MAX)

  int64_t head_num = 0;
  double qk_scale = 1;
  int64_t kv_head_num = 0;  ///< 0 for head_num
  MaskType mask_type = UNDEFINED;
  bool batch_run_status_enable = false;
  QuantType quant_type = TYPE_QUANT_UNQUANT;
  AclDataType out_data_type = ACL_DT_UNDEFINED;
  bool has_quant_offset = false;
  CompressType compress_type = COMPRESS_TYPE_UNDEFINED;
  CalcType calc_type = CALC_TYPE_UNDEFINED;
  ScaleType scale_type = SCALE_TYPE_TOR;
  InputLayout input_layout = TYPE_BSND;  ///< BNSD has caches [blocks, Hk, block size, D]
  PLANISH_FIELDS(PagedAttentionParam, head_num, qk_scale, kv_head_num, mask_type, batch_run_status_enable, quant_type,
                 out_data_type, has_quant_offset, compress_type, calc_type, scale_type, input_layout)
};

/// k, v?, k_cache, v_cache?, slots, wins?, seq_len?, offset_index? -> k_cache, v_cache?, written in place. Each token
/// goes to its slot, unless that is negative. With compression, each head of each sequence fills slots from its own on:
/// KVHEAD keeps its last `wins` tokens, and KVHEAD_ROPE all, with one mean for the `wins` from offset_index on.
struct ReshapeAndCacheParam {
  PLANISH_ENUM(CompressType, COMPRESS_TYPE_UNDEFINED, COMPRESS_TYPE_KVHEAD, COMPRESS_TYPE_KVHEAD_ROPE)
  PLANISH_ENUM(KvCacheCfg, K_CACHE_V_CACHE, K_CACHE_V_BYPASS)

  CompressType compress_type = COMPRESS_TYPE_UNDEFINED;
  KvCacheCfg kv_cache_cfg = K_CACHE_V_CACHE;
  PLANISH_FIELDS(ReshapeAndCacheParam, compress_type, kv_cache_cfg)
};

/// q, k, v, k_share, v_share, mask, seq_len, kv_seq_len, share_map, share_len -> y. The one query of each sequence sees
/// the shared prefix that share_map names, or none for -1, and then its own keys. kv_seq_len counts both. The mask is
/// ignored.
struct RelayAttentionParam {
  PLANISH_ENUM(MaskType, MASK_TYPE_UNDEFINED, MASK_TYPE_NORM)

  int64_t head_num = 0;
  double qk_scale = 1;
  int64_t kv_head_num = 0;  ///< Python also takes it as expected_kv_head_num
  MaskType mask_type = MASK_TYPE_UNDEFINED;
  PLANISH_FIELDS(RelayAttentionParam, head_num, qk_scale, kv_head_num, mask_type)
};

/// q, k, v -> y, for tiles of `razor_len` tokens that are followed by text. Text sees all and is seen by all. Within
/// the tiles, blocks of 128 see those that start less than `pre_tokens` before and `next_tokens` after them.
struct RazorFusionAttentionParam {
  int64_t head_num = 1;
  int64_t kv_head_num = 1;
  double qk_scale = 1;
  int64_t razor_len = 0;
  int64_t pre_tokens = 0;
  int64_t next_tokens = 0;
  int64_t tile_q = 0;
  int64_t tile_kv = 0;
  int64_t text_q_len = 0;
  int64_t text_kv_len = 0;
  PLANISH_FIELDS(RazorFusionAttentionParam, head_num, kv_head_num, qk_scale, razor_len, pre_tokens, next_tokens, tile_q,
                 tile_kv, text_q_len, text_kv_len)
};

/// lse [sp, N], o [sp, N, D] -> [N, D], the attention over all of `sp` shards of keys.
struct FaUpdateParam {
  PLANISH_ENUM(FaUpdateType, DECODE_UPDATE)

  FaUpdateType fa_update_type = DECODE_UPDATE;
  int64_t sp = 1;
  PLANISH_FIELDS(FaUpdateParam, fa_update_type, sp)
};

}  // namespace planish::ops
