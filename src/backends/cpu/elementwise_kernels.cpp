// Functions of single elements, Where and Cast, over operands that broadcast.

#include "backends/cpu/element_loops.h"
#include "backends/cpu/kernels.h"
#include "ops/elementwise.h"

namespace planish::cpu {
namespace {

const ElementLoop* loop_for(const Node& node) { return find_element_loop(node.op.name(), node.inputs[0]->type.dtype); }

template <class... Operands>
auto broadcast_walk(const TensorView& out, const Operands&... operands) {
  const size_t rank = out.shape.size();
  return Walk<1 + sizeof...(operands)>(out.shape,
                                       {strides_at_rank(out.shape, rank), strides_at_rank(operands.shape, rank)...});
}

std::unique_ptr<Kernel> make_function(const Node& node, const KernelContext& context) {
  return kernel_from(
      node, broadcast_shapes(node), [&isa = context.isa, loop = loop_for(node)->run](const KernelCall& call) {
        const TensorView& out = call.outputs[0];
        const TensorView& a = call.inputs.front();
        const TensorView& b = call.inputs.back();
        const Walk<3> walk = broadcast_walk(out, a, b);
        const size_t width = size_of(a.dtype);
        const size_t out_width = size_of(out.dtype);
        walk.for_each_run(call.threads, [&](const Walk<3>::Offsets& at, int64_t count) {
          loop({isa, a.as<std::byte>() + at[1] * width, b.as<std::byte>() + at[2] * width,
                out.as<std::byte>() + at[0] * out_width, count, walk.steps()[1] != 0, walk.steps()[2] != 0});
        });
      });
}

template <int kStepA, int kStepB, class Word>
void choose_each(const uint8_t* choices, const Word* a, const Word* b, int64_t count, Word* y) {
  for (int64_t i = 0; i < count; ++i) {
    const Word chosen = choices[i] ? ~Word{} : Word{};  // a branch would not be vectorised
    y[i] = (a[i * kStepA] & chosen) | (b[i * kStepB] & ~chosen);
  }
}

void run_where(const KernelCall& call) {
  const Walk<4> walk = broadcast_walk(call.outputs[0], call.inputs[0], call.inputs[1], call.inputs[2]);
  const Walk<4>::Offsets steps = walk.steps();
  with_word_of(call.outputs[0].dtype, [&]<class Word>(Word) {
    const auto choose = steps[2] ? (steps[3] ? choose_each<1, 1, Word> : choose_each<1, 0, Word>)
                                 : (steps[3] ? choose_each<0, 1, Word> : choose_each<0, 0, Word>);
    walk.for_each_run(call.threads, [&](const Walk<4>::Offsets& at, int64_t count) {
      const uint8_t* choices = call.inputs[0].as<uint8_t>() + at[1];
      const Word* a = call.inputs[1].as<Word>() + at[2];
      const Word* b = call.inputs[2].as<Word>() + at[3];
      Word* y = call.outputs[0].as<Word>() + at[0];
      if (steps[1])
        choose(choices, a, b, count, y);
      else if (steps[*choices ? 2 : 3])
        std::copy_n(*choices ? a : b, count, y);
      else
        std::fill_n(y, count, *choices ? *a : *b);
    });
  });
}

std::unique_ptr<Kernel> make_where(const Node& node, const KernelContext&) {
  return kernel_from(node, broadcast_shapes(node), run_where);
}

std::unique_ptr<Kernel> make_cast(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved, [&isa = context.isa](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const TensorView& out = call.outputs[0];
    for_each_stretch(call.threads, x.size(), [&](int64_t first, int64_t count) {
      if (x.dtype == DType::f32 && out.dtype == DType::f16)
        return isa.to_half(x.as<float>() + first, count, out.as<Half>() + first);
      convert_elements(x.as<std::byte>() + first * size_of(x.dtype), x.dtype,
                       out.as<std::byte>() + first * size_of(out.dtype), out.dtype, count);
    });
  });
}

// Narrow types are converted one element at a time.
bool casts_whole_types(const Node& node) {
  return !is_narrow(node.inputs[0]->type.dtype) && !is_narrow(node.outputs[0]->type.dtype) && takes_plain(node);
}

std::unique_ptr<Kernel> make_activation(const Node& node, const KernelContext& context) {
  return kernel_from(
      node, Shapes::proved, [&isa = context.isa, kind = node.op.as<Activation>()->kind()](const KernelCall& call) {
        for_each_stretch(call.threads, call.inputs[0].size(), [&](int64_t first, int64_t count) {
          isa.activate(kind, call.inputs[0].as<float>() + first, count, call.outputs[0].as<float>() + first);
        });
      });
}

}  // namespace

std::vector<KernelEntry> elementwise_kernels() {
  std::vector<KernelEntry> entries{{Activation::kName, make_activation},
                                   {Cast::kName, make_cast, casts_whole_types},
                                   {Where::kName, make_where, takes_plain}};
  for (const ElementLoop& loop : element_loops())
    if (!std::ranges::count(entries, loop.function, &KernelEntry::op))
      entries.push_back(
          {loop.function, make_function, [](const Node& node) { return takes_plain(node) && loop_for(node); }});
  return entries;
}

}  // namespace planish::cpu
