#include <cmath>
#include <set>

#include "backends/cpu/weight_matrix.h"
#include "base/scratch.h"
#include "compiler/fused_linear.h"

namespace planish::cpu {
namespace {

// More rows than this go in several passes, so that their staged form stays in the cache.
constexpr int64_t kRowsPerPass = 264;
// sum_blocks() takes so many at once.
constexpr int64_t kStagedRows = 4;
// Up to this many rows look overlapping codes up, and more share their expansion.
constexpr int64_t kMostLookedUpRows = 4;

class LinearKernel final : public Kernel {
 public:
  LinearKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        op_(*node.op.as<FusedLinear>()),
        activation_(op_.activation.empty() ? ActivationKind::identity : Activation{op_.activation}.kind()),
        results_(node.outputs.size()),
        depth_(*node.inputs[0]->shape().back().known()),
        padded_depth_(round_up(depth_, kGroup)) {
    std::set<std::string> codes;
    const bool has_zero_point = node.inputs[FusedLinear::kEncodeZeroPoint] != nullptr;
    for (size_t operand = FusedLinear::kFirstWeight; operand < node.inputs.size(); operand += 2) {
      const WeightMatrix& weight = products_.emplace_back(*node.inputs[operand], context);
      codes.insert(weight.code_name());
      if (weight.density() && !std::ranges::count(densities_, weight.density())) densities_.push_back(weight.density());
      if (uses_int8()) form_ = std::max(form_, weight.block_form(op_.scales_by_group(), has_zero_point));
    }
    rounds_floats_ = has_zero_point && form_ != BlockForm::bytes;
    if (has_zero_point && !rounds_floats_)
      for (const WeightMatrix& weight : products_) row_sums_.push_back(weight.row_sums());
    for (size_t result = 0; result < results_; ++result) strips_ += products_[result].strips();
    if (node.inputs[FusedLinear::kKeptRows]) zeros_.resize(strips_ * kStripWidth);
    const auto changes_input = [&](size_t operand) { return node.inputs[operand] != nullptr; };
    reads_in_place_ = op_.input_encoding.is_plain() && !op_.rotation_block && WeightMatrix::suits_rows_of(depth_) &&
                      depth_ == padded_depth_ && !changes_input(FusedLinear::kNormGain) &&
                      !changes_input(FusedLinear::kChannelScale);
    for (const std::string& code : codes) name_ += (name_.empty() ? "Linear " : "+") + code;
    name_ += uses_int8() ? " x int8" : " x f32";
  }

  std::string name() const override { return name_; }

  Work work(const KernelCall& call) const override {
    Work total{.bytes = static_cast<double>(call.inputs[FusedLinear::kInput].bytes())};
    for (const TensorView& result : call.outputs) total.bytes += static_cast<double>(result.bytes());
    for (const WeightMatrix& weight : products_) total = total + weight.work(kept_rows(call), uses_int8());
    return total;
  }

  void run(const KernelCall& call) const override {
    const int64_t rows = kept_rows(call);
    if (drops_rows(call)) finish_dropped_rows(call);
    if (rows == 0) return;
    const int64_t pass_rows = std::min(rows, round_up(ceil_div(rows, ceil_div(rows, kRowsPerPass)), 12));
    const ProductTasks tasks(pass_rows, strips_, call.threads.size());
    int64_t shares = 0;
    for (size_t result = 0; result < results_; ++result) shares += shares_of(result, tasks);
    Pass pass = Scratch::carve(call.scratch, [&](Scratch& scratch) { return lay_out(scratch, call, pass_rows); });
    take_grid(pass);
    for (int64_t row = 0, next = 0; pass.places && next < rows; ++row)
      if (is_kept(call, row)) pass.places[next++] = row;
    for (; pass.first_row < rows; pass.first_row += pass_rows) {
      pass.rows = std::min(pass_rows, rows - pass.first_row);
      if (!is_in_place(pass)) stage_pass(pass);
      if (pass.tables) build_tables(pass);
      call.threads.for_each(ceil_div(pass.rows, tasks.rows_each) * shares, [&](int64_t task, int thread) {
        run_task(pass, tasks, task / shares * tasks.rows_each, task % shares, thread);
      });
    }
  }

