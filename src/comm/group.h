#pragma once

#include <atomic>
#include <cmath>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "base/memory.h"
#include "base/tensor.h"
#include "comm/exchange.h"
#include "comm/links.h"

namespace planish::comm {

/// One rank's place among those that exchange tensors. All must make the same calls in the same order. Each call first
/// tells the others what it is, so ranks that disagree all throw. Sums are taken in order of rank, so all get the same
/// bits. A call throws if another thread is in one.
class Group {
 public:
  static constexpr int kMostRanks = 1024;

  /// A rank that is alone.
  Group() : members_{0} {}
  /// `members` are the peers, as `links` numbers them. Groups on the same links need names of their own.
  Group(std::shared_ptr<Links> links, std::string name, std::vector<int> members, int rank);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }
  /// Of some ranks, this one among them. The same ranks give the same group.
  std::shared_ptr<Group> part(const std::vector<int>& ranks);

  /// Of the same ranks, for calls that need no order with this one's. All must fork in the same order.
  std::shared_ptr<Group> fork();

  /// While this lives, another rank may be busy for hours.
  class UnlimitedWait {
   public:
    explicit UnlimitedWait(Group& group) : group_(group), before_(std::exchange(group.longest_wait_, INFINITY)) {}
    UnlimitedWait(const UnlimitedWait&) = delete;
    UnlimitedWait& operator=(const UnlimitedWait&) = delete;
    ~UnlimitedWait() { group_.longest_wait_ = before_; }

   private:
    Group& group_;
    double before_;
  };

  /// On the host's memory. The ranks must agree on `shape`.
  void run(const Exchange& exchange, std::span<const int64_t> shape);
  /// Only checks that they agree, for an exchange that a device carries out.
  void announce(const Exchange& exchange, std::span<const int64_t> shape);
  /// Throws unless all give the same `identity`. `advice` ends the message.
  void require_same(std::string_view what, std::string_view identity, std::string_view advice);
  /// Every rank gets the root's.
  std::vector<Tensor> share(std::vector<Tensor> tensors, int root = 0);
  std::string share(const std::string& text, int root = 0);

  /// What a device's back end has set up for these ranks, once it has.
  std::optional<void*> device_side;

 private:
  struct Label;
  class Turn;

  Label label_of(const Exchange& exchange, std::span<const int64_t> shape) const;
  /// `parcel_for(rank)` says what goes to that rank and comes from it. This rank's own is copied.
  template <class ParcelFor>
  void trade(const Label& label, const ParcelFor& parcel_for);
  void deliver();
  /// Joins the parts that the ranks send, of `bytes` each.
  template <class PartFor>
  void reduce_parts(const Exchange& exchange, const Label& label, size_t bytes, std::byte* to, const PartFor& part_for);

  std::shared_ptr<Links> links_;
  std::string name_;
  uint64_t fingerprint_ = 0;
  std::vector<int> members_;
  int rank_ = 0;
  double longest_wait_ = 0;
  std::atomic<bool> is_busy_ = false;
  std::atomic<int> forks_ = 0;
  std::map<std::vector<int>, std::shared_ptr<Group>> parts_;
  std::vector<Parcel> parcels_;
  std::vector<const std::byte*> reduced_;
  Arena envelopes_;
  Arena staged_;
};

/// Spins at first and then sleeps. Throws if the peer has left, after `longest` seconds, and on Ctrl-C.
Patience patience(double longest, std::function<std::string(int peer)> name_of_peer);
/// In seconds, as PLANISH_COMM_TIMEOUT says.
double usual_longest_wait();

}  // namespace planish::comm
