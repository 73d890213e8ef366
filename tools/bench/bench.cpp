// Runs the cases that a script yields, or those of a log, and reports on the run.

#include "bench.hpp"

#include <algorithm>
#include <optional>
#include <ostream>
#include <utility>

#include "input/script.hpp"
#include "kiln/error.hpp"
#include "replay/replay.hpp"
#include "report/reporter.hpp"
#include "run/case_runner.hpp"
#include "run/fault.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

// A log has hundreds of problems, so each gets less time than a case does.
constexpr std::string_view replay_budget_ms = "300";

class CommandLine {
 public:
  explicit CommandLine(const Environment& environment)
      : environment_(environment),
        script_(FileSystem::real(), environment.in),
        settings_(script_.settings()),
        reporter_(environment, settings_) {}

  int run(std::span<const std::string> arguments) {
    try {
      script_.run(arguments, {.on_setting = [&](std::string_view name) { follow_setting(name); },
                              .on_case = [&](const Case& bench_case) { run_case(bench_case); },
                              .on_warning = [&](std::string_view message) { warn(message); }});
      return settings_.replay.empty() ? finish_cases() : replay();
    } catch (const UsageError& error) {
      reporter_.clear_progress();
      environment_.err << "kiln-bench: " << error.what() << '\n';
      return static_cast<int>(error.kind());
    }
  }

 private:
  const Driver& driver() const { return *script_.driver(); }

  void follow_setting(std::string_view name) {
    if (name == "vs") peer_ = settings_.peer.empty() ? nullptr : &load_peer(settings_.peer);
    if (name == "report") reporter_.check_page();
    has_mode_ |= name == "mode";
    has_budget_ |= name == "max-ms-per-prb";
  }

  std::string why_nothing_ran() const {
    if (script_.cases() == 0) return "no problem was given";
    if (next_number_ == 0) return "--match dropped every case";
    if (next_number_ == skipped_) return "every case was skipped";
    if (settings_.mode == Mode::list) return "mode L only lists the cases";
    if (settings_.mode == Mode::initialize) return "mode I only makes plans";
    return "every case was skipped, or failed before it ran";
  }

  int finish_cases() {
    if (script_.driver() == nullptr)
      throw UsageError("name a driver, such as --matmul, or a log to --replay; see --help");
    if (!script_.ends_with_descriptor()) warn("no problem follows the last option, so it has no effect on any case");
    if (settings_.roofline && !settings_.is_timed()) warn("--roofline needs a timed mode, such as --mode=P");
    if (!settings_.report.empty() && !settings_.is_timed()) warn("--report needs a timed mode, such as --mode=P");
    if (!has_executed_) warn("nothing was executed: " + why_nothing_ran());
    const int exit_code = reporter_.finish_run(peer_);
    std::ranges::stable_sort(ranked_, std::greater(), &RankedProblem::ms);
    reporter_.write_page({.title = fmt::format("kiln-bench --{}", driver().name), .problems = ranked_});
    return exit_code;
  }

  /// It starts once all the options are read, so their order does not matter.
  int replay() {
    if (!has_mode_) settings_.set("mode", "P");
    if (!has_budget_ && settings_.mode == Mode::perf) settings_.set("max-ms-per-prb", replay_budget_ms);
    Ranking ranking = replay_log(settings_.replay, environment_.in, [&](const Driver& its, const Case& logged) {
      script_.use_driver(its);
      ranked_.clear();
      run_case(logged);
      return ranked_.front();
    });
    if (settings_.mode == Mode::list || settings_.mode == Mode::initialize) {
      ranking.notes.push_back(fmt::format("Mode {} executes nothing.", static_cast<char>(settings_.mode)));
    }
    const int exit_code = next_number_ > 0 ? reporter_.finish_run(peer_) : 0;
    environment_.out << ranking.text() << std::flush;
    reporter_.write_page(ranking);
    return ranking.ran_any() ? exit_code : 1;
  }

  void warn(std::string_view message) { environment_.err << "kiln-bench: warning: " << message << '\n'; }

