#pragma once

#include "backends/pim/codegen/script_writer.h"
#include "ops/indexing.h"

namespace planish::pim {

/// Sums, products and ReLUs of single elements, in postfix order. Any other entry is the number of an operand.
using Formula = std::vector<int64_t>;
inline constexpr int64_t kSum = -1;
inline constexpr int64_t kProduct = -2;
inline constexpr int64_t kRelu = -3;
inline constexpr int kLongestFormula = 4;  ///< In functions. That fits the smallest CRF.

/// A Formula for operands of certain shapes. The result is cut into *lines*, along which some operands stay the same,
/// as a batch norm's do. Those become scalars. Lines are cut into columns, each as wide as all of a channel's units. A
/// channel takes one slot of columns in each *round*. Its tape holds a round's operands and results side by side.
class FormulaCode {
 public:
  /// Where one run of add_to() has its bursts.
  struct Job {
    int rounds = 0;
    int first_operand = 0;
    int first_scalar = 0;
    int first_result = 0;
  };

  FormulaCode(const Hardware& device, const Formula& formula, const std::vector<Index>& operands, const Index& result);

  int width() const { return routine_.width; }
  int channels() const { return channels_; }
  int64_t rounds() const { return rounds_; }
  /// In the order in which a round reads them.
  const std::vector<int>& uploaded() const { return uploaded_; }
  const std::vector<int>& scalars() const { return scalars_; }
  /// The first of the result's elements in a column, and how many. Padding has none.
  std::pair<int64_t, int> elements_at(int64_t round, int channel, int column) const;

  Microkernel microkernel(int rounds) const;
  Job add_to(ScriptWriter& writer, int rounds) const;

 private:
  const Hardware* device_;
  Routine routine_;
  std::vector<int> uploaded_;
  std::vector<int> scalars_;
  int64_t line_;
  int64_t columns_in_line_;
  int64_t columns_;
  int64_t rounds_;
  int channels_;
};

}  // namespace planish::pim
