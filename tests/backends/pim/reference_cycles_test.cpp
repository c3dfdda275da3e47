// Against figures that were measured with Samsung's PIMSimulator (b464dde) for HBM-PIM.

#include "backends/pim/codegen/cost_model.h"
#include "backends/pim/codegen/formula.h"
#include "backends/pim/codegen/tiling.h"
#include "backends/pim/pim_support.h"
#include "backends/pim/timeline.h"

namespace planish::pim {
namespace {

struct ReferenceRow {
  int64_t outputs, inputs;
  int batch;
  double pim, host;
};

// Prints the row too, for the docs.
LaunchCost checked_launch(const ReferenceRow& row, const HostWork& work,
                          const std::function<void(const Hardware&, ScriptWriter&)>& write) {
  Simulator simulator({});
  ScriptWriter writer(simulator.device());
  write(simulator.device(), writer);
  const PreparedScript prepared = simulator.prepare(writer.finish());
  Timeline timeline(simulator);
  const auto host = static_cast<double>(timeline.time_on_host(work).cycles);
  const double estimate = estimate_launch(simulator.device(), prepared.script);
  const auto total = static_cast<double>(prepared.cost.total().cycles);
  fmt::print("{} x {}, batch {}: kernel {} against {}, host {} against {}, in all {}, estimated {:.0f}\n", row.outputs,
             row.inputs, row.batch, prepared.cost.kernel.cycles, row.pim, host, row.host, total, estimate);
  EXPECT_TRUE(row.host <= 2000 || std::abs(host / row.host - 1) <= 0.1) << host;
  EXPECT_NEAR(timeline.estimate_on_host(work) / host, 1, 0.1);
  EXPECT_NEAR(estimate / total, 1, 0.1);
  return prepared.cost;
}

TEST(PimReference, Products) {
  for (const ReferenceRow& row : std::initializer_list<ReferenceRow>{{256, 256, 1, 1138, 194},
                                                                     {256, 256, 2, 1945, 194},
                                                                     {512, 512, 4, 7176, 584},
                                                                     {1024, 1024, 1, 3662, 2494},
                                                                     {1024, 1024, 2, 7037, 2505},
                                                                     {1024, 4096, 1, 13166, 9038},
                                                                     {1280, 320, 1, 1479, 872},
                                                                     {2048, 2048, 1, 6970, 9034},
                                                                     {4096, 256, 1, 1138, 2512},
                                                                     {4096, 512, 2, 3767, 4573},
                                                                     {4096, 1024, 1, 3662, 9042},
                                                                     {4096, 1024, 2, 7037, 9056},
                                                                     {4096, 2048, 1, 6970, 18379},
                                                                     {4096, 4096, 1, 13166, 36082},
                                                                     {4096, 4096, 4, 51941, 36172},
                                                                     {6144, 4096, 2, 51941, 54185},
                                                                     {11008, 4096, 1, 39127, 96442},
                                                                     {14336, 4096, 1, 51941, 125245}}) {
    const auto cost_of = [&](bool splits) {
      return checked_launch(
          row, {2 * (row.outputs + row.batch) * row.inputs, 2 * row.outputs * row.batch},
          [&](const Hardware& device, ScriptWriter& writer) {
            Tiling::best(device, row.outputs, row.inputs, splits).add_to(writer, {}, row.batch, false);
          });
    };
    const LaunchCost cost = cost_of(true);
    EXPECT_LE(cost.kernel.cycles, 1.1 * row.pim) << row.pim;
    if (row.batch > 1 || row.outputs > 1024 || row.inputs < 1024) continue;
    EXPECT_LE(cost.kernel.cycles, row.pim / 1.5);
    EXPECT_LT(cost.total().cycles, cost_of(false).total().cycles);
  }
}

TEST(PimReference, Elements) {
  const auto check = [](const Formula& formula, std::initializer_list<ReferenceRow> rows) {
    for (const ReferenceRow& row : rows) {
      const std::vector<Index> shapes(formula.size() - 1, {row.outputs});
      const LaunchCost cost = checked_launch(row, {2 * row.outputs * std::ssize(shapes), 2 * row.outputs},
                                             [&](const Hardware& device, ScriptWriter& writer) {
                                               const FormulaCode code(device, formula, shapes, shapes[0]);
                                               code.add_to(writer, static_cast<int>(code.rounds()));
                                             });
      EXPECT_LE(cost.kernel.cycles, 1.1 * row.pim) << row.pim;
    }
  };
  for (const int64_t function : {kSum, kProduct})
    check({0, 1, function}, {{131072, 0, 1, 731, 836},
                             {1048576, 0, 1, 3349, 6651},
                             {2097152, 0, 1, 5926, 13255},
                             {8388608, 0, 1, 23185, 53063}});
  check({0, kRelu}, {{131072, 0, 1, 613, 580},
                     {524288, 0, 1, 1225, 2144},
                     {1048576, 0, 1, 2042, 4564},
                     {4194304, 0, 1, 7665, 17504}});
}

}  // namespace
}  // namespace planish::pim
