#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "base/error.h"
#include "base/units.h"
#include "extension/arrays.h"
#include "extension/long_call.h"
#include "planish/planish.h"

namespace planish::python {

namespace nb = nanobind;

// Paths come as bytes, since they need not be UTF-8.
inline std::string bytes_of(nb::handle bytes) {
  const auto held = nb::cast<nb::bytes>(bytes);
  return {held.c_str(), held.size()};
}

inline nb::str text_of(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

// Keyword arguments. One that is None keeps the default of the C++ API.
class Keywords {
 public:
  explicit Keywords(nb::dict values) : values_(std::move(values)) {}

  template <class T>
  void read(const char* name, T& option) const {
    const nb::object value = values_[name];
    if (value.is_none()) return;
    if constexpr (std::is_same_v<T, std::string>) {
      if (nb::isinstance<nb::bytes>(value)) return void(option = bytes_of(value));
    }
    if (!nb::try_cast(value, option))
      fail<UsageError>("{} cannot be {}. Check its type and range.", name, nb::repr(value).c_str());
  }

  // A function that gives a dict of arrays, or None at the end. The keywords keep it alive.
  void read(const char* name, BatchSource& source) const {
    const nb::object function = values_[name];
    if (function.is_none()) return;
    source = [next = nb::handle(function)] {
      std::optional<Batch> batch;
      call_back([&] {
        if (const nb::object arrays = next(); !arrays.is_none()) batch = tensors_of(nb::cast<nb::dict>(arrays));
      });
      return batch;
    };
  }

  void read(RuntimeOptions& runtime) const {
    read("threads", runtime.threads);
    read("backend", runtime.backend);
    std::string device_memory;
    read("device_memory", device_memory);
    if (!device_memory.empty()) runtime.device_memory = parse_bytes(device_memory);
    read("trust_remote_code", runtime.trust_remote_code);
    read("task", runtime.task);
    read("base", runtime.base);
  }

  void read(PimOptions& pim) const {
    read("offload", pim.offload);
    read("pim_device", pim.device);
    read("pim_host", pim.host);
  }

  void read_calibration(auto& options) const {
    read("effort", options.effort);
    read("calib", options.calibration);
    read("calib_batches", options.calibration_batches);
    read("data", options.data);
    read("data_batches", options.data_batches);
    read("preprocess", options.preprocess);
    read("exclude", options.exclude);
  }

  void read_grids(QuantizeOptions& options) const {
    read("weights", options.weights);
    read("activations", options.activations);
    read("method", options.method);
    read("config", options.config);
    read("granularity", options.granularity);
    read("ranges", options.ranges);
    read("encodings", options.encodings);
    read("steps", options.steps);
  }

  void read_precision(RuntimeOptions& runtime) const {
    read("activations", runtime.activations);
    read("kv_cache", runtime.kv_cache);
  }

 private:
  nb::dict values_;
};

}  // namespace planish::python
