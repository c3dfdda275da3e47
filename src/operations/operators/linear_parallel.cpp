#include "operations/operators/bytes.h"
#include "operations/operators/products.h"
#include "operations/operators/ranks.h"

namespace planish::ops {
namespace {

using Parallel = LinearParallelParam;

class ParallelProduct {
 public:
  ParallelProduct(const Call& call, const Parallel& param, const Ranks& ranks)
      : call_(call),
        param_(param),
        ranks_(ranks),
        is_quantized_(call.has("scale")),
        x_(matrices_of(
            is_quantized_ ? call["x"].typed({DType::f32, DType::f16, DType::bf16, DType::i8}) : call["x"].of_floats(),
            false)),
        w_(matrices_of(call["w"].typed({is_quantized_ ? DType::i8 : x_.dtype()}).shaped({kAny, kAny}),
                       !param.trans_weight)),
        outputs_(w_.length(0)) {}

  Operands build() const {
    const Parallel::TwoDimTPInfo& grid = param_.two_dim_TP_info;
    const bool is_grid = param_.type == Parallel::ALL_GATHER_LINEAR_REDUCE_SCATTER;
    const int64_t gathering = is_grid ? grid.ag_dim : param_.type == Parallel::ALL_GATHER_LINEAR ? ranks_.size : 1;
    const int64_t scattering = is_grid ? grid.rs_dim : param_.type == Parallel::LINEAR_REDUCE_SCATTER ? ranks_.size : 1;
    const int64_t axis = x_.rank() == 3 && x_.length(0) * gathering == 1;
    if (x_.length(axis) * gathering % scattering)
      x_.refuse(fmt::format("have rows that divide among {} ranks", scattering));
    product_of(x_, w_);  // any fault shows before the other ranks are awaited

    Operand x = x_;
    if (gathering > 1) {
      Index shape = x.shape();
      shape[0] *= gathering;
      x = x.holding(reshaped(x.stored().apply(Collective{among(gathering, !is_grid || grid.inner_dim_is_ag)}), shape));
    }
    const DType dtype = x.dtype() == DType::i8 ? half_type(param_.out_data_type) : x.dtype();
    Term y = x.dtype() == DType::i8 ? of_bytes(x).cast(dtype).cast(DType::f32)
             : is_quantized_        ? of_byte_weights(x)
                                    : product_of(x, w_);
    const Term residual = call_.has("residual") ? call_["residual"].of_floats().row(outputs_).floats() : Term();
    if (param_.type == Parallel::LINEAR_ALL_REDUCE) y = ranks_.exchange(y, comm::Exchange::Kind::all_reduce);
    if (scattering > 1) {
      const Collective scatter{among(scattering, !is_grid || !grid.inner_dim_is_ag),
                               comm::Exchange::Kind::reduce_scatter};
      y = axis ? y.squeeze({0}).apply(scatter).unsqueeze({0}) : y.apply(scatter);
    }
    Operands results{{residual.value ? y + residual : y, dtype}};
    if (param_.keep_intermediate) results.emplace_back(x.held(), x.dtype());
    return results;
  }

 private:
  /// This rank's group of `count`, whose members are neighbours or else lie evenly apart.
  std::shared_ptr<comm::Group> among(int64_t count, bool are_neighbours) const {
    const int step = are_neighbours ? 1 : ranks_.size / static_cast<int>(count);
    const int first = are_neighbours ? ranks_.rank - ranks_.rank % static_cast<int>(count) : ranks_.rank % step;
    std::vector<int> members(count);
    for (int index = 0; int& member : members) member = first + index++ * step;
    return count == ranks_.size ? ranks_.group() : ranks_.group()->part(members);
  }

