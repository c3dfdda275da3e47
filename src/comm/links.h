#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

// How bytes get from one rank to another. The MPI plug-in implements it, so it uses nothing else of the library.

namespace planish::comm {

/// What goes to one peer, and what comes from it. Either may be empty, and then no message travels.
struct Parcel {
  int peer = 0;
  std::span<const std::byte> sent;
  /// The message may be shorter.
  std::span<std::byte> room;
};

/// Called again and again while a peer is awaited, which is -1 if it is not known yet. It may throw.
using Patience = std::function<void(int peer, bool has_left)>;

class Links {
 public:
  virtual ~Links() = default;
  /// Returns when all has arrived, and what was sent may be changed. Messages on one channel keep their order.
  /// After a throw, the links are of no more use.
  virtual void trade(int channel, std::span<const Parcel> parcels, const Patience& wait) = 0;
};

/// The processes that were started together.
class Processes : public Links {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Waits until `size` processes have each claimed a rank under that name, and lists them in that order.
  virtual std::vector<int> meet(const std::string& name, int rank, int size, const Patience& wait) = 0;
};

/// The plug-in's one symbol. What it gives lasts as long as the process.
using OpenProcesses = Processes*();
inline constexpr const char* kOpenProcessesSymbol = "planish_open_processes";

}  // namespace planish::comm