 private:
  struct Pass {
    const KernelCall* call;
    int64_t first_row = 0;
    int64_t rows = 0;
    Int8Rows codes{};
    FloatRows floats{};  // a row for each input row, or with int8 for each thread
    Scratch::PerThread<float> sums{}, gates{};
    OverlapTables* tables = nullptr;  // by density, row and block
    Rounding given{};                 // if the scale is an operand
    // With a zero point: each product's bias, less what that point adds to its sums.
    Scratch::PerThread<float> biases{};
    // If rows are dropped: where each kept one lies, and results on their way there.
    int64_t* places = nullptr;
    Scratch::PerThread<float> unplaced{};

    int64_t place_of(int64_t row) const { return places ? places[first_row + row] : first_row + row; }
    const float* operand(size_t index) const { return call->inputs[index].as<float>(); }
  };

  bool is_in_place(const Pass& pass) const { return reads_in_place_ && !pass.places; }
  bool uses_int8() const { return !op_.input_encoding.is_plain() && !rounds_floats_; }
  int64_t shares_of(size_t result, const ProductTasks& tasks) const {
    return ceil_div(products_[result].outputs(), tasks.width_each);
  }

  static bool is_kept(const KernelCall& call, int64_t row) {
    return call.inputs[FusedLinear::kKeptRows].as<uint8_t>()[row] != 0;
  }
  static int64_t kept_rows(const KernelCall& call) {
    const int64_t rows = call.inputs[FusedLinear::kInput].rows();
    const uint8_t* kept = call.inputs[FusedLinear::kKeptRows].as<uint8_t>();
    return kept ? rows - std::count(kept, kept + rows, 0) : rows;
  }
  static bool drops_rows(const KernelCall& call) { return kept_rows(call) < call.inputs[FusedLinear::kInput].rows(); }

  // Their products are zero, so all get the same before the residual.
  void finish_dropped_rows(const KernelCall& call) const {
    for (size_t result = 0; result < results_; ++result) {
      const int64_t outputs = products_[result].outputs();
      const auto bias = [&](size_t product) {
        const float* given = call.inputs[FusedLinear::kFirstWeight + 2 * product + 1].as<float>();
        return ConstRows{given ? given : zeros_.data()};
      };
      const FloatRows common{
          Scratch::carve(call.scratch, [&](Scratch& scratch) { return scratch.take<float>(outputs); })};
      isa_.finish(bias(result), 1, outputs, {.activation = activation_, .gates = op_.gated ? bias(1) : ConstRows{}},
                  common);
      const ConstRows residual{call.inputs[FusedLinear::kResidual].as<float>(), outputs};
      for_each_row(call.threads, call.outputs[result].rows(), outputs, [&](int64_t row, int) {
        if (!is_kept(call, row))
          isa_.scale_shift(common.data, nullptr, residual.from(row).data, outputs,
                           call.outputs[result].as<float>() + row * outputs);
      });
    }
  }

  Pass lay_out(Scratch& scratch, const KernelCall& call, int64_t rows) const {
    const int threads = call.threads.size();
    Pass pass{.call = &call};
    pass.floats.stride = padded_depth_ + kPanelWidth;  // the extra keeps rows out of one cache set
    pass.floats.data = scratch.take<float>((uses_int8() ? threads : rows) * pass.floats.stride);
    if (uses_int8()) pass.codes = {scratch.take<ActivationBlock>(rows * products_[0].blocks()), rows, form_};
    if (uses_int8() && !densities_.empty() && rows <= kMostLookedUpRows)
      pass.tables = scratch.take<OverlapTables>(std::ssize(densities_) * rows * products_[0].blocks());
    pass.sums = scratch.take_each<float>(threads, WeightMatrix::scratch_floats(rows));
    pass.gates = scratch.take_each<float>(threads, op_.gated ? rows * WeightMatrix::kMaxWidth : 0);
    size_t widest = 0;
    for (const std::vector<float>& sums : row_sums_) widest = std::max(widest, sums.size());
    pass.biases = scratch.take_each<float>(static_cast<int>(row_sums_.size()), static_cast<int64_t>(widest));
    if (drops_rows(call)) {
      pass.places = scratch.take<int64_t>(kept_rows(call));
      pass.unplaced = scratch.take_each<float>(threads, rows * WeightMatrix::kMaxWidth);
    }
    return pass;
  }

