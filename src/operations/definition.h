#pragma once

#include "operations/operand.h"
#include "ops/host_step.h"
#include "planish/ops.h"

namespace planish::ops {

class Call;

/// What an operation is: a formula on the Graph, for inputs of known types and shapes.
struct Definition {
  /// An empty name stands for an input that this mode lacks, and is dropped.
  std::vector<std::string> inputs;
  size_t outputs = 1;
  std::function<Operands(Call&)> build;
  std::string name;
  /// The caller's, for a graph's lanes.
  std::vector<void*> streams;
  /// The operators in it, and how deep its graphs nest.
  size_t operators = 1;
  int depth = 0;
};

inline std::string input_if(bool is_present, const char* name) { return is_present ? name : ""; }

/// The Graph that one set of inputs leads to, as it is being built.
struct Trace {
  struct View {
    std::shared_ptr<const ReshapeFunction> function;
    Index source;
    Index shape;
  };

  Graph graph;
  /// It holds only while each function gives the same.
  std::vector<View> views;
  std::vector<std::shared_ptr<Operand::Storage>> storages;
  /// The caller's tensors that are written, each with its label.
  std::map<int, std::string> updated;
};

/// One use of a Definition in a Trace.
class Call {
 public:
  /// `where` starts each message.
  static Operands apply(const Definition& definition, Trace& trace, Operands inputs, std::string where);

  Trace& trace() const { return trace_; }
  const std::string& where() const { return where_; }
  const Operands& inputs() const { return inputs_; }
  bool has(std::string_view name) const { return std::ranges::count(definition_.inputs, name) > 0; }
  const Operand& operator[](std::string_view name) const;
  /// For constants, where there is no input.
  Term graph() const { return {&trace_.graph}; }

  Terms on_host(const Terms& operands, Types results, std::function<void(Views in, Views out)> body) const;
  /// `target` and all its views now hold `numbers`. If it is one of the caller's tensors, so does its memory.
  void overwrite(const Operand& target, const Operand& numbers) const;
  /// `target` is one of the caller's tensors, seen as rows like those of the matrix `rows`. See WriteRows.
  void write_rows(const Operand& target, Term rows, Term places) const;

 private:
  Call(const Definition& definition, Trace& trace, Operands inputs, std::string where)
      : definition_(definition), trace_(trace), inputs_(std::move(inputs)), where_(std::move(where)) {}
  void keep_for_earlier_readers(const Operand::Storage& storage) const;

  const Definition& definition_;
  Trace& trace_;
  Operands inputs_;
  std::string where_;
};

inline TensorType type_with(DType dtype, const Index& shape) { return {dtype, {shape.begin(), shape.end()}}; }

/// For a Param. Its operation's name is put in front.
template <class... Args>
void require_option(bool condition, fmt::format_string<Args...> message, Args&&... args) {
  if (!condition) fail<UsageError>(message, std::forward<Args>(args)...);
}

/// Throws if more than one of the options is set.
void require_at_most_one(std::initializer_list<std::pair<bool, const char*>> options);
/// An `out_data_type` that must be f16 or bf16.
DType half_type(AclDataType type);
DType element_type(AclDataType type);

/// Checks the Param.
Definition define_any(const Param& param);

Definition define(const ActivationParam& param);
Definition define(const AllGatherParam& param);
Definition define(const AllReduceParam& param);
Definition define(const AllToAllParam& param);
Definition define(const AsStridedParam& param);
Definition define(const BroadcastParam& param);
Definition define(const ConcatParam& param);
Definition define(const CumsumParam& param);
Definition define(const DynamicNTKParam& param);
Definition define(const ElewiseParam& param);
Definition define(const FaUpdateParam& param);
Definition define(const FillParam& param);
Definition define(const GatherParam& param);
Definition define(const GatingParam& param);
Definition define(const LayerNormParam& param);
Definition define(const LinearParam& param);
Definition define(const LinearParallelParam& param);
Definition define(const LinearSparseParam& param);
Definition define(const MultinomialParam& param);
Definition define(const PagedAttentionParam& param);
Definition define(const RazorFusionAttentionParam& param);
Definition define(const ReduceScatterParam& param);
Definition define(const ReduceScatterVParam& param);
Definition define(const RelayAttentionParam& param);
Definition define(const ReshapeAndCacheParam& param);
Definition define(const RmsNormParam& param);
Definition define(const RopeParam& param);
Definition define(const SelfAttentionParam& param);
Definition define(const SliceParam& param);
Definition define(const SoftmaxParam& param);
Definition define(const SplitParam& param);
Definition define(const TopkToppSamplingParam& param);
Definition define(const TransposeParam& param);

}  // namespace planish::ops
