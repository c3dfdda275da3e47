#include "extension/long_call.h"

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include "api/python_host.h"
#include "base/progress.h"

namespace planish::python {
namespace {

// Calls nest, as when a DataLoader runs another model.
class SignalWatch {
 public:
  SignalWatch()
      : outer_(std::exchange(current, this)),
        outer_check_(python_host::exchange_stop_check(gettid() == getpid() ? is_stopped : nullptr)) {}
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;
  ~SignalWatch() {
    python_host::exchange_stop_check(outer_check_);
    current = outer_;
  }

  std::exception_ptr raised;

 private:
  static bool is_stopped() noexcept {
    // Taking the GIL from a busy thread costs 5 ms.
    constexpr double kPeriodSeconds = 0.1;
    SignalWatch& watch = *current;
    if (!watch.raised && watch.since_check_.seconds() > kPeriodSeconds) {
      const nanobind::gil_scoped_acquire gil;
      if (PyErr_CheckSignals() != 0) watch.raised = std::make_exception_ptr(nanobind::python_error());
      watch.since_check_ = {};
    }
    return watch.raised != nullptr;
  }

  static inline thread_local SignalWatch* current = nullptr;
  SignalWatch* outer_;
  StopCheck outer_check_;
  Stopwatch since_check_;
};

// As it exits, Python ends a daemon thread that wants the GIL by unwinding it, which C++ frames do not survive.
template <class Step>
void or_wait_for_exit(const Step& step) {
  try {
    step();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

}  // namespace

void call_back(const std::function<void()>& python) {
  PyGILState_STATE state{};
  or_wait_for_exit([&] { state = PyGILState_Ensure(); });
  try {
    or_wait_for_exit(python);
  } catch (...) {
    PyGILState_Release(state);
    throw;
  }
  PyGILState_Release(state);
}

void run_long_call(const std::function<void()>& work) {
  SignalWatch watch;
  std::exception_ptr thrown;
  PyThreadState* thread = PyEval_SaveThread();
  try {
    work();
  } catch (...) {
    thrown = std::current_exception();
  }
  or_wait_for_exit([&] { PyEval_RestoreThread(thread); });
  if (watch.raised || thrown) std::rethrow_exception(watch.raised ? watch.raised : thrown);
}

}  // namespace planish::python
