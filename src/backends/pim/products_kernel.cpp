#include "backends/pim/codegen/cost_model.h"
#include "backends/pim/kernels.h"
#include "compiler/fused_linear.h"

namespace planish::pim {
namespace {

// Further rows take further launches, which keeps the room for their partial sums small.
constexpr int64_t kRowsInLaunch = 8;

struct Member {
  std::string name;
  Matrix* matrix;
  bool has_relu;
  size_t first_operand;
  size_t first_result;
  size_t layers;
  std::unique_ptr<Kernel> on_host;
};

/// For each member; 0 for one that stays out.
using RowCounts = std::vector<int64_t>;

std::unique_ptr<Kernel> host_kernel_for(Backend& host, std::span<Value* const> given, bool has_relu) {
  Graph graph;
  Values operands(FusedLinear::kFirstWeight);
  operands[0] = graph.add_input("x", {DType::f32, {Dim::unknown(), given[1]->shape()[1]}});
  for (const Value* value : given.subspan(1))
    operands.push_back(value ? graph.add_constant(value->name, value->constant) : nullptr);
  const FusedLinear op{.backend = host.name(), .activation = has_relu ? "relu" : ""};
  return host.make_kernel(*graph.add_node(op, operands)[0]->producer);
}

class ProductsKernel final : public PlacingKernel {
 public:
  ProductsKernel(Machine& machine, const Node& node) : machine_(machine) {
    const Products& op = *node.op.as<Products>();
    for (size_t operand = 0, result = 0; const int64_t count : op.layers) {
      const auto given = std::span(node.inputs).subspan(operand, 1 + 2 * count);
      std::vector<Matrix::Layer> layers;
      for (size_t index = 1; index < given.size(); index += 2)
        layers.push_back({given[index]->constant, given[index + 1] ? given[index + 1]->constant : nullptr});
      Matrix& matrix =
          machine.matrices.try_emplace(layers, machine.simulator, layers, machine.offload != Offload::unsplit)
              .first->second;
      const bool has_relu = op.has_relu[members_.size()];
      const std::string name = given[1]->name.empty() ? node.outputs[result]->name : given[1]->name;
      members_.push_back({fmt::format("{}{} [{} x {}]", name, count > 1 ? fmt::format(" and {} more", count - 1) : "",
                                      matrix.outputs(), matrix.inputs()),
                          &matrix, has_relu, operand, result, layers.size(),
                          host_kernel_for(machine.host, given, has_relu)});
      operand += given.size();
      result += count;
    }
  }

  std::string name() const override { return std::string(Products::kName); }

  std::string listing() const override {
    std::string text;
    for (size_t index = 0; const Member& member : members_) {
      const Tiling& tiling = member.matrix->tiling();
      text += fmt::format("{}: {}\nestimated for one row alone: {:.0f} cycles, and {:.0f} on the host\n{}", member.name,
                          tiling.text(), estimate(only(index++, 1)),
                          machine_.timeline.estimate_on_host(member.matrix->host_work(1)),
                          tiling.microkernel(1, member.has_relu).value().listing);
    }
    return text;
  }

  void run(const KernelCall& call) const override {
    RowCounts rows(members_.size());
    std::vector<const char*> reasons(members_.size());
    place(call, rows, reasons);
    if (std::ranges::max(rows) > 0) run_on_device(call, rows);
    for (size_t index = 0; index < members_.size(); ++index)
      if (reasons[index]) run_on_host(call, members_[index], reasons[index]);
  }

 private:
  struct Launch {
    PreparedScript prepared;
    std::vector<Tiling::Job> jobs;
  };

  RowCounts only(size_t member, int64_t rows) const {
    RowCounts counts(members_.size());
    counts[member] = rows;
    return counts;
  }

  /// Calls `body(rows of this launch, first row)`.
  static void for_each_launch(const RowCounts& rows, const std::function<void(const RowCounts&, int64_t)>& body) {
    RowCounts now(rows.size());
    for (int64_t first = 0; first < std::ranges::max(rows); first += kRowsInLaunch) {
      std::ranges::transform(rows, now.begin(),
                             [&](int64_t all) { return std::clamp<int64_t>(all - first, 0, kRowsInLaunch); });
      body(now, first);
    }
  }

  Script script_for(const RowCounts& rows, std::vector<Tiling::Job>& jobs) const {
    ScriptWriter writer(machine_.simulator.device());
    for (size_t index = 0; const Member& member : members_) {
      const auto count = static_cast<int>(rows[index++]);
      jobs.push_back(count ? member.matrix->tiling().add_to(writer, member.matrix->tape(), count, member.has_relu)
                           : Tiling::Job());
    }
    return writer.finish();
  }

  double estimate(const RowCounts& rows) const {
    double cycles = 0;
    for_each_launch(rows, [&](const RowCounts& now, int64_t) {
      double& known = estimates_[now];
      std::vector<Tiling::Job> jobs;
      if (known == 0) known = estimate_launch(machine_.simulator.device(), script_for(now, jobs));
      cycles += known;
    });
    return cycles;
  }

  /// What the member adds to launches that take place anyway.
  double estimate_share(size_t member, int64_t rows) const {
    const double switches = estimate_mode_switches(machine_.simulator.device());
    return std::max(estimate(only(member, rows)) - switches * static_cast<double>(ceil_div(rows, kRowsInLaunch)), 1.0);
  }

  const Launch& launch_for(const RowCounts& rows) const {
    if (const auto found = launches_.find(rows); found != launches_.end()) return found->second;
    for (size_t index = 0; index < rows.size(); ++index)
      if (rows[index]) members_[index].matrix->load(machine_.timeline);
    Launch launch;
    launch.prepared = machine_.simulator.prepare(script_for(rows, launch.jobs));
    return launches_.emplace(rows, std::move(launch)).first->second;
  }

