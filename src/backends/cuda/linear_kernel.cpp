// A FusedLinear is three kinds of launch: one prepares the rows, some multiply, and one finishes the sums.

#include "backends/cuda/kernels.h"
#include "base/error.h"
#include "base/scratch.h"
#include "compiler/fused_linear.h"

namespace planish::cuda {
namespace {

/// Up to here, reading the codes again for each 16 rows moves fewer bytes than expanding them.
constexpr int64_t kMostUnpackingRows = 64;
/// VPTQ's product reads them again for each row.
constexpr int64_t kMostVptqRows = 4;
// These bound the scratch memory, whatever the number of rows and outputs.
constexpr int64_t kMostRowsAtOnce = 2048;
constexpr int64_t kMostOutputsAtOnce = 16384;
constexpr int64_t kMostExpandedWeights = 1 << 27;

struct DeviceMatrix {
  std::shared_ptr<const std::byte> memory;
  int64_t outputs;
  // Floats have neither.
  std::optional<TileLayout> layout;
  std::optional<VptqParts> vptq;
  std::shared_ptr<const std::byte> books;

  Tiles tiles(int64_t first, int64_t count) const {
    const auto* codes = reinterpret_cast<const uint32_t*>(memory.get());
    const int64_t strip = first / Tiles::kOutputs;
    return {codes + strip * layout->code_words(),
            codes + layout->strips * layout->code_words() + strip * layout->level_words(),
            static_cast<int>(ceil_div(count, Tiles::kOutputs))};
  }
  const float* scales(int64_t first) const {
    if (!layout) return nullptr;
    return reinterpret_cast<const float*>(memory.get()) +
           layout->strips * (layout->code_words() + layout->level_words()) + first;
  }
};

bool needs_bf16(const Node& node, const KernelContext& context) {
  for (size_t operand = FusedLinear::kFirstWeight; operand < node.inputs.size(); operand += 2) {
    const Value& weight = *node.inputs[operand];
    if (weight.type.encoding.float_type() != DType::bf16 || context.weights.fits_f16(weight.constant)) continue;
    if (context.gpu.has_bf16()) return true;
    fail("the weight '{}' is beyond the range of f16, and {} has no bf16. Use --backend cpu.", weight.name,
         context.gpu.name);
  }
  return false;
}

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Node& node, const KernelContext& context)
      : op_(*node.op.as<FusedLinear>()),
        depth_(*node.inputs[0]->shape().back().known()),
        one_row_uses_tensor_cores_(context.one_row_uses_tensor_cores),
        activation_(op_.activation.empty() ? Function::identity : function_of(Activation{op_.activation}.kind())) {
    const bool keeps_bf16 = needs_bf16(node, context);
    for (size_t operand = FusedLinear::kFirstWeight; operand < node.inputs.size(); operand += 2) {
      const Constant& weight = node.inputs[operand]->constant;
      DeviceWeights::Form form = DeviceWeights::form_to_multiply(*weight);
      if (form == DeviceWeights::Form::f16 && keeps_bf16) form = DeviceWeights::Form::stored;
      DeviceMatrix& matrix = matrices_.emplace_back(
          DeviceMatrix{context.weights.get(weight, form), weight->rows(), TileLayout::of(*weight)});
      if (weight->encoding().is_overlap()) {
        matrix.books = context.weights.get(overlap_words(weight->encoding().density), DeviceWeights::Form::stored);
        matrix.layout->format.books = reinterpret_cast<const uint32_t*>(matrix.books.get());
      }
      if (weight->encoding().is_vptq())
        matrix.vptq = DeviceWeights::vptq_parts(*weight, matrix.memory.get());
      else if (form == DeviceWeights::Form::stored)
        dtype_ = weight->encoding().float_type();
      has_vptq_ |= matrix.vptq.has_value();
      has_tiles_ |= form == DeviceWeights::Form::tiles;
      if (const std::optional<TileLayout>& layout = matrix.layout) {
        const int blocks = TileProductJob::blocks_in_multiprocessor(layout->format.bits, layout->format.spans == 0);
        resident_blocks_ = std::min(resident_blocks_, blocks * context.gpu.multiprocessors);
      }
      weight_bytes_ += static_cast<double>(weight->bytes());
    }
    const auto has_bf16_centroids = [](const DeviceMatrix& each) {
      return each.vptq && each.vptq->form.dtype == DType::bf16;
    };
    if (context.gpu.has_bf16() && std::ranges::all_of(matrices_, has_bf16_centroids)) dtype_ = DType::bf16;
    stride_ = round_up(depth_, has_tiles_ ? Tiles::kInputs : dtype_ == DType::f32 ? 1 : 8);
    has_row_scale_ = !op_.input_encoding.is_plain() && op_.input_encoding.scales[0].count(depth_) == 1;
    dtype_for_many_ = codes_dtype(context.gpu).value_or(dtype_);
    name_ = fmt::format("Linear {} x {}", node.inputs[FusedLinear::kFirstWeight]->type.encoding.code_name(),
                        dtype_for_many_ == dtype_ ? name_of(dtype_) : op_.input_encoding.code_name());
  }

