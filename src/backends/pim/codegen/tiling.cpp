#include "backends/pim/codegen/tiling.h"

#include "backends/pim/codegen/cost_model.h"
#include "base/error.h"
#include "base/tensor.h"

namespace planish::pim {
namespace {

constexpr Location kWeights{Location::Kind::tape, 0};
constexpr Location kResults{Location::Kind::tape, 1};

std::vector<Tiling> tilings_of(const Hardware& device, int64_t outputs, int64_t inputs, bool splits) {
  std::vector<Tiling> all;
  for (const bool lanes_are_outputs : {true, false}) {
    for (int accumulators = 1; accumulators <= device.registers; ++accumulators) {
      const int64_t whole = Tiling(device, outputs, inputs, {lanes_are_outputs, accumulators}).parts();
      const int64_t most = splits ? std::min<int64_t>(whole, Tiling::kMostTerms / device.registers) : whole;
      for (int64_t tiles = splits ? 1 : whole; tiles <= most; ++tiles)
        all.emplace_back(device, outputs, inputs, Tiling::Choice{lanes_are_outputs, accumulators, tiles});
    }
  }
  return all;
}

}  // namespace

Tiling::Tiling(const Hardware& device, int64_t outputs, int64_t inputs, const Choice& choice)
    : device_(&device),
      choice_(choice),
      blocks_(ceil_div(outputs, outputs_in_block())),
      parts_(ceil_div(inputs, inputs_in_part())),
      passes_(ceil_div(blocks_ * parts_, device.channels)),
      channels_(static_cast<int>(ceil_div(blocks_ * parts_, passes_))) {}

Tiling Tiling::best(const Hardware& device, int64_t outputs, int64_t inputs, bool splits) {
  // Its commands alone take this long, so most tilings need no closer look.
  const auto least_cycles = [&](const Tiling& tiling) {
    const int64_t results = int64_t{tiling.choice_.accumulators} * device.units();
    const int64_t commands =
        tiling.choice_.tiles * (tiling.bursts_in_tile() + tiling.choice_.accumulators * device.registers);
    return static_cast<double>(tiling.passes_ * (commands * device.timing.tCCD_L + results * device.timing.tCCD_S));
  };
  std::vector<Tiling> all = tilings_of(device, outputs, inputs, splits);
  std::ranges::stable_sort(all, {}, least_cycles);
  const Tiling* best = nullptr;
  double fewest = INFINITY;
  for (const Tiling& tiling : all) {
    if (least_cycles(tiling) >= fewest) break;
    if (!tiling.microkernel(2, false)) continue;
    ScriptWriter writer(device);
    tiling.add_to(writer, {}, 1, false);
    if (const double cycles = estimate_launch(device, writer.finish()); cycles < fewest)
      std::tie(best, fewest) = std::pair{&tiling, cycles};
  }
  if (!best) fail("a matrix of {} x {} is too large for {}. Give it more channels.", outputs, inputs, device.name);
  return *best;
}

std::optional<int64_t> Tiling::item_at(int64_t pass, int channel) const {
  const int64_t item = pass * channels_ + channel;
  return channel < channels_ && item < blocks_ * parts_ ? std::optional(item) : std::nullopt;
}

std::optional<Microkernel> Tiling::microkernel(int rows, bool has_relu) const {
  const Location sums{Location::Kind::vector, 0};
  const Location inputs =
      choice_.lanes_are_outputs ? Location{Location::Kind::multipliers} : Location{Location::Kind::vector, 1};
  std::vector<Step> tile;
  if (choice_.tiles > 1) tile.push_back(Step::feed(bursts_in_tile(), inputs, true));
  for (int index = 0; index < choice_.accumulators; ++index)
    tile.push_back(Step::run(device_->registers, Opcode::mac, {sums.kind, sums.number, index}, kWeights, inputs));
  // The first inputs go before the biases, beside the last pass's writes, which spares the bus two turns.
  const Step pass =
      Step::loop(static_cast<int>(std::min<int64_t>(passes_, INT32_MAX)),
                 {Step::feed(bursts_in_tile(), inputs), Step::run(choice_.accumulators, Opcode::fill, sums, kWeights),
                  Step::loop(static_cast<int>(choice_.tiles), std::move(tile)),
                  Step::run(choice_.accumulators, Opcode::mov, kResults, sums, {}, has_relu && finishes())});
  return assemble(*device_, {device_->registers, {Step::loop(rows, {pass}, kWeights.number)}});
}

Tiling::Job Tiling::add_to(ScriptWriter& writer, const Tape& weights, int rows, bool has_relu) const {
  const int64_t slots = rows * passes_;
  const Tape results = writer.scratch(slots * device_->registers);
  Job job{rows, writer.run(microkernel(rows, has_relu).value(), std::array{weights, results}, channels_)};
  job.first_result = writer.read_back(results, 0, choice_.accumulators);
  for (int64_t slot = 1; slot < slots; ++slot)
    writer.read_back(results, slot * device_->registers, choice_.accumulators);
  if (!finishes())
    writer.count_partial_sums(rows * blocks_ * parts_ * choice_.accumulators * device_->units() * kLanes);
  return job;
}

std::string Tiling::text() const {
  return fmt::format("lanes are {}; {} x {} outputs, {} x {} inputs; {} channels, {} pass{}",
                     choice_.lanes_are_outputs ? "outputs" : "inputs", blocks_, outputs_in_block(), parts_,
                     inputs_in_part(), channels_, passes_, passes_ == 1 ? "" : "es");
}

}  // namespace planish::pim
