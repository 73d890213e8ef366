#include "replay/replay.hpp"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <unordered_map>

#include "input/limits.hpp"
#include "replay/log.hpp"
#include "replay/translate.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

Log log_at(const std::string& path, std::istream* standard_input) {
  const bool is_piped = path == "-" && standard_input != nullptr;
  std::ifstream file;
  if (!is_piped) file.open(path, std::ios::binary);
  std::istream& stream = is_piped ? *standard_input : file;
  try {
    Log log = read_log(stream);
    if (!stream.eof()) throw UsageError(std::strerror(errno));
    return log;
  } catch (const UsageError& error) {
    throw error.at(fmt::format("cannot read '{}'", path));
  }
}

std::vector<std::string> notes_on(const Log& log) {
  int64_t executions = 0;
  for (const LoggedCall& call : log.calls) executions += call.count;
  std::vector<std::string> notes{fmt::format("Lines: {}. Executions: {}.", log.lines, executions)};
  if (log.incomplete > 0) {
    notes.push_back(fmt::format("Executions that are cut off, and left out: {}, the first on line {}.", log.incomplete,
                                log.first_incomplete_line));
  }
  if (log.graph_executions > 0) {
    notes.push_back(fmt::format("Executions of graph partitions, which are left out: {}.", log.graph_executions));
  }
  if (executions == 0)
    notes.emplace_back("To log executions, run the application with ONEDNN_VERBOSE=1 or KILN_VERBOSE=1.");
  return notes;
}

struct MergedCalls {
  RankedProblem problem;
  const LoggedCall* first;
};

/// Calls that differ in the log may be one case: oneDNN's implementation and its choice of layouts do not count.
std::vector<MergedCalls> merge_calls(const Log& log) {
  std::vector<MergedCalls> merged;
  std::unordered_map<std::string, size_t> places;
  for (const LoggedCall& call : log.calls) {
    RankedProblem problem{.calls = 0};
    try {
      if (call.columns.size() > longest_token)
        throw UsageError(fmt::format("it is longer than {}", size_text(longest_token)));
      const Translation translation = translate(call.columns);
      problem.text = problem_text(*translation.driver, translation.bench_case);
    } catch (const UsageError& error) {
      problem.text = fmt::format("line {}: {}", call.first_line, printable(call.columns));
      problem.omission = error.what();
    }
    const auto [place, is_new] = places.try_emplace(problem.text, merged.size());
    if (is_new) merged.push_back({problem, &call});
    merged[place->second].problem.calls += call.count;
    merged[place->second].problem.logged_ms += call.total_ms;
    merged[place->second].problem.is_from_kiln |= call.is_from_kiln;
  }
  std::ranges::stable_sort(merged, std::greater(), [](const MergedCalls& calls) { return calls.problem.logged_ms; });
  return merged;
}

}  // namespace

Ranking replay_log(const std::string& path, std::istream* standard_input, const RunCase& run_case) {
  const Log log = log_at(path, standard_input);
  Ranking ranking{
      .title = "Replay of " + (path == "-" ? "standard input" : path), .notes = notes_on(log), .is_replay = true};
  for (const auto& [logged, first] : merge_calls(log)) {
    RankedProblem& problem = ranking.problems.emplace_back(logged);
    if (!logged.omission.empty()) continue;
    // A case is many times larger than its line, so it is made again rather than kept.
    const Translation translation = translate(first->columns);
    problem = run_case(*translation.driver, translation.bench_case);
    problem.calls = logged.calls;
    problem.logged_ms = logged.logged_ms;
    problem.is_from_kiln = logged.is_from_kiln;
  }
  return ranking;
}

}  // namespace kiln::bench
