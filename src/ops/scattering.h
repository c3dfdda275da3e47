#pragma once

#include "ir/op.h"

// Operators with ONNX's meaning that read or write elements at i64 indices. A negative index counts from the end.

namespace planish {

/// (data, indices along `axis`)
struct GatherElements {
  static constexpr std::string_view kName = "GatherElements";
  static constexpr OpTraits kTraits{.required = 2};
  int64_t axis = 0;

  void fields(auto visit) { visit("axis", axis); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (data, indices whose last axis holds coordinates)
struct GatherND {
  static constexpr std::string_view kName = "GatherND";
  static constexpr OpTraits kTraits{.required = 2};
  int64_t batch_axes = 0;

  void fields(auto visit) { visit("batch_axes", batch_axes); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
  void gradient(Backward& pass) const;
};

/// (data, indices as for GatherElements, updates)
struct ScatterElements {
  static constexpr std::string_view kName = "ScatterElements";
  static constexpr OpTraits kTraits{.required = 3};
  int64_t axis = 0;
  /// The ScalarFunction that joins an element with its update; empty to replace it.
  std::string function;

  void fields(auto visit) {
    visit("axis", axis);
    visit("function", function);
  }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// (data, indices as for GatherND, updates)
struct ScatterND {
  static constexpr std::string_view kName = "ScatterND";
  static constexpr OpTraits kTraits{.required = 3};
  std::string function;

  void fields(auto visit) { visit("function", function); }
  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

/// (target [rows, width], source [count, width], optional i64 places [count]) writes each row of the source to its
/// place in the target's own memory, or with no places all of them. Negative places are skipped, and the others are
/// trusted. Files never hold it.
struct WriteRows {
  static constexpr std::string_view kName = "WriteRows";
  static constexpr OpTraits kTraits{.required = 2, .optional = 1, .state = 0, .gives_state = true};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
