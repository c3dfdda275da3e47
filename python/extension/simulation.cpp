#include "extension/simulation.h"

#include "api/simulation_host.h"
#include "extension/keywords.h"

namespace planish::python {
namespace {

using python_host::RangeFinder;
using python_host::Simulation;

nb::dict arrays_of(const Batch& tensors) {
  nb::dict arrays;
  for (const auto& [name, tensor] : tensors) arrays[text_of(name)] = array_of(tensor);
  return arrays;
}

std::vector<Batch> batches_of(const nb::list& dicts) {
  std::vector<Batch> batches;
  for (const nb::handle arrays : dicts) batches.push_back(tensors_of(nb::cast<nb::dict>(arrays)));
  return batches;
}

// The caller keeps the function alive.
Simulation::Metric metric_of(nb::handle function) {
  return [function] {
    double score = 0;
    call_back([&] { score = nb::cast<double>(function()); });
    return score;
  };
}

void make_simulation(Simulation* self, const nb::bytes& model, const std::string& settings, const nb::kwargs& values) {
  RuntimeOptions runtime;
  Keywords(values).read("threads", runtime.threads);
  Keywords(values).read("backend", runtime.backend);
  new (self) Simulation(std::move(
      *long_call([&, name = bytes_of(model)] { return std::make_unique<Simulation>(name, settings, runtime); })));
}

}  // namespace

void define_simulation(nb::module_& module) {
  using Text = const std::string&;
  nb::class_<Simulation>(module, "Simulation")
      .def("__init__", make_simulation)
      .def("outline", &Simulation::outline)
      .def("quantizer", &Simulation::quantizer)
      .def("set_quantizer", &Simulation::set_quantizer)
      .def("load_encodings", &Simulation::load_encodings)
      .def("start_calibration", [](Simulation& self) { run_long_call([&] { self.start_calibration(); }); })
      .def("finish_calibration", &Simulation::finish_calibration)
      .def("run",
           [](Simulation& self, const nb::dict& arrays) {
             return arrays_of(long_call([&, inputs = tensors_of(arrays)] { return self.run(inputs); }));
           })
      .def("layer_outputs",
           [](Simulation& self, const nb::dict& arrays) {
             return arrays_of(long_call([&, inputs = tensors_of(arrays)] { return self.layer_outputs(inputs); }));
           })
      .def("apply",
           [](Simulation& self, Text method, const nb::list& dicts, Text settings) {
             run_long_call([&, batches = batches_of(dicts)] { self.apply(method, batches, settings); });
           })
      .def("mix_precisions",
           [](Simulation& self, Text settings, nb::handle rank, nb::handle judge) {
             return long_call([&] { return self.mix_precisions(settings, metric_of(rank), metric_of(judge)); });
           })
      .def("search",
           [](Simulation& self, const nb::list& dicts, const nb::list& others, nb::handle judge, double drop) {
             return long_call([&, batches = batches_of(dicts), probes = batches_of(others)] {
               return self.search(batches, probes, metric_of(judge), drop);
             });
           })
      .def("altered_constants", [](Simulation& self) { return arrays_of(self.altered_constants()); })
      .def("write", [](Simulation& self, const nb::bytes& path, Text form, bool writes_model) {
        run_long_call([&, file = bytes_of(path)] { self.write(file, form, writes_model); });
      });
  nb::class_<RangeFinder>(module, "RangeFinder")
      .def(nb::init<>())
      .def("add", [](RangeFinder& self, const nb::dict& arrays) { self.add(tensors_of(arrays).at("x")); })
      .def("range", &RangeFinder::range);
  module.def("place_quantizers", python_host::place_quantizers);
  module.def("fit_rows", [](const nb::dict& arrays, Text state) {
    return long_call([&, rows = tensors_of(arrays).at("x")] { return python_host::fit_rows(rows, state); });
  });
}

}  // namespace planish::python
