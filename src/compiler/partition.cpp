#include "compiler/partition.h"

#include <cstring>
#include <unordered_map>

#include "ops/host_step.h"
#include "ops/shaping.h"

namespace planish {
namespace {

class TransferKernel final : public Kernel {
 public:
  explicit TransferKernel(int64_t way) : way_(way) {}

  std::string name() const override { return std::array{"Pin", "Upload", "Download"}[way_]; }
  void run(const KernelCall& call) const override {
    const TensorView& to = call.outputs[0];
    if (way_ == Transfer::kPin)
      std::memcpy(to.data, call.inputs[0].data, to.bytes());
    else
      call.queue->copy(Stream::transfer, to.data, call.inputs[0].data, to.bytes());
  }

 private:
  int64_t way_;
};

bool is_short_list(const Value* value) { return !value || value->type.integer_count(); }

class Partitioner {
 public:
  Partitioner(Graph& graph, const DeviceBackend& backend) : graph_(graph), backend_(backend) {
    for (Node& node : graph.nodes()) nodes_.push_back(&node);
  }

  Placement run(const Residence& residence) {
    for (const size_t input : residence.device_inputs) placement_.device_values.insert(graph_.inputs()[input]);
    choose_sides();
    place_inputs(residence);
    for (Node* node : nodes_) bring_operands(*node);
    if (!residence.keeps_outputs) bring_outputs(!residence.device_inputs.empty());
    return std::move(placement_);
  }

 private:
  bool is_on_device(const Value* value) const { return placement_.device_values.contains(value); }

  // Sizes are worked out on the host, where shape rules need them.
  void choose_sides() {
    const std::unordered_set<const Node*> offered = backend_.nodes_to_run(graph_);
    for (const Node* node : nodes_) {
      const bool reads_device = std::ranges::any_of(node->inputs, [&](const Value* in) { return is_on_device(in); });
      const bool gives_sizes = std::ranges::all_of(node->outputs, is_short_list) && node->op.traits().state < 0 &&
                               std::ranges::all_of(node->inputs, is_short_list);
      bool gives_device = false;
      if (is_view(*node)) {
        gives_device = is_on_device(node->inputs[0]);
      } else if (offered.contains(node) && (reads_device || !gives_sizes)) {
        gives_device = placement_.device_nodes.insert(node).second;
      } else if (!gives_sizes && !node->op.as<Sizes>() && !node->op.as<Range>() && !node->op.as<HostStep>()) {
        placement_.left_to_host.insert(node);
      }
      if (gives_device) placement_.device_values.insert(node->outputs.begin(), node->outputs.end());
    }
  }

  bool wants_device(const Node& node, size_t operand) const {
    return placement_.device_nodes.contains(&node) && !backend_.reads_on_host(node, operand);
  }

  bool is_wanted_on_device(const Value* value, bool as_state) const {
    for (const Node* user : value->users)
      for (int operand = 0; operand < std::ssize(user->inputs); ++operand)
        if (user->inputs[operand] == value && wants_device(*user, operand) &&
            (!as_state || operand == user->op.traits().state))
          return true;
    return false;
  }

  bool reaches_device(const Value* value) const {
    return is_wanted_on_device(value, false) || std::ranges::any_of(value->users, [&](const Node* user) {
             return is_view(*user) && user->inputs[0] == value && reaches_device(user->outputs[0]);
           });
  }

  void keep_on_device(const Value* value) {
    placement_.device_values.insert(value);
    for (const Node* user : value->users)
      if (is_view(*user) && user->inputs[0] == value) keep_on_device(user->outputs[0]);
  }

  // Inputs go up first and together, so that nothing interrupts the kernels after them.
  void place_inputs(const Residence& residence) {
    Values travelling;
    for (size_t index = 0; Value * input : graph_.inputs()) {
      const bool is_kept = index++ >= residence.first_kept_input;
      if (is_on_device(input)) continue;
      if (is_kept ? reaches_device(input) : is_wanted_on_device(input, true))
        keep_on_device(input);
      else if (reaches_device(input))
        travelling.push_back(input);
    }
    if (travelling.empty()) return;
    const Graph::InsertionPoint first(graph_, *nodes_[0]);
    Values pinned;
    for (Value* input : travelling) pinned.push_back(graph_.add(Transfer{Transfer::kPin}, {input}));
    for (size_t index = 0; index < pinned.size(); ++index) twins_[travelling[index]] = twin_of(pinned[index]);
  }

  /// The same value on the other side. A view is taken again of its source's twin.
  Value* twin_of(Value* value) {
    if (const auto found = twins_.find(value); found != twins_.end()) return found->second;
    const Node* maker = value->producer;
    Value* twin = nullptr;
    if (value->constant)
      twin = graph_.add_constant(value->name, value->constant);
    else if (maker && maker->op.as<Reshape>() && is_view(*maker))
      twin = graph_.add(maker->op, {twin_of(maker->inputs[0])});
    else
      twin = graph_.add(Transfer{is_on_device(value) ? Transfer::kDownload : Transfer::kUpload}, {value});
    if (!value->constant) twin->name = value->name;
    if (!is_on_device(value)) placement_.device_values.insert(twin);
    return twins_[value] = twin;
  }

  void bring_operands(Node& node) {
    const Graph::InsertionPoint here(graph_, node);
    for (size_t operand = is_view(node) || node.op.as<Sizes>(); operand < node.inputs.size(); ++operand)
      if (Value* value = node.inputs[operand]; value && is_on_device(value) != wants_device(node, operand))
        graph_.set_operand(node, operand, twin_of(value));
  }

  // Each travels as soon as it is made, while later kernels run.
  void bring_outputs(bool to_device) {
    for (size_t index = 0; index < graph_.outputs().size(); ++index) {
      Value* value = graph_.outputs()[index].value;
      if (is_on_device(value) == to_device) continue;
      std::optional<Graph::InsertionPoint> early;
      if (const Node* maker = value->producer; maker && !is_view(*maker) && maker != &graph_.nodes().back())
        early.emplace(graph_, *std::next(maker->position));
      graph_.set_output(index, twin_of(value));
    }
  }

  Graph& graph_;
  const DeviceBackend& backend_;
  std::vector<Node*> nodes_;  // as they were before any Transfer
  Placement placement_;
  std::unordered_map<const Value*, Value*> twins_;
};

}  // namespace

std::unique_ptr<Kernel> Transfer::make_kernel() const { return std::make_unique<TransferKernel>(way); }

bool is_view(const Node& node) {
  return node.op.traits().is_view && (!node.inputs[0]->constant || node.inputs[0]->type.encoding.is_plain());
}

Placement partition(Graph& graph, const DeviceBackend& backend, const Residence& residence) {
  return Partitioner(graph, backend).run(residence);
}

}  // namespace planish
