#pragma once

#include <fmt/core.h>

#include <source_location>
#include <string_view>
#include <utility>

#include "kiln/error.hpp"

namespace kiln {

[[noreturn]] void throw_formatted(Error::Kind kind, fmt::string_view format, fmt::format_args arguments);
[[noreturn]] void throw_internal(const char* expectation, std::source_location where);

template <class... Values>
[[noreturn]] void fail(Error::Kind kind, fmt::format_string<Values...> format, Values&&... values) {
  throw_formatted(kind, format, fmt::make_format_args(values...));
}

/// Rejects the user's input.
template <class... Values>
[[noreturn]] void reject(fmt::format_string<Values...> format, Values&&... values) {
  throw_formatted(Error::Kind::invalid_argument, format, fmt::make_format_args(values...));
}

/// One line on stderr, for what Kiln works round but the user should know.
void warn(std::string_view message);

/// Holds an invariant of Kiln's own, in release builds too.
inline void expect(bool holds, const char* expectation, std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    throw_internal(expectation, where);
  }
}

}  // namespace kiln
