#include "base/process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <sstream>

#include "base/error.h"
#include "base/system.h"

namespace planish {
namespace {

// A child of one of mpirun's ranks is no rank itself.
std::vector<char*> environment_for_child() {
  std::vector<char*> kept;
  for (char** entry = environ; *entry; ++entry)
    if (const std::string_view text = *entry; !text.starts_with("OMPI_COMM_WORLD_") && !text.starts_with("PMI_"))
      kept.push_back(*entry);
  kept.push_back(nullptr);
  return kept;
}

class ChildProcess {
 public:
  explicit ChildProcess(std::vector<std::string>& command) {
    std::vector<char*> arguments(command.size() + 1);
    for (size_t index = 0; index < command.size(); ++index) arguments[index] = command[index].data();
    std::array<int, 2> ends{};
    int error = pipe2(ends.data(), O_CLOEXEC) == 0 ? 0 : errno;
    if (!error) {
      posix_spawn_file_actions_t actions;
      posix_spawn_file_actions_init(&actions);
      for (const int stream : {STDOUT_FILENO, STDERR_FILENO})
        posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
      posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
      error = posix_spawn(&id_, arguments[0], &actions, nullptr, arguments.data(), environment_for_child().data());
      posix_spawn_file_actions_destroy(&actions);
      close(ends[1]);
      if (error) close(ends[0]);
    }
    if (error) fail("cannot start {}: {}. Check that it is installed.", command[0], std::strerror(error));
    output_ = ends[0];
  }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  ~ChildProcess() {
    close(output_);
    if (has_ended_) return;
    kill(id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  // Waits a moment for output. False if none came.
  bool read_into(std::string& output) {
    constexpr int kWaitMilliseconds = 50;
    constexpr size_t kKeptBytes = 2000;
    pollfd request{.fd = is_open_ ? output_ : -1, .events = POLLIN};
    if (poll(&request, 1, kWaitMilliseconds) <= 0) return false;
    std::array<char, 4096> piece{};
    const ssize_t bytes = read(output_, piece.data(), piece.size());
    is_open_ = bytes != 0;
    if (bytes <= 0) return false;
    output.append(piece.data(), bytes);
    output.erase(0, output.size() - std::min(output.size(), kKeptBytes));
    return true;
  }

  // Nothing while it runs.
  std::optional<std::string> failure() {
    int status = 0;
    const pid_t ended = waitpid(id_, &status, WNOHANG);
    if (ended == 0) return std::nullopt;
    has_ended_ = true;
    // A program that ignores SIGCHLD is told nothing, which passes for success.
    if (WIFSIGNALED(status)) return fmt::format("signal {}", WTERMSIG(status));
    return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
  }

 private:
  pid_t id_ = 0;
  int output_ = -1;
  bool is_open_ = true;
  bool has_ended_ = false;
};

}  // namespace

std::optional<Path> find_program(const std::string& name) {
  std::istringstream folders(environment("PATH").value_or(""));
  for (std::string folder; std::getline(folders, folder, ':');)
    if (Path path = Path(folder) / name; path.is_absolute() && access(path.c_str(), X_OK) == 0) return path;
  return std::nullopt;
}

ProcessResult run_process(std::vector<std::string> command) {
  ChildProcess child(command);
  ProcessResult result;
  std::optional<std::string> failure;
  while (!failure) {
    if (!child.read_into(result.output)) failure = child.failure();
    check_interrupt();
  }
  result.failure = *failure;
  return result;
}

}  // namespace planish
