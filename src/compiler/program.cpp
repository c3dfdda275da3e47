#include "compiler/program.h"

#include <sstream>

#include "base/error.h"

namespace planish {
namespace {

std::string heading_of(std::span<const Segment> segments, size_t index) {
  const auto named = [](Stream stream) -> std::string {
    if (lane_of(stream) > 0) return fmt::format("compute {}", lane_of(stream));
    return std::array{"host", "transfer", "compute"}[static_cast<int>(stream)];
  };
  std::string text = fmt::format("segment s{} on {}", index, named(segments[index].stream));
  for (const auto& [waiter, earlier] : segments[index].waits)
    text += fmt::format(", {} waits for s{}", named(waiter), earlier);
  return text + "\n";
}

}  // namespace

BoundDim::BoundDim(const Dim& dim, const SymbolIndices& symbols) {
  for (const auto& [names, factor] : dim.terms()) {
    Product& term = terms_.emplace_back(Product{factor});
    for (const std::string& name : names) {
      const auto found = symbols.find(name);
      if (found == symbols.end()) fail("the size '{}' is not the length of any input's axis", name);
      term.symbols.push_back(found->second);
    }
  }
}

int64_t BoundDim::evaluate(std::span<const int64_t> sizes) const {
  int64_t sum = 0;
  bool overflow = false;
  for (const Product& term : terms_) {
    int64_t value = term.factor;
    for (const size_t symbol : term.symbols) overflow |= __builtin_mul_overflow(value, sizes[symbol], &value);
    overflow |= __builtin_add_overflow(sum, value, &sum);
  }
  if (overflow) fail("the inputs are too large for this model");
  return sum;
}

bool Program::is_late(const Dim& dim) const {
  for (const auto& [names, factor] : dim.terms())
    for (const std::string& name : names)
      if (const auto found = symbols.find(name); found == symbols.end() || found->second >= symbol_sources.size())
        return true;
  return false;
}

std::string Program::text() const {
  const auto place = [&](int slot) {
    if (slot == Launch::kAbsent) return std::string("_");
    if (slots[slot].storage == Slot::Storage::input) return inputs[slots[slot].index].name;
    return fmt::format("{}{}", slots[slot].storage == Slot::Storage::buffer ? "b" : "c", slots[slot].index);
  };
  const auto places = [&](const std::vector<int>& list) {
    std::string joined;
    for (const int slot : list) joined += (joined.empty() ? "" : ", ") + place(slot);
    return joined;
  };
  std::string text;
  for (const Port& input : inputs) text += fmt::format("input {}: {}\n", input.name, input.type.text());
  for (size_t index = 0; index < buffers.size(); ++index)
    text += fmt::format("buffer b{}: {} bytes{}\n", index, buffers[index].text(),
                        is_device_buffer[index] ? " on the device" : "");
  for (size_t index = 0, segment = 0; const Launch& launch : launches) {
    if (device && segment < segments.size() && segments[segment].first == index)
      text += heading_of(segments, segment++);
    ++index;
    text += fmt::format("{} = {}({}){}{}\n", places(launch.outputs), launch.name(), places(launch.inputs),
                        launch.is_fallback ? " [fallback]" : "", launch.label.empty() ? "" : "  # " + launch.label);
    std::istringstream listing(launch.kernel ? launch.kernel->listing() : "");
    for (std::string line; std::getline(listing, line);) text += "    " + line + "\n";
    for (const auto& body : launch.bodies) text += "{\n" + body->text() + "}\n";
  }
  for (const Port& output : outputs)
    text += fmt::format("output {}: {} = {}\n", output.name, output.type.text(), place(output.slot));
  return text;
}

}  // namespace planish