  // Codes from 0 to 255 are kept as signed ones.
  void take_grid(Pass& pass) const {
    const float* scale = pass.operand(FusedLinear::kEncodeScale);
    const float* zero_point = pass.operand(FusedLinear::kEncodeZeroPoint);
    if (scale) pass.given = {nullptr, *scale, 0, isa_.raise_for(form_)};
    if (row_sums_.empty()) return;
    const bool is_sound = !std::isnan(*zero_point);
    pass.given = {nullptr, is_sound ? *scale : NAN, is_sound ? *zero_point - 128 : 0, pass.given.raise, -128};
    pass.codes.zero_point = static_cast<int>(pass.given.zero_point);
    for (int product = 0; const std::vector<float>& sums : row_sums_) {
      const float* bias = pass.operand(FusedLinear::kFirstWeight + 2 * product + 1);
      float* corrected = pass.biases[product++];
      for (size_t output = 0; output < sums.size(); ++output)
        corrected[output] = (bias ? bias[output] : 0) - pass.given.scale * pass.given.zero_point * sums[output];
    }
  }

  void stage_pass(const Pass& pass) const {
    // Staging an element costs several times what most loops spend on one.
    const int64_t cost = 4 * kStagedRows * depth_;
    for_each_row(pass.call->threads, ceil_div(pass.rows, kStagedRows), cost, [&](int64_t index, int thread) {
      const int64_t first = index * kStagedRows;
      const int64_t count = std::min(kStagedRows, pass.rows - first);
      for (int64_t row = first; row < first + count; ++row) stage(pass, row, thread);
      for (int64_t block = 0; uses_int8() && block < products_[0].blocks(); ++block)
        isa_.integers.sum_blocks(&pass.codes.at(first, block), count, products_[0].groups_in(block), form_,
                                 pass.codes.zero_point);
    });
  }

  void build_tables(const Pass& pass) const {
    constexpr int64_t kCost = 32 * kBlock;
    const WeightMatrix& weight = products_[0];
    const int64_t blocks = weight.blocks();
    for_each_row(pass.call->threads, std::ssize(densities_) * pass.rows * blocks, kCost, [&](int64_t index, int) {
      const int64_t block = index % blocks;
      const int64_t row = index / blocks % pass.rows;
      isa_.build_overlap_tables(pass.codes.at(row, block),
                                block + 1 < blocks ? &pass.codes.at(row, block + 1) : nullptr, weight.groups_in(block),
                                densities_[index / blocks / pass.rows], pass.tables[index]);
    });
  }

  const OverlapTables* tables_for(const Pass& pass, const WeightMatrix& weight, int64_t row) const {
    if (!pass.tables || !weight.density()) return nullptr;
    const int64_t set = std::ranges::find(densities_, weight.density()) - densities_.begin();
    return pass.tables + (set * pass.rows + row) * weight.blocks();
  }

  void stage(const Pass& pass, int64_t row, int thread) const {
    const float* x = pass.operand(FusedLinear::kInput) + pass.place_of(row) * depth_;
    float* staged = pass.floats.row(uses_int8() ? thread : row);
    if (const float* gain = pass.operand(FusedLinear::kNormGain)) {
      isa_.normalize(x, gain, pass.operand(FusedLinear::kNormBias), op_.norm_epsilon, op_.norm_centres, depth_, staged);
      x = staged;
    }
    const float* factors = pass.operand(FusedLinear::kChannelScale);
    if (factors || x != staged) isa_.scale_shift(x, factors, nullptr, depth_, staged);
    if (op_.rotation_block) isa_.rotate(staged, depth_, op_.rotation_block);
    if (rounds_floats_)
      isa_.round_to_grid(
          staged, {255, false, *pass.operand(FusedLinear::kEncodeScale), *pass.operand(FusedLinear::kEncodeZeroPoint)},
          depth_, staged);
    std::fill(staged + depth_, staged + padded_depth_, 0.0F);
    if (uses_int8()) encode(staged, pass, row);
  }

