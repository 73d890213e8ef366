#include "report/ranking.hpp"

#include <algorithm>
#include <cmath>

#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr size_t widest_aligned_cell = 60;

std::string time_cell(std::optional<double> ms) {
  if (!ms) return "-";
  return std::abs(*ms) < 0.1 ? fmt::format("{:.3g}", *ms) : fmt::format("{:.3f}", *ms);
}

double percent_of(double part, double whole) { return whole > 0 ? 100 * part / whole : 0; }

double logged_total(const Ranking& ranking) {
  double ms = 0;
  for (const RankedProblem& problem : ranking.problems) ms += problem.logged_ms;
  return ms;
}

/// What Kiln's time is set against: the peer's if it was timed at all, or else the log's.
std::optional<double> rival_total(const RankedProblem& problem, bool has_peer, bool is_replay) {
  if (has_peer) return problem.total(problem.peer_ms);
  return is_replay && !problem.is_from_kiln ? std::optional(problem.logged_ms) : std::nullopt;
}

void add_saving(const Ranking& ranking, std::vector<std::string>& findings) {
  const bool has_peer = ranking.has_peer();
  double ours = 0;
  double theirs = 0;
  int64_t count = 0;
  for (const RankedProblem& problem : ranking.problems) {
    const std::optional<double> our_ms = problem.total(problem.ms);
    const std::optional<double> their_ms = rival_total(problem, has_peer, ranking.is_replay);
    if (!our_ms || !their_ms) continue;
    ours += *our_ms;
    theirs += *their_ms;
    ++count;
  }
  if (count == 0) return;
  findings.push_back(fmt::format(
      "Kiln would {} {:.3f} ms ({:.1f}%): it takes {:.3f} ms where {} {:.3f} ms. Problems compared: {}.",
      ours <= theirs ? "save" : "lose", std::abs(theirs - ours), percent_of(std::abs(theirs - ours), theirs), ours,
      has_peer ? "oneDNN takes" : "the log has", theirs, count));
  if (!has_peer) {
    findings.emplace_back(
        "That favours Kiln, since the log includes first calls and cold caches. --vs=onednn times both alike.");
  }
}

std::string aligned(const Table& table) {
  std::vector<size_t> widths(table[0].size());
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i)
      widths[i] = std::max(widths[i], std::min(row[i].size(), widest_aligned_cell));
  }
  std::string text = "\n";
  for (const auto& row : table) {
    for (size_t i = 0; i + 1 < row.size(); ++i) {
      text +=
          i + 2 < row.size() ? fmt::format("{:>{}}  ", row[i], widths[i]) : fmt::format("{:<{}}  ", row[i], widths[i]);
    }
    text += row.back() + "\n";
  }
  return text;
}

}  // namespace

std::string problem_text(const Driver& driver, const Case& bench_case) {
  return fmt::format("--{} {}", driver.name, bench_case.text(false));
}

RankedProblem ranked_problem(const std::string& text, const Outcome& outcome) {
  RankedProblem problem{.text = text, .impl = outcome.impl};
  if (is_failure(outcome.status) || outcome.status == Status::skipped) {
    problem.omission =
        fmt::format("{}{}{}", name_of(outcome.status), outcome.reason.empty() ? "" : ": ", outcome.reason);
    return problem;
  }
  if (outcome.timing) problem.ms = outcome.timing->median;
  if (outcome.peer && outcome.peer->timing) problem.peer_ms = outcome.peer->timing->median;
  return problem;
}

bool Ranking::ran_any() const {
  return std::ranges::any_of(problems, [](const RankedProblem& problem) { return problem.omission.empty(); });
}

bool Ranking::has_peer() const {
  return std::ranges::any_of(problems, [](const RankedProblem& problem) { return problem.peer_ms.has_value(); });
}

std::vector<std::string> Ranking::findings() const {
  std::vector<std::string> found = notes;
  int64_t ran = 0;
  double ran_ms = 0;
  for (const RankedProblem& problem : problems) {
    if (!problem.omission.empty()) continue;
    ++ran;
    ran_ms += problem.logged_ms;
  }
  if (ran == 0) {
    found.emplace_back(is_replay ? "Nothing was executed." : "Nothing was timed.");
  } else if (is_replay) {
    const double total = logged_total(*this);
    found.push_back(fmt::format("Distinct problems replayed: {} of {}, with {:.1f}% of the log's {:.3f} ms.", ran,
                                problems.size(), percent_of(ran_ms, total), total));
  } else {
    found.push_back(fmt::format("Cases timed: {} of {}.", ran, problems.size()));
  }
  add_saving(*this, found);
  return found;
}

Table Ranking::table() const {
  const bool peer = has_peer();
  const bool has_rival = std::ranges::any_of(problems, [&](const RankedProblem& problem) {
    return problem.omission.empty() && rival_total(problem, peer, is_replay);
  });
  const double total = logged_total(*this);
  Table rows{{"rank"}};
  if (is_replay) rows[0].insert(rows[0].end(), {"calls", "log ms", "share"});
  if (peer) rows[0].emplace_back("oneDNN ms");
  rows[0].emplace_back("Kiln ms");
  if (has_rival) rows[0].insert(rows[0].end(), {"saved ms", "speed-up"});
  rows[0].insert(rows[0].end(), {"implementation", "problem"});

  for (const RankedProblem& problem : problems) {
    if (!problem.omission.empty()) continue;
    const std::optional<double> ours = problem.total(problem.ms);
    const std::optional<double> theirs = rival_total(problem, peer, is_replay);
    std::vector<std::string> row{std::to_string(rows.size())};
    if (is_replay) {
      row.insert(row.end(), {std::to_string(problem.calls), time_cell(problem.logged_ms),
                             fmt::format("{:.1f}%", percent_of(problem.logged_ms, total))});
    }
    if (peer) row.push_back(time_cell(theirs));
    row.push_back(time_cell(ours));
    if (ours && theirs) {
      row.insert(row.end(), {time_cell(*theirs - *ours), fmt::format("{:.2f}", *theirs / *ours)});
    } else if (has_rival) {
      row.insert(row.end(), {"-", "-"});
    }
    row.insert(row.end(), {problem.impl, printable(problem.text, SIZE_MAX)});
    rows.push_back(row);
  }
  return rows;
}

Table Ranking::omissions() const {
  Table rows{{"why it is left out", "problem"}};
  if (is_replay) rows[0].insert(rows[0].begin(), {"calls", "log ms"});
  for (const RankedProblem& problem : problems) {
    if (problem.omission.empty()) continue;
    std::vector<std::string> row{printable(problem.omission), printable(problem.text, SIZE_MAX)};
    if (is_replay) row.insert(row.begin(), {std::to_string(problem.calls), time_cell(problem.logged_ms)});
    rows.push_back(row);
  }
  return rows;
}

std::string Ranking::text() const {
  std::string out = fmt::format("\n{}\n", printable(title));
  for (const Table& rows : {table(), omissions()}) {
    if (rows.size() > 1) out += aligned(rows);
  }
  return fmt::format("{}\n{}\n", out, join(findings(), "\n"));
}

}  // namespace kiln::bench
