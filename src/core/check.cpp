#include "core/check.hpp"

#include <cstdio>
#include <string_view>

namespace kiln {

void throw_formatted(Error::Kind kind, fmt::string_view format, fmt::format_args arguments) {
  throw Error(kind, fmt::vformat(format, arguments));
}

void throw_internal(const char* expectation, std::source_location where) {
  const std::string_view path = where.file_name();
  const std::string_view file = path.substr(path.rfind('/') + 1);
  fail(Error::Kind::internal, "internal error in Kiln, at {}:{}; this should hold: {}", file, where.line(),
       expectation);
}

void warn(std::string_view message) {
  std::fprintf(stderr, "kiln: warning: %.*s\n", static_cast<int>(message.size()), message.data());
}

}  // namespace kiln
