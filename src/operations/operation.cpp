#include <fmt/ranges.h>

#include <deque>
#include <unordered_map>

#include "base/progress.h"
#include "operations/operation_state.h"
#include "operations/plan.h"

namespace planish::ops {
namespace {

constexpr size_t kMostPlans = 64;
constexpr size_t kRememberedCalls = 1000;

std::unordered_map<std::string, std::deque<double>>& microseconds_by_name() {
  thread_local std::unordered_map<std::string, std::deque<double>> times;
  return times;
}

// The functions of views may be Python's, and a collective may wait for another thread. So no lock is held meanwhile.
std::shared_ptr<Plan> plan_for(Operation::State& state, const std::vector<Array>& inputs) {
  std::vector<std::shared_ptr<Plan>> suitable;
  std::shared_ptr<Workspace> workspace;
  std::unique_lock lock(state.mutex);
  for (const std::shared_ptr<Plan>& plan : state.plans) {
    if (plan->suits(inputs)) suitable.push_back(plan);
    if (!workspace) workspace = plan->workspace();
  }
  lock.unlock();
  const auto found = std::ranges::find_if(suitable, &Plan::has_same_views);
  std::shared_ptr<Plan> plan =
      found != suitable.end() ? *found : std::make_shared<Plan>(state.definition, inputs, workspace);
  lock.lock();
  if (!state.plans.empty() && state.plans.front() == plan) return plan;
  state.plans.remove(plan);
  state.plans.push_front(plan);
  if (state.plans.size() > kMostPlans) state.plans.pop_back();
  return plan;
}

}  // namespace

Operation::Operation(const Param& param) : state_(std::make_shared<State>(define_any(param))) {}

const std::string& Operation::name() const { return state_->definition.name; }
size_t Operation::input_num() const { return state_->definition.inputs.size(); }
const std::string& Operation::input_name(size_t index) const { return state_->definition.inputs.at(index); }
size_t Operation::output_num() const { return state_->definition.outputs; }

std::vector<Array> Operation::forward(const std::vector<Array>& inputs, const GpuOptions& options) const {
  const Stopwatch watch;
  if (inputs.size() != input_num())
    fail<UsageError>("{} takes {} inputs, [{}], but was given {}.", name(), input_num(),
                     fmt::join(state_->definition.inputs, ", "), inputs.size());
  const std::shared_ptr<Plan> plan = plan_for(*state_, inputs);
  std::vector<Array> outputs;
  try {
    outputs = plan->run(inputs, options);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& error) {
    fail("{}: {}", name(), error.what());
  }
  std::deque<double>& times = microseconds_by_name()[name()];
  times.push_back(watch.seconds() * 1e6);
  if (times.size() > kRememberedCalls) times.pop_front();
  return outputs;
}

std::vector<Tensor> Operation::forward(const std::vector<Tensor>& inputs) const {
  std::vector<Array> arrays;
  arrays.reserve(inputs.size());
  for (const Tensor& tensor : inputs) arrays.push_back({tensor});
  std::vector<Tensor> outputs;
  for (Array& output : forward(arrays, {})) outputs.push_back(std::move(output.tensor));
  return outputs;
}

std::vector<double> run_time_stats(const std::string& name) {
  const auto found = microseconds_by_name().find(name);
  return found == microseconds_by_name().end() ? std::vector<double>()
                                               : std::vector(found->second.begin(), found->second.end());
}

}  // namespace planish::ops
