#include "convert/onnx/call.h"
#include "ops/determinant.h"
#include "ops/layers.h"

namespace planish::onnx {
namespace {

bool suits_linear(Term x, Term matrix) {
  return matrix.value->constant && matrix.rank() == 2 && matrix.value->constant->size() > 0 && x.rank() > 0 &&
         x.dtype() == DType::f32 && matrix.dtype() == DType::f32 && x.shape().back() == matrix.shape()[1];
}

Term linear(Term x, Term weight, Value* bias) {
  if (!bias || (bias->type.dtype == DType::f32 && bias->shape() == Shape{weight.shape()[0]}))
    return x.apply(Linear{}, weight, x.with(bias));
  return x.apply(Linear{}, weight) + x.with(bias);
}

Results translate_gemm(Call& n) {
  const Term a = n.integer("transA", 0) && n[0].rank() > 1 ? n[0].move_axis(-1, -2) : n[0];
  const bool is_transposed = n.integer("transB", 0) != 0;
  const double alpha = n.number("alpha", 1);
  const double beta = n.number("beta", 1);
  const bool is_plain = alpha == 1 && beta == 1;
  Value* bias = is_plain ? n.optional(2) : nullptr;
  const Term y = is_transposed && suits_linear(a, n[1])
                     ? linear(a, n[1], bias)
                     : matrix_product(a, is_transposed ? n[1].move_axis(-1, -2) : n[1], bias);
  if (is_plain) return y;
  const DType dtype = is_float(y.dtype()) ? y.dtype() : DType::f64;
  const Term scaled = y.cast(dtype) * alpha;
  return (n.has(2) && beta != 0 ? scaled + n[2].cast(dtype) * beta : scaled).cast(y.dtype());
}

Results translate_grouped_matmul(Call& n) {
  const Term weights = (n.integer("transB", 0) ? n[1].move_axis(1, 2) : n[1]).take(0, n.indices(2));
  const Term y = n[0].unsqueeze({1, 2}).apply(MatMul{}, weights).squeeze({2});
  return n.has(3) ? y + n[3].take(0, n.indices(2)) : y;
}

// An operand of Einsum, with a letter for each axis. The axes of an ellipsis get codes below those of the letters.
struct Labelled {
  Term term;
  std::string labels;

  Labelled(Term operand, std::string text) : term(operand), labels(std::move(text)) {}

  static std::string spelled_out(std::string text, int64_t ellipsis_axes) {
    const size_t dots = text.find("...");
    if (dots == std::string::npos) return text;
    std::string codes;
    for (int64_t code = ellipsis_axes; code > 0; --code) codes += static_cast<char>(code);
    return text.replace(dots, 3, codes);
  }

  void sum_out(size_t axis) {
    term = term.apply(Reduce{"Add", 0}, term.integers({static_cast<int64_t>(axis)}));
    labels.erase(axis, 1);
  }

  /// Takes diagonals, and sums the axes that nothing later needs.
  void keep_only(const std::string& needed) {
    for (size_t axis = labels.size(); axis-- > 0;) {
      const size_t first = labels.find(labels[axis]);
      const auto places = [&](int64_t of) { return along_axis(term.size(of).count_up(), of, term.rank()); };
      if (first != axis) term = places(first).call("Equal", places(axis)).choose(term, term.scalar(0));
      if (first != axis || needed.find(labels[axis]) == std::string::npos) sum_out(axis);
    }
  }

  Term arranged(const std::string& order) const {
    Index perm;
    for (const char label : order) perm.push_back(static_cast<int64_t>(labels.find(label)));
    return term.transpose(perm);
  }
};

Labelled contract(const Labelled& a, const Labelled& b, const std::string& needed) {
  const auto has = [](const std::string& labels, char label) { return labels.find(label) != std::string::npos; };
  std::string batch, rows, inner, columns;
  for (const char label : a.labels) (!has(b.labels, label) ? rows : has(needed, label) ? batch : inner) += label;
  for (const char label : b.labels)
    if (!has(a.labels, label)) columns += label;
  const Term left = a.arranged(batch + rows + inner);
  const Term right = b.arranged(batch + inner + columns);
  const auto sizes = [](Term x, size_t first, size_t count) { return x.sizes().slice(0, first, first + count); };
  const Term row_sizes = sizes(left, batch.size(), rows.size());
  const Term column_sizes = sizes(right, batch.size() + inner.size(), columns.size());
  const Term depth = sizes(right, batch.size(), inner.size()).reduce("Mul", {0});
  const Term y =
      left.reshape_to({sizes(left, 0, batch.size()), row_sizes.reduce("Mul", {0}), depth})
          .apply(MatMul{}, right.reshape_to({sizes(right, 0, batch.size()), depth, column_sizes.reduce("Mul", {0})}));
  return {y.reshape_to({sizes(y, 0, batch.size()), row_sizes, column_sizes}), batch + rows + columns};
}

Results translate_einsum(Call& n) {
  std::string equation = n.text("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  std::string remaining = equation.substr(0, arrow) + ",";
  std::vector<Labelled> operands;
  std::string all;
  int64_t ellipsis_axes = 0;
  for (size_t comma = 0; (comma = remaining.find(',')) != std::string::npos; remaining.erase(0, comma + 1)) {
    const Term x = n[operands.size()];
    const int64_t spare = x.rank() + 3 - static_cast<int64_t>(comma);
    all += operands.emplace_back(x, Labelled::spelled_out(remaining.substr(0, comma), spare)).labels;
    require(std::ssize(operands.back().labels) == x.rank(), "the equation does not fit the inputs");
    if (remaining.find("...") < comma) ellipsis_axes = std::max(ellipsis_axes, spare);
  }
  require(operands.size() == n.input_count(), "the equation does not fit the inputs");
  std::string result =
      Labelled::spelled_out(arrow == std::string::npos ? "..." : equation.substr(arrow + 2), ellipsis_axes);
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label)
    if (std::ranges::count(all, label) == 1) result += label;

  const auto needed_after = [&](size_t index) {
    std::string needed = result;
    for (const Labelled& later : std::span(operands).subspan(index + 1)) needed += later.labels;
    return needed;
  };
  Labelled total = operands[0];
  total.keep_only(needed_after(0));
  for (size_t index = 1; index < operands.size(); ++index) {
    operands[index].keep_only(needed_after(index) + total.labels);
    total = contract(total, operands[index], needed_after(index));
  }
  return total.arranged(result);
}

}  // namespace

Term matrix_product(Term a, Term b, Value* bias) {
  Term y = (a.rank() == 1 ? a.unsqueeze({0}) : a).apply(MatMul{}, b.rank() == 1 ? b.unsqueeze({1}) : b);
  if (a.rank() == 1) y = y.squeeze({-2});
  if (b.rank() == 1) y = y.squeeze({-1});
  return bias ? y + y.with(bias) : y;
}

std::vector<Translator> product_translators() {
  return {
      {"MatMul", [](Call& n) -> Results { return matrix_product(n[0], n[1]); }},
      {"Gemm", translate_gemm, Translator::in_f32},
      {"GroupedMatMul", translate_grouped_matmul, Translator::in_f32},
      {"Einsum", translate_einsum, Translator::in_f32},
      {"Det", [](Call& n) -> Results { return n[0].apply(Det{}); }},
  };
}

}  // namespace planish::onnx
