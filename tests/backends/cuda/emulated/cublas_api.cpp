// cuBLASLt's matrix product, with the combinations of types and the conditions that its manual lists.

#include <cublasLt.h>

#include <map>
#include <numeric>
#include <vector>

#include "backends/cuda/emulated/machine.h"
#include "backends/cuda/plugin/vendor.h"

namespace planish::cuda::emulated {
namespace {

/// Any of its descriptors. All attributes in use are integers.
struct Described {
  std::map<int, int64_t> attributes;
  cudaDataType_t type = CUDA_R_32F;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;

  int64_t get(int attribute, int64_t otherwise) const {
    return attributes.contains(attribute) ? attributes.at(attribute) : otherwise;
  }
  int64_t batch() const { return get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1); }
  int64_t batch_stride() const { return get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0); }
  int64_t width() const {
    return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : 1;
  }
  size_t bytes() const { return ((batch() - 1) * batch_stride() + (columns - 1) * leading + rows) * width(); }
};

const Described& described(const void* handle) { return *static_cast<const Described*>(handle); }

template <class Handle>
cublasStatus_t describe(Handle* handle, const Described& contents) {
  *handle = reinterpret_cast<Handle>(new Described(contents));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t forget(const void* handle) {
  delete &described(handle);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t set_attribute(void* handle, int attribute, const void* value, size_t bytes, bool is_wide) {
  if (bytes != (is_wide ? 8 : 4)) return CUBLAS_STATUS_INVALID_VALUE;
  static_cast<Described*>(handle)->attributes[attribute] =
      is_wide ? *static_cast<const int64_t*>(value) : *static_cast<const int32_t*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

double matrix_element(const void* data, cudaDataType_t type, int64_t at) {
  if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
  if (type == CUDA_R_32I) return static_cast<const int32_t*>(data)[at];
  if (type == CUDA_R_16F) return static_cast<float>(static_cast<const Half*>(data)[at]);
  if (type == CUDA_R_16BF) return static_cast<float>(static_cast<const BFloat16*>(data)[at]);
  if (type == CUDA_R_8I) return static_cast<const int8_t*>(data)[at];
  const int code = static_cast<const uint8_t*>(data)[at];
  const int exponent = code >> 3 & 15;
  const double size = (code & 127) == 127 ? NAN : std::ldexp(code % 8 + (exponent ? 8 : 0), std::max(exponent, 1) - 10);
  return code & 128 ? -size : size;
}

void set_matrix_element(void* data, cudaDataType_t type, int64_t at, double number) {
  if (type == CUDA_R_32F) static_cast<float*>(data)[at] = static_cast<float>(number);
  if (type == CUDA_R_32I) static_cast<int32_t*>(data)[at] = static_cast<int32_t>(number);
  if (type == CUDA_R_16F) static_cast<Half*>(data)[at] = Half(static_cast<float>(number));
  if (type == CUDA_R_16BF) static_cast<BFloat16*>(data)[at] = BFloat16(static_cast<float>(number));
}

struct MatrixProduct {
  Described operation, a, b, out;

  bool transposes(int side) const { return operation.get(side, CUBLAS_OP_N) == CUBLAS_OP_T; }
  int64_t depth() const { return transposes(CUBLASLT_MATMUL_DESC_TRANSA) ? a.rows : a.columns; }

  bool is_supported() const {
    const bool turns_a = transposes(CUBLASLT_MATMUL_DESC_TRANSA);
    const bool turns_b = transposes(CUBLASLT_MATMUL_DESC_TRANSB);
    if ((turns_a ? a.columns : a.rows) != out.rows || (turns_b ? b.rows : b.columns) != out.columns ||
        (turns_b ? b.columns : b.rows) != depth() || a.type != b.type || a.batch() != out.batch() ||
        b.batch() != out.batch())
      return false;
    const bool is_tn = turns_a && !turns_b;
    if (a.type == CUDA_R_8I)
      return operation.compute == CUBLAS_COMPUTE_32I && operation.type == CUDA_R_32I && out.type == CUDA_R_32I &&
             is_tn && (a.leading | b.leading | out.rows | depth()) % 4 == 0;
    if (operation.compute != CUBLAS_COMPUTE_32F || operation.type != CUDA_R_32F) return false;
    if (a.type == CUDA_R_8F_E4M3)
      return capability() >= 89 && out.type == CUDA_R_32F && is_tn &&
             (a.leading | b.leading | out.leading | out.rows | depth()) % 16 == 0;
    return (out.type == CUDA_R_32F || out.type == a.type) && (a.type != CUDA_R_16BF || capability() >= 80);
  }

  /// With the depth along the rows.
  std::vector<double> lines_of(const Described& matrix, const void* data, int64_t batch, bool depth_is_leading) const {
    std::vector<double> lines(matrix.rows * matrix.columns);
    for (int64_t column = 0; column < matrix.columns; ++column)
      for (int64_t row = 0; row < matrix.rows; ++row)
        lines[depth_is_leading ? column * depth() + row : row * depth() + column] =
            matrix_element(data, matrix.type, batch * matrix.batch_stride() + column * matrix.leading + row);
    return lines;
  }

  void run(double alpha, const void* a_data, const void* b_data, double beta, const void* addend, void* result) const {
    const int64_t length = depth();
    for (int64_t batch = 0; batch < out.batch(); ++batch) {
      const std::vector<double> left = lines_of(a, a_data, batch, transposes(CUBLASLT_MATMUL_DESC_TRANSA));
      const std::vector<double> right = lines_of(b, b_data, batch, !transposes(CUBLASLT_MATMUL_DESC_TRANSB));
      for (int64_t row = 0, start = batch * out.batch_stride(); row < out.rows; ++row) {
        for (int64_t column = 0; column < out.columns; ++column) {
          const double* line = &left[row * length];
          const double sum = alpha * std::transform_reduce(line, line + length, &right[column * length], 0.0);
          const int64_t at = start + column * out.leading + row;
          set_matrix_element(result, out.type, at, beta == 0 ? sum : sum + beta * matrix_element(addend, out.type, at));
        }
      }
    }
  }
};

}  // namespace
}  // namespace planish::cuda::emulated

namespace emulated = planish::cuda::emulated;

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return emulated::is_capturing() ? CUBLAS_STATUS_NOT_INITIALIZED : emulated::describe(lightHandle, {});
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return emulated::forget(lightHandle); }
const char* cublasLtGetStatusString(cublasStatus_t) { return "an emulated error"; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  if (rows == 0 || cols == 0 || ld < static_cast<int64_t>(rows)) return CUBLAS_STATUS_INVALID_VALUE;
  return emulated::describe(
      matLayout,
      {.type = type, .rows = static_cast<int64_t>(rows), .columns = static_cast<int64_t>(cols), .leading = ld});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) { return emulated::forget(matLayout); }
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout, cublasLtMatrixLayoutAttribute_t attr,
                                                const void* buf, size_t sizeInBytes) {
  return emulated::set_attribute(matLayout, attr, buf, sizeInBytes,
                                 attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc, cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  return emulated::describe(matmulDesc, {.type = scaleType, .compute = computeType});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) { return emulated::forget(matmulDesc); }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc, cublasLtMatmulDescAttributes_t attr,
                                              const void* buf, size_t sizeInBytes) {
  return emulated::set_attribute(matmulDesc, attr, buf, sizeInBytes, false);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) { return emulated::describe(pref, {}); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) { return emulated::forget(pref); }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr, const void* buf,
                                                    size_t sizeInBytes) {
  return emulated::set_attribute(pref, attr, buf, sizeInBytes, attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

// The algorithm that it gives needs all the alignment that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t operationDesc,
                                              cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t Ddesc,
                                              cublasLtMatmulPreference_t preference, int,
                                              cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
                                              int* returnAlgoCount) {
  using emulated::described;
  if (!emulated::MatrixProduct{described(operationDesc), described(Adesc), described(Bdesc), described(Ddesc)}
           .is_supported())
    return CUBLAS_STATUS_NOT_SUPPORTED;
  heuristicResultsArray[0] = {};
  for (int index = 0;
       const int attribute : {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
                              CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES})
    heuristicResultsArray[0].algo.data[index++] = described(preference).get(attribute, 256);
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t computeDesc, const void* alpha, const void* A,
                              cublasLtMatrixLayout_t Adesc, const void* B, cublasLtMatrixLayout_t Bdesc,
                              const void* beta, const void* C, cublasLtMatrixLayout_t, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo, void* workspace,
                              size_t workspaceSizeInBytes, cudaStream_t stream) {
  using emulated::described;
  const emulated::MatrixProduct product{described(computeDesc), described(Adesc), described(Bdesc), described(Ddesc)};
  const auto is_usable = [](const void* data, size_t bytes, uint64_t alignment) {
    return emulated::kind_of(data, bytes) == emulated::MemoryKind::device &&
           reinterpret_cast<uintptr_t>(data) % alignment == 0;
  };
  const uint64_t least = product.a.width() == 1 ? 16 : 1;
  if (!is_usable(A, product.a.bytes(), std::max(algo->data[0], least)) ||
      !is_usable(B, product.b.bytes(), std::max(algo->data[1], least)) ||
      !is_usable(D, product.out.bytes(), std::max(algo->data[2], least)) ||
      !is_usable(workspace, workspaceSizeInBytes, 256))
    return CUBLAS_STATUS_INVALID_VALUE;
  const double times = emulated::matrix_element(alpha, product.operation.type, 0);
  const double plus = emulated::matrix_element(beta, product.operation.type, 0);
  emulated::submit(stream, [=] { product.run(times, A, B, plus, C, D); });
  return CUBLAS_STATUS_SUCCESS;
}
