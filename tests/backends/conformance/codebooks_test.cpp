// The conformance of weights in overlapping codebooks and in VPTQ.

#include "backends/conformance/conformance.h"
#include "ir/overlap_code.h"
#include "ops/convolution.h"
#include "ops/quantization.h"

namespace planish {
namespace {

// The CPU's tables hold each nibble's share to 12 bits of the largest in its block.
constexpr float kLookedUpGap = 0x1p-9F;
constexpr int64_t kMostLookedUpRows = 4;

TEST_P(Conformance, OverlappingCodesAtEveryEdgeOfTheirTiles) {
  constexpr int64_t kShapes[][3] = {{1, 7, 9}, {1, 1030, 33}, {3, 288, 70}, {5, 33, 15}, {13, 545, 20}, {70, 264, 35}};
  for (int density = OverlapCode::kSparsest; density <= OverlapCode::kDensest; ++density) {
    for (const auto& [rows, depth, outputs] : kShapes) {
      for (const bool int8 : {false, true}) {
        TestGraph g;
        const Term x = g.input(random_tensor({rows, depth}));
        const Term weight = g.constant(random_weight(outputs, depth, Encoding::codebook_weights(density)));
        g.output((int8 ? x.apply(Encode{Encoding::int8_activations()}) : x).apply(Linear{}, weight));
        EXPECT_EQ(launches(g), 1);
        expect_defined_result(g, is_cpu() && int8 && rows <= kMostLookedUpRows ? kLookedUpGap : kFloatGap);
      }
    }
  }
}

TEST_P(Conformance, SiblingsMayHaveOtherDensities) {
  for (const int64_t rows : {1, 2, 9}) {
    TestGraph g;
    const Term x = g.input(random_tensor({rows, 320})).apply(Encode{Encoding::int8_activations()});
    for (const Encoding& encoding : {Encoding::codebook_weights(5), Encoding::integer_weights(5),
                                     Encoding::codebook_weights(4), Encoding::codebook_weights(5)})
      g.output(x.apply(Linear{}, g.constant(random_weight(40, 320, encoding))));
    EXPECT_EQ(launches(g), 1);
    expect_defined_result(g, is_cpu() && rows <= kMostLookedUpRows ? kLookedUpGap : kFloatGap);
  }
}

std::vector<Constant> vptq_weights(int64_t rows, int64_t columns) {
  const auto rest = static_cast<int>(columns % 3);
  return {random_vptq_weight(rows, columns, {.length = 8, .bits = 12, .residual_bits = 7, .normalizes = true}),
          random_vptq_weight(rows, columns, {6, 5, 0, 3, 3 + rest, 4, 3, true, true, DType::bf16}),
          random_vptq_weight(rows, columns, {.length = 2, .bits = 16, .residual_bits = 16, .permutes = true}),
          random_vptq_weight(rows, columns, {12, 3, 9, 1, 1, 16, 6, false, false, DType::f32}),
          random_vptq_weight(rows, columns, {.length = 16, .bits = 1})};
}

TEST_P(Conformance, VptqMultipliesAndExpands) {
  constexpr int64_t kShapes[][3] = {{1, 9, 5}, {2, 2100, 37}, {5, 33, 150}, {70, 290, 35}};
  for (const auto& [rows, depth, outputs] : kShapes) {
    for (const Constant& weight : vptq_weights(outputs, depth)) {
      TestGraph g;
      g.output(g.input(random_tensor({rows, depth})).apply(Linear{}, g.constant(weight), g.vector(outputs)));
      EXPECT_EQ(launches(g), 1);
      expect_defined_result(g);
    }
  }
}

TEST_P(Conformance, TablesInCodebooksAreReadExactly) {
  std::vector<Constant> tables = vptq_weights(41, 77);
  for (int density = OverlapCode::kSparsest; density <= OverlapCode::kDensest; ++density)
    tables.push_back(random_weight(41, 77, Encoding::codebook_weights(density)));
  for (const Constant& table : tables) {
    TestGraph g;
    g.output(g.constant(table).take(0, g.input(make_tensor<int64_t>(DType::i64, {4}, {40, 0, 33, -2}))));
    expect_each_element(g);
  }
}

TEST_P(Conformance, ConvolutionsTakeCodebooks) {
  for (const Constant& weight : {random_weight(21, 45, Encoding::codebook_weights(6)), vptq_weights(21, 45)[0]}) {
    TestGraph g;
    g.output(
        g.input(random_tensor({2, 5, 6, 7})).apply(Conv{{{3, 3}, {1, 1}, {1, 1}, {1, 1, 1, 1}}}, g.constant(weight)));
    expect_defined_result(g);
  }
}

}  // namespace
}  // namespace planish
