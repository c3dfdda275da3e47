#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "compiler/backend.h"

namespace planish {

using SymbolIndices = std::map<std::string, size_t>;

/// A Dim whose symbols have become indices, so that binding a run looks up no names.
class BoundDim {
 public:
  /// Throws if `dim` uses a symbol that is not in the list.
  BoundDim(const Dim& dim, const SymbolIndices& symbols);
  int64_t evaluate(std::span<const int64_t> sizes) const;

 private:
  struct Product {
    int64_t factor;
    std::vector<size_t> symbols;
  };
  std::vector<Product> terms_;
};

/// Where one value lives while a Program runs.
struct Slot {
  enum class Storage : uint8_t { input, constant, buffer };

  Storage storage = Storage::buffer;
  /// Which input, constant or buffer. A view has its source's.
  size_t index = 0;
  DType dtype = DType::f32;
  std::vector<BoundDim> shape;
  /// Its shape depends on data, and so is settled only when its launch comes.
  bool is_late = false;
  /// Of the latest slot before it that has the same buffer and is no view.
  bool is_view = false;
  bool is_on_device = false;
  /// The symbols that it is the first to have, each with its axis.
  std::vector<std::pair<size_t, size_t>> binds;
};

struct Program;

struct Launch {
  static constexpr int kAbsent = -1;

  /// Null for a view, which moves nothing, and for control flow.
  std::unique_ptr<const Kernel> kernel;
  /// Set where the compiler has not proved the shapes. The executor then applies its shape rule to the real operands.
  std::optional<Op> op;
  /// Of control flow, in the order of the operator's bodies().
  std::vector<std::shared_ptr<const Program>> bodies;
  std::vector<int> inputs;
  std::vector<int> outputs;
  /// The slot that it writes in place.
  int state = kAbsent;
  /// The name of a weight that it reads or a value that it makes.
  std::string label;
  /// A reference kernel stands in for one that the back end lacks.
  bool is_fallback = false;
  /// The Program's device could not run it.
  bool is_left_to_host = false;
  bool is_transfer = false;
  /// As OpTraits has it.
  bool is_product = false;
  Stream stream = Stream::host;
  /// The inputs' sizes settle all that it tells the device.
  bool is_repeatable = true;

  std::string name() const {
    return (kernel ? kernel->name() : std::string(op->name())) + (is_left_to_host ? " on the cpu" : "");
  }
};

/// Consecutive launches on one stream. Its event has its number.
struct Segment {
  struct Wait {
    Stream waiter;
    size_t segment;

    bool operator==(const Wait&) const = default;
  };

  Stream stream = Stream::host;
  size_t first = 0;
  size_t end = 0;
  /// Before its first launch.
  std::vector<Wait> waits;
  bool is_awaited = false;
  bool is_repeatable = true;
};

/// A compiled graph: launches in order, over sizes that each run binds from the shapes of its inputs.
struct Program {
  struct Port {
    std::string name;
    TensorType type;
    int slot = 0;
  };
  struct SymbolSource {
    size_t input;
    size_t axis;
  };

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// Numbered from those that the inputs bind, each with its source, to those that launches bind.
  SymbolIndices symbols;
  std::vector<SymbolSource> symbol_sources;
  std::vector<Constant> constants;
  std::vector<Slot> slots;
  /// Sizes in bytes. Values whose lives do not overlap share a buffer.
  std::vector<Dim> buffers;
  std::vector<Launch> launches;
  std::vector<Segment> segments;
  /// Null if everything is on the host.
  Device* device = nullptr;
  LaunchObserver* observer = nullptr;
  std::vector<bool> is_device_buffer;
  /// For each constant; null for one on the host.
  std::vector<std::shared_ptr<const std::byte>> resident_constants;

  /// Whether it has a symbol that the inputs do not bind.
  bool is_late(const Dim& dim) const;
  bool is_on_device(const Port& port) const { return slots[port.slot].is_on_device; }
  std::string text() const;
};

}  // namespace planish
