// Attention over keys and values in the caller's rows. A block takes one head of one query, with a running softmax.

#include <cfloat>

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

constexpr int kRaggedThreads = 128;

PLANISH_DEVICE float element_of(const RaggedJob& job, const RaggedJob::Rows& rows, int64_t row, int column) {
  const bool is_first = row < job.first_rows;
  return load_float(is_first ? rows.first : rows.more, rows.dtype,
                    (is_first ? row : row - job.first_rows) * rows.width + column);
}

struct RaggedLine {
  const RaggedJob& job;
  const QuerySpan& span;
  int64_t line;
  int64_t head;
  int64_t query;  ///< Within the span.

  PLANISH_DEVICE int64_t row_of(int64_t key) const {
    const KeyRun& run = last_starting_by(key, job.runs + span.first_run, span.runs, &KeyRun::key);
    return run.row + (key - run.key) * job.settings.key_step +
           head / (job.heads / job.settings.kv_heads) * job.settings.head_step;
  }

  PLANISH_DEVICE float score(int64_t key, int64_t row) const {
    const RaggedSettings& settings = job.settings;
    float sum = job.key_biases ? job.key_biases[row] : 0;
    for (int i = 0; i < job.keys.width; ++i)
      sum = fmaf(job.q[line * job.keys.width + i], element_of(job, job.keys, row, i), sum);
    sum = Smaller{}(Larger{}(sum * settings.scale, settings.lowest_score), settings.highest_score);
    if (job.slopes) {
      const auto distance =
          static_cast<float>(settings.slope == RaggedSettings::kByKey ? key : span.position + query - key);
      sum += job.slopes[head] * (settings.slope == RaggedSettings::kByRootOfDistance ? sqrtf(distance) : distance);
    }
    if (!job.mask) return sum;
    const float entry = load_float(job.mask, job.mask_dtype,
                                   span.mask + head * settings.mask_head_step + query * settings.mask_query_step + key);
    return !settings.mask_hides ? sum + entry : entry != 0 ? -INFINITY : sum;
  }
};

struct WeighedRows {
  std::array<float, kRaggedThreads> weights;
  std::array<int64_t, kRaggedThreads> rows;
};

PLANISH_DEVICE void attend_line(const RaggedLine& at) {
  const RaggedJob& job = at.job;
  const int64_t first = job.settings.first_key(at.span.position + at.query);
  const int64_t end = job.settings.end_key(at.span.position + at.query, at.span.keys);
  float peak = -FLT_MAX;
  // Weights are rounded relative to the largest of all.
  for (int64_t key = first + thread_index(); job.weight_steps && key < end; key += kRaggedThreads)
    peak = Larger{}(peak, at.score(key, at.row_of(key)));

  float* out = job.out + at.line * job.settings.value_size;
  auto& shared = shared_memory<WeighedRows>();
  float total = 0;
  for (int64_t start = first; start < end; start += kRaggedThreads) {
    const int64_t key = start + thread_index();
    const int64_t row = key < end ? at.row_of(key) : 0;
    const float score = key < end ? at.score(key, row) : -INFINITY;
    const float new_peak = join_block(Larger{}(peak, score), Larger{});
    const float decay = expf(peak - new_peak);
    const float weight = expf(score - new_peak);
    const float step = job.weight_steps ? job.weight_steps[at.head] : 0;
    shared.weights[thread_index()] = job.weight_steps ? Smaller{}(rintf(weight / step), 127.0F) * step : weight;
    shared.rows[thread_index()] = row;
    total = total * decay + join_block(weight, Sum{});
    peak = new_peak;
    for (int column = thread_index(); column < job.settings.value_size; column += kRaggedThreads) {
      float sum = out[column] * decay;
      for (int i = 0; i < kRaggedThreads && start + i < end; ++i)
        sum = fmaf(shared.weights[i], element_of(job, job.values, shared.rows[i], column), sum);
      out[column] = sum;
    }
  }
  for (int column = thread_index(); total != 0 && column < job.settings.value_size; column += kRaggedThreads)
    out[column] /= total;
}

// Asking for few blocks at once keeps every architecture from spilling registers.
PLANISH_KERNEL(kRaggedThreads, 4) attend_ragged(RaggedJob job) {
  for (int64_t line = blockIdx.x; line < job.queries * job.heads; line += gridDim.x) {
    int64_t query = line;
    const int64_t head = take_coordinate(query, job.heads);
    const QuerySpan& span = last_starting_by(query, job.spans, job.span_count, &QuerySpan::first_query);
    query -= span.first_query;
    if (query >= 0 && query < span.queries) attend_line({job, span, line, head, query});
  }
}

}  // namespace

void enqueue(const Launcher& launcher, const RaggedJob& job) {
  if (job.span_count > 0) start(launcher, attend_ragged, blocks_for(job.queries * job.heads, 1), kRaggedThreads, job);
}

}  // namespace planish::cuda
