#include <fmt/ranges.h>

#include "api/command_host.h"
#include "backends/cpu/isa.h"
#include "backends/cuda/open_gpu.h"
#include "base/error.h"
#include "comm/join.h"
#include "runtime/onnxruntime/session.h"

namespace planish {

std::string command_host::version_text() {
  std::vector<std::string> sets, backends{"cpu", "pim (simulated)"}, parts, missing;
  for (const cpu::Isa& isa : cpu::available_isas())
    sets.push_back(fmt::format("{}{}", isa.name, &isa == &cpu::chosen_isa() ? " (in use)" : ""));

  const auto look_for = [&](std::vector<std::string>& found, const char* name, const auto& describe) {
    try {
      found.push_back(name + describe());
    } catch (const Error&) {
      missing.emplace_back(name);
    }
  };
  look_for(backends, "cuda", [] { return fmt::format(" ({})", cuda::open_gpu().facts().name); });
  for (const char* name : {"ort", "ort-cuda", "trt"})
    look_for(backends, name, [name] {
      ort::require_provider(*ort::provider_of(name));
      return fmt::format(" (ONNX Runtime {})", ort::runtime_version());
    });

  for (const auto& [name, is_built] : {std::pair{"downloads", PLANISH_WITH_HUB},
                                       {"images and audio", PLANISH_WITH_MEDIA},
                                       {"server", PLANISH_WITH_SERVER}})
    (is_built ? parts : missing).emplace_back(name);
  look_for(parts, "MPI", [] {
    comm::require_mpi();
    return std::string();
  });

  std::string text = fmt::format("planish {}", version());
  for (const auto& [label, names] :
       {std::pair{"Instruction sets", sets}, {"Back ends", backends}, {"Also", parts}, {"Not found", missing}})
    if (!names.empty()) text += fmt::format("\n{:<18}{}", label, fmt::join(names, ", "));
  return text;
}

}  // namespace planish
