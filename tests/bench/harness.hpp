#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "bench.hpp"
#include "text.hpp"

namespace kiln::bench {

using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

/// What a run of kiln-bench printed.
struct Transcript {
  int exit_code = 0;
  std::string out;
  std::string err;

  std::vector<std::string> lines_with(const std::string& text) const;
  /// The STATUS of each result line.
  std::vector<std::string> statuses() const;
  /// What follows the driver's name in each result line.
  std::vector<std::string> cases() const;
  /// Whether there were cases, and all were right. A mistrusted one was, with results too much alike to prove a lot.
  bool is_right() const;
};

/// Runs a command line, whose arguments are separated by single spaces.
Transcript run_bench(const std::string& command, const Tamper& tamper = {});
/// The same, with `input` as standard input.
Transcript run_piped(const std::string& command, const std::string& input);

/// A folder that is removed with its files.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  std::string path(const std::string& name) const { return folder_ + "/" + name; }
  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& bytes) const;

 private:
  std::string folder_;
};

}  // namespace kiln::bench
