#include "compiler/backend.h"

namespace planish {

Work Kernel::work(const KernelCall& call) const {
  Work work;
  for (const Views views : {call.inputs, call.outputs})
    for (const TensorView& view : views)
      if (view.data) work.bytes += static_cast<double>(view.bytes());
  return work;
}

}  // namespace planish
