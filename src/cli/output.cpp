#include "cli/output.h"

#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "api/command_host.h"
#include "base/error.h"
#include "cli/commands.h"

namespace planish::cli {
namespace {

bool is_silenced = false;

}  // namespace

void silence_output() { is_silenced = true; }

void print(std::string_view text) {
  if (is_silenced) return;
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0)
    fail("cannot write to standard output: {}.", std::strerror(errno));
}

void print_json(const OrderedJson& object) { print(json_text(object) + "\n"); }

void put_estimate(OrderedJson& object, const std::string& name, const std::optional<Estimate>& estimate) {
  object[name] = estimate ? OrderedJson(estimate->value) : OrderedJson();
  const bool has_error = estimate && !std::isnan(estimate->standard_error);
  object[name + "_stderr"] = has_error ? OrderedJson(estimate->standard_error) : OrderedJson();
}

std::string estimate_text(const Estimate& estimate, int decimals) {
  if (std::isnan(estimate.standard_error)) return fmt::format("{:.{}f} ± ?", estimate.value, decimals);
  return fmt::format("{:.{}f} ± {:.{}f}", estimate.value, decimals, estimate.standard_error, decimals);
}

std::string percent_text(const Estimate& share) {
  if (std::isnan(share.standard_error)) return fmt::format("{:.1f}% ± ?", 100 * share.value);
  return fmt::format("{:.1f}% ± {:.1f}", 100 * share.value, 100 * share.standard_error);
}

void require_distinct(const std::string& output, const std::vector<std::string>& models, const RuntimeOptions& runtime,
                      std::vector<std::string> files) {
  std::error_code absent;
  if (!std::filesystem::exists(output, absent)) return;
  for (const std::string& model : models) {
    files.push_back(model);
    std::ranges::copy(command_host::files_of(model, runtime), std::back_inserter(files));
  }
  for (const std::string& file : files)
    if (std::filesystem::equivalent(output, file, absent))
      fail("the output {} is one of the inputs. Choose another name.", output);
}

}  // namespace planish::cli
