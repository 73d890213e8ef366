#pragma once

#include <regex.h>

#include <string>

namespace kiln::bench {

/// A POSIX basic regular expression, as --match takes.
class Pattern {
 public:
  /// Throws UsageError if it is ill formed, or could take exponential time or memory.
  explicit Pattern(const std::string& text);
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern() { regfree(&regex_); }

  bool occurs_in(const std::string& text) const { return regexec(&regex_, text.c_str(), 0, nullptr, 0) == 0; }

 private:
  regex_t regex_{};
};

}  // namespace kiln::bench
