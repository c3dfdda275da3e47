#include "comm/thread_links.h"

#include <array>
#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <optional>

#include "base/error.h"

namespace planish::comm {
namespace {

struct Mailroom {
  explicit Mailroom(int size) : users(size), is_busy(size) {}

  std::mutex mutex;
  /// By channel, sender and receiver.
  std::map<std::array<int, 3>, std::deque<std::vector<std::byte>>> boxes;
  /// The last thread that acted for each rank. It expires as that thread ends.
  std::vector<std::optional<std::weak_ptr<void>>> users;
  std::vector<bool> is_busy;
  std::atomic<bool> is_broken = false;
};

class ThreadLinks final : public Links {
 public:
  ThreadLinks(std::shared_ptr<Mailroom> room, int rank) : room_(std::move(room)), rank_(rank) {}

  void trade(int channel, std::span<const Parcel> parcels, const Patience& wait) override {
    std::unique_lock lock(room_->mutex);
    try {
      enter();
      for (const Parcel& parcel : parcels)
        if (!parcel.sent.empty())
          room_->boxes[{channel, rank_, parcel.peer}].emplace_back(parcel.sent.begin(), parcel.sent.end());
      for (const Parcel& parcel : parcels)
        if (!parcel.room.empty()) receive(room_->boxes[{channel, parcel.peer, rank_}], parcel, lock, wait);
      room_->is_busy[rank_] = false;
    } catch (...) {
      room_->is_broken = true;
      throw;
    }
  }

 private:
  void require_sound() const {
    if (room_->is_broken) fail("an exchange between the ranks was cut short. Make the operations of all ranks anew.");
  }

  void enter() {
    thread_local const std::shared_ptr<void> this_thread = std::make_shared<int>();
    require_sound();
    if (room_->is_busy[rank_]) fail("two threads act as rank {} at once. Give each a rank of its own.", rank_);
    room_->is_busy[rank_] = true;
    // Where each round has new threads, those of the last one say nothing of who will come.
    if (auto& own = room_->users[rank_]; !own || own->lock() != this_thread)
      for (auto& user : room_->users)
        if (user && user->expired()) user.reset();
    room_->users[rank_] = this_thread;
  }

  void receive(std::deque<std::vector<std::byte>>& box, const Parcel& parcel, std::unique_lock<std::mutex>& lock,
               const Patience& wait) {
    while (box.empty()) {
      require_sound();
      const auto& user = room_->users[parcel.peer];
      const bool has_left = user && user->expired();
      lock.unlock();
      wait(parcel.peer, has_left);
      lock.lock();
    }
    PLANISH_CHECK(box.front().size() <= parcel.room.size());
    std::ranges::copy(box.front(), parcel.room.begin());
    box.pop_front();
  }

  std::shared_ptr<Mailroom> room_;
  int rank_;
};

}  // namespace

std::shared_ptr<Links> link_thread(const std::string& name, int rank, int size) {
  static std::mutex mutex;
  static std::map<std::pair<std::string, int>, std::shared_ptr<Mailroom>> rooms;
  const std::lock_guard lock(mutex);
  std::shared_ptr<Mailroom>& room = rooms[{name, size}];
  if (!room || room->is_broken) room = std::make_shared<Mailroom>(size);
  return std::make_shared<ThreadLinks>(room, rank);
}

}  // namespace planish::comm