  /// Listing cases needs no device.
  const Engine& engine() {
    const std::string name = settings_.mode == Mode::list ? "cpu" : settings_.engine;
    try {
      if (!engine_ || engine_->name != name || engine_->target != settings_.target)
        engine_.emplace(name, settings_.target);
      if (!settings_.is_timed() || engine_->device.is_present()) return *engine_;
      throw UsageError(
          fmt::format("--target={} only stands in for that chip here, so it cannot be timed; use --mode={}",
                      settings_.target, engine_->is_gpu() ? "I" : "C or --mode=I"));
    } catch (const UsageError& error) {
      throw error.at("");  // A missing device is not the problem's fault.
    }
  }

  void run_case(const Case& bench_case) {
    using Kind = ImplementationFilter::Kind;
    const ImplementationFilter& filter = script_.filter();
    Job job{driver(), bench_case, settings_, engine(), filter, peer_, environment_.tamper, tuned_};
    const bool runs_each = filter.kind == Kind::each && settings_.mode != Mode::list;
    const std::vector<std::string> names = runs_each ? applicable_implementations(job) : std::vector<std::string>();
    for (const std::string& name : names) {
      job.filter = {Kind::exactly, {name}};
      run_numbered(job);
    }
    if (names.empty()) run_numbered(job);
  }

  std::string repro_of(const Case& bench_case, const ImplementationFilter& filter) const {
    const std::string selection = filter.text();
    return fmt::format("{}--{} {}{}{}", settings_.text(), driver().name, selection, selection.empty() ? "" : " ",
                       bench_case.text(settings_.canonical));
  }

  /// A problem that makes no sense ends a command line, but a log's other problems still run.
  Outcome outcome_of(const Job& job) const {
    try {
      return run_job(job);
    } catch (const UsageError& error) {
      if (settings_.replay.empty()) throw;
      return {.status = Status::invalid_arguments, .reason = error.what()};
    }
  }

  void run_numbered(const Job& job) {
    const int64_t number = next_number_++;
    const std::string repro = repro_of(job.bench_case, job.filter);
    reporter_.start_case(number, repro);

    Outcome outcome{.status = Status::listed};
    if (number < settings_.start) {
      outcome = {.status = Status::skipped, .reason = "Skip-start option hit"};
    } else if (settings_.mode != Mode::list) {
      const Outcome fault{.number = number, .pinned_repro = repro, .status = Status::failed, .reason = "Crashed"};
      const FaultReport report(result_line(fault) + "\n");
      outcome = outcome_of(job);
    }
    outcome.number = number;
    outcome.repro = repro;
    outcome.pinned_repro =
        outcome.impl.empty() ? repro : repro_of(job.bench_case, {ImplementationFilter::Kind::take, {outcome.impl}});
    if (outcome.status == Status::skipped) ++skipped_;
    has_executed_ |= outcome.phases.execute > 0;
    // A replay's problems share their settings, but a command line may change them between cases.
    if (!settings_.replay.empty()) {
      ranked_.push_back(ranked_problem(problem_text(driver(), job.bench_case), outcome));
    } else if (settings_.is_timed()) {
      ranked_.push_back(ranked_problem(repro, outcome));
    }
    reporter_.finish_case(job.bench_case, std::move(outcome), script_.perf_template());
  }

  const Environment& environment_;
  Script script_;
  Settings& settings_;
  Reporter reporter_;
  const Peer* peer_ = nullptr;
  std::optional<Engine> engine_;
  int64_t next_number_ = 0;
  int64_t skipped_ = 0;
  std::vector<RankedProblem> ranked_;
  std::set<std::string> tuned_;
  bool has_executed_ = false;
  bool has_mode_ = false;
  bool has_budget_ = false;
};

}  // namespace

int run(std::span<const std::string> arguments, const Environment& environment) {
  if (arguments.empty() ||
      std::ranges::any_of(arguments, [](const auto& text) { return is_one_of(text, "--help -h"); })) {
    environment.out << help_text();
    return 0;
  }
  try {
    Device::cpu();  // A bad KILN_MAX_ISA is the run's fault, not every case's.
  } catch (const Error& error) {
    environment.err << "kiln-bench: " << error.what() << '\n';
    return 1;
  }
  if (std::ranges::find(arguments, "--list-devices") != arguments.end()) {
    environment.out << device_table();
    return 0;
  }
  return CommandLine(environment).run(arguments);
}

}  // namespace kiln::bench
