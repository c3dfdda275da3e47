#pragma once

#include <stdexcept>

#define PLANISH_API __attribute__((visibility("default")))

namespace planish {

/// Bad input or a failed operation. The message names what failed, the cause and the next step.
class PLANISH_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An option is malformed, or options contradict each other.
class PLANISH_API UsageError : public Error {
 public:
  using Error::Error;
};

/// No model fits the budget. The message says what would.
class PLANISH_API BudgetError : public Error {
 public:
  using Error::Error;
};

/// The work was stopped by `interrupt()`. No partial output remains. Nothing went wrong, so it is no Error.
class PLANISH_API Interrupted : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace planish
