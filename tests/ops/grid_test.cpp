#include "ops/grid.h"

#include "compiler/fixed_grids.h"
#include "support/graphs.h"

namespace planish {
namespace {

Grid fitted_at_random(Grid grid, const Index& shape) {
  const int64_t entries = grid.entries(shape);
  std::vector<float> lows = values_of(random_tensor({entries}));
  std::vector<float> highs = values_of(random_tensor({entries}));
  for (float& low : lows) low = -std::abs(low);
  grid.fit(lows, highs, grid.blocks_in_row(shape));
  return grid;
}

std::vector<Grid> forms_of_matrices() {
  std::vector<Grid> forms;
  for (const char* type : {"int2", "int4", "int7", "int8", "int11", "int16", "fp8", "fp8e5m2", "fp4", "f16", "bf16"})
    for (const bool is_symmetric : {false, true})
      for (const auto& [axis, block, period] :
           {std::array<int64_t, 3>{Grid::kWholeTensor, 0, 0}, {0, 0, 0}, {0, 16, 0}, {0, 8, 16}})
        forms.push_back({.type = NumberType::parse(type),
                         .is_symmetric = is_symmetric,
                         .axis = axis,
                         .block = block,
                         .period = period});
  forms.push_back({.type = {4}, .is_symmetric = true, .is_strict = true, .axis = 0});
  forms.push_back({.type = {4}, .is_symmetric = true, .axis = 0, .block = 16, .scale_bits = 4});
  return forms;
}

TEST(Grid, HasTheRangesThatHardwareExpects) {
  Grid grid{.type = {8}};
  grid.fit(std::array{-1.0F}, std::array{4.1F});
  EXPECT_FLOAT_EQ(grid.scales[0], 0.02F);
  EXPECT_EQ(grid.zero_points[0], 50);
  grid.fit(std::array{1.0F}, std::array{2.55F});
  EXPECT_EQ(grid.range(0), std::pair(0.0F, 2.55F));
  grid.is_symmetric = true;
  grid.fit(std::array{-1.28F}, std::array{1.0F});
  EXPECT_EQ(grid.range(0), std::pair(-1.28F, 1.27F));
  grid.is_strict = true;
  grid.fit(std::array{-1.27F}, std::array{1.0F});
  EXPECT_EQ(grid.range(0), std::pair(-1.27F, 1.27F));
  grid.scales = {1};
  EXPECT_THAT(values_of(grid.rounded(floats({5}, {0.5, 1.5, -2.5, -300, 300}))),
              testing::ElementsAre(0, 2, -2, -127, 127));
}

TEST(Grid, EveryStoredFormHoldsTheRoundedNumbers) {
  const Tensor x = random_tensor({5, 48});
  for (const Grid& form : forms_of_matrices()) {
    const Grid grid = fitted_at_random(form, x.shape());
    const std::vector<float> rounded = values_of(grid.rounded(x));
    EXPECT_EQ(values_of(grid.rounded(grid.rounded(x))), rounded) << form.type.text();
    for (const bool may_pack : {false, true}) {
      Graph graph;
      const Value& stored = *grid.stored(x, may_pack).add_to(graph, "w");
      EXPECT_LE(relative_gap(values_of(*numbers_of(stored)), rounded), 1e-6) << form.type.text();
      if (!stored.type.encoding.is_packed()) continue;
      EXPECT_EQ(values_of(Grid::of(*stored.constant, form.period)->rounded(grid.rounded(x))), rounded)
          << stored.type.text();
    }
  }
}

TEST(Grid, AnActivationIsRoundedAsAConstantIs) {
  const Tensor x = random_tensor({3, 40});
  for (Grid form : forms_of_matrices()) {
    if (form.block) continue;
    form.axis = Grid::kWholeTensor;
    const Grid grid = fitted_at_random(form, x.shape());
    TestGraph g;
    g.output(grid.encode(g.input(x)));
    EXPECT_EQ(values_of(run_as_defined(g.graph, g.inputs)[0]), values_of(grid.rounded(x))) << form.type.text();
  }
}

}  // namespace
}  // namespace planish
