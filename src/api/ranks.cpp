#include "api/ranks.h"

#include <fmt/ranges.h>

#include <random>

#include "api/engine.h"
#include "backends/cpu/isa.h"
#include "comm/join.h"
#include "compiler/splitting.h"
#include "formats/checksum.h"
#include "runtime/onnxruntime/session.h"

namespace planish {
namespace {

// The first row of each constant tells models apart, without reading them whole.
std::string identity_of_model(const Bundle& bundle) {
  std::string identity = fmt::format("{} {} {}", bundle.bytes, bundle.facts.recipe, bundle.graph.nodes().size());
  for (const Value* value : bundle.graph.constants()) {
    const Tensor row(DType::f32, {value->constant->size() ? value->constant->columns() : 0});
    if (row.size()) value->constant->decode_row(0, row.values<float>().data());
    identity += fmt::format(" {} {}", value->type.text(), checksum(row));
  }
  return identity;
}

}  // namespace

std::shared_ptr<comm::Group> ranks_for(const RuntimeOptions& options) {
  const std::shared_ptr<comm::Group> ranks = options.split ? comm::whole_job() : nullptr;
  if (!ranks) return nullptr;
  Engine::refuse_simulator(options.backend, "be split across ranks");
  // All compute what is not split, and must get the same bits.
  ranks->require_same("their back end or instruction set",
                      fmt::format("{} {}", options.backend, cpu::chosen_isa().name),
                      "Give all the same --backend, and with PLANISH_ISA one that all the machines have.");
  return ranks->fork();
}

Bundle share_of(Bundle bundle, const std::shared_ptr<comm::Group>& ranks, const RuntimeOptions& options) {
  if (!ranks) return bundle;
  if (ort::provider_of(options.backend) || bundle.onnx.is_engine)
    fail<UsageError>(
        "only planish's own back ends split a model across ranks. Use --backend cpu or cuda, or no mpirun.");
  ranks->require_same("their model", identity_of_model(bundle) + options.kv_cache + options.activations,
                      "Give all the same file and options, or --no-split for jobs of their own.");
  bundle.graph = split_across(ranks, bundle.graph);
  return bundle;
}

GenerateOptions agreed_options(comm::Group& ranks, std::span<const int32_t> prompt, GenerateOptions options) {
  Sampling& sampling = options.sampling;
  ranks.require_same(
      "their prompt or how they generate",
      fmt::format("{} {} {} {} {} {} {} {} {} {} {}", prompt, options.max_tokens, options.stop,
                  options.ignore_end_of_text, options.speculate, sampling.temperature, sampling.top_k, sampling.top_p,
                  sampling.min_p, sampling.repetition_penalty, sampling.seed.value_or(0)),
      "Give all the same. Only rank 0 has standard input.");
  sampling.seed = std::stoull(ranks.share(std::to_string(sampling.seed.value_or(std::random_device()()))));
  return options;
}

void require_same_inputs(comm::Group& ranks, const std::vector<Tensor>& inputs) {
  std::string identity;
  for (const Tensor& input : inputs) identity += fmt::format("{} {}", shape_text(input.shape()), checksum(input));
  ranks.require_same("their inputs", identity, "Give all the same.");
}

}  // namespace planish
