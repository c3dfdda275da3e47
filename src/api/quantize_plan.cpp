#include "api/quantize_plan.h"

#include <cmath>

#include "api/export.h"
#include "base/strings.h"
#include "base/units.h"
#include "ops/attention.h"
#include "text/unicode.h"

namespace planish {
namespace {

void require_apart(const Path& work_dir, const Path& output) {
  const Path way = absolute(work_dir).lexically_normal().lexically_relative(absolute(output).lexically_normal());
  if (!way.empty() && *way.begin() != "..")
    fail<UsageError>("--work-dir {} lies in the output {}. Choose a folder beside it.", work_dir.string(),
                     output.string());
}

Path output_path(const Bundle& source, const QuantizeSettings& settings, const SizeBudget& budget) {
  const QuantizeOptions& options = settings.options;
  const Recipe& recipe = settings.recipe;
  std::string name = options.output;
  if (name.empty()) {
    name = source_stem(source) +
           (settings.budgets.size() == 1 ? ""
            : budget.size                ? "-{size}"
                                         : "-{bits}") +
           (recipe.is_for_onnx                          ? fmt::format(".{}.onnx", recipe.weights->code_name())
            : settings.checkpoint                       ? "-" + options.format
            : settings.gguf && !options.weights.empty() ? fmt::format("-{}.gguf", options.weights)
                                                        : "." + options.format);
  }
  while (settings.checkpoint && name.size() > 1 && name.ends_with('/')) name.pop_back();
  const auto parameters = static_cast<double>(std::max<int64_t>(source.facts.parameters, 1));
  if (const double bytes = budget.size ? static_cast<double>(budget.size) : budget.bits * parameters / 8; bytes > 0) {
    name = replace_all(name, "{bits}",
                       budget.size ? fmt::format("{:.2f}", 8 * bytes / parameters) : fmt::format("{}", budget.bits));
    name = replace_all(name, "{size}",
                       fmt::format("{:.4g}{}", bytes / (bytes < 1e9 ? 1e6 : 1e9), bytes < 1e9 ? "MB" : "GB"));
  }
  if (name.find("{bits}") != std::string::npos || name.find("{size}") != std::string::npos)
    fail<UsageError>("only --bits and --size fill in the name {}. Choose a plain one.", name);
  if (!options.work_dir.empty()) require_apart(options.work_dir, name);
  require_safe_output(name, source, settings);
  return name;
}

// Throws unless that is allowed.
bool is_requantizing(const Bundle& source, const QuantizeOptions& options) {
  const bool is_quantized = has_rounded_weights(source);
  if (is_quantized && !options.requantize)
    fail("{} is already quantized, and rounding it again would add to its error. Start from {}, or pass --requantize.",
         source.name, source.is_quantized ? "the float model" : source.facts.source);
  return is_quantized;
}

bool fills(uint64_t bytes, uint64_t budget) { return bytes >= budget - budget / 50; }

uint64_t state_bytes(const Graph& model, int64_t tokens) {
  uint64_t bytes = 0;
  for (const Node& node : model.nodes())
    if (const Attention* attention = node.op.as<Attention>())
      bytes +=
          pages_for(tokens) * 2 * attention->kv_heads * size_of(attention->state) *
          PagedAttention::page_part_size(*node.inputs[0]->shape().back().known() / attention->heads, attention->state);
  return bytes;
}

}  // namespace

QuantizePlan::QuantizePlan(Engine& source, const QuantizeSettings& settings)
    : requantizes(is_requantizing(source.bundle(), settings.options)),
      data(source, settings),
      quantizer(source.bundle().graph, settings.recipe),
      recipe(recipe_text(settings, data, requantizes, !quantizer.filters_with_assumed_patches().empty())),
      source_(source),
      settings_(settings) {
  const Bundle& bundle = source.bundle();
  quantizer.check_exclusions();
  if (quantizer.weight_count() == 0 && settings.recipe.exclude.empty())
    fail(
        "{} has no f32 weights of products, convolutions or tables that planish can round. `planish export` stores it "
        "as it is.",
        bundle.name);
  if (settings.given_recipe) settings.given_recipe->warn_if_calibration_differs(data);
  if (const auto wanted = settings.choice.base ? settings.choice.base : settings.recipe.weights;
      wanted && settings.recipe.slots) {
    const Mix mix = settings.choice.base ? quantizer.menu().nearest(*wanted) : quantizer.menu().smallest();
    if (const auto others = std::ranges::count_if(mix, [&](const auto& entry) { return entry.second != wanted; }))
      note(fmt::format("{} of {} weights have rows that are no whole blocks of that type, and take the next larger.",
                       others, mix.size()));
  }
  for (const SizeBudget& budget : settings.budgets) {
    const Path output = output_path(bundle, settings, budget);
    if (std::ranges::count(targets, output, &QuantizeTarget::output))
      fail<UsageError>("two budgets would both write {}. Put {{bits}} or {{size}} in the output's name.",
                       output.string());
    fit_budget(targets.emplace_back(QuantizeTarget{budget, output, make_file(output)}));
  }
}

std::unique_ptr<QuantizedFile> QuantizePlan::make_file(const Path& output) const {
  return QuantizedFile::make(output, source_, source_.bundle().facts, settings_, data);
}

QuantizeTarget QuantizePlan::twin_of(const QuantizeTarget& target) const {
  return {target.budget, target.output, make_file(target.output), target.bytes};
}

bool QuantizePlan::needs_sensitivities() const {
  return std::ranges::any_of(targets, [](const QuantizeTarget& target) { return !target.mix; });
}

uint64_t QuantizePlan::total_bytes() const {
  uint64_t total = 0;
  for (const QuantizeTarget& target : targets) total += target.bytes;
  return total;
}

uint64_t QuantizePlan::prepare(QuantizeTarget& target, const Mix& mix) const {
  target.file->set_recipe(
      completed_recipe(recipe, settings_, target.budget, quantizer.weights(), mix, quantizer.menu()));
  try {
    return target.file->bytes_for(quantizer.sketch(mix));
  } catch (const RoundedOtherwise& error) {
    fail("{} {}.", error.what(), error.has_other_nodes ? "Start from the float model" : "Change --exclude");
  }
}

// An aim and not a promise, and what the user spared comes on top of it.
uint64_t QuantizePlan::default_bytes(QuantizeTarget& target) const {
  const WeightChoice& choice = settings_.choice;
  double bytes = choice.bits * static_cast<double>(source_.bundle().facts.parameters) / 8;
  if (choice.base) return prepare(target, quantizer.menu().nearest(*choice.base)) + static_cast<uint64_t>(bytes);
  const Graph sketch = quantizer.sketch(quantizer.menu().smallest());
  for (const Value* value : sketch.constants())
    if (value->type.rank() > 1 && !value->type.encoding.is_packed())
      bytes += static_cast<double>(value->constant->bytes()) -
               choice.bits * static_cast<double>(value->constant->size()) / 8;
  return static_cast<uint64_t>(bytes);
}

uint64_t QuantizePlan::cache_bytes() const {
  constexpr int64_t kUsualContext = 4096;
  const Bundle& bundle = source_.bundle();
  const int64_t tokens =
      settings_.options.context ? settings_.options.context : std::min(bundle.facts.context, kUsualContext);
  const uint64_t bytes =
      state_bytes(quantizer.sketch(quantizer.menu().smallest()), std::min<int64_t>(tokens, INT32_MAX));
  if (bytes == 0) fail<UsageError>("{} keeps no KV cache that planish can size. Use --size.", bundle.name);
  source_.check_length(tokens, "--context");
  return bytes;
}

void QuantizePlan::fit_budget(QuantizeTarget& target) const {
  const Bundle& source = source_.bundle();
  const Menu& menu = quantizer.menu();
  if (settings_.given_recipe) target.mix = settings_.given_recipe->mix(quantizer.weights(), menu);
  if (settings_.recipe.weights) target.mix = menu.smallest();
  const uint64_t smallest = prepare(target, target.mix.value_or(menu.smallest()));
  const auto parameters = static_cast<double>(source.facts.parameters);
  const uint64_t memory = settings_.options.memory;
  const uint64_t cache = memory ? cache_bytes() : 0;
  const uint64_t budget = memory                            ? memory - std::min(memory, cache)
                          : target.budget.size              ? target.budget.size
                          : target.budget.bits > 0          ? static_cast<uint64_t>(target.budget.bits * parameters / 8)
                          : settings_.has_accuracy_budget() ? UINT64_MAX
                                                            : std::max(smallest, default_bytes(target));
  const uint64_t enough = smallest + 64;  // the budget is in the manifest, so another one can lengthen that
  if (budget < smallest && memory)
    fail<BudgetError>(
        "{} does not fit in {}: its KV cache takes {} and the smallest file {}. Allow {} bytes, or lower --context.",
        source.name, bytes_text(memory), bytes_text(cache), bytes_text(enough), cache + enough);
  if (budget < smallest)
    fail<BudgetError>(
        "{} does not fit in {}: the smallest file is {} bytes, or {:.2f} bits a weight. Raise the budget to that.",
        source.name, bytes_text(budget), enough, std::ceil(800 * static_cast<double>(enough) / parameters) / 100);
  target.bytes = smallest;
  if (target.mix) return;
  const uint64_t largest = prepare(target, menu.largest());
  target.bytes = std::min(budget, largest);
  if (settings_.has_accuracy_budget()) return;
  if (budget == smallest || budget >= largest) target.mix = budget == smallest ? menu.smallest() : menu.largest();
  if (!fills(largest, budget) && settings_.has_size_budget())
    note(fmt::format("With all weights at their widest, the file takes only {}.", bytes_text(largest)));
}

Mix QuantizePlan::best_mix(QuantizeTarget& target, const Sensitivities& sensitivities) const {
  const Menu& menu = quantizer.menu();
  const uint64_t least = menu.bytes(menu.smallest());
  // Each type has a header of its own length.
  for (uint64_t spare = target.bytes - prepare(target, menu.smallest()); spare > 0;) {
    Mix mix = menu.best_within(least + spare, sensitivities);
    const uint64_t bytes = prepare(target, mix);
    if (!fills(bytes, target.bytes) && settings_.has_size_budget())
      note(fmt::format("The file takes only {}, since no step to a wider type fits.", bytes_text(bytes)));
    if (bytes <= target.bytes) return mix;
    spare = menu.bytes(mix) - least;
    spare -= std::min(spare, bytes - target.bytes);
  }
  return menu.smallest();
}

}  // namespace planish
