#pragma once

#include <cstdint>
#include <vector>

namespace planish::pim {

/// What the host asks of one channel. In all-bank mode, `bank` is 0 for the even banks and 1 for the odd.
struct Request {
  /// The last opens and closes a row that switches the mode.
  enum class Kind : uint8_t { read, write, switch_mode };
  /// Where the burst on the bus comes from or goes to. A command that only triggers the units has none.
  enum class Data : uint8_t { none, own, common };

  Kind kind = Kind::read;
  /// The controller may reorder requests, but not across a fence.
  bool follows_fence = false;
  Data data = Data::none;
  uint8_t bank = 0;
  int32_t row = 0;
  int32_t column = 0;
  /// Which of the host's bursts: of those for this channel, or of those that all channels get.
  int32_t burst = 0;
};

/// What the controller puts on a channel's command bus.
struct Command {
  enum class Kind : uint8_t { activate, precharge, precharge_all, read, write, refresh };

  int64_t cycle = 0;
  Kind kind = Kind::activate;
  uint8_t bank = 0;
  int32_t row = 0;
};

/// In order of time. It starts and ends in single-bank mode, with all rows closed.
struct Trace {
  std::vector<Command> commands;
  /// Until the last datum has arrived and any bank could be opened again.
  int64_t cycles = 0;
};

}  // namespace planish::pim
