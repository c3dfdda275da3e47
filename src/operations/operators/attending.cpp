#include "operations/operators/attending.h"

#include <fmt/ranges.h>

namespace planish::ops {

Heads::Heads(int64_t heads, int64_t kv_heads) : queries(heads), keys(kv_heads ? kv_heads : heads) {
  require_option(heads > 0, "head_num is {}, but must be above 0.", heads);
  require_option(keys > 0 && heads % keys == 0, "kv_head_num is {}, but must divide head_num, which is {}.", keys,
                 heads);
}

int64_t head_size_of(const Operand& x, int64_t leading, int64_t heads) {
  Index merged(leading + 1, kAny);
  Index apart(leading + 2, kAny);
  apart[leading] = heads;
  const int64_t last = x.shaped_as_any({apart, merged}).length(-1);
  const bool is_merged = x.rank() == leading + 1;
  if (last == 0 || (is_merged && last % heads)) x.refuse(fmt::format("hold {} heads of one size", heads));
  return is_merged ? last / heads : last;
}

Operand by_head(const Operand& x, int64_t heads) {
  const int64_t size = head_size_of(x, 1, heads);
  return x.viewed({x.length(0), heads, size});
}

SpanWriter::SpanWriter(Views out) : next_span_(out[0].as<QuerySpan>()), runs_(out[1].as<KeyRun>()) {
  std::fill_n(next_span_, out[0].rows(), QuerySpan{.first_query = INT64_MAX});
}

QuerySpan& SpanWriter::start(int64_t first_query, int64_t queries) {
  return *next_span_++ = {
             .first_query = first_query, .queries = queries, .position = -queries, .first_run = used_runs_};
}

void SpanWriter::add_keys(int64_t row, int64_t count) {
  if (count <= 0) return;
  QuerySpan& span = next_span_[-1];
  runs_[used_runs_++] = {span.keys, row};
  ++span.runs;
  span.keys += count;
  span.position += count;
}

Pages::Pages(HostLists& lists, const Operand& given, int64_t sequences, int64_t cache_blocks, int64_t tokens,
             int64_t rows)
    : table(lists.add(given.shaped({sequences, kAny}))),
      columns(given.length(1)),
      blocks(cache_blocks),
      block_size(tokens),
      rows_in_block(rows) {}

void Pages::add_keys(const HostLists::Reader& read, int64_t sequence, int64_t keys, SpanWriter& spans) const {
  for (int64_t column = 0; column * block_size < keys; ++column)
    spans.add_keys(read(table, sequence * columns + column, 0, blocks - 1) * rows_in_block,
                   std::min(block_size, keys - column * block_size));
}

MaskLayout::MaskLayout(const Operand& mask, std::initializer_list<std::string_view> forms, int64_t sequences,
                       int64_t heads)
    : label(mask.label) {
  const auto fits = [&](char axis, int64_t length) {
    return axis == 'B' ? length >= sequences : axis == 'H' ? length == heads : axis != '1' || length == 1;
  };
  const auto* form =
      std::ranges::find_if(forms, [&](std::string_view axes) { return std::ranges::equal(axes, mask.shape(), fits); });
  if (form == forms.end())
    mask.refuse(fmt::format("have the axes {}, for B = {} sequences and H = {} heads",
                            fmt::join(forms.begin(), forms.end(), " or "), sequences, heads));
  for (size_t axis = 0; const int64_t stride : strides_of(mask.shape())) {
    const char role = (*form)[axis];
    const int64_t length = mask.shape()[axis++];
    if (role == 'B') sequence_step = stride;
    if (role == 'H') head_step = stride;
    if (role == 'Q') std::tie(rows, query_step) = std::pair{length, length == 1 ? 0 : stride};
    if (role == 'K') columns = length;
  }
}

int64_t MaskLayout::start_for(const QuerySpan& span, int64_t sequence, int64_t first_row) const {
  if (span.keys > columns || (rows != 1 && first_row + span.queries > rows))
    fail<UsageError>("{} covers {} queries and {} keys, but sequence {} needs {} and {}.", label, rows, columns,
                     sequence, first_row + span.queries, span.keys);
  return sequence * sequence_step + first_row * query_step;
}

Attending::Attending(const Heads& all, double scale) : heads(all.queries) {
  op.kv_heads = op.key_step = all.keys;
  op.head_step = 1;
  op.scale = static_cast<float>(scale);
}

void Attending::set_rows(const Operand& keys, const Operand& values, int64_t size, int64_t value_size,
                         bool are_further) {
  const int first = are_further ? RaggedAttention::kMoreKeys : RaggedAttention::kKeys;
  // Further rows must be of the same type as the first, so those of a graph's own making are rounded then.
  const auto rows = [&](const Operand& all, int part, int64_t width) {
    const Term held = all.viewed({kAny, width}).held();
    return are_further ? held.cast(operands[RaggedAttention::kKeys + part].dtype()) : held;
  };
  operands[first] = rows(keys, 0, size);
  operands[first + 1] = rows(values, 1, value_size);
  op.value_size = value_size;
}

void Attending::set_mask(const Operand& mask, const MaskLayout& layout) {
  operands[RaggedAttention::kMask] = mask.viewed({kAny}).held();
  op.mask_head_step = layout.head_step;
  op.mask_query_step = layout.query_step;
}

void Attending::scale_bytes(const Call& call, const char* product_scales, const char* value_scales) {
  const auto for_heads = [&](const char* name) { return call[name].typed({DType::f32}).shaped({heads}); };
  query_factors = for_heads(product_scales).viewed({heads, 1}).floats();
  result_factors = for_heads(value_scales).viewed({heads, 1}).floats();
  operands[RaggedAttention::kWeightSteps] =
      call.has("p_scale") ? for_heads("p_scale").floats()
                          : call.graph().constant(make_tensor(DType::f32, {heads}, std::vector(heads, 1.0F / 127)));
}

Term Attending::run(Term queries, const Terms& tables) {
  operands[RaggedAttention::kQueries] = query_factors.value ? queries * query_factors : queries;
  operands[RaggedAttention::kSpans] = tables[0];
  operands[RaggedAttention::kRuns] = tables[1];
  Values values(operands.size());
  std::ranges::transform(operands, values.begin(), &Term::value);
  const Term mixed = queries.with(queries.graph->add(op, values));
  return result_factors.value ? mixed * result_factors : mixed;
}

}  // namespace planish::ops
