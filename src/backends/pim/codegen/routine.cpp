#include "backends/pim/codegen/routine.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

namespace planish::pim {
namespace {

/// By the numbers of steps, in the order of the text.
struct Life {
  int first = INT32_MAX;
  int last = 0;
  bool accumulates = false;
};

void find_lives(const std::vector<Step>& steps, int& now, std::vector<Life>& lives) {
  for (const Step& step : steps) {
    const int start = now++;
    for (const Location& location : {step.result, step.a, step.b}) {
      if (location.kind != Location::Kind::vector) continue;
      lives.resize(std::max<size_t>(lives.size(), location.number + 1));
      lives[location.number].first = std::min(lives[location.number].first, start);
      lives[location.number].last = start;
    }
    if (step.opcode == Opcode::mac) lives[step.result.number].accumulates = true;
    if (step.kind != Step::Kind::loop) continue;
    find_lives(step.body, now, lives);
    // What comes into a loop is needed again by its next iteration.
    for (Life& life : lives)
      if (life.first < start && life.last > start) life.last = now;
    ++now;
  }
}

// A linear scan. A result may take the place of an operand that ends with its step.
std::optional<std::vector<int>> allocate_registers(const Hardware& device, const Routine& routine) {
  std::vector<Life> lives;
  int now = 0;
  find_lives(routine.steps, now, lives);
  std::vector<int> order(lives.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int vector) { return lives[vector].first; });
  std::vector<int> busy_until(2 * device.registers / routine.width);
  std::vector<int> homes(lives.size());
  for (const int vector : order) {
    const Life& life = lives[vector];
    const auto block = std::find_if(busy_until.begin() + (life.accumulates ? std::ssize(busy_until) / 2 : 0),
                                    busy_until.end(), [&](int until) { return until <= life.first; });
    if (block == busy_until.end()) return std::nullopt;
    *block = life.last;
    homes[vector] = static_cast<int>(block - busy_until.begin()) * routine.width;
  }
  return homes;
}

class Assembler {
 public:
  Assembler(const Hardware& device, Microkernel& kernel) : device_(device), kernel_(kernel) {
    write(kernel.routine.steps, 0);
    add({Opcode::exit}, 0, "");
  }

 private:
  Operand operand_for(const Location& location) const {
    using enum Operand::Place;
    Operand operand{none, std::max(location.element, 0), location.element == Location::kEach};
    if (location.kind == Location::Kind::none) return {};
    if (location.kind == Location::Kind::tape) return {bank};
    if (location.kind == Location::Kind::vector) {
      const int home = kernel_.homes[location.number];
      operand.place = home < device_.registers ? grf_a : grf_b;
      operand.index += home % device_.registers;
    } else {
      operand.place = location.kind == Location::Kind::multipliers ? srf_m : srf_a;
    }
    return operand;
  }

  void list(std::string_view number, int depth, std::string_view units, std::string_view host) {
    const std::string left = fmt::format("{:>3}  {:{}}{}", number, "", 2 * depth, units);
    kernel_.listing += host.empty() ? left + "\n" : fmt::format("{:<60} ; {}\n", left, host);
  }

  void add(const Instruction& instruction, int depth, std::string_view host) {
    list(std::to_string(kernel_.program.size()), depth, instruction.text(), host);
    kernel_.program.push_back(instruction);
  }

  void write(const std::vector<Step>& steps, int depth) {
    for (const Step& step : steps) {
      const size_t start = kernel_.program.size();
      if (step.kind == Step::Kind::feed) {
        static constexpr std::array kFiles{"", "", "GRF_A", "GRF_B", "SRF_M", "SRF_A"};
        list("", depth, "",
             fmt::format("fence, {} WR to {}{}", step.count,
                         kFiles.at(static_cast<size_t>(operand_for(step.result).place)),
                         step.skips_first ? ", from the second time on" : ""));
        continue;
      }
      if (step.kind == Step::Kind::loop)
        write(step.body, depth + (step.count > 1));
      else
        add({step.opcode, operand_for(step.result), operand_for(step.a), operand_for(step.b), step.has_relu,
             kernel_.routine.width},
            depth, fmt::format("fence, {} {}", step.count, step.result.kind == Location::Kind::tape ? "WR" : "RD"));
      if (step.count > 1)
        add({.opcode = Opcode::jump,
             .distance = static_cast<int>(kernel_.program.size() - start),
             .repeats = step.count - 1},
            depth, "");
    }
  }

  const Hardware& device_;
  Microkernel& kernel_;
};

}  // namespace

std::optional<Microkernel> assemble(const Hardware& device, Routine routine) {
  std::optional<std::vector<int>> homes = allocate_registers(device, routine);
  if (!homes) return std::nullopt;
  Microkernel kernel{std::move(routine), std::move(*homes)};
  static_cast<void>(Assembler(device, kernel));
  const auto counts_too_far = [](const Instruction& one) { return one.repeats > Instruction::kMostRepeats; };
  if (std::ssize(kernel.program) > device.instructions || std::ranges::any_of(kernel.program, counts_too_far))
    return std::nullopt;
  return kernel;
}

}  // namespace planish::pim
