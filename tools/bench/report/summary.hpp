#pragma once

// benchdnn's result lines and closing summary.

#include <array>
#include <map>
#include <string>
#include <vector>

#include "input/settings.hpp"
#include "run/outcome.hpp"

namespace kiln::bench {

/// "7:PASSED (3 ms) __REPRO: ..."
std::string result_line(const Outcome& outcome);

class Summary {
 public:
  void add(const Outcome& outcome);
  bool has_failures() const { return failures_ > 0; }
  /// Every line ends in a newline.
  std::string text(const Settings& settings, double elapsed_ms) const;

 private:
  int64_t count(Status status) const { return counts_[static_cast<size_t>(status)]; }
  std::string implementation_text(const Settings& settings) const;

  int64_t cases_ = 0;
  int64_t failures_ = 0;
  std::array<int64_t, static_cast<size_t>(Status::failed) + 1> counts_{};
  std::map<std::string, int64_t> implementations_;
  std::vector<std::string> first_failures_;
  Phases phases_;
  double fastest_ms_ = 0;
  double mean_ms_ = 0;
};

}  // namespace kiln::bench
