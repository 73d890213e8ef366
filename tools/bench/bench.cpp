// Reads the token stream: an option changes the state, and a descriptor runs its cases under the state at that point.

#include "bench.hpp"

#include <regex.h>

#include <algorithm>
#include <array>
#include <istream>
#include <memory>
#include <optional>
#include <ostream>
#include <utility>

#include "input/batch.hpp"
#include "kiln/error.hpp"
#include "replay/replay.hpp"
#include "report/reporter.hpp"
#include "run/case_runner.hpp"
#include "run/fault.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr size_t deepest_batch_nesting = 64;
// A log has hundreds of problems, so each gets less time than a case does.
constexpr std::string_view replay_budget_ms = "300";

/// A POSIX basic regular expression.
class Pattern {
 public:
  explicit Pattern(const std::string& text) {
    if (const int error = regcomp(&regex_, text.c_str(), REG_NOSUB); error != 0) {
      std::array<char, 128> message{};
      regerror(error, &regex_, message.data(), message.size());
      throw UsageError(fmt::format("not a basic regular expression: {}", message.data()));
    }
  }
  Pattern(const Pattern&) = delete;
  Pattern& operator=(const Pattern&) = delete;
  ~Pattern() { regfree(&regex_); }

  bool occurs_in(const std::string& text) const { return regexec(&regex_, text.c_str(), 0, nullptr, 0) == 0; }

 private:
  regex_t regex_{};
};

/// What --reset restores.
struct DriverState {
  OptionLists lists;
  ImplementationFilter filter;
  std::unique_ptr<Pattern> match;
};

class CommandLine {
 public:
  explicit CommandLine(const Environment& environment) : environment_(environment), reporter_(environment, settings_) {}

  int run(std::span<const std::string> arguments) {
    std::vector<Token> tokens;
    for (const std::string& argument : arguments) tokens.push_back({argument});
    try {
      read(tokens);
      return settings_.replay.empty() ? finish_cases() : replay();
    } catch (const UsageError& error) {
      reporter_.clear_progress();
      environment_.err << "kiln-bench: " << (place_.empty() ? "" : place_ + ": ") << error.what() << '\n';
      return static_cast<int>(error.kind());
    }
  }

 private:
  int finish_cases() {
    if (driver_ == nullptr) throw UsageError("name a driver, such as --matmul, or a log to --replay; see --help");
    if (!ends_with_descriptor_) warn("no problem follows the last option, so it has no effect on any case");
    if (settings_.roofline && !settings_.is_timed()) warn("--roofline needs a timed mode, such as --mode=P");
    if (!settings_.report.empty() && !settings_.is_timed()) warn("--report needs a timed mode, such as --mode=P");
    if (next_number_ == skipped_)
      warn(skipped_ == 0 ? "nothing was executed" : "nothing was executed: every case was skipped");
    const int exit_code = reporter_.finish_run(peer_);
    std::ranges::stable_sort(ranked_, std::greater(), &RankedProblem::ms);
    reporter_.write_page(
        {.title = fmt::format("kiln-bench {}--{}", settings_.text(), driver_->name), .problems = ranked_});
    return exit_code;
  }

