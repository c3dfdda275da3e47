#include "backends/cuda/kernels.h"
#include "base/scratch.h"
#include "ops/attention.h"
#include "ops/ragged_attention.h"

namespace planish::cuda {
namespace {

static_assert(AttentionJob::kPageTokens == PagedAttention::kPageTokens);

const AttentionSpec& spec_of(const Node& node) {
  if (const auto* paged = node.op.as<PagedAttention>()) return *paged;
  return *node.op.as<Attention>();
}

/// Attention goes the way of PagedAttention, over pages in the scratch memory.
class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Node& node, const GpuFacts& gpu)
      : spec_(spec_of(node)), is_paged_(node.op.as<PagedAttention>()), multiprocessors_(gpu.multiprocessors) {}

  std::string name() const override { return fmt::format("Attention {}", name_of(spec_.state)); }

  void run(const KernelCall& call) const override {
    constexpr int64_t kShortestTiledRun = 32;
    const Views in = call.inputs;
    const int64_t head_size = in[0].columns() / spec_.heads;
    AttentionJob job{.q = in[0].as<float>(),
                     .k = in[1].as<float>(),
                     .v = in[2].as<float>(),
                     .out = call.outputs[0].as<float>(),
                     .tokens = in[0].rows(),
                     .heads = static_cast<int>(spec_.heads),
                     .kv_heads = static_cast<int>(spec_.kv_heads),
                     .head_size = static_cast<int>(head_size),
                     .room = static_cast<int>(round_up(head_size, 16)),
                     .scale = spec_.scale,
                     .score_cap = spec_.score_cap,
                     .window = spec_.window,
                     .distance_bias = in.back().as<float>(),
                     .bias_columns = in.back().columns(),
                     .state = spec_.state,
                     .part_bytes = PagedAttention::page_part_size(head_size, spec_.state) * bytes_in(spec_.state),
                     .length = in[0].shape[1]};
    const int64_t sequences = in[is_paged_ ? PagedAttention::kBlockTable : 0].shape[0];
    job.blocks =
        is_paged_ ? in[PagedAttention::kBlockTable].columns() : ceil_div(job.length, AttentionJob::kPageTokens);
    job.is_tiled = spec_.state != DType::f32 && head_size % 2 == 0 && job.tokens >= kShortestTiledRun * sequences;
    if (!job.is_tiled) split_context(job);

    std::tie(job.pages, job.partials) = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return std::pair{
          scratch.take<std::byte>(is_paged_ ? 0 : sequences * job.blocks * job.kv_heads * 2 * job.part_bytes),
          scratch.take<float>(job.splits > 1 ? job.tokens * job.heads * job.splits * (job.room + 2) : 0)};
    });
    if (is_paged_) {
      job.pages = in[PagedAttention::kPages].as<std::byte>();
      job.positions = in[PagedAttention::kPositions].as<int64_t>();
      job.sequences = in[PagedAttention::kSequences].as<int64_t>();
      job.table = in[PagedAttention::kBlockTable].as<int64_t>();
    }
    launch(call, job);
  }

  /// The positions are on the card, so the keys that were read go uncounted.
  Work work(const KernelCall& call) const override {
    return {.bytes = 2.0 * static_cast<double>(call.inputs[0].bytes() + call.inputs[1].bytes())};
  }

 private:
  // By the block table's width and not by the positions, so that one recording serves a whole page of steps.
  void split_context(AttentionJob& job) const {
    constexpr int64_t kWarpsInMultiprocessor = 8;
    constexpr int64_t kMostSplits = 64;
    const int64_t warps = job.tokens * job.kv_heads * ceil_div(job.heads / job.kv_heads, AttentionJob::kHeadsInWarp);
    const int64_t wanted = std::clamp<int64_t>(kWarpsInMultiprocessor * multiprocessors_ / warps, 1, kMostSplits);
    const int64_t keys = job.blocks * AttentionJob::kPageTokens;
    job.keys_in_split = round_up(ceil_div(keys, wanted), AttentionJob::kKeysInWarp);
    job.splits = static_cast<int>(ceil_div(keys, job.keys_in_split));
  }

  AttentionSpec spec_;
  bool is_paged_;
  int64_t multiprocessors_;
};

std::unique_ptr<Kernel> make_attention(const Node& node, const KernelContext& context) {
  return std::make_unique<AttentionKernel>(node, context.gpu);
}

bool has_modest_heads(const Node& node) {
  constexpr int64_t kMostHeads = 65535;  // along a grid's second axis
  const int64_t heads = spec_of(node).heads;
  return heads <= kMostHeads && *node.inputs[0]->shape()[2].known() / heads <= AttentionJob::kMaxHeadSize;
}

std::unique_ptr<Kernel> make_ragged_attention(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [op = *node.op.as<RaggedAttention>()](const KernelCall& call) {
    using enum RaggedAttention::Operand;
    const Views in = call.inputs;
    const TensorView& out = call.outputs[0];
    const auto rows = [&](int first, int more) {
      return RaggedJob::Rows{in[first].data, in[more].data, in[first].dtype, static_cast<int>(in[first].columns())};
    };
    call.queue->clear(out.data, out.bytes());
    launch(call,
           RaggedJob{op, in[kQueries].as<float>(), out.as<float>(), out.shape[0], static_cast<int>(out.shape[1]),
                     rows(kKeys, kMoreKeys), rows(kValues, kMoreValues), in[kKeys].rows(), in[kSpans].as<QuerySpan>(),
                     in[kSpans].rows(), in[kRuns].as<KeyRun>(), in[kMask].data, in[kMask].dtype,
                     in[kSlopes].as<float>(), in[kKeyBiases].as<float>(), in[kWeightSteps].as<float>()});
  });
}

}  // namespace

std::vector<KernelEntry> attention_kernels() {
  return {{Attention::kName, make_attention, has_modest_heads},
          {PagedAttention::kName, make_attention, has_modest_heads},
          {RaggedAttention::kName, make_ragged_attention}};
}

}  // namespace planish::cuda
