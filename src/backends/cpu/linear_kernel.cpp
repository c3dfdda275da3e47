#include <cmath>
#include <set>

#include "backends/cpu/fused_linear.h"
#include "backends/cpu/scratch.h"
#include "backends/cpu/weight_matrix.h"

namespace planish::cpu {
namespace {

// A task makes a strip of outputs for all the rows of a pass.
constexpr int64_t kTaskWidth = WeightMatrix::kStripWidth;
// More rows than this go in several passes, so that their staged form stays in the cache.
constexpr int64_t kRowsPerPass = 264;

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        op_(*node.op.as<FusedLinear>()),
        activation_(op_.activation.empty() ? ActivationKind::identity : Activation{op_.activation}.kind()),
        depth_(*node.inputs[0]->shape().back().known()),
        groups_(ceil_div(depth_, kGroup)) {
    std::set<std::string> codes;
    for (size_t operand = FusedLinear::kFirstWeight; operand < node.inputs.size(); operand += 2)
      codes.insert(products_.emplace_back(*node.inputs[operand], context).code_name());
    for (size_t result = 0; result < node.outputs.size(); ++result) tasks_ += products_[result].strips();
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
    pass.panels = scratch.take_each<std::byte>(threads, products_[0].panel_bytes(uses_int8()));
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
    if (const float* scale = pass.operand(FusedLinear::kEncodeScale)) {
      auto* codes = reinterpret_cast<int8_t*>(pass.panels[thread]);  // which is idle, and longer than a row
      const bool is_sound = isa_.round_to_codes(staged, groups_ * kGroup, 1, *scale, 0, codes);
      isa_.group_codes(codes, is_sound ? *scale : NAN, pass.codes.from(row));
    } else if (uses_int8()) {
      isa_.encode_row(staged, pass.codes.from(row));
    }
  }

  void run_task(const Pass& pass, int64_t task, int thread) const {
    size_t result = 0;
    for (; task >= products_[result].strips(); ++result) task -= products_[result].strips();
    const int64_t outputs = products_[result].outputs();
    const int64_t first = task * kTaskWidth;
    const int64_t width = std::min(kTaskWidth, outputs - first);

    const FloatRows sums{pass.sums[thread], kTaskWidth};
    compute(pass, result, first, sums, thread);
    if (activation_ != ActivationKind::identity)
      isa_.activate(activation_, sums.data, pass.rows * kTaskWidth, sums.data);
    const FloatRows gates = sums.from(pass.rows);
    if (op_.gated) compute(pass, 1, first, gates, thread);

    const float* residual = pass.operand(FusedLinear::kResidual);
    for (int64_t row = 0; row < pass.rows; ++row) {
      const int64_t offset = (pass.first_row + row) * outputs + first;
      isa_.scale_shift(sums.row(row), op_.gated ? gates.row(row) : nullptr, residual ? residual + offset : nullptr,
                       width, pass.call->outputs[result].as<float>() + offset);
    }
  }

  void compute(const Pass& pass, size_t product, int64_t first, FloatRows sums, int thread) const {
    const size_t operand = FusedLinear::kFirstWeight + 2 * product;
    products_[product].multiply({pass.rows, pass.codes, pass.floats}, pass.call->inputs[operand],
                                pass.operand(operand + 1), first, sums, pass.panels[thread]);
  }

  const Isa& isa_;
  FusedLinear op_;
  ActivationKind activation_;
  int64_t depth_;
  int64_t groups_;
  std::vector<WeightMatrix> products_;
  int64_t tasks_ = 0;
  std::string name_;
};

}  // namespace

std::vector<KernelEntry> linear_kernels() { return {{FusedLinear::kName, construct<LinearKernel>}}; }

}  // namespace planish::cpu
