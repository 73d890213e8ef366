#pragma once

#include <array>
#include <csignal>
#include <string>

namespace kiln::bench {

/// While one lives, a kernel that touches a guard page or runs a bad instruction ends the process with exit code 1,
/// after `line` has been written to standard output. Nothing can safely go on from there, but the user learns the case.
class FaultReport {
 public:
  explicit FaultReport(std::string line);
  FaultReport(const FaultReport&) = delete;
  FaultReport& operator=(const FaultReport&) = delete;
  ~FaultReport();

 private:
  static constexpr std::array signals = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};

  std::string line_;
  std::array<struct sigaction, signals.size()> before_{};
};

}  // namespace kiln::bench
