// The input is an ONEDNN_VERBOSE log, whose problems are listed.

#include "replay/log.hpp"

#include <cmath>
#include <sstream>

#include "replay/replay.hpp"
#include "targets.hpp"
#include "text.hpp"

namespace kiln::bench::fuzz {
namespace {

/// All that is read from it, but for the count of lines.
std::string findings_in(const std::string& text) {
  std::istringstream stream(text);
  const Log log = read_log(stream);
  std::string findings = fmt::format("{} {} {}", log.incomplete, log.first_incomplete_line, log.graph_executions);
  for (const LoggedCall& call : log.calls)
    findings += fmt::format("\n{} {} {} {}", call.columns, call.first_line, call.count, call.total_ms);
  return findings;
}

RankedProblem list_logged_case(const Driver& driver, const Case& bench_case) {
  const std::string text = problem_text(driver, bench_case);
  require(lower_case(text).find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789 -+=_:.") == std::string::npos,
          "a reproducer has nothing that a shell would act on", text);
  require_reproducible(driver, bench_case);
  return {.text = text, .ms = 1};
}

}  // namespace

int kiln_fuzz_log(const uint8_t* data, size_t size) {
  const std::string text(reinterpret_cast<const char*>(data), size);
  std::string wide;
  for (const char letter : text) wide += {letter, '\0'};
  const std::string findings = findings_in(text);
  require(findings_in(saved_otherwise(text)) == findings && findings_in(wide) == findings,
          "it does not matter how a log was saved", findings);

  std::istringstream stream(text);
  const Ranking ranking = replay_log("-", &stream, list_logged_case);
  int64_t calls = 0;
  double previous_ms = HUGE_VAL;
  for (const RankedProblem& problem : ranking.problems) {
    require(problem.logged_ms <= previous_ms && std::isfinite(problem.logged_ms), "the costliest come first");
    previous_ms = problem.logged_ms;
    calls += problem.calls;
  }
  require(ranking.notes[0].ends_with(fmt::format("Executions: {}.", calls)), "each execution belongs to one problem");
  for (const std::string& line : split(ranking.text(), '\n'))
    require(printable(line, SIZE_MAX) == line, "the report has no control characters", line);
  return 0;
}

}  // namespace kiln::bench::fuzz
