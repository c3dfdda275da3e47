#pragma once

#include <functional>
#include <variant>

#include "planish/ops/attention.h"
#include "planish/ops/choices.h"
#include "planish/ops/collectives.h"
#include "planish/ops/layers.h"
#include "planish/ops/shapes.h"
#include "planish/tensor.h"

/// Fused operators for transformers, and graphs of them. docs/operators.md is the guide.
namespace planish::ops {

using Param =
    std::variant<LayerNormParam, RmsNormParam, ElewiseParam, ActivationParam, SoftmaxParam, LinearParam,
                 LinearSparseParam, SplitParam, ConcatParam, SliceParam, GatherParam, TransposeParam, AsStridedParam,
                 CumsumParam, FillParam, RopeParam, DynamicNTKParam, SelfAttentionParam, PagedAttentionParam,
                 ReshapeAndCacheParam, RelayAttentionParam, RazorFusionAttentionParam, FaUpdateParam, GatingParam,
                 MultinomialParam, TopkToppSamplingParam, AllGatherParam, AllReduceParam, BroadcastParam,
                 ReduceScatterParam, ReduceScatterVParam, AllToAllParam, LinearParallelParam>;

/// A Tensor, with where its memory lies.
struct Array {
  static constexpr int kHost = -1;

  Tensor tensor;
  /// The number of a CUDA device.
  int gpu = kHost;
  /// It may not be updated in place.
  bool is_read_only = false;
};

/// For a call with an input on a GPU. The outputs are then there too.
struct GpuOptions {
  /// The cudaStream_t that makes the inputs; null for the default one.
  void* stream = nullptr;
  /// Gives memory for an output. Without it, that comes from cudaMalloc.
  std::function<Tensor(DType dtype, const std::vector<int64_t>& shape)> allocate;
};

/// An operator or a graph. It is compiled for the types and shapes that it meets. Copies share that work, and any
/// thread may call them.
class PLANISH_API Operation {
 public:
  struct State;

  /// Throws if the Param makes no sense.
  explicit Operation(const Param& param);
  template <class OneParam>
    requires requires(OneParam one) { one.fields(); }
  Operation(const OneParam& param) : Operation(Param(param)) {}
  explicit Operation(std::shared_ptr<State> state) : state_(std::move(state)) {}

  const std::string& name() const;
  size_t input_num() const;
  size_t output_num() const;
  const std::string& input_name(size_t index) const;
  /// Returns when the work is done. An output that is an updated input shares its memory.
  std::vector<Array> forward(const std::vector<Array>& inputs, const GpuOptions& options) const;
  /// On the host.
  std::vector<Tensor> forward(const std::vector<Tensor>& inputs) const;

 private:
  friend struct Composite;
  std::shared_ptr<State> state_;
};

/// Gives the shape of a view from that of its source. It is called in each forward().
using ReshapeFunction = std::function<std::vector<int64_t>(const std::vector<int64_t>&)>;

/// A step of a Builder. Copies stand for the same step.
class PLANISH_API Node {
 public:
  struct State;
  explicit Node(std::shared_ptr<State> state) : state_(std::move(state)) {}

  /// Throws std::out_of_range past the last.
  const std::string& get_output(size_t index) const;
  const std::vector<std::string>& in_tensor_ids() const;
  const std::vector<std::string>& out_tensor_ids() const;
  const Operation& operation() const;
  void set_op(Operation operation);
  int get_stream_id() const;
  /// From 0 to 63. What it needs from other streams is waited for.
  void set_stream_id(int id);

 private:
  std::shared_ptr<State> state_;
};

struct Composite;

/// Builds a graph whose nodes name their own outputs.
class PLANISH_API Builder {
 public:
  explicit Builder(const std::string& name = "");
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();

  std::string add_input(const std::string& name);
  Node add_node(std::vector<std::string> inputs, Operation operation);
  Builder& reshape(const std::string& source, ReshapeFunction function, const std::string& view);
  void mark_output(const std::string& name);
  /// Stream id i becomes the cudaStream_t at i. On the CPU, nodes run in order.
  void set_execute_streams(std::vector<void*> streams);
  Operation build() const;

 private:
  std::unique_ptr<Composite> graph_;
};

/// Builds a graph in which the caller names all tensors. An output that has a name already is written in place.
class PLANISH_API GraphBuilder {
 public:
  explicit GraphBuilder(const std::string& name = "");
  GraphBuilder(GraphBuilder&&) noexcept;
  GraphBuilder& operator=(GraphBuilder&&) noexcept;
  ~GraphBuilder();

  GraphBuilder& set_input_output(std::vector<std::string> inputs, std::vector<std::string> outputs);
  GraphBuilder& add_operation(Operation operation, std::vector<std::string> inputs, std::vector<std::string> outputs);
  GraphBuilder& reshape(const std::string& source, ReshapeFunction function, const std::string& view);
  Operation build() const;

 private:
  std::unique_ptr<Composite> graph_;
};

/// The microseconds that this thread's last 1,000 calls of operations with that name took, oldest first.
PLANISH_API std::vector<double> run_time_stats(const std::string& name);

/// What a thread's workspace starts with, if it has none yet. It grows as needed.
PLANISH_API void set_buffer_size(uint64_t bytes);

/// The CPU's threads that all operations share; 0 for one on each core.
PLANISH_API void set_num_threads(int threads);

/// For LinearSparse: the `w` and `idx` of an int8 matrix [n, k] with at most two non-zeros in each four columns.
PLANISH_API std::pair<Tensor, Tensor> compress_sparse(const Tensor& weight);

}  // namespace planish::ops
