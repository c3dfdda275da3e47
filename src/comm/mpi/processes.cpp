// The MPI plug-in.

#include <mpi.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "comm/links.h"
#include "planish/error.h"

namespace planish::comm {
namespace {

// Every MPI has the tags below 32,768. One is for notices, and the others for channels.
constexpr int kNoticeTag = 0;
constexpr int kChannelTags = 32767;
// Counts are ints.
constexpr size_t kLongestMessage = size_t{1} << 30;
constexpr const char* kFarewell = "gone";

void check(int status) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, 0);
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error("MPI failed: " + text.substr(0, length) + ". Check that all ranks run, and reach each other.");
}

class MpiProcesses final : public Processes {
 public:
  MpiProcesses() {
    int is_started = 0;
    MPI_Initialized(&is_started);
    if (!is_started) {
      int level = 0;
      check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &level));
      on_exit(end_with_process, this);
    }
    check(MPI_Comm_dup(MPI_COMM_WORLD, &all_));
    check(MPI_Comm_set_errhandler(all_, MPI_ERRORS_RETURN));
    check(MPI_Comm_rank(all_, &rank_));
    check(MPI_Comm_size(all_, &size_));
    // Whoever ends MPI, it first deletes what is attached here.
    int key = 0;
    check(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, say_farewell, &key, nullptr));
    check(MPI_Comm_set_attr(MPI_COMM_SELF, key, this));
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void trade(int channel, std::span<const Parcel> parcels, const Patience& wait) override {
    thread_local std::vector<std::pair<int, MPI_Request>> requests;
    requests.clear();
    std::unique_lock lock(mutex_);
    if (is_broken_) throw Error("an earlier exchange between the ranks was cut short. Start the job again.");
    try {
      const int tag = 1 + channel % kChannelTags;
      for (const auto& [peer, sent, room] : parcels) {
        for (size_t first = 0; first < room.size(); first += kLongestMessage)
          check(MPI_Irecv(&room[first], static_cast<int>(std::min(kLongestMessage, room.size() - first)), MPI_BYTE,
                          peer, tag, all_, &requests.emplace_back(peer, MPI_REQUEST_NULL).second));
        for (size_t first = 0; first < sent.size(); first += kLongestMessage)
          check(MPI_Isend(&sent[first], static_cast<int>(std::min(kLongestMessage, sent.size() - first)), MPI_BYTE,
                          peer, tag, all_, &requests.emplace_back(peer, MPI_REQUEST_NULL).second));
      }
      for (auto& [peer, request] : requests)
        while (!is_done(request)) pause(lock, peer, wait);
    } catch (...) {
      is_broken_ = true;  // a further call to MPI might write to memory that has gone
      throw;
    }
  }

  std::vector<int> meet(const std::string& name, int rank, int size, const Patience& wait) override {
    std::unique_lock lock(mutex_);
    claims_[name].push_back({rank_, rank, size});
    notify_all(std::to_string(rank) + " " + std::to_string(size) + " " + name);
    while (true) {
      std::vector<int> members(size, -1);
      for (const Claim& claim : claims_[name]) {
        if (claim.size != size || members[claim.rank] >= 0)
          throw Error("the processes disagree about the domain '" + name + "': this one is rank " +
                      std::to_string(rank) + " of " + std::to_string(size) + ", and process " +
                      std::to_string(claim.process) + " is rank " + std::to_string(claim.rank) + " of " +
                      std::to_string(claim.size) +
                      ". Give each a rank of its own, and each group its own comm_domain.");
        members[claim.rank] = claim.process;
      }
      if (!std::ranges::count(members, -1)) return members;
      const auto is_absent = [&](int process) { return !std::ranges::count(members, process); };
      const bool is_hopeless = size_ - std::ranges::count_if(gone_, is_absent) < size;
      pause(lock, is_hopeless ? *std::ranges::find_if(gone_, is_absent) : -1, wait);
    }
  }

 private:
  struct Claim {
    int process;
    int rank;
    int size;
  };

  // A process that fails leaves MPI as it is, and the launcher then ends the others.
  static void end_with_process(int status, void* self) {
    int has_ended = 0;
    MPI_Finalized(&has_ended);
    if (status == 0 && !has_ended && !static_cast<MpiProcesses*>(self)->is_broken_) MPI_Finalize();
  }

  static int say_farewell(MPI_Comm, int, void* self, void*) try {
    static_cast<MpiProcesses*>(self)->notify_all(kFarewell);
    return MPI_SUCCESS;
  } catch (const Error&) {
    return MPI_ERR_OTHER;
  }

  static bool is_done(MPI_Request& request) {
    int done = 0;
    check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }

  void notify_all(const std::string& notice) {
    const std::string& kept = sent_notices_.emplace_back(notice);
    for (int peer = 0; peer < size_; ++peer) {
      if (peer == rank_) continue;
      MPI_Request request = MPI_REQUEST_NULL;
      check(MPI_Isend(kept.data(), static_cast<int>(kept.size()), MPI_CHAR, peer, kNoticeTag, all_, &request));
      check(MPI_Request_free(&request));
    }
  }

  void read_notice() {
    int has_come = 0;
    MPI_Status status;
    check(MPI_Iprobe(MPI_ANY_SOURCE, kNoticeTag, all_, &has_come, &status));
    if (!has_come) return;
    int length = 0;
    check(MPI_Get_count(&status, MPI_CHAR, &length));
    std::string notice(length, 0);
    check(MPI_Recv(notice.data(), length, MPI_CHAR, status.MPI_SOURCE, kNoticeTag, all_, MPI_STATUS_IGNORE));
    std::istringstream fields(notice);
    if (Claim claim{status.MPI_SOURCE}; fields >> claim.rank >> claim.size)
      claims_[notice.substr(static_cast<size_t>(fields.tellg()) + 1)].push_back(claim);
    else
      gone_.insert(status.MPI_SOURCE);
  }

  void pause(std::unique_lock<std::mutex>& lock, int peer, const Patience& wait) {
    read_notice();
    const bool has_left = gone_.contains(peer);
    lock.unlock();
    wait(peer, has_left);
    lock.lock();
  }

  MPI_Comm all_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  std::mutex mutex_;
  std::atomic<bool> is_broken_ = false;
  std::list<std::string> sent_notices_;
  std::map<std::string, std::vector<Claim>> claims_;
  std::set<int> gone_;
};

}  // namespace

extern "C" PLANISH_API Processes* planish_open_processes() {
  static auto* const processes = new MpiProcesses;  // never destroyed, since MPI may end after this library's statics
  return processes;
}

}  // namespace planish::comm