  std::string name() const override { return name_; }

  void run(const KernelCall& call) const override {
    const int64_t rows = call.inputs[0].rows();
    for (int64_t first = 0; first < rows; first += kMostRowsAtOnce) {
      const Pass pass = plan(call, first, std::min(kMostRowsAtOnce, rows - first));
      const void* x = prepare(call, pass);
      for (size_t sibling = 0; sibling < matrices_.size(); sibling += kMaxSiblings)
        for (int64_t output = 0; output < most_outputs(); output += pass.slab) multiply(call, pass, x, sibling, output);
    }
  }

  Work work(const KernelCall& call) const override {
    Work work{.bytes = weight_bytes_ + static_cast<double>(call.inputs[0].bytes())};
    for (const DeviceMatrix& matrix : matrices_)
      work.float_operations += 2.0 * static_cast<double>(call.inputs[0].size() * matrix.outputs);
    for (const TensorView& out : call.outputs) work.bytes += static_cast<double>(out.bytes());
    return work;
  }

 private:
  /// Some rows' way through the matrices.
  struct Pass {
    int64_t first_row;
    int64_t rows;
    bool unpacks;
    DType dtype;
    int64_t slab;  ///< Outputs of each matrix at a time.
    int64_t sums_stride;
    int splits;
    std::byte* prepared;
    float* row_scales;
    float* sums;
    std::byte* expanded;
  };

  int64_t most_outputs() const { return std::ranges::max_element(matrices_, {}, &DeviceMatrix::outputs)->outputs; }

  /// With one scale for each row on both sides, cuBLASLt can multiply the codes themselves.
  std::optional<DType> codes_dtype(const GpuFacts& gpu) const {
    constexpr int64_t kDeepestIntegerSum = INT32_MAX / (128 * 127);
    const bool is_fp8 = op_.input_encoding.codes == Encoding::Codes::fp8;
    const auto suits = [&](const DeviceMatrix& matrix) {
      return matrix.layout && matrix.layout->has_bare_codes &&
             (matrix.layout->format.codes == Tiles::Codes::fp8) == is_fp8;
    };
    if (!has_row_scale_ || !std::ranges::all_of(matrices_, suits) ||
        (is_fp8 ? !gpu.has_fp8() : depth_ > kDeepestIntegerSum))
      return std::nullopt;
    return is_fp8 ? DType::f8e4m3fn : DType::i8;
  }

  // As many blocks as the card holds at once, each with at least two tiles to read.
  int splits_for(int64_t rows, int64_t outputs) const {
    constexpr int64_t kMostSplits = 16;
    const int64_t blocks = ceil_div(outputs, Tiles::kOutputs * TileProductJob::kStripsInBlock) *
                           ceil_div(rows, TileProductJob::kRowsInBlock);
    const int64_t most = std::clamp<int64_t>(stride_ / Tiles::kInputs / 2, 1, kMostSplits);
    return static_cast<int>(std::clamp<int64_t>(resident_blocks_ / blocks, 1, most));
  }

