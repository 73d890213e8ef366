#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "drivers/driver.hpp"
#include "run/outcome.hpp"

namespace kiln::bench {

/// The line that a timed case prints, as --perf-template gives it.
class PerfTemplate {
 public:
  /// `text` is "def", "csv", or text with `%[STAT][UNIT]NAME%` fields. Throws UsageError for an unknown field.
  PerfTemplate(std::string_view text, const Driver& driver);

  /// The two lines that come before the first case.
  std::string headers() const;
  std::string format(const Case& bench_case, const Outcome& outcome, std::string_view engine) const;

 private:
  std::string text_;
  std::string_view driver_;
  std::vector<std::string> parts_;  // Literal text and fields by turns.
};

}  // namespace kiln::bench
