#pragma once

#include <memory>
#include <string>
#include <unordered_set>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "compiler/device.h"
#include "ir/graph.h"

namespace planish {

struct KernelCall {
  /// A constant in f16 or bf16 is seen as its codes. One with integer codes has a shape but no data: the kernel
  /// takes it from the node when it is made.
  Views inputs;
  Views outputs;
  Arena& scratch;  ///< On the kernel's own side.
  ThreadPool& threads;
  Queue* queue = nullptr;  ///< Of a Program with a device.
};

/// What one call must do at the least. A multiply-add is two operations.
struct Work {
  double float_operations = 0;
  double integer_operations = 0;
  double bytes = 0;
};

/// The most that the machine was measured to do. Zero means unknown.
struct Peaks {
  double float_operations_per_s = 0;
  double integer_operations_per_s = 0;
  double bytes_per_s = 0;
};

/// The code for one node. It keeps no state between calls, so a Program can be shared.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// For the profile: what it computes and on which types.
  virtual std::string name() const = 0;
  virtual void run(const KernelCall& call) const = 0;
  /// False if the node's types already prove that the operands fit each other.
  virtual bool needs_shapes_checked() const { return false; }
  /// False if it copies from the host's pageable memory.
  virtual bool can_be_recorded() const { return true; }
  /// Otherwise it is skipped when all its results are empty.
  virtual bool runs_when_empty() const { return false; }
  /// Otherwise its errors get the launch's name in front.
  virtual bool words_its_errors() const { return false; }
  /// For the profile, after `run`. By default, the bytes of the operands and results that have data.
  virtual Work work(const KernelCall& call) const;
  /// Lines for people to read, of code that it has generated.
  virtual std::string listing() const { return {}; }
};

struct Launch;

/// Follows a Program as it runs, to keep a clock of its own.
class LaunchObserver {
 public:
  virtual void has_run(const Launch& launch, const KernelCall& call) = 0;
  /// For what control flow or the caller reads, without a kernel.
  virtual void will_read(Views values) = 0;

 protected:
  ~LaunchObserver() = default;
};

/// A back end belongs to one model, and keeps the packed weights that the model's Programs share.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string name() const = 0;
  /// Takes parts of the graph before any fusion, even that of a device whose host this is.
  virtual void claim(Graph& /*graph*/) const {}
  /// Replaces parts of the graph by the back end's own fused operators.
  virtual void fuse(Graph& graph) const = 0;
  /// Only what Linear and Conv nodes need, for those that a device leaves to its host.
  virtual void fuse_weighted(Graph& /*graph*/) const {}
  virtual bool supports(const Node& node) const = 0;
  /// Only for a node that it supports.
  virtual std::unique_ptr<Kernel> make_kernel(const Node& node) = 0;
  /// Times the machine on these threads. Called only when a profile is asked for.
  virtual Peaks measure_peaks(ThreadPool& /*threads*/) const { return {}; }
  virtual LaunchObserver* observer() { return nullptr; }
};

/// A back end with memory of its own. What it does not run goes to its host.
class DeviceBackend : public Backend {
 public:
  virtual Device& device() const = 0;
  virtual Backend& host() const = 0;
  void claim(Graph& graph) const override { host().claim(graph); }
  /// Of those that it supports.
  virtual std::unordered_set<const Node*> nodes_to_run(const Graph& graph) const = 0;
  /// For an operand that a shape rule reads, or that the kernel takes as it is made.
  virtual bool reads_on_host(const Node& node, size_t operand) const = 0;
  /// A plain constant in the device's memory.
  virtual std::shared_ptr<const std::byte> resident(const Constant& constant) = 0;
  /// Tells the user.
  virtual void announce(const std::unordered_set<const Node*>& left_to_host) = 0;
};

/// Has no kernels, so everything runs as it is defined. It is the oracle for the others.
class ReferenceBackend final : public Backend {
 public:
  std::string name() const override { return "reference"; }
  void fuse(Graph&) const override {}
  bool supports(const Node&) const override { return false; }
  std::unique_ptr<Kernel> make_kernel(const Node&) override { return nullptr; }
};

}  // namespace planish
