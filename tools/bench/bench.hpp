#pragma once

#include <iosfwd>
#include <span>
#include <string>

#include "run/check.hpp"

namespace kiln::bench {

/// What a run talks to.
struct Environment {
  std::ostream& out;
  std::ostream& err;
  /// The width of the terminal that `err` is, or 0 for no progress line.
  int progress_columns = 0;
  Tamper tamper;
  /// What --batch=- reads, if anything.
  std::istream* in = nullptr;
};

/// All of kiln-bench. `arguments` omits the program's name, and the result is the exit code.
int run(std::span<const std::string> arguments, const Environment& environment);

/// What --help prints.
std::string help_text();

}  // namespace kiln::bench