  Pass plan(const KernelCall& call, int64_t first_row, int64_t rows) const {
    const bool is_few = rows <= kMostUnpackingRows;
    Pass pass{first_row, rows, is_few && has_tiles_, is_few ? dtype_ : dtype_for_many_,
              round_up(most_outputs(), Tiles::kOutputs)};
    if (!is_few || (has_vptq_ && rows > kMostVptqRows))
      pass.slab = std::min({pass.slab, kMostOutputsAtOnce, round_up(ceil_div(kMostExpandedWeights, stride_), 256)});
    for (size_t first = 0; first < matrices_.size(); first += kMaxSiblings) {
      int64_t width = 0;
      for (size_t index = first; index < std::min(matrices_.size(), first + kMaxSiblings); ++index)
        width += std::min(pass.slab, round_up(matrices_[index].outputs, Tiles::kOutputs));
      pass.sums_stride = std::max(pass.sums_stride, width);
    }
    pass.splits = pass.unpacks ? splits_for(rows, pass.sums_stride) : 1;
    return Scratch::carve(call.scratch, [&](Scratch& scratch) {
      pass.prepared = scratch.take<std::byte>(rows * stride_ * bytes_in(pass.dtype));
      pass.row_scales = scratch.take<float>(rows);
      pass.sums = scratch.take<float>(pass.splits * rows * pass.sums_stride);
      const bool expands = (has_tiles_ && !is_few) || (has_vptq_ && rows > kMostVptqRows);
      pass.expanded = scratch.take<std::byte>(expands ? pass.slab * stride_ * bytes_in(pass.dtype) : 0);
      return pass;
    });
  }

  const void* prepare(const KernelCall& call, const Pass& pass) const {
    const auto floats = [&](FusedLinear::Operand operand) { return call.inputs[operand].as<float>(); };
    const CodeGrid grid = grid_of(op_.input_encoding);
    const bool is_grouped = grid.kind != CodeGrid::Kind::none && !has_row_scale_;
    const RowsJob job{.x = floats(FusedLinear::kInput) + pass.first_row * depth_,
                      .rows = pass.rows,
                      .width = static_cast<int>(depth_),
                      .gain = floats(FusedLinear::kNormGain),
                      .bias = floats(FusedLinear::kNormBias),
                      .centres = op_.norm_centres != 0,
                      .epsilon = op_.norm_epsilon,
                      .channel_scale = floats(FusedLinear::kChannelScale),
                      .rotation = static_cast<int>(op_.rotation_block),
                      .grid = grid,
                      .group = is_grouped ? static_cast<int>(op_.input_encoding.scales[0].group) : 0,
                      .given_scale = floats(FusedLinear::kEncodeScale),
                      .to = pass.dtype,
                      .out = pass.prepared,
                      .stride = static_cast<int>(stride_),
                      .row_scales = pass.dtype == DType::f32 ? nullptr : pass.row_scales};
    if (job.to == DType::f32 && !job.gain && !job.channel_scale && !job.rotation && grid.kind == CodeGrid::Kind::none)
      return job.x;
    launch(call, job);
    return pass.prepared;
  }

  void multiply_densely(const KernelCall& call, const Pass& pass, const void* x, const DeviceMatrix& matrix,
                        int64_t first, int64_t count, float* sums) const {
    GemmJob job{pass.dtype,
                pass.dtype == DType::i8 ? DType::i32 : DType::f32,
                pass.rows,
                count,
                depth_,
                {x, stride_},
                {},
                sums,
                pass.sums_stride};
    if (matrix.layout) {
      const Tiles tiles = matrix.tiles(first, count);
      launch(call, ExpandJob{matrix.layout->format, tiles, static_cast<int>(matrix.layout->steps), pass.dtype,
                             pass.expanded});
      job.b = {pass.expanded, stride_, true};
      job.columns = int64_t{tiles.strips} * Tiles::kOutputs;
      job.depth = stride_;
    } else if (matrix.vptq) {
      if (pass.rows <= kMostVptqRows)
        return launch(call, VptqProductJob{*matrix.vptq, pass.dtype, x, static_cast<int>(pass.rows), stride_, sums,
                                           pass.sums_stride});
      launch(call, VptqExpandJob{*matrix.vptq, nullptr, first, count, pass.dtype, pass.expanded, stride_});
      job.b = {pass.expanded, stride_, true};
    } else {
      job.b = {matrix.memory.get() + first * depth_ * bytes_in(pass.dtype), depth_, true};
    }
    launch(call, job);
  }

