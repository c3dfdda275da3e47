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

/// The code for one node. It keeps no state between calls, so a Program can be shared.
class Kernel {
 public:
  virtual ~Kernel() = default;
  /// For the profile: what it computes and on which types.
  virtual std::string name() const = 0;
  virtual void run(const KernelCall& call) const = 0;
  /// False if the node's types already prove that the operands fit each other.
  virtual bool needs_shapes_checked() const { return false; }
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
