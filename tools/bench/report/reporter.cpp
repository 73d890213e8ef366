#include "report/reporter.hpp"

#include <cerrno>
#include <cstring>
#include <utility>

#include "report/comparison.hpp"
#include "report/jsonl.hpp"
#include "report/page.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view erase_line = "\r\033[K";

}  // namespace

void Reporter::start_case(int64_t number, const std::string& repro) {
  if (settings_.verbosity >= 1) print("run: " + repro);
  if (settings_.jsonl != jsonl_path_) {
    jsonl_path_ = settings_.jsonl;
    jsonl_ = jsonl_path_.empty() || jsonl_path_ == "-" ? std::ofstream() : std::ofstream(jsonl_path_);
    if (!jsonl_) throw UsageError(fmt::format("cannot write '{}': {}", jsonl_path_, std::strerror(errno)));
  }
  if (environment_.progress_columns > 0) {
    // A line that wraps could not be erased.
    const std::string line = fmt::format("[case {}, {:.0f} s] {}", number, (now_ms() - start_ms_) / 1e3, repro);
    environment_.err << erase_line << line.substr(0, environment_.progress_columns - 1) << std::flush;
  }
}

void Reporter::finish_case(const Case& bench_case, Outcome outcome, const PerfTemplate& perf_template) {
  clear_progress();
  for (const std::string& note : std::exchange(outcome.notes, {})) print(note);
  if (!outcome.timing) print(result_line(outcome));
  if (settings_.is_timed()) {
    if (!std::exchange(printed_headers_, true)) print(perf_template.headers());
    print(perf_template.format(bench_case, outcome, settings_.engine));
  }
  if (outcome.peer) {
    print(comparison_line(outcome, settings_.peer));
    compared_.push_back(outcome);
  }
  write_json(outcome);
  summary_.add(outcome);
  if (settings_.roofline && outcome.timing) roofline_.add(outcome);
}

void Reporter::clear_progress() {
  if (environment_.progress_columns > 0) environment_.err << erase_line << std::flush;
}

int Reporter::finish_run(const Peer* peer) {
  if (peer != nullptr) environment_.out << comparison_summary(compared_, peer->version());
  environment_.out << roofline_.text() << summary_.text(settings_, now_ms() - start_ms_) << std::flush;
  return summary_.has_failures() ? 1 : 0;
}

void Reporter::check_page() const {
  if (settings_.report.empty()) return;
  if (!std::ofstream(settings_.report, std::ios::app)) {
    throw UsageError(fmt::format("cannot write '{}': {}", settings_.report, std::strerror(errno)));
  }
}

void Reporter::write_page(const Ranking& ranking) const {
  if (settings_.report.empty()) return;
  std::ofstream file(settings_.report);
  file << html_page(ranking) << std::flush;
  if (!file) throw UsageError(fmt::format("cannot write '{}': {}", settings_.report, std::strerror(errno)));
}

void Reporter::print(std::string_view line) {
  // Flushed, so that nothing is lost if the next kernel faults.
  environment_.out << line << (line.ends_with('\n') ? "" : "\n") << std::flush;
}

void Reporter::write_json(const Outcome& outcome) {
  if (jsonl_path_.empty()) return;
  std::ostream& stream = jsonl_path_ == "-" ? environment_.out : jsonl_;
  stream << json_line(outcome, !settings_.peer.empty()) << '\n' << std::flush;
  if (!stream) throw UsageError(fmt::format("cannot write '{}': {}", jsonl_path_, std::strerror(errno)));
}

}  // namespace kiln::bench