  Operand by_output(const Operand& given) const {
    if (param_.quant_type == Parallel::QUANT_TYPE_PER_GROUP)
      return given.shaped({ceil_div(w_.length(1), param_.quant_group_size), outputs_});
    return given.row(param_.quant_type == Parallel::QUANT_TYPE_PER_TENSOR ? 1 : outputs_);
  }
  Term scales() const {
    const Operand given = by_output(call_["scale"]);
    return is_float(given.dtype()) ? given.floats() : scales_in(given);
  }
  bool has_bias() const { return call_["bias"].size() > 0; }

  Term by_token(Term y, const Operand& x) const {
    if (!call_.has("tok")) return y;
    return y * call_["tok"].typed({DType::f32}).shaped({x.length(-2)}).viewed({x.length(-2), 1}).floats();
  }

  Term of_bytes(const Operand& x) const {
    if (param_.quant_type == Parallel::QUANT_TYPE_PER_GROUP) x.refuse("hold floats, for QUANT_TYPE_PER_GROUP");
    Term sums = product_of(x, w_);
    if (has_bias()) sums = sums + by_output(call_["bias"].typed({DType::i32})).held();
    return by_token(sums.cast(DType::f32) * scales(), x);
  }

  Term of_byte_weights(const Operand& x) const {
    const Term scale = scales();
    const Term bias = has_bias() ? by_output(call_["bias"].of_floats()).floats() : Term();
    if (param_.quant_type != Parallel::QUANT_TYPE_PER_GROUP) {
      const Term sums = product_of(x, w_);
      return by_token((bias.value ? sums + x.floats().reduce("Add", {-1}) * bias : sums) * scale, x);
    }
    const Term groups = scale.integer(w_.length(1)).count_up() / scale.integer(param_.quant_group_size);
    const auto spread = [&](Term levels) { return levels.transpose({1, 0}).take(1, groups); };
    return product_of(x, (bias.value ? w_.floats() + spread(bias) : w_.floats()) * spread(scale));
  }

  const Call& call_;
  const Parallel& param_;
  const Ranks& ranks_;
  bool is_quantized_;
  Operand x_;
  Operand w_;
  int64_t outputs_;
};

}  // namespace

Definition define(const LinearParallelParam& param) {
  const Ranks ranks(param);
  const bool is_quantized = param.quant_type != Parallel::QUANT_TYPE_UNQUANT;
  const bool is_by_token = param.quant_type == Parallel::QUANT_TYPE_PER_TOKEN;
  require_option(param.type != Parallel::UNDEFINED, "choose a type.");
  require_option(!param.keep_intermediate || param.type == Parallel::ALL_GATHER_LINEAR,
                 "keep_intermediate needs the type ALL_GATHER_LINEAR.");
  require_option(!is_by_token || param.type == Parallel::LINEAR_ALL_REDUCE,
                 "quant_type QUANT_TYPE_PER_TOKEN needs the type LINEAR_ALL_REDUCE.");
  require_option(param.quant_type != Parallel::QUANT_TYPE_PER_GROUP || param.quant_group_size > 0,
                 "quant_type QUANT_TYPE_PER_GROUP needs a quant_group_size above 0.");
  if (param.out_data_type != ACL_DT_UNDEFINED) half_type(param.out_data_type);
  if (const Parallel::TwoDimTPInfo& grid = param.two_dim_TP_info;
      param.type == Parallel::ALL_GATHER_LINEAR_REDUCE_SCATTER) {
    require_option(grid.ag_dim > 0 && ranks.size % grid.ag_dim == 0 && grid.rs_dim == ranks.size / grid.ag_dim,
                   "ag_dim times rs_dim of two_dim_TP_info must be rank_size.");
    require_option(!is_quantized, "the type ALL_GATHER_LINEAR_REDUCE_SCATTER has no quant_type.");
  }
  return {{"x", "w", input_if(is_quantized, "bias"), input_if(is_quantized, "scale"),
           input_if(param.has_residual, "residual"), input_if(is_by_token, "tok")},
          param.keep_intermediate ? 2U : 1U,
          [=](Call& call) { return ParallelProduct(call, param, ranks).build(); }};
}

}  // namespace planish::ops