  /// It starts once all the options are read, so their order does not matter.
  int replay() {
    if (!has_mode_) settings_.set("mode", "P");
    if (!has_budget_ && settings_.mode == Mode::perf) settings_.set("max-ms-per-prb", replay_budget_ms);
    Ranking ranking = replay_log(settings_.replay, environment_.in, [&](const Driver& driver, const Case& logged) {
      use_driver(driver);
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

  void read(std::span<const Token> tokens) {
    for (const Token& token : tokens) {
      place_ = token.origin.empty() ? token.text : fmt::format("{}: {}", token.origin, token.text);
      // --report is about the whole run, so it may come last.
      if (!token.text.starts_with("--report=")) ends_with_descriptor_ = !token.text.starts_with('-');
      if (!token.text.starts_with('-')) {
        run_descriptor(token.text);
      } else {
        apply_option(token.text);
      }
      if (driver_ != nullptr && !settings_.replay.empty()) {
        throw UsageError("--replay takes its drivers and problems from the log, so none can go with it");
      }
    }
    place_.clear();
  }

  void read_batch(const std::string& name) {
    if (++batch_depth_ > deepest_batch_nesting) throw UsageError("batch files include each other without end");
    if (name == "-" && environment_.in != nullptr) {
      // A line runs as soon as it arrives, so that a script can do its own work between cases.
      for (std::string line; std::getline(*environment_.in, line);) read(tokenize(line, "standard input"));
    } else {
      const std::string path = finder_.find(name, driver_->name);
      read(tokenize(read_file(path), path));
    }
    --batch_depth_;
  }

  void apply_option(std::string_view token) {
    if (token.starts_with("-v") && token.size() > 2) {
      settings_.set("verbose", token.substr(2));
      return;
    }
    const size_t equals = token.find('=');
    const std::string_view name = without_prefix(token.substr(0, equals), "--");
    const std::optional value =
        equals == std::string_view::npos ? std::nullopt : std::optional(token.substr(equals + 1));
    if (settings_.set(name, value)) {
      reject_what_needs_the_cpu();
      if (name == "vs") peer_ = settings_.peer.empty() ? nullptr : &load_peer(settings_.peer);
      if (name == "report" || name == "replay") reporter_.check_page();
      has_mode_ |= name == "mode";
      has_budget_ |= name == "max-ms-per-prb";
    } else if (driver_ == nullptr) {
      choose_driver(name, value.has_value());
    } else if (token == "--reset") {
      state_.emplace(DriverState{OptionLists(driver_->options)});
    } else if (!value || !apply_driver_option(name, *value)) {
      reject_option(name, value.has_value());
    }
  }

  void reject_what_needs_the_cpu() const {
    if (settings_.engine == "cpu") return;
    if (!settings_.target.empty()) throw UsageError("--target picks the device, so --engine cannot go with it");
    if (settings_.peer.empty() && !settings_.roofline) return;
    throw UsageError(fmt::format("{} needs --engine=cpu; for a GPU, use benchmarks/versus_pytorch.py",
                                 settings_.roofline ? "--roofline" : "--vs"));
  }

  /// Listing cases needs no device.
  const Engine& engine() {
    const std::string name = settings_.mode == Mode::list ? "cpu" : settings_.engine;
    const std::string place = std::exchange(place_, "");  // A missing device is not the problem's fault.
    if (!engine_ || engine_->name != name || engine_->target != settings_.target)
      engine_.emplace(name, settings_.target);
    if (settings_.is_timed() && !engine_->device.is_present()) {
      throw UsageError(
          fmt::format("--target={} only stands in for that chip here, so it cannot be timed; use --mode={}",
                      settings_.target, engine_->is_gpu() ? "I" : "C or --mode=I"));
    }
    place_ = place;
    return *engine_;
  }

  void choose_driver(std::string_view name, bool has_value) {
    if (has_value) throw UsageError("not a global option; the others must follow the driver, such as --matmul");
    const Driver* driver = find_driver(name);
    if (driver == nullptr) throw UsageError("not a driver; see --help");
    use_driver(*driver);
  }

  void use_driver(const Driver& driver) {
    driver_ = &driver;
    state_.emplace(DriverState{OptionLists(driver_->options)});
    perf_template_.emplace("def", *driver_);
  }

  bool apply_driver_option(std::string_view name, std::string_view value) {
    if (name == "batch") {
      read_batch(std::string(value));
    } else if (name == "impl" || name == "skip-impl") {
      state_->filter = ImplementationFilter::parse(value, name == "skip-impl");
    } else if (name == "match") {
      state_->match = value.empty() ? nullptr : std::make_unique<Pattern>(std::string(value));
    } else if (name == "perf-template") {
      perf_template_.emplace(value, *driver_);
    } else if (const Option* option = state_->lists.find(name)) {
      if (option->name != name) warn(fmt::format("--{} is now spelt --{}", name, option->name));
      state_->lists.set(*option, value);
    } else {
      return false;
    }
    return true;
  }

  [[noreturn]] void reject_option(std::string_view name, bool has_value) const {
    std::string message = fmt::format("not an option of --{}; see --help", driver_->name);
    if (!has_value &&
        (state_->lists.find(name) != nullptr || is_one_of(name, "batch impl skip-impl match perf-template"))) {
      message = fmt::format("attach the value with '=', as in --{}=VALUE", name);
    } else if (std::ranges::find(drivers(), name, &Driver::name) != drivers().end()) {
      message = fmt::format("a run has one driver, and this one's is --{}", driver_->name);
    }
    throw UsageError(message, UsageError::Kind::unusable);
  }

  void run_descriptor(const std::string& text) {
    if (driver_ == nullptr) throw UsageError("a driver, such as --matmul, must come before the first problem");
    if (settings_.modifiers.find('m') != std::string::npos &&
        (settings_.mode == Mode::check || settings_.mode == Mode::bitwise)) {
      throw UsageError("modes C and B need the data that --mode-modifier=M leaves out", UsageError::Kind::unusable);
    }
    state_->lists.for_each_case(driver_->parse_descriptor(text, driver_->form), [&](const Case& bench_case) {
      if (state_->match && !state_->match->occurs_in(bench_case.text(settings_.canonical))) return;
      for (int64_t repeat = 0; repeat < settings_.repeats; ++repeat) run_case(bench_case);
    });
  }

  void run_case(const Case& bench_case) {
    using Kind = ImplementationFilter::Kind;
    const ImplementationFilter& filter = settings_.filter.kind != Kind::none ? settings_.filter : state_->filter;
    Job job{*driver_, bench_case, settings_, engine(), filter, peer_, environment_.tamper};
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
    return fmt::format("{}--{} {}{}{}", settings_.text(), driver_->name, selection, selection.empty() ? "" : " ",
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
    if (settings_.is_timed() || !settings_.replay.empty())
      ranked_.push_back(ranked_problem(*driver_, job.bench_case, outcome));
    reporter_.finish_case(job.bench_case, std::move(outcome), *perf_template_);
  }

  const Environment& environment_;
  Settings settings_;
  Reporter reporter_;
  BatchFinder finder_;
  const Driver* driver_ = nullptr;
  const Peer* peer_ = nullptr;
  std::optional<Engine> engine_;
  std::optional<DriverState> state_;
  std::optional<PerfTemplate> perf_template_;
  std::string place_;  // The token being handled and where it came from, for errors.
  size_t batch_depth_ = 0;
  int64_t next_number_ = 0;
  int64_t skipped_ = 0;
  std::vector<RankedProblem> ranked_;
  bool ends_with_descriptor_ = false;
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
