#include "backends/cuda/plugin/cublas.h"

#include <algorithm>

namespace planish::cuda {
namespace {

/// What NVIDIA advises for Hopper, and more than enough for the cards before it.
constexpr uint64_t kCublasWorkspace = 32 << 20;

void check_cublas(cublasStatus_t status, const char* action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Error(std::string("cuBLASLt failed while ") + action + ": " + cublasLtGetStatusString(status) +
                ". Check the card with nvidia-smi, or use --backend cpu.");
}

struct ElementType {
  cudaDataType_t type;
  int64_t bytes;
};

ElementType element_type(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::i32) return {dtype == DType::f32 ? CUDA_R_32F : CUDA_R_32I, 4};
  if (dtype == DType::f16 || dtype == DType::bf16) return {dtype == DType::f16 ? CUDA_R_16F : CUDA_R_16BF, 2};
  return {dtype == DType::i8 ? CUDA_R_8I : CUDA_R_8F_E4M3, 1};
}

/// cuBLASLt's matrices go by columns, so it sees each of ours transposed.
Owned<cublasLtMatrixLayout_t> layout_of(const GemmJob::Matrix& matrix, DType dtype, int64_t rows, int64_t columns,
                                        int32_t batch) {
  if (matrix.is_transposed) std::swap(rows, columns);
  const char* action = "describing a matrix";
  const Owned<cublasLtMatrixLayout_t> layout(
      [&](auto* made) {
        check_cublas(cublasLtMatrixLayoutCreate(made, element_type(dtype).type, columns, rows, matrix.stride), action);
      },
      cublasLtMatrixLayoutDestroy);
  if (batch == 1) return layout;
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof batch),
               action);
  check_cublas(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                                &matrix.batch_stride, sizeof matrix.batch_stride),
               action);
  return layout;
}

/// Unless told otherwise, the heuristic takes every matrix to start at a multiple of 256 bytes.
uint32_t alignment_of(const GemmJob::Matrix& matrix, DType dtype, int batch) {
  const uintptr_t step = batch > 1 ? matrix.batch_stride * element_type(dtype).bytes : 0;
  const uintptr_t starts = reinterpret_cast<uintptr_t>(matrix.data) | step | 256;
  return static_cast<uint32_t>(starts & (0 - starts));
}

}  // namespace

Cublas::Cublas(cudaStream_t stream)
    : stream_(stream),
      handle_([](auto* made) { check_cublas(cublasLtCreate(made), "starting"); }, cublasLtDestroy),
      workspace_(allocate_memory(kCublasWorkspace, Queue::Memory::device)) {}

// The transpose of a times b is b's transpose times a's, so the operands change places.
void Cublas::multiply(const GemmJob& job) {
  const char* action = "describing a product";
  const bool in_integers = job.from == DType::i8;
  const Owned<cublasLtMatmulDesc_t> product(
      [&](auto* made) {
        check_cublas(cublasLtMatmulDescCreate(made, in_integers ? CUBLAS_COMPUTE_32I : CUBLAS_COMPUTE_32F,
                                              in_integers ? CUDA_R_32I : CUDA_R_32F),
                     action);
      },
      cublasLtMatmulDescDestroy);
  for (const auto& [side, matrix] :
       {std::pair{CUBLASLT_MATMUL_DESC_TRANSA, job.b}, {CUBLASLT_MATMUL_DESC_TRANSB, job.a}}) {
    const int32_t operation = matrix.is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N;
    check_cublas(cublasLtMatmulDescSetAttribute(product, side, &operation, sizeof operation), action);
  }
  const GemmJob::Matrix result{job.out, job.out_stride, false, job.rows * job.out_stride};
  const auto first = layout_of(job.b, job.from, job.depth, job.columns, job.batch);
  const auto second = layout_of(job.a, job.from, job.rows, job.depth, job.batch);
  const auto out = layout_of(result, job.to, job.rows, job.columns, job.batch);

  const Owned<cublasLtMatmulPreference_t> wishes(
      [&](auto* made) { check_cublas(cublasLtMatmulPreferenceCreate(made), action); }, cublasLtMatmulPreferenceDestroy);
  const auto wish = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(wishes, attribute, &value, sizeof value), action);
  };
  wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kCublasWorkspace);
  if (!job.may_join_freely)
    wish(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(job.b, job.from, job.batch));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(job.a, job.from, job.batch));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(result, job.to, job.batch));
  wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(result, job.to, job.batch));

  // cuBLASLt remembers its answers.
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  action = "choosing a kernel";
  check_cublas(cublasLtMatmulAlgoGetHeuristic(handle_, product, first, second, out, out, wishes, 1, &best, &found),
               action);
  check_cublas(found ? best.state : CUBLAS_STATUS_NOT_SUPPORTED, action);

  static constexpr std::array<float, 2> kFloats{0, 1};
  static constexpr std::array<int32_t, 2> kIntegers{0, 1};
  const auto factor = [&](bool is_one) -> const void* {
    if (in_integers) return &kIntegers[is_one];
    return &kFloats[is_one];
  };
  check_cublas(
      cublasLtMatmul(handle_, product, factor(true), job.b.data, first, job.a.data, second, factor(job.accumulates),
                     job.out, out, job.out, out, &best.algo, workspace_.get(), kCublasWorkspace, stream_),
      "multiplying");
}

}  // namespace planish::cuda
