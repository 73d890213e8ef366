#include "runtime/perf_map.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <system_error>

#include "core/check.hpp"

namespace kiln {

void name_for_perf(const void* code, size_t bytes, std::string_view kernel, std::string_view target) {
  const char* const wanted = std::getenv("KILN_PERF_MAP");
  if (wanted == nullptr || std::string_view(wanted) != "1") return;
  std::string line = fmt::format("{:x} {:x} kiln:{}:{}", reinterpret_cast<uintptr_t>(code), bytes, kernel, target);
  std::ranges::replace(line, '\n', ' ');
  line += '\n';

  // perf looks nowhere else. Anyone may write to that folder, so a link there is not followed.
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
  const bool is_written = file >= 0 && write(file, line.data(), line.size()) == std::ssize(line);
  const int error = errno;
  if (file >= 0) close(file);
  if (!is_written)
    fail(Error::Kind::system, "KILN_PERF_MAP is 1, but {} cannot be written: {}", path,
         std::system_category().message(error));
}

}  // namespace kiln
