// The trace, the settings, and the lost context.
#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>

#include "simulator.h"

namespace simulator {

std::recursive_mutex mutex;

namespace {

std::atomic<bool> is_lost = false;

std::string variable(const char* name, const char* usual = "") {
  const char* value = std::getenv(name);
  return value ? value : usual;
}

}  // namespace

void trace(const std::string& line) {
  static const std::string folder = variable("SIMULATED_GPU_TRACES");
  if (folder.empty()) return;
  static const std::string path = folder + "/rank-" + variable("RANK", "0");
  static const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
  const std::string text = line + "\n";
  TORCH_CHECK(write(file, text.data(), text.size()) > 0, "can't write ", path);
}

int64_t setting(const std::string& name, int64_t usual) {
  static const std::string all = "," + variable("SIMULATED_GPU");
  const auto find = [](const std::string& name, int64_t usual) -> int64_t {
    const size_t at = all.find("," + name + "=");
    return at == std::string::npos ? usual : std::stoll(all.substr(at + name.size() + 2));
  };
  // With `rank`, the settings are that rank's alone.
  static const int64_t own = std::stoll(variable("RANK", "0"));
  return find("rank", own) == own ? find(name, usual) : usual;
}

void lose_context() { is_lost = true; }

void check_context() { TORCH_CHECK(!is_lost, "CUDA error: device-side assert triggered"); }

}  // namespace simulator
