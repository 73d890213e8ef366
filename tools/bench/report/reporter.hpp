#pragma once

#include <fstream>
#include <string>
#include <vector>

#include "bench.hpp"
#include "input/settings.hpp"
#include "report/perf_template.hpp"
#include "report/ranking.hpp"
#include "report/roofline.hpp"
#include "report/summary.hpp"

namespace kiln::bench {

/// Sends each case's outcome to the reports that the settings ask for.
class Reporter {
 public:
  Reporter(const Environment& environment, const Settings& settings) : environment_(environment), settings_(settings) {}

  void start_case(int64_t number, const std::string& repro);
  void finish_case(const Case& bench_case, Outcome outcome, const PerfTemplate& perf_template);
  void clear_progress();
  /// Prints the summaries and returns the exit code. `peer` is null without --vs.
  int finish_run(const Peer* peer);
  /// Throws UsageError now, rather than after a long run, if --report's file cannot be written.
  void check_page() const;
  void write_page(const Ranking& ranking) const;

 private:
  void print(std::string_view line);
  void write_json(const Outcome& outcome);

  const Environment& environment_;
  const Settings& settings_;
  double start_ms_ = now_ms();
  bool printed_headers_ = false;
  Summary summary_;
  Roofline roofline_;
  std::vector<Outcome> compared_;
  std::string jsonl_path_;
  std::ofstream jsonl_;
};

}  // namespace kiln::bench