  void encode(const float* x, const Pass& pass, int64_t row) const {
    const int raise = isa_.raise_for(form_);
    for (int64_t index = 0; index < products_[0].blocks(); ++index, x += kBlock) {
      ActivationBlock& block = pass.codes.at(row, index);
      const int64_t groups = products_[0].groups_in(index);
      if (pass.operand(FusedLinear::kEncodeScale)) {
        const bool is_sound = isa_.round_to_codes({x}, 1, groups * kGroup, pass.given, {block.codes.data()});
        block.scales.fill(is_sound ? pass.given.scale : NAN);
      } else {
        isa_.encode_block(x, groups, op_.scales_by_group(), raise, block);
      }
    }
  }

  void run_task(const Pass& pass, const ProductTasks& tasks, int64_t row, int64_t share, int thread) const {
    size_t result = 0;
    for (; share >= shares_of(result, tasks); ++result) share -= shares_of(result, tasks);
    const int64_t outputs = products_[result].outputs();
    const int64_t first = share * tasks.width_each;
    const int64_t width = std::min(tasks.width_each, outputs - first);
    const ConstRows given = ConstRows{pass.operand(FusedLinear::kInput), depth_}.from(pass.first_row);
    StagedRows x = StagedRows{pass.rows, pass.codes, is_in_place(pass) ? given : ConstRows(pass.floats)}.part(
        row, std::min(tasks.rows_each, pass.rows - row));
    const auto multiply = [&](size_t product, Finish finish, FloatRows out) {
      const size_t operand = FusedLinear::kFirstWeight + 2 * product;
      finish.bias = ConstRows{row_sums_.empty() ? pass.operand(operand + 1) : pass.biases[static_cast<int>(product)]}
                        .from(0, first)
                        .data;
      x.tables = tables_for(pass, products_[product], row);
      products_[product].multiply(x, pass.call->inputs[operand], first, width, finish, out, pass.sums[thread]);
    };

    const FloatRows gates{op_.gated ? pass.gates[thread] : nullptr, width};
    if (op_.gated) multiply(1, {}, gates);
    const ConstRows residual{pass.operand(FusedLinear::kResidual), outputs};
    const FloatRows out{pass.call->outputs[result].as<float>(), outputs};
    if (!pass.places)
      return multiply(result,
                      {.activation = activation_, .gates = gates, .after = residual.from(pass.place_of(row), first)},
                      out.from(pass.place_of(row), first));
    const FloatRows unplaced{pass.unplaced[thread], width};
    multiply(result, {.activation = activation_, .gates = gates}, unplaced);
    for (int64_t index = 0; index < x.rows; ++index) {
      const int64_t place = pass.place_of(row + index);
      isa_.scale_shift(unplaced.row(index), nullptr, residual.from(place, first).data, width, out.row(place) + first);
    }
  }

  const Isa& isa_;
  FusedLinear op_;
  ActivationKind activation_;
  size_t results_;
  int64_t depth_;
  int64_t padded_depth_;
  std::vector<WeightMatrix> products_;
  std::vector<int> densities_;
  BlockForm form_ = BlockForm::bytes;
  bool reads_in_place_ = false;
  bool rounds_floats_ = false;
  int64_t strips_ = 0;
  std::vector<float> zeros_;
  std::vector<std::vector<float>> row_sums_;  // for each product, if there is a zero point
  std::string name_;
};

}  // namespace

std::vector<KernelEntry> linear_kernels() { return {{FusedLinear::kName, construct<LinearKernel>}}; }

}  // namespace planish::cpu
