#include "backends/pim/hardware.h"

#include <fmt/ranges.h>

#include <bit>
#include <variant>

#include "base/error.h"
#include "base/json.h"
#include "base/strings.h"

namespace planish::pim {
namespace {

constexpr uint64_t kLargestDeviceFile = 1'000'000;
constexpr double kLongestDelay = 10'000;

struct Setting {
  std::string key;
  std::variant<int*, double*> field;
  double least;
  double most;
};

std::vector<Setting> settings_of(Hardware& device) {
  Timing& t = device.timing;
  std::vector<Setting> all{{"channels", &device.channels, 1, 4096},
                           {"bank_groups", &device.bank_groups, 1, 16},
                           {"banks_per_group", &device.banks_per_group, 2, 16},
                           {"rows", &device.rows, 8, 1 << 20},
                           {"columns", &device.columns, 8, 1024},
                           {"registers", &device.registers, 1, 16},
                           {"instructions", &device.instructions, 16, 256},
                           {"queue", &device.queue, 1, 4096},
                           {"cycle_ns", &device.cycle_ns, 0.001, 1000},
                           {"energy.picojoules_to_host", &device.picojoules_to_host, 0, 1000},
                           {"energy.picojoules_to_unit", &device.picojoules_to_unit, 0, 1000},
                           {"host.operations_per_cycle", &device.host_operations_per_cycle, 1, 1e9},
                           {"host.cached_bytes", &device.host_cached_bytes, 0, 2e9},
                           {"host.shortest_launch", &device.host_shortest_launch, 0, 1e6},
                           {"timing.tREFI", &t.tREFI, 1, 1e6},
                           {"timing.tRTRS", &t.tRTRS, 0, kLongestDelay},
                           {"timing.fence", &t.fence, 0, kLongestDelay}};
  for (const auto& [key, field] : std::initializer_list<std::pair<const char*, int*>>{{"RL", &t.RL},
                                                                                      {"WL", &t.WL},
                                                                                      {"burst", &t.burst},
                                                                                      {"tCCD_S", &t.tCCD_S},
                                                                                      {"tCCD_L", &t.tCCD_L},
                                                                                      {"tRCD_read", &t.tRCD_read},
                                                                                      {"tRCD_write", &t.tRCD_write},
                                                                                      {"tRAS", &t.tRAS},
                                                                                      {"tRP", &t.tRP},
                                                                                      {"tRC", &t.tRC},
                                                                                      {"tRRD_S", &t.tRRD_S},
                                                                                      {"tRRD_L", &t.tRRD_L},
                                                                                      {"tFAW", &t.tFAW},
                                                                                      {"tWR", &t.tWR},
                                                                                      {"tWTR_S", &t.tWTR_S},
                                                                                      {"tWTR_L", &t.tWTR_L},
                                                                                      {"tRTP", &t.tRTP},
                                                                                      {"tRFC", &t.tRFC}})
    all.push_back({std::string("timing.") + key, field, 1, kLongestDelay});
  return all;
}

void assign(const Setting& setting, const Json& value) {
  const bool is_whole = setting.field.index() == 0;
  const double number = value.is_number() ? value.get<double>() : NAN;
  const bool is_in_range = number >= setting.least && number <= setting.most;
  if (!is_in_range || (is_whole && number != std::floor(number)))
    fail("{} is {}, but must be a {}number from {} to {}", setting.key, printable(json_text(value)),
         is_whole ? "whole " : "", setting.least, setting.most);
  std::visit([&]<class Number>(Number* field) { *field = static_cast<Number>(number); }, setting.field);
}

void read_settings(const Json& object, const std::string& prefix, Hardware& device) {
  const std::vector<Setting> settings = settings_of(device);
  for (const auto& [name, value] : object.items()) {
    const std::string key = prefix + lower_case(name);
    const auto found = std::ranges::find(settings, key, [](const Setting& one) { return lower_case(one.key); });
    if (found != settings.end()) {
      assign(*found, value);
    } else if (key == "name" && value.is_string()) {
      device.name = printable(value.get<std::string>());
    } else if ((key == "timing" || key == "energy" || key == "host") && value.is_object()) {
      read_settings(value, key + ".", device);
    } else {
      std::vector<std::string> keys(settings.size());
      std::ranges::transform(settings, keys.begin(), &Setting::key);
      fail("'{}' is not a setting. There are a name, and {}", printable(prefix + name), fmt::join(keys, ", "));
    }
  }
}

void check_possible(const Hardware& device) {
  const auto at_least = [](const char* name, int value, const char* formula, int least) {
    if (value < least) fail("{} is {}, but cannot be less than {}, which is {}", name, value, formula, least);
  };
  if (device.banks_per_group % 2) fail("banks_per_group must be even, since a unit lies between two banks");
  if (!std::has_single_bit(static_cast<unsigned>(device.registers)) || device.columns % device.registers)
    fail("registers must be a power of two that divides columns, since an address picks one");
  if (device.instructions % kInstructionsInBurst) fail("instructions must be a multiple of 8, which fill a burst");
  at_least("columns", device.columns, "the addresses of all registers, 3 + 2 registers + instructions / 8",
           device.program_column() + device.instructions / kInstructionsInBurst);
  const Timing& t = device.timing;
  at_least("tCCD_S", t.tCCD_S, "burst", t.burst);
  at_least("tCCD_L", t.tCCD_L, "tCCD_S", t.tCCD_S);
  at_least("tRRD_L", t.tRRD_L, "tRRD_S", t.tRRD_S);
  at_least("tWTR_L", t.tWTR_L, "tWTR_S", t.tWTR_S);
  at_least("RL", t.RL, "WL", t.WL);
  at_least("tRAS", t.tRAS, "tRCD", std::max(t.tRCD_read, t.tRCD_write));
  at_least("tRC", t.tRC, "tRAS + tRP", t.tRAS + t.tRP);
  const int access = t.tRC + t.tRAS + t.tRTP + t.write_to_precharge() + t.write_to_read(true) + t.read_to_write() +
                     t.tCCD_L + t.tRRD_L + t.tFAW + t.fence;
  at_least("tREFI", t.tREFI, "a refresh and two accesses at their slowest", t.tRFC + 2 * access);
}

}  // namespace

Hardware read_hardware(const Path& file) {
  const Json json = parse_json(read_text_file(file, kLargestDeviceFile), file.string());
  Hardware device{.name = file.stem().string()};
  try {
    if (!json.is_object()) fail("it must hold a JSON object");
    read_settings(json, "", device);
    check_possible(device);
  } catch (const Error& error) {
    fail("{} describes no possible device: {}. examples/pim/hbm-pim.json shows one.", file.string(), error.what());
  }
  return device;
}

}  // namespace planish::pim
