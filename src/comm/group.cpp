#include "comm/group.h"

#include <fmt/ranges.h>

#include <cstring>

#include "base/error.h"
#include "comm/reduce.h"
#include "formats/checksum.h"

namespace planish::comm {
namespace {

// So much travels with the label, and spares a second message.
constexpr size_t kEnclosedBytes = 64 << 10;

uint64_t fingerprint_of(std::string_view text) { return std::stoull(checksum_text(text), nullptr, 16); }

}  // namespace

/// What one rank is about to do.
struct Group::Label {
  static constexpr size_t kMostAxes = 11;

  uint64_t group;
  int32_t root;
  Exchange::Kind kind;
  Reduction reduction;
  DType dtype;
  uint8_t axes;
  std::array<int64_t, kMostAxes> shape;
  int64_t size;

  bool operator==(const Label&) const = default;
  std::string text() const {
    static constexpr std::array kKinds{"gathers", "reduces", "reduces and scatters", "exchanges", "broadcasts"};
    static constexpr std::array kReductions{" by sum", " by product", " by max", " by min"};
    const bool reduces = kind == Exchange::Kind::all_reduce || kind == Exchange::Kind::reduce_scatter;
    return fmt::format("{} {}{}{}{}", kKinds.at(static_cast<size_t>(kind)), name_of(dtype),
                       shape_text(std::span(shape).first(std::min<size_t>(axes, kMostAxes))),
                       reduces ? kReductions.at(static_cast<size_t>(reduction)) : "",
                       kind == Exchange::Kind::broadcast ? fmt::format(" from rank {}", root) : "");
  }
};

class Group::Turn {
 public:
  explicit Turn(Group& group) : group_(group) {
    if (group.is_busy_.exchange(true))
      fail("two threads of rank {} exchange at once, so their calls have no order. Give each a comm_domain of its own.",
           group.rank_);
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { group_.is_busy_ = false; }

 private:
  Group& group_;
};

Group::Group(std::shared_ptr<Links> links, std::string name, std::vector<int> members, int rank)
    : links_(std::move(links)),
      name_(std::move(name)),
      fingerprint_(fingerprint_of(fmt::format("{} {}", name_, members))),
      members_(std::move(members)),
      rank_(rank),
      longest_wait_(usual_longest_wait()) {}

std::shared_ptr<Group> Group::part(const std::vector<int>& ranks) {
  std::shared_ptr<Group>& group = parts_[ranks];
  if (group) return group;
  std::vector<int> members(ranks.size());
  std::ranges::transform(ranks, members.begin(), [&](int rank) { return members_[rank]; });
  const auto own = static_cast<int>(std::ranges::find(ranks, rank_) - ranks.begin());
  return group = std::make_shared<Group>(links_, name_ + "/part", std::move(members), own);
}

std::shared_ptr<Group> Group::fork() {
  return std::make_shared<Group>(links_, fmt::format("{}/{}", name_, forks_++), members_, rank_);
}

Group::Label Group::label_of(const Exchange& exchange, std::span<const int64_t> shape) const {
  Label label{fingerprint_, exchange.root, exchange.kind, exchange.reduction, exchange.dtype};
  label.axes = static_cast<uint8_t>(shape.size());
  std::ranges::copy(shape.first(std::min(shape.size(), Label::kMostAxes)), label.shape.begin());
  label.size = element_count(shape);
  return label;
}

void Group::deliver() {
  if (parcels_.empty()) return;
  Patience wait;  // made only if there is a wait
  const auto name = [this](int peer) {
    return fmt::format("rank {}", std::ranges::find(members_, peer) - members_.begin());
  };
  const auto lazily = [&](int peer, bool has_left) {
    (wait ? wait : wait = patience(longest_wait_, name))(peer, has_left);
  };
  links_->trade(static_cast<int>(fingerprint_ >> 33), parcels_, std::cref(lazily));
  parcels_.clear();
}

template <class ParcelFor>
void Group::trade(const Label& label, const ParcelFor& parcel_for) {
  constexpr size_t kEnvelope = round_up(sizeof(Label) + kEnclosedBytes, kCacheLine);
  std::byte* envelopes = envelopes_.reserve(2 * size() * kEnvelope);
  const auto envelope = [&](int rank, bool is_sent) {
    return std::span(envelopes + (2 * rank + is_sent) * kEnvelope, kEnvelope);
  };
  const auto enclosed = [](auto bytes) { return bytes.size() <= kEnclosedBytes ? bytes : bytes.first(0); };
  parcels_.clear();
  for (int rank = 0; rank < size(); ++rank) {
    if (rank == rank_) continue;
    const std::span<const std::byte> contents = enclosed(parcel_for(rank).sent);
    const std::span<std::byte> sent = envelope(rank, true).first(sizeof label + contents.size());
    std::memcpy(sent.data(), &label, sizeof label);
    std::ranges::copy(contents, sent.begin() + sizeof label);
    parcels_.push_back({members_[rank], sent, envelope(rank, false)});
  }
  deliver();

  for (int rank = 0; rank < size(); ++rank) {
    const Parcel parcel = parcel_for(rank);
    if (rank == rank_) {
      if (parcel.sent.data() != parcel.room.data() && !parcel.room.empty())
        std::ranges::copy(parcel.sent, parcel.room.begin());
      continue;
    }
    Label theirs;
    std::memcpy(&theirs, envelope(rank, false).data(), sizeof theirs);
    if (theirs != label)
      fail("rank {} {}, but rank {} {}{}. Give all ranks the same operations, types and shapes.", rank_, label.text(),
           rank, theirs.text(), theirs.group == label.group ? "" : " in another domain");
    std::ranges::copy(envelope(rank, false).subspan(sizeof label, enclosed(parcel.room).size()), parcel.room.begin());
    const Parcel rest{members_[rank], parcel.sent.subspan(enclosed(parcel.sent).size()),
                      parcel.room.subspan(enclosed(parcel.room).size())};
    if (!rest.sent.empty() || !rest.room.empty()) parcels_.push_back(rest);
  }
  deliver();
}

template <class PartFor>
void Group::reduce_parts(const Exchange& exchange, const Label& label, size_t bytes, std::byte* to,
                         const PartFor& part_for) {
  std::byte* staged = staged_.reserve(size() * bytes);
  trade(label,
        [&](int rank) { return Parcel{rank, part_for(rank), {staged + rank * bytes, rank == rank_ ? 0 : bytes}}; });
  reduced_.clear();
  for (int rank = 0; rank < size(); ++rank)
    reduced_.push_back(rank == rank_ ? part_for(rank).data() : staged + rank * bytes);
  reduce(exchange.reduction, exchange.dtype, reduced_, static_cast<int64_t>(bytes / size_of(exchange.dtype)), to);
}

void Group::run(const Exchange& exchange, std::span<const int64_t> shape) {
  using enum Exchange::Kind;
  const Turn turn(*this);
  const Label label = label_of(exchange, shape);
  const size_t width = size_of(exchange.dtype);
  const std::span from(static_cast<const std::byte*>(exchange.from), exchange.count * width);
  auto* const to = static_cast<std::byte*>(exchange.to);
  const auto part_of = [&](auto* whole, int rank) {
    const auto start = [&](int one) { return exchange.count * one / size() * width; };
    return std::span(whole + start(rank), whole + start(rank + 1));
  };
  const auto sent_part = [&](int rank) { return part_of(from.data(), rank); };

  if (exchange.kind == all_gather) {
    const auto start = [&](int rank) {
      return (exchange.starts.empty() ? rank * exchange.count : exchange.starts[rank]) * width;
    };
    trade(label, [&](int rank) { return Parcel{rank, from, {to + start(rank), to + start(rank + 1)}}; });
  } else if (exchange.kind == all_to_all) {
    trade(label, [&](int rank) { return Parcel{rank, sent_part(rank), part_of(to, rank)}; });
  } else if (exchange.kind == broadcast) {
    trade(label, [&](int rank) {
      return Parcel{
          rank, from.first(rank_ == exchange.root ? from.size() : 0), {to, rank == exchange.root ? from.size() : 0}};
    });
  } else if (exchange.kind == reduce_scatter) {
    reduce_parts(exchange, label, sent_part(rank_).size(), to, sent_part);
  } else if (from.size() <= kEnclosedBytes) {
    reduce_parts(exchange, label, from.size(), to, [&](int) { return from; });
  } else {
    const std::span<std::byte> own = part_of(to, rank_);
    reduce_parts(exchange, label, own.size(), own.data(), sent_part);
    trade(label, [&](int rank) { return Parcel{rank, own, part_of(to, rank)}; });
  }
}

void Group::announce(const Exchange& exchange, std::span<const int64_t> shape) {
  const Turn turn(*this);
  trade(label_of(exchange, shape), [](int rank) { return Parcel{rank}; });
}

void Group::require_same(std::string_view what, std::string_view identity, std::string_view advice) {
  const uint64_t own = fingerprint_of(identity);
  std::vector<uint64_t> all(size());
  run({.dtype = DType::u64, .from = &own, .to = all.data(), .count = 1}, {});
  if (const auto other = std::ranges::find_if(all, [&](uint64_t one) { return one != all[0]; }); other != all.end())
    fail("ranks 0 and {} differ in {}. {}", other - all.begin(), what, advice);
}

std::vector<Tensor> Group::share(std::vector<Tensor> tensors, int root) {
  const auto spread = [&](const TensorView& tensor) {
    run({Exchange::Kind::broadcast, {}, root, tensor.dtype, tensor.data, tensor.data, tensor.size()}, tensor.shape);
  };
  std::vector<int64_t> types;
  for (const Tensor& tensor : tensors) {
    types.insert(types.end(), {static_cast<int64_t>(tensor.dtype()), std::ssize(tensor.shape())});
    types.insert(types.end(), tensor.shape().begin(), tensor.shape().end());
  }
  int64_t length = std::ssize(types);
  spread({&length, DType::i64, {}});
  types.resize(length);
  spread({types.data(), DType::i64, {&length, 1}});
  if (rank_ != root) {
    tensors.clear();
    for (auto next = types.begin(); next != types.end(); next += 2 + next[1])
      tensors.emplace_back(static_cast<DType>(next[0]), std::vector(next + 2, next + 2 + next[1]));
  }
  for (const Tensor& tensor : tensors) spread(TensorView(tensor));
  return tensors;
}

std::string Group::share(const std::string& text, int root) {
  const Tensor bytes =
      share({make_tensor(DType::u8, {std::ssize(text)}, std::vector(text.begin(), text.end()))}, root)[0];
  return {bytes.values<char>().begin(), bytes.values<char>().end()};
}

}  // namespace planish::comm
