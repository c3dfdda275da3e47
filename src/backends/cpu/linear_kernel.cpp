#include <set>

#include "backends/cpu/fused_linear.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/scratch.h"

namespace planish::cpu {
namespace {

// A task makes this many outputs for all the rows of a pass: few enough to share a narrow matrix evenly among
// threads, and enough to write whole pairs of cache lines.
constexpr int64_t kTaskWidth = 2 * kPanelWidth;
// More rows than this go in several passes, so that their staged form stays in the cache.
constexpr int64_t kRowsPerPass = 264;
// With float activations: up to this many rows read the weights directly, and more share a panel of this depth.
constexpr int64_t kDirectRows = 2;
constexpr int64_t kPanelDepth = 512;

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        op_(*node.op.as<FusedLinear>()),
        activation_(op_.activation.empty() ? ActivationKind::identity : Activation{op_.activation}.kind()),
        depth_(*node.inputs[0]->shape().back().known()),
        groups_(ceil_div(depth_, kGroup)) {
    std::set<std::string> codes;
    for (size_t operand = FusedLinear::kFirstWeight; operand < node.inputs.size(); operand += 2) {
      const Value& weight = *node.inputs[operand];
      const bool is_packed = weight.constant && weight.type.encoding.is_integer();
      products_.push_back(
          {operand, *weight.shape()[0].known(), is_packed ? context.weights.get(weight.constant) : nullptr});
      codes.insert((weight.constant ? weight.type.encoding : Encoding{}).code_name());
    }
    for (size_t result = 0; result < node.outputs.size(); ++result) tasks_ += products_[result].tasks();
    for (const std::string& code : codes) name_ += (name_.empty() ? "Linear " : "+") + code;
    name_ += uses_int8() ? " x int8" : " x f32";
  }

  std::string name() const override { return name_; }

  void run(const KernelCall& call) const override {
    const int64_t rows = call.inputs[FusedLinear::kInput].rows();
    const int64_t pass_rows = ceil_div(rows, ceil_div(rows, kRowsPerPass));
    Pass pass = Scratch::carve(call.scratch, [&](Scratch& scratch) { return lay_out(scratch, call, pass_rows); });
    for (; pass.first_row < rows; pass.first_row += pass_rows) {
      pass.rows = std::min(pass_rows, rows - pass.first_row);
      for_each_row(call.threads, pass.rows, depth_, [&](int64_t row, int thread) { stage(pass, row, thread); });
      call.threads.for_each(tasks_, [&](int64_t task, int thread) { run_task(pass, task, thread); });
    }
  }

 private:
  struct Product {
    size_t operand;
    int64_t outputs;
    std::shared_ptr<const PackedWeight> packed;  // null for float weights, which are read in place

    int64_t tasks() const { return ceil_div(outputs, kTaskWidth); }
  };

  struct Pass {
    const KernelCall* call;
    int64_t first_row = 0;
    int64_t rows = 0;
    Int8Rows codes;
    FloatRows floats;  // a row for each input row, or with int8 for each thread
    Scratch::PerThread<std::byte> panels;
    Scratch::PerThread<float> sums;

    const float* operand(size_t index) const { return call->inputs[index].as<float>(); }
  };

  bool uses_int8() const { return op_.input_encoding.is_integer(); }

  Pass lay_out(Scratch& scratch, const KernelCall& call, int64_t rows) const {
    const int threads = call.threads.size();
    Pass pass{.call = &call, .codes = {.groups = groups_}};
    pass.floats.stride = groups_ * kGroup + kPanelWidth;  // the extra keeps rows out of one cache set
    pass.floats.data = scratch.take<float>((uses_int8() ? threads : rows) * pass.floats.stride);
    if (uses_int8()) {
      pass.codes.codes = scratch.take<ActivationGroup>(rows * groups_);
      pass.codes.scales = scratch.take<float>(rows * pass.codes.blocks());
    }
    const int64_t panel_bytes = uses_int8() ? groups_ * kIntegerScratchPerGroup : kPanelDepth * kPanelWidth * 4;
    pass.panels = scratch.take_each<std::byte>(threads, panel_bytes);
    pass.sums = scratch.take_each<float>(threads, 2 * rows * kTaskWidth);
    return pass;
  }

  void stage(const Pass& pass, int64_t row, int thread) const {
    const float* x = pass.operand(FusedLinear::kInput) + (pass.first_row + row) * depth_;
    float* staged = pass.floats.row(uses_int8() ? thread : row);
    if (const float* gain = pass.operand(FusedLinear::kNormGain)) {
      isa_.normalize(x, gain, pass.operand(FusedLinear::kNormBias), op_.norm_epsilon, op_.norm_centres, depth_, staged);
      x = staged;
    }
    isa_.scale_shift(x, pass.operand(FusedLinear::kChannelScale), nullptr, depth_, staged);
    if (op_.rotation_block) isa_.rotate(staged, depth_, op_.rotation_block);
    std::fill(staged + depth_, staged + groups_ * kGroup, 0.0F);
    if (uses_int8()) isa_.encode_row(staged, pass.codes.from(row));
  }

