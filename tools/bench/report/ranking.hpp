#pragma once

// Problems by the time that they take, and what Kiln saves on them. A replay prints it, and --report makes it a page.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/driver.hpp"
#include "run/outcome.hpp"

namespace kiln::bench {

struct RankedProblem {
  /// The tables show it whole, since it may be a reproducer.
  std::string text;
  /// Why it did not run, or nothing.
  std::string omission;
  int64_t calls = 1;
  /// All the calls together.
  double logged_ms = 0;
  bool is_from_kiln = false;  ///< Kiln made some of those calls, so their time is no rival.
  std::string impl;
  /// The medians of one call.
  std::optional<double> ms;
  std::optional<double> peer_ms;

  /// From the time of one call to that of them all.
  std::optional<double> total(std::optional<double> each) const {
    return each ? std::optional(*each * static_cast<double>(calls)) : std::nullopt;
  }
};

/// "--matmul --wtag=ba 2x3:3x4"
std::string problem_text(const Driver& driver, const Case& bench_case);
RankedProblem ranked_problem(const std::string& text, const Outcome& outcome);

/// The first row has the headings. The last two columns are text, and the others numbers.
using Table = std::vector<std::vector<std::string>>;

struct Ranking {
  std::string title;
  std::vector<std::string> notes;
  bool is_replay = false;
  /// The costliest first.
  std::vector<RankedProblem> problems;

  bool ran_any() const;
  bool has_peer() const;
  /// The notes, then what ran and what Kiln saves, in sentences.
  std::vector<std::string> findings() const;
  Table table() const;
  /// The problems that did not run.
  Table omissions() const;
  /// All of these, for a terminal.
  std::string text() const;
};

}  // namespace kiln::bench
