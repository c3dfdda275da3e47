#include "operations/operators/bytes.h"

namespace planish::ops {

Term to_int8_by_inputs(const Call& call, Term x) {
  const Term scale = call["scale"].of_floats().row(1).floats();
  return to_int8(x / scale + call["offset"].typed({DType::i8}).row(1).floats());
}

Operands to_int8_by_rows(Term x, bool is_symmetric) {
  const auto usable = [](Term scale) { return scale.call("Equal", scale.scalar(0)).choose(scale.scalar(1), scale); };
  const Shape by_row(x.shape().begin(), x.shape().end() - 1);
  if (is_symmetric) {
    const Term scale = usable(x.call("Abs").reduce("Max", {-1}) / 127);
    return {to_int8(x / scale), scale.reshape(by_row)};
  }
  const Term highest = x.reduce("Max", {-1});
  const Term lowest = x.reduce("Min", {-1});
  const Term scale = usable((highest - lowest) / 255);
  const Term offset = -(highest + lowest) / (scale * 2);
  return {to_int8(x / scale + offset), scale.reshape(by_row), offset.reshape(by_row)};
}

Term scales_in(const Operand& scales) {
  if (scales.typed({DType::f32, DType::i64, DType::u64}).dtype() == DType::f32) return scales.floats();
  const Term packed = scales.dtype() == DType::u64 ? scales.held().apply(BitCast{DType::i64}) : scales.held();
  return packed.cast(DType::i32).apply(BitCast{DType::f32});
}

}  // namespace planish::ops
