#include "base/strings.h"
#include "comm/join.h"
#include "operations/operators/ranks.h"

namespace planish::ops {
namespace {

using Kind = comm::Exchange::Kind;

Operand exchanged_input(const Call& call) {
  return call["x"].typed({DType::f32, DType::f16, DType::bf16, DType::i8, DType::i16, DType::i32, DType::i64});
}

comm::Reduction reduction_named(const std::string& name, const char* field, bool may_multiply) {
  static constexpr std::array<std::string_view, 4> kNames{"sum", "prod", "max", "min"};
  const auto* found = std::ranges::find(kNames, name);
  require_option(found != kNames.end() && (may_multiply || name != "prod"),
                 "{} is '{}', but must be sum, {}max or min.", field, printable(name), may_multiply ? "prod, " : "");
  return static_cast<comm::Reduction>(found - kNames.begin());
}

Operands reduce_bytes(const Call& call, const Ranks& ranks, bool is_by_channel) {
  const Operand x = call["x"].typed({DType::i8});
  const Term scale = call["scale"].of_floats().row(is_by_channel ? x.length(-1) : 1).floats();
  const Term offset = call["offset"].of_floats().row(1).floats();
  const Term sums = ranks.exchange(x.held().cast(DType::i32), Kind::all_reduce).cast(DType::f32);
  return {{(sums + offset * ranks.size) * scale, DType::f16}};
}

// The counts are data, so all of x is reduced, and each rank picks its part.
Operands scatter_unevenly(const Call& call, const Ranks& ranks, comm::Reduction reduction) {
  const Operand x = exchanged_input(call).shaped({kAny, kAny});
  const Index shape{call["y"].shaped({kAny}).length(0), x.length(1)};
  const auto list = [&](const char* name, int64_t length) {
    return call[name].typed({DType::i64}).shaped({length}).held();
  };
  const Terms lists{list("send_counts", ranks.size), list("sdispls", ranks.size), list("recv_count", 1)};
  const auto body = [rank = ranks.rank, size = x.size(), counts = call["send_counts"].label,
                     starts = call["sdispls"].label, received = call["recv_count"].label](Views in, Views out) {
    const int64_t* own = in[0].as<int64_t>() + rank * in[0].columns();
    const int64_t* own_starts = own + in[0].rows();
    for (int64_t other = 0; other < in[0].rows(); ++other) {
      if (!std::equal(own, own + in[0].columns(), in[0].as<int64_t>() + other * in[0].columns()))
        fail<UsageError>("{} or 'sdispls' differs between ranks {} and {}. Give all the same.", counts, rank, other);
      within(counts, own[other], 0, size - within(starts, own_starts[other], 0, size));
    }
    const int64_t count = within(counts, own[rank], 0, out[0].size());
    within(received, *in[1].as<int64_t>(), count, count);
    int64_t* places = out[0].as<int64_t>();
    std::iota(places, places + count, own_starts[rank]);
    std::fill(places + count, places + out[0].size(), size);
  };
  // Both exchanges come before the checks, so that a rank which fails leaves no other waiting.
  const Term sums = ranks.exchange(x.stored(), Kind::all_reduce, reduction).reshape({x.size()});
  const Term all_lists = ranks.exchange(concat({lists[0], lists[1]}, 0), Kind::all_gather);
  const Term places = call.on_host({all_lists, lists[2]}, {type_with(DType::i64, shape)}, body)[0];
  return {concat({sums, sums.constant(Tensor(x.dtype(), {1}))}, 0).take(0, places)};
}

}  // namespace

void Ranks::check(int64_t given_rank, int64_t given_size, int64_t root, const std::string& backend, const void* handle,
                  const std::string& table) const {
  require_option(given_size >= 1 && given_size <= comm::Group::kMostRanks, "rank_size is {}, but must be from 1 to {}.",
                 given_size, comm::Group::kMostRanks);
  require_option(std::min(given_rank, root) >= 0 && std::max(given_rank, root) < size,
                 "rank is {} and rank_root is {}, but both must be from 0 to {}.", given_rank, root, size - 1);
  require_option(std::ranges::count(std::array{"hccl", "lccl", "lcoc", "mc2", "nccl", "mpi"}, backend) > 0,
                 "backend is '{}', but must be hccl, lccl, lcoc, mc2, nccl or mpi.", printable(backend));
  require_option(
      !handle && table.empty(),
      "{} is for Ascend's own communicators. Start the ranks with MPI's mpirun, and name groups with comm_domain.",
      handle ? "hccl_comm" : "rank_table_file");
  require_option(mode_ != COMM_UNDEFINED, "choose a comm_mode.");
}

std::shared_ptr<comm::Group> Ranks::group() const {
  return (mode_ == COMM_MULTI_THREAD ? comm::join_threads : comm::join_processes)(domain_, rank, size);
}

Definition define(const AllGatherParam& param) {
  return {{"x"}, 1, [ranks = Ranks(param)](Call& call) {
            return Operands{ranks.exchange(exchanged_input(call).stored(), Kind::all_gather)};
          }};
}

Definition define(const AllReduceParam& param) {
  const Ranks ranks(param);
  const comm::Reduction reduction = reduction_named(param.all_reduce_type, "all_reduce_type", true);
  if (param.quant_type == AllReduceParam::QUANT_TYPE_UNQUANT)
    return {{"x"}, 1, [=](Call& call) {
              return Operands{ranks.exchange(exchanged_input(call).stored(), Kind::all_reduce, reduction)};
            }};
  require_option(reduction == comm::Reduction::sum && param.out_data_type == ACL_FLOAT16,
                 "a quant_type needs the all_reduce_type sum and the out_data_type ACL_FLOAT16.");
  return {{"x", "scale", "offset"}, 1, [=](Call& call) {
            return reduce_bytes(call, ranks, param.quant_type == AllReduceParam::QUANT_TYPE_PER_CHANNEL);
          }};
}

Definition define(const BroadcastParam& param) {
  return {{"x"}, 0, [ranks = Ranks(param), root = static_cast<int>(param.rank_root)](Call& call) {
            call.overwrite(call["x"], ranks.exchange(exchanged_input(call).stored(), Kind::broadcast, {}, root));
            return Operands();
          }};
}

Definition define(const ReduceScatterParam& param) {
  return {{"x"},
          1,
          [ranks = Ranks(param), reduction = reduction_named(param.reduce_type, "reduce_type", false)](Call& call) {
            const Operand x = exchanged_input(call);
            if (x.length(0) % ranks.size) x.refuse(fmt::format("have a multiple of {} rows", ranks.size));
            return Operands{ranks.exchange(x.stored(), Kind::reduce_scatter, reduction)};
          }};
}

Definition define(const ReduceScatterVParam& param) {
  return {{"x", "send_counts", "sdispls", "recv_count", "y"},
          1,
          [ranks = Ranks(param), reduction = reduction_named(param.reduce_type, "reduce_type", false)](Call& call) {
            return scatter_unevenly(call, ranks, reduction);
          }};
}

Definition define(const AllToAllParam& param) {
  return {{"x"}, 1, [ranks = Ranks(param), by_columns = param.transpose](Call& call) -> Operands {
            const Operand x = exchanged_input(call);
            if ((by_columns ? x.shaped({kAny, kAny}).length(1) : x.size()) % ranks.size)
              x.refuse(fmt::format("have a multiple of {} {}", ranks.size, by_columns ? "columns" : "elements"));
            if (!by_columns) return {ranks.exchange(x.stored(), Kind::all_to_all)};
            const int64_t width = x.length(1) / ranks.size;
            const Term blocks = x.viewed({x.length(0), ranks.size, width}).stored().transpose({1, 0, 2});
            return {reshaped(ranks.exchange(blocks, Kind::all_to_all), {ranks.size * x.length(0), width})};
          }};
}

}  // namespace planish::ops
