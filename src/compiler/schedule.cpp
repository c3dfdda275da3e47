#include "compiler/schedule.h"

#include <algorithm>

namespace planish {
namespace {

class Scheduler {
 public:
  explicit Scheduler(const Program& program)
      : program_(program), uses_(program.buffers.size() + program.inputs.size()) {
    for (size_t index = 0; index < program.launches.size(); ++index) add(index);
  }

  std::vector<Segment> take() { return std::move(segments_); }

 private:
  /// The latest segments to touch a buffer. A stream's earlier ones are done by then.
  struct BufferUse {
    std::optional<size_t> writer;
    std::map<Stream, size_t> readers;
  };

  const Slot* buffer_at(int slot) const {
    return slot != Launch::kAbsent && program_.slots[slot].storage == Slot::Storage::buffer ? &program_.slots[slot]
                                                                                            : nullptr;
  }

  /// Null for what nothing writes.
  BufferUse* use_of(int index) {
    if (index == Launch::kAbsent) return nullptr;
    const Slot& slot = program_.slots[index];
    if (slot.storage == Slot::Storage::constant) return nullptr;
    return &uses_[slot.index + (slot.storage == Slot::Storage::input ? program_.buffers.size() : 0)];
  }

  void write(BufferUse& use, Stream writer) {
    await(use.writer, writer);
    for (const auto& [stream, reader] : use.readers) await(reader, writer);
    use = {segments_.size() - 1};
  }

  void await(std::optional<size_t> earlier, Stream waiter) {
    if (!earlier || segments_[*earlier].stream == Stream::host || segments_[*earlier].stream == waiter) return;
    segments_[*earlier].is_awaited = true;
    std::vector<Segment::Wait>& waits = segments_.back().waits;
    if (const Segment::Wait wait{waiter, *earlier}; !std::ranges::count(waits, wait)) waits.push_back(wait);
  }

  void add(size_t index) {
    const Launch& launch = program_.launches[index];
    const bool moves_nothing = !launch.kernel && launch.bodies.empty();
    // A view that the sizes settle only needs checking, which interrupts no stream.
    const bool joins_any =
        moves_nothing && launch.is_repeatable && !segments_.empty() &&
        std::ranges::none_of(std::span(launch.inputs).subspan(1), [&](int in) { return buffer_at(in); });
    if (segments_.empty() || (segments_.back().stream != launch.stream && !joins_any))
      segments_.push_back({.stream = launch.stream, .first = index});
    const size_t current = segments_.size() - 1;
    segments_.back().end = index + 1;
    segments_.back().is_repeatable &= launch.is_repeatable;

    for (const int input : launch.inputs) {
      BufferUse* use = use_of(input);
      if (!use) continue;
      const bool is_on_device = program_.slots[input].is_on_device;
      if (is_on_device && launch.stream == Stream::host) continue;  // only its shape is read
      const bool host_reads = !is_on_device && lane_of(launch.stream) >= 0;
      await(use->writer, host_reads ? Stream::host : launch.stream);
      if (!moves_nothing) use->readers[launch.stream] = current;
    }
    if (moves_nothing) return;
    if (BufferUse* use = use_of(launch.state)) write(*use, launch.stream);
    for (const int output : launch.outputs) write(*use_of(output), launch.stream);
  }

  const Program& program_;
  std::vector<BufferUse> uses_;
  std::vector<Segment> segments_;
};

}  // namespace

std::vector<Segment> schedule(const Program& program) { return Scheduler(program).take(); }

}  // namespace planish