  void run_task(const Pass& pass, int64_t task, int thread) const {
    size_t result = 0;
    for (; task >= products_[result].tasks(); ++result) task -= products_[result].tasks();
    const int64_t outputs = products_[result].outputs;
    const int64_t first = task * kTaskWidth;
    const int64_t width = std::min(kTaskWidth, outputs - first);

    const FloatRows sums{pass.sums[thread], kTaskWidth};
    compute(pass, products_[result], first, sums, thread);
    if (activation_ != ActivationKind::identity)
      isa_.activate(activation_, sums.data, pass.rows * kTaskWidth, sums.data);
    const FloatRows gates = sums.from(pass.rows);
    if (op_.gated) compute(pass, products_[1], first, gates, thread);

    const float* residual = pass.operand(FusedLinear::kResidual);
    for (int64_t row = 0; row < pass.rows; ++row) {
      const int64_t offset = (pass.first_row + row) * outputs + first;
      isa_.scale_shift(sums.row(row), op_.gated ? gates.row(row) : nullptr, residual ? residual + offset : nullptr,
                       width, pass.call->outputs[result].as<float>() + offset);
    }
  }

  // Outputs `first` onwards of one product, with their bias.
  void compute(const Pass& pass, const Product& product, int64_t first, FloatRows sums, int thread) const {
    const int64_t width = std::min(kTaskWidth, product.outputs - first);
    for (int64_t column = 0; column < width; column += kPanelWidth) {
      const int64_t output = first + column;
      std::byte* panel = pass.panels[thread];
      if (uses_int8())
        isa_.multiply_int8(product.packed->panel(output / kPanelWidth), pass.codes, pass.rows, sums.from(0, column),
                           panel);
      else if (pass.rows <= kDirectRows)
        multiply_directly(pass, product, output, sums.from(0, column));
      else
        multiply_by_panels(pass, product, output, sums.from(0, column), reinterpret_cast<float*>(panel));
    }
    const float* scales = product.packed ? product.packed->row_scales() + first : nullptr;
    const float* bias = pass.operand(product.operand + 1);
    if (!scales && !bias) return;
    for (int64_t row = 0; row < pass.rows; ++row)
      isa_.scale_shift(sums.row(row), scales, bias ? bias + first : nullptr, width, sums.row(row));
  }

  FloatWeightRows float_rows(const Pass& pass, const Product& product, int64_t output, int64_t start,
                             int64_t depth) const {
    const TensorView& weight = pass.call->inputs[product.operand];
    return {weight.as<std::byte>() + (output * depth_ + start) * size_of(weight.dtype), weight.dtype,
            std::min(kPanelWidth, product.outputs - output), depth_, depth};
  }

  void multiply_directly(const Pass& pass, const Product& product, int64_t output, FloatRows sums) const {
    for (int64_t row = 0; row < pass.rows; ++row) {
      if (product.packed)
        isa_.dot_integer_panel(product.packed->panel(output / kPanelWidth), pass.floats.row(row), sums.row(row));
      else
        isa_.dot_float_rows(float_rows(pass, product, output, 0, depth_), pass.floats.row(row), sums.row(row));
    }
  }

  void multiply_by_panels(const Pass& pass, const Product& product, int64_t output, FloatRows sums,
                          float* panel) const {
    for (int64_t start = 0; start < depth_; start += kPanelDepth) {
      const int64_t depth = std::min(kPanelDepth, depth_ - start);
      if (product.packed) {
        const IntegerPanel whole = product.packed->panel(output / kPanelWidth);
        const int64_t skipped = IntegerPanel::scales_offset(whole.bits, start / kGroup);
        isa_.expand_integer_panel({whole.data + skipped, whole.bits, ceil_div(depth, kGroup)}, panel);
      } else {
        isa_.pack_float_panel(float_rows(pass, product, output, start, depth), panel);
      }
      isa_.multiply_panel({pass.floats.data + start, pass.floats.stride, panel, pass.rows, depth, sums, start > 0});
    }
  }

  const Isa& isa_;
  FusedLinear op_;
  ActivationKind activation_;
  int64_t depth_;
  int64_t groups_;
  std::vector<Product> products_;
  int64_t tasks_ = 0;
  std::string name_;
};

}  // namespace

std::vector<KernelEntry> linear_kernels() { return {{FusedLinear::kName, construct<LinearKernel>}}; }

}  // namespace planish::cpu