  const char* why_slower(const Member& member, int64_t rows) const {
    const HostWork work = member.matrix->host_work(0);
    if (work.bytes_read < 2 * member.matrix->outputs() * member.matrix->inputs()) return reasons::kPackedWeights;
    return rows > 1 ? reasons::kSharedWeights : reasons::kSmallWeights;
  }

  // The cost model chooses. The simulator, which must time the launch anyway, may still overrule a narrow choice.
  bool gains(const RowCounts& rows) const {
    Timeline& timeline = machine_.timeline;
    double estimated = estimate(rows);
    int64_t simulated = 0;
    for (size_t index = 0; index < rows.size(); ++index) {
      if (rows[index] == 0) continue;
      estimated -= timeline.estimate_on_host(members_[index].matrix->host_work(rows[index]));
      simulated -= timeline.time_on_host(members_[index].matrix->host_work(rows[index])).cycles;
    }
    if (estimated >= 0) return false;
    for_each_launch(rows,
                    [&](const RowCounts& now, int64_t) { simulated += launch_for(now).prepared.cost.total().cycles; });
    return simulated < 0;
  }

  /// Each member with any rows gets either those, for the device, or a reason for the host.
  void place(const KernelCall& call, RowCounts& rows, std::vector<const char*>& reasons) const {
    const bool chooses = machine_.offload == Offload::gainful;
    for (size_t index = 0; index < members_.size(); ++index) {
      const Member& member = members_[index];
      const TensorView& x = call.inputs[member.first_operand];
      if (chooses && x.rows() > 0)
        reasons[index] =
            estimate_share(index, x.rows()) < machine_.timeline.estimate_on_host(member.matrix->host_work(x.rows()))
                ? member.matrix->hazard(x)
                : why_slower(member, x.rows());
      if (!reasons[index]) rows[index] = x.rows();
    }
    if (!chooses || gains(rows)) return;
    for (size_t index = 0; index < members_.size(); ++index)
      if (rows[index]) reasons[index] = why_slower(members_[index], std::exchange(rows[index], 0));
  }

  void run_on_host(const KernelCall& call, const Member& member, const char* reason) const {
    const Views given = call.inputs.subspan(member.first_operand, 1 + 2 * member.layers);
    std::vector<TensorView> operands(FusedLinear::kFirstWeight);
    operands[0] = given[0];
    operands.insert(operands.end(), given.begin() + 1, given.end());
    member.on_host->run(
        {operands, call.outputs.subspan(member.first_result, member.layers), call.scratch, call.threads});
    machine_.timeline.await(given);
    machine_.timeline.run_on_host({member.name, Linear::kName, reason, member.matrix->host_work(given[0].rows())});
  }

  void finish_rows(const KernelCall& call, const Member& member, int64_t first_row, std::span<const float> sums) const {
    machine_.check_finite(sums, member.name);
    const bool needs_relu = member.has_relu && !member.matrix->tiling().finishes();
    for (int64_t row = first_row; !sums.empty(); ++row) {
      for (const TensorView& result : call.outputs.subspan(member.first_result, member.layers)) {
        std::ranges::transform(sums.first(result.columns()), result.as<float>() + row * result.columns(),
                               [&](float sum) { return needs_relu && sum < 0 ? 0 : sum; });
        sums = sums.subspan(result.columns());
      }
    }
  }

  void run_launch(const KernelCall& call, const Launch& launch, int64_t first_row) const {
    std::vector<std::vector<float>> sums;
    sums.reserve(members_.size());
    for (const Member& member : members_) sums.emplace_back(launch.jobs[sums.size()].rows * member.matrix->outputs());
    const auto feed = [&](int channel, Half* bursts) {
      for (size_t index = 0; const Member& member : members_) {
        const TensorView& x = call.inputs[member.first_operand];
        if (const Tiling::Job& job = launch.jobs[index++]; job.rows > 0)
          member.matrix->feed(job, x.as<float>() + first_row * x.columns(), channel, bursts);
      }
    };
    machine_.simulator.run(launch.prepared, call.threads, feed, [&](int channel, const Half* bursts) {
      for (size_t index = 0; index < members_.size(); ++index)
        members_[index].matrix->collect(launch.jobs[index], channel, bursts, sums[index].data());
    });
    for (size_t index = 0; index < members_.size(); ++index) finish_rows(call, members_[index], first_row, sums[index]);
  }

  void run_on_device(const KernelCall& call, const RowCounts& rows) const {
    std::vector<const LaunchCost*> costs;
    for_each_launch(rows, [&](const RowCounts& now, int64_t first_row) {
      const Launch& launch = launch_for(now);
      run_launch(call, launch, first_row);
      costs.push_back(&launch.prepared.cost);
    });
    std::vector<Placed> layers;
    std::vector<TensorView> results;
    for (size_t index = 0; index < members_.size(); ++index) {
      if (rows[index] == 0) continue;
      const Member& member = members_[index];
      layers.push_back({member.name, Linear::kName,
                        machine_.offload == Offload::gainful ? reasons::kFaster : reasons::kAsked,
                        member.matrix->host_work(rows[index]), estimate_share(index, rows[index])});
      std::ranges::copy(call.outputs.subspan(member.first_result, member.layers), std::back_inserter(results));
    }
    machine_.timeline.run_on_device(layers, costs, estimate(rows), results);
  }

  Machine& machine_;
  std::vector<Member> members_;
  mutable std::map<RowCounts, double> estimates_;
  mutable std::map<RowCounts, Launch> launches_;
};

}  // namespace

std::unique_ptr<Kernel> make_products_kernel(Machine& machine, const Node& node) {
  return std::make_unique<ProductsKernel>(machine, node);
}

}  // namespace planish::pim
