// libFuzzer's entry points, for the target that PLANISH_FUZZ_TARGET names.

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <iostream>

#include "base/error.h"
#include "base/progress.h"
#include "base/system.h"
#include "fuzz/targets.h"

namespace planish::fuzz {
namespace {

const Target& chosen_target() {
  static const Target& chosen = []() -> const Target& {
    for (const Target& target : targets())
      if (target.name == environment("PLANISH_FUZZ_TARGET")) return target;
    for (const Target& target : targets()) std::cout << target.name << '\n';
    std::exit(environment("PLANISH_FUZZ_TARGET") ? 2 : 0);
  }();
  return chosen;
}

// Some models rightly take all the memory there is. With little, whatever else grows stands out.
void pretend_small_machine() {
  const rlimit limit{128 << 20, RLIM_INFINITY};
  setrlimit(RLIMIT_RSS, &limit);
}

// A refusal must be ours: a failed check is a bug, and a library's own exception tells the user nothing.
void use_or_refuse(const Path& file) try { chosen_target().use(file); } catch (const Error& error) {
  // libFuzzer would learn these words from strstr or memcmp, and put them into inputs that a message quotes.
  if (std::ranges::search(std::string_view(error.what()), std::string_view("internal check failed"))) throw;
} catch (const Interrupted&) {
  return;  // a long run, which stopped when it was asked to
}

size_t rest_of_page(size_t bytes) { return -bytes % getpagesize(); }

}  // namespace
}  // namespace planish::fuzz

using namespace planish;
using namespace planish::fuzz;

extern "C" {

int LLVMFuzzerInitialize(int*, char***) {
  chosen_target();
  pretend_small_machine();
  set_quiet(true);
  return 0;
}

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  static const Path folder = std::filesystem::temp_directory_path() / fmt::format("planish-fuzz-{}", getpid());
  create_directories(folder);
  const Path file = folder / chosen_target().file;
  std::ofstream(file, std::ios::binary).write(data, static_cast<std::streamsize>(size));
  use_or_refuse(file);
  return 0;
}

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed) {
  Random random(seed);
  const std::string changed = (random() % 5 ? chosen_target().mutate : mutated_bytes)({data, size}, random);
  return changed.copy(data, most);
}

// AddressSanitizer does not watch mappings, so a read just past a file's end would go unseen.
// NOLINTBEGIN(bugprone-reserved-identifier): the linker gives these names
void* __real_mmap(void*, size_t, int, int, int, off_t);
int __real_munmap(void*, size_t);

void* __wrap_mmap(void* wanted, size_t bytes, int protection, int flags, int file, off_t offset) {
  void* start = __real_mmap(wanted, bytes, protection, flags, file, offset);
  if (start != MAP_FAILED && file >= 0)
    ASAN_POISON_MEMORY_REGION(static_cast<char*>(start) + bytes, rest_of_page(bytes));
  return start;
}

int __wrap_munmap(void* start, size_t bytes) {
  ASAN_UNPOISON_MEMORY_REGION(static_cast<char*>(start) + bytes, rest_of_page(bytes));
  return __real_munmap(start, bytes);
}
// NOLINTEND(bugprone-reserved-identifier)
}
