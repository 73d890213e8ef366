#pragma once

#include <gmock/gmock.h>

#include <string>

#include "kiln/error.hpp"

namespace kiln {

/// Matches a callable that throws an `Error` of this kind, with `words` in its message.
inline auto fails_with(Error::Kind kind, const std::string& words) {
  return testing::Throws<Error>(testing::AllOf(testing::Property("kind", &Error::kind, kind),
                                               testing::Property("what", &Error::what, testing::HasSubstr(words))));
}

inline auto is_rejected_with(const std::string& words) { return fails_with(Error::Kind::invalid_argument, words); }

}  // namespace kiln
