#include "run/fault.hpp"

#include <unistd.h>

#include <atomic>
#include <utility>

namespace kiln::bench {
namespace {

std::atomic<const std::string*> pending_line = nullptr;

void report_and_exit(int /*signal*/) {
  // Several threads may fault at once. The first reports, and the others wait for it to end the process.
  const std::string* line = pending_line.exchange(nullptr);
  while (line == nullptr) pause();
  [[maybe_unused]] const ssize_t written = write(STDOUT_FILENO, line->data(), line->size());
  _exit(1);
}

}  // namespace

FaultReport::FaultReport(std::string line) : line_(std::move(line)) {
  pending_line = &line_;
  struct sigaction action{};
  action.sa_handler = report_and_exit;
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &action, &before_[i]);
}

FaultReport::~FaultReport() {
  for (size_t i = 0; i < signals.size(); ++i) sigaction(signals[i], &before_[i], nullptr);
  pending_line = nullptr;
}

}  // namespace kiln::bench
