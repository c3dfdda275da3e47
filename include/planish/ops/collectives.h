#pragma once

#include "planish/ops/enums.h"

// Operators among R ranks. Those with the same `comm_domain` share a group. Any known `backend` means the same.

namespace planish::ops {

/// x -> every rank's, along a new first axis.
struct AllGatherParam {
  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  std::string backend = "hccl";
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string rank_table_file;
  std::string comm_domain;
  PLANISH_FIELDS(AllGatherParam, rank, rank_size, rank_root, backend, hccl_comm, comm_mode, rank_table_file,
                 comm_domain)
};

/// x -> the "sum", "prod", "max" or "min" over the ranks. Quantized: int8 x, scale, offset -> the f16 sum of
/// (x + offset) * scale.
struct AllReduceParam {
  PLANISH_ENUM(QuantType, QUANT_TYPE_UNQUANT, QUANT_TYPE_UNDEFINED = 0, QUANT_TYPE_PER_TENSOR, QUANT_TYPE_PER_CHANNEL,
               QUANT_TYPE_MAX)

  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  std::string all_reduce_type = "sum";
  std::string backend = "hccl";
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string rank_table_file;
  std::string comm_domain;
  QuantType quant_type = QUANT_TYPE_UNQUANT;
  AclDataType out_data_type = ACL_DT_UNDEFINED;
  PLANISH_FIELDS(AllReduceParam, rank, rank_size, rank_root, all_reduce_type, backend, hccl_comm, comm_mode,
                 rank_table_file, comm_domain, quant_type, out_data_type)
};

/// x -> nothing. x becomes that of `rank_root`, in place.
struct BroadcastParam {
  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string backend = "hccl";
  std::string rank_table_file;
  std::string comm_domain;
  PLANISH_FIELDS(BroadcastParam, rank, rank_size, rank_root, hccl_comm, comm_mode, backend, rank_table_file,
                 comm_domain)
};

/// x [R * n, ...] -> this rank's n rows of the "sum", "max" or "min".
struct ReduceScatterParam {
  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  std::string reduce_type = "sum";
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string backend = "lccl";
  std::string rank_table_file;
  std::string comm_domain;
  PLANISH_FIELDS(ReduceScatterParam, rank, rank_size, rank_root, reduce_type, hccl_comm, comm_mode, backend,
                 rank_table_file, comm_domain)
};

/// x [m, n], send_counts, sdispls, recv_count, y -> [length of y, n]. Rank r gets send_counts[r] elements of the
/// reduction, from sdispls[r] on, and then zeros. The fields of those names have no effect.
struct ReduceScatterVParam {
  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  std::vector<int64_t> send_counts;
  std::vector<int64_t> sdispls;
  int64_t recv_count = 0;
  std::string reduce_type = "sum";
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string backend = "hccl";
  std::string rank_table_file;
  std::string comm_domain;
  PLANISH_FIELDS(ReduceScatterVParam, rank, rank_size, rank_root, send_counts, sdispls, recv_count, reduce_type,
                 hccl_comm, comm_mode, backend, rank_table_file, comm_domain)
};

/// x -> y. Part j of rank r becomes part r of rank j. With `transpose` the parts are blocks of columns, and [m, n]
/// gives [R * m, n / R].
struct AllToAllParam {
  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  std::string backend = "hccl";
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string rank_table_file;
  std::string comm_domain;
  bool transpose = false;
  PLANISH_FIELDS(AllToAllParam, rank, rank_size, rank_root, backend, hccl_comm, comm_mode, rank_table_file, comm_domain,
                 transpose)
};

/// x, w, (bias, scale)?, residual?, tok? -> y, and with `keep_intermediate` the gathered x. It is a Linear with the
/// collectives that `type` names, in that order. The residual is a row, and is added last. An int8 w stands for
/// (w + bias) * scale; with an int8 x too, the product is (x w + bias) * scale. The bias may be empty.
struct LinearParallelParam {
  PLANISH_ENUM(ParallelType, UNDEFINED = -1, LINEAR_ALL_REDUCE, LINEAR_REDUCE_SCATTER, ALL_GATHER_LINEAR, PURE_LINEAR,
               ALL_GATHER_LINEAR_REDUCE_SCATTER, MAX = 7)
  PLANISH_ENUM(QuantType, QUANT_TYPE_UNQUANT = -1, QUANT_TYPE_UNDEFINED = -1, QUANT_TYPE_PER_TENSOR,
               QUANT_TYPE_PER_CHANNEL, QUANT_TYPE_PER_GROUP, QUANT_TYPE_PER_TOKEN, QUANT_TYPE_MAX)
  struct TwoDimTPInfo {
    int64_t ag_dim = 0;
    int64_t rs_dim = 0;
    int64_t inner_dim_is_ag = 1;  ///< whether neighbouring ranks gather together
    PLANISH_FIELDS(TwoDimTPInfo, ag_dim, rs_dim, inner_dim_is_ag)
  };
  struct MoeInfo {
    int64_t localExpertNums = 0;
    int64_t epSize = 0;
    int64_t tpSize = 0;
    PLANISH_FIELDS(MoeInfo, localExpertNums, epSize, tpSize)
  };

  bool trans_weight = true;
  int64_t rank = 0;
  int64_t rank_size = 0;
  int64_t rank_root = 0;
  bool has_residual = false;
  std::string backend = "hccl";
  void* hccl_comm = nullptr;
  CommMode comm_mode = COMM_MULTI_PROCESS;
  std::string rank_table_file;
  ParallelType type = LINEAR_ALL_REDUCE;
  bool keep_intermediate = false;
  QuantType quant_type = QUANT_TYPE_UNQUANT;
  int64_t quant_group_size = 0;
  AclDataType out_data_type = ACL_DT_UNDEFINED;
  std::string comm_domain;
  TwoDimTPInfo two_dim_TP_info;
  MoeInfo moe_info = {1, 1, 1};  ///< no effect
  PLANISH_FIELDS(LinearParallelParam, trans_weight, rank, rank_size, rank_root, has_residual, backend, hccl_comm,
                 comm_mode, rank_table_file, type, keep_intermediate, quant_type, quant_group_size, out_data_type,
                 comm_domain, two_dim_TP_info, moe_info)
};

}  // namespace planish::ops
