// Times single operators through the compiler and the executor, with the instruction set that PLANISH_ISA names.

#include <benchmark/benchmark.h>

#include <random>

#include "backends/cpu/cpu_backend.h"
#include "base/system.h"
#include "compiler/compile.h"
#include "ops/attention.h"
#include "ops/convolution.h"
#include "ops/quantization.h"
#include "runtime/executor.h"

namespace planish {
namespace {

Tensor random_floats(const Index& shape) {
  static std::minstd_rand random(1);
  const Tensor tensor(DType::f32, shape);
  for (float& value : tensor.values<float>()) value = static_cast<float>(random() % 2001) / 1000 - 1;
  return tensor;
}

// Speed does not depend on the codes. Bytes stay small, as `quantize` keeps their pairs.
Constant any_weight(const Index& shape, const Encoding& encoding) {
  if (!encoding.is_packed()) return make_constant(converted(random_floats(shape), encoding.float_type()));
  const auto weight = std::make_shared<EncodedTensor>(EncodedTensor::blank(shape, encoding));
  std::ranges::fill(weight->codes().values<uint32_t>(), 0x83927465U);
  return weight;
}

struct Case {
  Graph graph;
  std::vector<Tensor> inputs;

  Term input(const Index& shape) {
    inputs.push_back(random_floats(shape));
    return {&graph, graph.add_input(fmt::format("x{}", inputs.size()), {DType::f32, {shape.begin(), shape.end()}})};
  }
  Term weight(const Index& shape, const Encoding& encoding = {}) {
    return {&graph, graph.add_constant("", any_weight(shape, encoding))};
  }
};

/// `build` gives the result, and `operations` is what the definition takes for it.
template <class Build>
void add_case(const std::string& name, double operations, Build build) {
  benchmark::RegisterBenchmark(name.c_str(),
                               [=](benchmark::State& state) {
                                 ThreadPool threads(static_cast<int>(state.range(0)));
                                 CpuBackend backend(threads);
                                 Case made;
                                 made.graph.add_output("y", build(made).value);
                                 Executor executor(compile(std::move(made.graph), backend), threads);
                                 const std::vector<TensorView> inputs(made.inputs.begin(), made.inputs.end());
                                 executor.run(inputs);
                                 while (state.KeepRunning()) executor.run(inputs);
                                 state.counters["OP"] = {operations, benchmark::Counter::kIsIterationInvariantRate};
                               })
      ->ArgName("threads")
      ->Arg(1)
      ->Arg(default_thread_count())
      ->UseRealTime()
      ->Unit(benchmark::kMicrosecond);
}

void add_linear(const std::string& weights, const Encoding& activations, int64_t rows, int64_t depth, int64_t outputs) {
  add_case(fmt::format("linear {} x {} {}x{}x{}", weights, activations.text(), rows, depth, outputs),
           2.0 * static_cast<double>(rows * depth * outputs), [=](Case& made) {
             const Term x = made.input({rows, depth});
             return (activations.is_plain() ? x : x.apply(Encode{activations}))
                 .apply(Linear{}, made.weight({outputs, depth}, Encoding::parse(weights)));
           });
}

void add_linears() {
  const std::vector<std::pair<const char*, Encoding>> pairs{
      {"plain", {}},
      {"bf16", {}},
      {"int4/i8:32/bf16:0", Encoding::int8_activations()},
      {"int6/i8:32/bf16:0", Encoding::int8_activations()},
      {"int8/i8:32/bf16:0", Encoding::int8_activations()},
      {"int8/f32:256", Encoding::int8_activations()},
      {"int4/f16:32", {}},
      {"int4/f16:32", Encoding::int8_activations_by_group()},
      {"int8/f16:32", Encoding::int8_activations_by_group()},
      {"uint4/u8:32/f16:256+u8:32+f16:256", Encoding::int8_activations_by_group()},
      {"int6/i8:16/f16:256", Encoding::int8_activations_by_group()}};
  for (const auto& [weights, activations] : pairs) {
    // Few rows meet more weights than the caches hold, as they do in a model.
    for (const int64_t rows : {1, 8}) add_linear(weights, activations, rows, 2048, 65536);
    add_linear(weights, activations, 128, 768, 3072);
    add_linear(weights, activations, 256, 3072, 768);
  }
}

struct ConvShape {
  int64_t side, channels, outputs, kernel, stride, groups;
};

void add_conv(ConvShape shape, bool is_int8) {
  const auto [side, channels, outputs, kernel, stride, groups] = shape;
  const int64_t depth = channels / groups * kernel * kernel;
  const int64_t places = side / stride * (side / stride);
  add_case(fmt::format("conv {} side {} {}->{} kernel {} stride {} groups {}", is_int8 ? "int8" : "f32", side, channels,
                       outputs, kernel, stride, groups),
           2.0 * static_cast<double>(places * depth * outputs), [shape, depth, is_int8](Case& made) {
             const Conv conv{{Index(2, shape.kernel), Index(2, shape.stride), {1, 1}, Index(4, shape.kernel / 2)},
                             shape.groups};
             // Channels last on both sides, as within a network.
             Term x = made.input({1, shape.side, shape.side, shape.channels}).move_axis(-1, 1);
             if (is_int8) x = x.apply(Encode{Encode::int8_with_given_scale()}, x.scalar(0.01));
             const Term weight =
                 is_int8 ? made.weight({shape.outputs, depth}, Encoding::byte_weights())
                         : made.weight({shape.outputs, shape.channels / shape.groups, shape.kernel, shape.kernel});
             return x.apply(conv, weight).apply(Activation{"relu"}).move_axis(1, -1);
           });
}

void add_convs() {
  constexpr ConvShape kShapes[] = {{224, 3, 64, 7, 2, 1},    {56, 64, 64, 3, 1, 1},   {56, 64, 256, 1, 1, 1},
                                   {56, 256, 64, 1, 1, 1},   {28, 128, 128, 3, 1, 1}, {14, 256, 256, 3, 1, 1},
                                   {14, 1024, 256, 1, 1, 1}, {7, 512, 512, 3, 1, 1},  {7, 512, 2048, 1, 1, 1},
                                   {112, 16, 96, 1, 1, 1},   {112, 96, 96, 3, 2, 96}, {14, 384, 384, 3, 1, 384}};
  for (const ConvShape& shape : kShapes) {
    add_conv(shape, false);
    if (shape.groups == 1) add_conv(shape, true);
  }
}

void add_attention(int64_t length, int64_t heads, int64_t kv_heads) {
  constexpr int64_t kSize = 64;
  add_case(
      fmt::format("attention length {} heads {}/{}", length, heads, kv_heads),
      2.0 * static_cast<double>(length * length * heads * kSize), [=](Case& made) {
        const Term k = made.input({1, length, kv_heads * kSize});
        return made.input({1, length, heads * kSize}).apply(Attention{{heads, kv_heads, 0.125F, 0, DType::f16}}, k, k);
      });
}

}  // namespace
}  // namespace planish

int main(int argc, char** argv) {
  planish::add_linears();
  planish::add_convs();
  planish::add_attention(512, 9, 3);
  planish::add_attention(512, 12, 12);
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::AddCustomContext("isa", std::string(planish::cpu::chosen_isa().name));
  benchmark::RunSpecifiedBenchmarks();
}
