#pragma once

#include "backends/cpu/isa.h"

namespace planish::cpu {

/// A stretch of results. Each operand either runs along with it or stands still.
struct Stretch {
  const Isa& isa;
  const void* a;
  const void* b;
  void* y;
  int64_t count;
  bool a_advances;
  bool b_advances;
};

/// The loop of a ScalarFunction on one type.
struct ElementLoop {
  std::string_view function;
  DType dtype;
  void (*run)(const Stretch&);
};

const std::vector<ElementLoop>& element_loops();
/// Null if there is none.
const ElementLoop* find_element_loop(std::string_view function, DType dtype);

}  // namespace planish::cpu
