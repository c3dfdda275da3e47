#pragma once

#include <memory>
#include <string>

#include "base/memory.h"
#include "base/thread_pool.h"
#include "ir/graph.h"

namespace planish {

struct KernelCall {
  /// A constant in f16 or bf16 is seen as its codes. One with integer codes has a shape but no data: the kernel
  /// takes it from the node when it is made.
  Views inputs;
  Views outputs;
  Arena& scratch;
  ThreadPool& threads;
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
  /// For the profile, after `run`. By default, the bytes of the operands and results that have data.
  virtual Work work(const KernelCall& call) const;
};

/// A back end belongs to one model, and keeps the packed weights that the model's Programs share.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual std::string name() const = 0;
  /// Replaces parts of the graph by the back end's own fused operators.
  virtual void fuse(Graph& graph) const = 0;
  virtual bool supports(const Node& node) const = 0;
  /// Only for a node that it supports.
  virtual std::unique_ptr<Kernel> make_kernel(const Node& node) = 0;
  /// Times the machine on these threads. Called only when a profile is asked for.
  virtual Peaks measure_peaks(ThreadPool& /*threads*/) const { return {}; }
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
