#include "backends/pim/codegen/formula.h"

namespace planish::pim {
namespace {

constexpr Location kFormulaTape{Location::Kind::tape};

// For how many neighbouring elements of the result the operand stays the same.
int64_t steady_run(const Index& operand, const Index& result) {
  int64_t run = 1;
  for (size_t back = 1; back <= result.size() && (back > operand.size() || operand[operand.size() - back] == 1); ++back)
    run *= result[result.size() - back];
  return run;
}

/// Writes the steps of one round. An operand is read from the bank or the scalars by the step that needs it.
class RoundWriter {
 public:
  RoundWriter(const Formula& formula, std::vector<bool> is_scalar, int width)
      : is_scalar_(std::move(is_scalar)), width_(width) {
    std::vector<int> stack;
    for (const int64_t entry : formula) {
      Part& part = parts_.emplace_back(Part{entry});
      for (int* child : {&part.b, &part.a}) {
        if (entry >= 0 || (entry == kRelu && child == &part.b)) continue;
        *child = stack.back();
        stack.pop_back();
      }
      // Both functions commute, and only the second operand can be a scalar.
      if (part.b >= 0 && rank_of(part.a) < rank_of(part.b)) std::swap(part.a, part.b);
      stack.push_back(static_cast<int>(parts_.size()) - 1);
    }
    const Part& root = parts_.back();
    const Location result = in_register(root.entry == kRelu ? root.a : stack[0]);
    steps.push_back(Step::run(width, Opcode::mov, kFormulaTape, result, {}, root.entry == kRelu));
  }

  std::vector<Step> steps;
  std::vector<int> uploaded;
  std::vector<int> scalars;

 private:
  struct Part {
    int64_t entry;
    int a = -1;
    int b = -1;
  };

  bool is_operand(int part) const { return parts_[part].entry >= 0; }
  bool is_scalar(int part) const { return is_operand(part) && is_scalar_[parts_[part].entry]; }
  int rank_of(int part) const { return is_scalar(part) ? 0 : is_operand(part) ? 1 : 2; }

  Location from_tape(int part) {
    uploaded.push_back(static_cast<int>(parts_[part].entry));
    return kFormulaTape;
  }
  Location from_scalars(int part, Location::Kind file) {
    scalars.push_back(static_cast<int>(parts_[part].entry));
    return steps.emplace_back(Step::feed(1, {file})).result;
  }
  Location as_vector(int part) { return is_operand(part) ? from_tape(part) : in_register(part); }
  Location compute(Opcode opcode, Location a, Location b = {}, bool has_relu = false) {
    return steps.emplace_back(Step::run(width_, opcode, {Location::Kind::vector, vectors_++}, a, b, has_relu)).result;
  }

  Location in_register(int index) {
    const auto [entry, a, b] = parts_[index];
    if (entry >= 0) return compute(Opcode::fill, from_tape(index));
    if (entry == kRelu) return compute(Opcode::mov, as_vector(a), {}, true);
    const Opcode opcode = entry == kSum ? Opcode::add : Opcode::mul;
    if (!is_scalar(b)) {
      const Location first = in_register(a);
      return compute(opcode, first, as_vector(b));
    }
    const bool is_affine = entry == kSum && parts_[a].entry == kProduct && is_scalar(parts_[a].b);
    const Location first = as_vector(is_affine ? parts_[a].a : a);
    const Location second = from_scalars(b, entry == kSum ? Location::Kind::addends : Location::Kind::multipliers);
    if (!is_affine) return compute(opcode, first, second);
    return compute(Opcode::mad, first, from_scalars(parts_[a].b, Location::Kind::multipliers));
  }

  std::vector<Part> parts_;
  std::vector<bool> is_scalar_;
  int width_;
  int vectors_ = 0;
};

}  // namespace

FormulaCode::FormulaCode(const Hardware& device, const Formula& formula, const std::vector<Index>& operands,
                         const Index& result)
    : device_(&device), line_(std::max<int64_t>(element_count(result), 1)) {
  const int64_t size = line_;
  const int in_column = device.units() * kLanes;
  std::vector<bool> is_scalar;
  for (const Index& operand : operands) {
    const int64_t run = steady_run(operand, result);
    is_scalar.push_back(run >= in_column);
    if (is_scalar.back()) line_ = std::min(line_, run);
  }
  // Narrower slots leave room for more vectors, and the narrowest need no JUMPs.
  for (routine_.width = device.registers;; routine_.width /= 2) {
    PLANISH_CHECK(routine_.width > 0);
    RoundWriter round(formula, is_scalar, routine_.width);
    std::tie(routine_.steps, uploaded_, scalars_) = std::tie(round.steps, round.uploaded, round.scalars);
    if (assemble(device, {routine_.width, {Step::loop(2, routine_.steps)}})) break;
  }
  columns_in_line_ = ceil_div(line_, in_column);
  columns_ = size / line_ * columns_in_line_;
  const int64_t slots = ceil_div(columns_, routine_.width);
  rounds_ = ceil_div(slots, device.channels);
  channels_ = static_cast<int>(ceil_div(slots, rounds_));
}

std::pair<int64_t, int> FormulaCode::elements_at(int64_t round, int channel, int column) const {
  const int64_t index = (round * channels_ + channel) * width() + column;
  if (index >= columns_) return {0, 0};
  const int64_t in_column = int64_t{device_->units()} * kLanes;
  const int64_t along = index % columns_in_line_ * in_column;
  return {index / columns_in_line_ * line_ + along, static_cast<int>(std::min(in_column, line_ - along))};
}

Microkernel FormulaCode::microkernel(int rounds) const {
  return assemble(*device_, {width(), {Step::loop(rounds, routine_.steps)}}).value();
}

FormulaCode::Job FormulaCode::add_to(ScriptWriter& writer, int rounds) const {
  const int64_t operands = std::ssize(uploaded_);
  const auto column_of = [&](int64_t round, int64_t slot) { return (round * (operands + 1) + slot) * width(); };
  const Tape tape = writer.scratch(column_of(rounds, 0));
  Job job{rounds, writer.upload(tape, 0, width())};
  for (int64_t slot = 1; slot < rounds * operands; ++slot)
    writer.upload(tape, column_of(slot / operands, slot % operands), width());
  job.first_scalar = writer.run(microkernel(rounds), {&tape, 1}, channels_);
  job.first_result = writer.read_back(tape, column_of(0, operands), width());
  for (int round = 1; round < rounds; ++round) writer.read_back(tape, column_of(round, operands), width());
  return job;
}

}  // namespace planish::pim
