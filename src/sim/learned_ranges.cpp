// AdaScale and OmniQuant, which learn each entry's range, and more.

#include <cfloat>

#include "sim/block_learning.h"
#include "sim/channel_links.h"

namespace planish::sim {
namespace {

// [entries, elements of each], or nothing if an entry's elements are not neighbours or its scale is tied to others.
std::optional<Index> shape_by_entry(const Grid& grid, const Index& shape) {
  const int64_t entries = grid.entries(shape);
  if (grid.axis > 0 || grid.scale_bits || (grid.block && grid.period && grid.period != shape[1])) return std::nullopt;
  return Index{entries, element_count(shape) / entries};
}

// As Grid::fit() and Grid::round(). The codes are chosen for `steered`, which has a row for each entry.
Proposal::Rounded on_learned_grid(const Grid& grid, Term steered, Term lows, Term highs) {
  const auto at_least = [](Term x, double least) { return x.call("Max", x.scalar(least)); };
  const Term below = at_least(-lows, 0);
  const Term above = at_least(highs, 0);
  const double middle = grid.middle_code();
  const Term scales =
      at_least(grid.is_symmetric ? (above / (middle - 1)).call("Max", below / (middle - grid.lowest_code()))
                                 : (above + below) / grid.top_code(),
               FLT_EPSILON);
  const Term zeros = grid.is_symmetric ? scales * 0 + middle : (below / scales).call("Round");
  const Term codes = at_least((steered / scales).call("Round") + zeros, grid.lowest_code())
                         .call("Min", scales.scalar(grid.top_code()));
  return {(codes - zeros) * scales, scales, zeros};
}

// Published rates suit thousands of steps. Fewer go further each, but not so far that their noise adds up to more.
float rate_for(const MethodSettings& settings, float published, float published_steps) {
  return published * std::sqrt(published_steps / static_cast<float>(settings.steps));
}

// Each link's maker, by the name of its weight or gain, with the number of its readers.
using LinkSizes = std::set<std::pair<std::string, size_t>>;

LinkSizes sizes_of_links(Simulation& simulation) {
  const Graph whole = simulation.exact();
  LinkSizes sizes;
  for (const ChannelLink& link : find_links(whole, simulation.model()))
    sizes.emplace(link.maker->inputs[1]->name, link.readers.size());
  return sizes;
}

// Divides each link's channels by learned factors where they are made, and multiplies them where they are read.
void propose_factors(const Graph& block, const LinkSizes& in_model, Simulation& simulation, Variables& variables,
                     Proposal& proposal) {
  const auto scale = [&](const Value* constant, Term factors) {
    const Tensor numbers = simulation.numbers(constant->name);
    const int64_t rows = constant->constant->shape()[0];
    Term& term = proposal.changed[constant->name];
    term = (term.value ? term : variables.constant(numbers.reshaped({rows, numbers.size() / rows}))) * factors;
  };
  for (const ChannelLink& link : find_links(block, simulation.model())) {
    // A block lacks what leads only to the model's other outputs.
    if (!in_model.contains({link.maker->inputs[1]->name, link.readers.size()})) continue;
    if (std::ranges::any_of(link.readers, [](const ChannelLink::Reader& reader) { return reader.groups > 1; }))
      continue;
    const Term logarithms = variables.next({link.channels});
    for (const Value* made : std::span(link.maker->inputs).subspan(1))
      if (made) scale(made, (-logarithms).call("Exp").reshape({link.channels, 1}));
    for (const ChannelLink::Reader& reader : link.readers)
      scale(reader.product->inputs[1], logarithms.call("Exp").take(0, logarithms.integers(reader.channels)));
  }
}

}  // namespace

// A weight is divided by learned factors, its own and its entry's, that are not multiplied back: they steer its code.
void apply_adascale(Simulation& simulation, const MethodSettings& settings) {
  const auto propose = [&](const Graph&, std::span<TensorQuantizer* const> weights, Variables& variables, bool) {
    Proposal proposal;
    for (TensorQuantizer* weight : weights) {
      const Grid& grid = simulation.grid_of(*weight);
      const Tensor numbers = simulation.numbers(weight->name());
      const std::optional<Index> shape = shape_by_entry(grid, numbers.shape());
      if (!shape) continue;
      const Index by_entry{shape->front(), 1};
      std::array<std::vector<float>, 2> ends;
      for (size_t entry = 0; entry < grid.scales.size(); ++entry) {
        ends[0].push_back(grid.range(entry).first);
        ends[1].push_back(grid.range(entry).second);
      }
      const Term lower = (variables.next(by_entry) * 2).call("Exp");
      const Term upper = grid.is_symmetric ? lower : (variables.next(by_entry) * 2).call("Exp");
      const Term own = variables.next(*shape);
      const Term steered = variables.constant(numbers.reshaped(*shape)) * (own + variables.next(by_entry)).call("Exp");
      proposal.rounded[weight->name()] =
          on_learned_grid(grid, steered, variables.constant(make_tensor(DType::f32, by_entry, ends[0])) * lower,
                          variables.constant(make_tensor(DType::f32, by_entry, ends[1])) * upper);
    }
    return proposal;
  };
  learn_by_block(simulation, settings,
                 {"AdaScale", TuningLoss::relative_error, rate_for(settings, 2e-3F, 1500), propose});
}

void apply_omniquant(Simulation& simulation, const MethodSettings& settings) {
  const LinkSizes links = sizes_of_links(simulation);
  const auto propose = [&](const Graph& block, std::span<TensorQuantizer* const> weights, Variables& variables, bool) {
    Proposal proposal;
    propose_factors(block, links, simulation, variables, proposal);
    for (const TensorQuantizer* weight : weights) {
      const Tensor numbers = simulation.numbers(weight->name());
      const std::optional<Index> shape = shape_by_entry(weight->grid, numbers.shape());
      if (!shape) continue;
      const auto changed = proposal.changed.find(weight->name());
      const Term rows = (changed == proposal.changed.end() ? variables.constant(numbers) : changed->second)
                            .reshape({shape->begin(), shape->end()});
      const auto clipped = [&](const char* extreme) {
        return rows.reduce(extreme, {1}) * variables.next({shape->front(), 1}).call("Exp");
      };
      const Term lows = clipped("Min");
      proposal.rounded[weight->name()] = on_learned_grid(weight->grid, rows, lows, clipped("Max"));
    }
    return proposal;
  };
  learn_by_block(simulation, settings,
                 {"OmniQuant", TuningLoss::relative_error, rate_for(settings, 5e-3F, 800), propose});
}

}  // namespace planish::sim
