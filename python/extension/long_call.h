#pragma once

#include <functional>

namespace planish::python {

/// Runs `work` without the GIL. On the main thread, Python's signal handlers still get their turn, and what one of
/// them raises, such as KeyboardInterrupt, stops the work and is thrown.
void run_long_call(const std::function<void()>& work);

/// For use within such work: runs `python` with the GIL.
void call_back(const std::function<void()>& python);

template <class Work>
auto long_call(const Work& work) {
  decltype(work()) result{};
  run_long_call([&] { result = work(); });
  return result;
}

}  // namespace planish::python