  /// One slab of some siblings. Neighbours in one format share a launch.
  void multiply(const KernelCall& call, const Pass& pass, const void* x, size_t first_sibling, int64_t first) const {
    FinishJob finish{.sums_are_integers = pass.dtype == DType::i8,
                     .rows = pass.rows,
                     .stride = pass.sums_stride,
                     .row_scales = pass.dtype == DType::f32 ? nullptr : pass.row_scales,
                     .activation = activation_,
                     .gated = op_.gated != 0};
    TileProductJob unpacking{.steps = static_cast<int>(stride_ / Tiles::kInputs),
                             .splits = pass.splits,
                             .uses_tensor_cores = pass.rows > 1 || one_row_uses_tensor_cores_,
                             .dtype = pass.dtype,
                             .x = x,
                             .rows = static_cast<int>(pass.rows),
                             .stride = pass.sums_stride};
    size_t waiting = 0;
    const auto flush = [&] {
      if (std::exchange(waiting, 0)) launch(call, unpacking);
      unpacking.matrices = {};
    };
    float* sums = pass.sums;
    for (size_t index = first_sibling; index < std::min(matrices_.size(), first_sibling + kMaxSiblings); ++index) {
      const DeviceMatrix& matrix = matrices_[index];
      const int64_t count = std::min(pass.slab, matrix.outputs - first);
      if (count <= 0) continue;
      const bool unpacks = pass.unpacks && matrix.layout;
      if (!unpacks || matrix.layout->format != unpacking.format) flush();
      if (unpacks) {
        if (waiting == 0) unpacking.sums = sums;
        unpacking.format = matrix.layout->format;
        unpacking.matrices[waiting++] = matrix.tiles(first, count);
      } else {
        multiply_densely(call, pass, x, matrix, first, count, sums);
      }
      const float* bias = call.inputs[FusedLinear::kFirstWeight + 2 * index + 1].as<float>();
      const int64_t corner = pass.first_row * matrix.outputs + first;
      finish.products[index - first_sibling] = {sums,
                                                unpacks ? pass.splits : 1,
                                                matrix.scales(first),
                                                bias ? bias + first : nullptr,
                                                call.outputs[op_.gated ? 0 : index].as<float>() + corner,
                                                count,
                                                matrix.outputs};
      if (const float* residual = call.inputs[FusedLinear::kResidual].as<float>()) finish.residual = residual + corner;
      sums += round_up(count, Tiles::kOutputs);
    }
    flush();
    launch(call, finish);
  }

  FusedLinear op_;
  int64_t depth_;
  bool one_row_uses_tensor_cores_;
  Function activation_;
  std::vector<DeviceMatrix> matrices_;
  DType dtype_ = DType::f16;  // that of the float weights, if there are any
  DType dtype_for_many_;
  int64_t stride_;
  bool has_tiles_ = false;
  bool has_vptq_ = false;
  int resident_blocks_ = INT32_MAX;
  bool has_row_scale_;
  double weight_bytes_ = 0;
  std::string name_;
};

std::unique_ptr<Kernel> make_linear(const Node& node, const KernelContext& context) {
  return std::make_unique<LinearKernel>(node, context);
}

bool is_weight(size_t operand) {
  return operand >= FusedLinear::kFirstWeight && (operand - FusedLinear::kFirstWeight) % 2 == 0;
}

}  // namespace

std::vector<KernelEntry> linear_kernels() {
  return {{FusedLinear::kName, make_linear,
           [](const Node& node) { return node.op.as<FusedLinear>()->backend == "cuda"; }, is_weight}};
}

}  // namespace planish::cuda
