#include "run/case_runner.hpp"

#include <algorithm>
#include <bit>
#include <new>

#include "data/numbers.hpp"
#include "drivers/backward.hpp"
#include "kiln/cache.hpp"
#include "kiln/error.hpp"
#include "kiln/executor.hpp"
#include "oracle/gradients.hpp"
#include "run/machine.hpp"
#include "run/operands.hpp"
#include "run/tuner.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

// The levels of -v.
constexpr int shows_skip_causes = 2;
constexpr int shows_implementation = 5;
constexpr int shows_every_element = 99;

constexpr size_t most_errors_shown = 10;
constexpr int64_t most_cold_copies = 8192;
constexpr double fast_budget_ms = 10;

// Four times the largest L2 cache, whose replacement policy may keep part of a working set that is only a little
// larger.
constexpr int64_t gpu_uncached_bytes = int64_t{256} << 20;
// Each copy is an allocation and a transfer of its own.
constexpr int64_t most_gpu_copies = 1024;
// The GPU idles for some microseconds between the first time stamp and the first kernel.
constexpr double least_gpu_batch_ms = 1;
// A call with nothing to do queues nothing, and no number of those need take any of the GPU's time.
constexpr int64_t most_gpu_batch_calls = 1024;

/// Adds the time until it goes out of scope to a phase.
class Stopwatch {
 public:
  explicit Stopwatch(double& phase_ms) : phase_ms_(phase_ms) { phase_ms_ -= now_ms(); }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() { phase_ms_ += now_ms(); }

 private:
  double& phase_ms_;
};

template <class Work>
auto timed(double& phase_ms, Work work) {
  const Stopwatch stopwatch(phase_ms);
  return work();
}

Purpose purpose_of(const Job& job) {
  if (job.settings.mode != Mode::check) return Purpose::timing;  // Mode B too: exact sums would hide a varying order.
  return job.peer != nullptr ? Purpose::compare : Purpose::check;
}

Problem describe(const Job& job, const Case& bench_case) {
  Problem problem = job.driver.describe(bench_case, purpose_of(job));
  vary_gradients(problem, bench_case);
  problem.is_on_gpu = job.engine.is_gpu();
  return problem;
}

PlanOptions options_of(const Job& job) {
  return {.threads = job.bench_case.threads(),
          .deterministic = job.settings.mode == Mode::bitwise || !job.bench_case.is_default("attr-deterministic"),
          .filter = [&job](std::string_view name) { return job.filter.accepts(name); },
          .tuning = job.settings.tune ? Tuning() : job.settings.tuning};
}

std::vector<Candidate> candidates_for(const Problem& problem, const Device& device, const PlanOptions& options) {
  return std::visit([&](const auto& description) { return implementations(description, device, options); },
                    problem.description);
}

double logical_bytes(const Tensor& tensor) {
  return static_cast<double>(count_of(tensor.dims)) * format_of(tensor.type).bits / 8;
}

/// A peer does not promise Kiln's accuracy: oneDNN's log is out by 4e-6 near 1. What is exact must still be equal.
void loosen_for_peer(Bounds& bounds) {
  constexpr double slack = 1e-5;
  if (bounds.low >= bounds.high) return;
  bounds.low -= slack * (1 + std::abs(bounds.low));
  bounds.high += slack * (1 + std::abs(bounds.high));
}

/// The interpreter's name does not say which kernel it runs.
bool may_be_winograd(const Problem& problem, std::string_view implementation) {
  const auto* convolution = std::get_if<Convolution>(&problem.description);
  if (convolution == nullptr || convolution->algorithm == Convolution::Algorithm::direct) return false;
  return implementation.starts_with("simple") || implementation.find("winograd") != std::string_view::npos;
}

bool same_bits(double a, double b) { return std::bit_cast<uint64_t>(a) == std::bit_cast<uint64_t>(b); }

class CaseRunner {
 public:
  CaseRunner(const Job& job, Outcome& outcome) : job_(job), settings_(job.settings), outcome_(outcome) {}

  void run() {
    if (settings_.tune && settings_.mode != Mode::perf && settings_.mode != Mode::fast)
      throw UsageError("--tune needs --mode=P or --mode=F");
    if (const std::string_view why = job_.driver.why_invalid(job_.bench_case, settings_.engine); !why.empty()) {
      skip("Invalid case", why);
      return;
    }
    problem_ = describe(job_, job_.bench_case);
    record_problem();
    create_plan();
    if (outcome_.status != Status::passed) return;
    if (settings_.mode == Mode::initialize) {
      outcome_.status = Status::initialized;
      return;
    }
    if (job_.engine.is_gpu() && !job_.engine.device.is_present()) {
      skip("Target does not run", "a GPU's --target only makes plans; --engine runs them");
      return;
    }
    const bool whole = settings_.mode == Mode::check || settings_.mode == Mode::bitwise || !settings_.outputs.empty();
    if (settings_.check_memory && memory_needed(whole) > 0.8 * static_cast<double>(physical_memory_bytes())) {
      skip("Not enough RAM", fmt::format("it needs about {:.1f} GB", memory_needed(whole) / 1e9));
      return;
    }

    const Inputs inputs = timed(phases().fill, [&] { return make_inputs(problem_, settings_.inputs, whole); });
    write_outputs(inputs);
    if (settings_.mode == Mode::check) {
      check(inputs);
    } else if (settings_.mode == Mode::bitwise) {
      check_repeatable(inputs);
    } else if (job_.engine.is_gpu()) {
      measure_on_gpu(inputs);
    } else {
      measure(inputs);
    }
  }

  void skip(std::string_view reason, std::string_view cause) {
    outcome_.status = Status::skipped;
    outcome_.reason = reason;
    if (settings_.verbosity >= shows_skip_causes) outcome_.notes.push_back(fmt::format("skipped: {}", cause));
  }

  void fail(std::string_view reason, Status status = Status::failed) {
    outcome_.status = status;
    outcome_.reason = reason;
  }

 private:
  Phases& phases() { return outcome_.phases; }

  void record_problem() {
    outcome_.operations = problem_.operations;

    for (const Operand& operand : problem_.operands) {
      outcome_.tensors.emplace_back(operand.name(), operand.tensor);
      if (operand.is_output()) outcome_.output_bytes += logical_bytes(operand.tensor);
      const bool is_read_as_source = problem_.is_in_place && operand.slot == problem_.result;
      if (operand.fill && !is_read_as_source) outcome_.input_bytes += logical_bytes(operand.tensor);
    }
  }

  void create_plan() {
    const PlanOptions options = options_of(job_);
    clear_cache();
    const std::vector<Candidate> candidates =
        timed(phases().list, [&] { return candidates_for(problem_, job_.engine.device, options); });
    if (settings_.list_impls) list(candidates);
    plan_ = timed(phases().compile, [&] { return make_plan(candidates, options); });

    outcome_.impl = plan_->name();
    for (const Operand& operand : problem_.operands)
      outcome_.cache_lines += cache_lines_of(tensor_for(*plan_, operand));
    problem_.is_winograd = may_be_winograd(problem_, outcome_.impl);
    outcome_.threads = options.threads > 0 ? options.threads : current_executor().threads();
    if (settings_.verbosity >= shows_implementation) outcome_.notes.push_back("implementation: " + outcome_.impl);
    if (settings_.verbosity >= shows_implementation && plan_->tuning() != Tuning())
      outcome_.notes.push_back("tuning: " + to_string(plan_->tuning()));
    if (!settings_.dump.empty()) {
      outcome_.notes.push_back(plan_->listing(settings_.dump == "ir" ? Listing::ir : Listing::assembly));
    }

    if (settings_.check_ref_impl && outcome_.impl.find("ref") != std::string::npos) fail("Ref Impl Not Expected");
    if (settings_.check_same_impl) {
      const Problem plain = describe(job_, job_.bench_case.without_attributes());
      const std::string name = make_plan(candidates_for(plain, job_.engine.device, options), options).name();
      if (name != outcome_.impl) fail(fmt::format("Without attributes the implementation is {}", name));
    }
  }

  void list(std::span<const Candidate> candidates) {
    for (const Candidate& candidate : candidates) {
      const char* verdict = job_.filter.accepts(candidate.name()) ? "applies" : "applies, but is filtered out";
      outcome_.notes.push_back(fmt::format("  {}: {}", candidate.name(),
                                           candidate.applies() ? verdict : "declines: " + candidate.why_not()));
    }
  }

  double memory_needed(bool whole) const {
    const auto count = [](const Operand& operand) { return static_cast<double>(count_of(operand.tensor.dims)); };
    double bytes = whole ? count(problem_.dst()) * (sizeof(Bounds) + 3 * sizeof(double)) : 0;
    for (const Operand& operand : problem_.operands) {
      const Tensor tensor = tensor_for(*plan_, operand);
      // Block padding is written, but the gaps between strided elements mostly stay unmapped.
      const bool is_strided = !tensor.layout.strides().empty();
      bytes +=
          (is_strided ? logical_bytes(tensor) : static_cast<double>(bytes_of(tensor))) * (job_.peer != nullptr ? 3 : 1);
      if (whole) bytes += count(operand) * (3 * sizeof(double));
    }
    return bytes;
  }

  GuardedResult run_once(const Inputs& inputs, const Expected& expected, Placement placement) {
    return timed(phases().execute,
                 [&] { return run_guarded(job_.engine, *plan_, inputs, expected, placement, job_.tamper); });
  }

  void write_outputs(const Inputs& inputs) {
    for (const TensorFile& file : settings_.outputs) {
      const size_t index = operand_named(problem_, file.tensor);
      const Operand& operand = problem_.operands[index];
      Array array = inputs.arrays()[index];
      if (operand.is_output()) array.values = run_once(inputs, {}, Placement::at_end).values[operand.slot];
      write_npy(file.path, array, operand.tensor.type);
    }
  }

  /// Fails the case, and returns false, if `values` stray from `expected`.
  bool compare(Slot output, std::span<const double> values, std::span<const Bounds> expected, std::string_view reason) {
    const Stopwatch stopwatch(phases().compare);
    const auto show = [&](int64_t i) {
      outcome_.notes.push_back(describe_element(*problem_.find(output), i, values[i], expected[i]));
    };
    const std::vector<int64_t> errors = find_errors(values, expected);
    if (errors.empty()) return true;
    std::ranges::for_each(std::span(errors).first(std::min(errors.size(), most_errors_shown)), show);
    outcome_.errors = std::ssize(errors);
    outcome_.compared = std::ssize(values);
    fail(reason);
    return false;
  }

  void check(const Inputs& inputs) {
    Expected expected = timed(phases().oracle, [&] {
      return problem_.is_backward() ? expected_gradients(inputs) : expected_outputs(inputs, job_.driver.oracle(inputs));
    });
    if (job_.driver.side_oracle != nullptr && !problem_.is_backward())
      expected.merge(timed(phases().oracle, [&] { return job_.driver.side_oracle(inputs); }));
    std::vector<Bounds>& dst = expected[problem_.result];

    GuardedResult result;
    for (Placement placement : {Placement::at_end, Placement::at_start}) {
      result = run_once(inputs, expected, placement);
      const auto is_right = [&](const auto& output) {
        return compare(output.first, result.values[output.first], output.second, result.damage);
      };
      if (!std::ranges::all_of(expected, is_right)) break;
      if (!result.damage.empty()) {
        fail(result.damage);
        break;
      }
    }
    for (int64_t i = 0; settings_.verbosity >= shows_every_element && i < std::ssize(dst); ++i) {
      outcome_.notes.push_back(describe_element(problem_.dst(), i, result.values[problem_.result][i], dst[i]));
    }
    if (outcome_.status != Status::passed) return;

    // Kiln is within the bounds, so the peer agrees with it if it is within them too.
    if (job_.peer != nullptr) std::ranges::for_each(dst, loosen_for_peer);
    with_peer([&](const PeerPlan& plan) {
      compare(problem_.result, run_peer(plan, inputs), dst,
              fmt::format("{}'s {} differs", settings_.peer, plan.name()));
    });
    if (outcome_.status == Status::passed && settings_.inputs.empty() &&
        proves_little(inputs, result.values[problem_.result])) {
      outcome_.status = Status::mistrusted;
    }
  }

  void check_repeatable(const Inputs& inputs) {
    const GuardedResult first = run_once(inputs, {}, Placement::at_end);
    for (Placement placement : {Placement::at_end, Placement::at_start}) {
      const GuardedResult again = run_once(inputs, {}, placement);
      int64_t compared = 0;
      for (const auto& [slot, values] : first.values) {
        const std::vector<double>& repeated = again.values.at(slot);
        for (size_t i = 0; i < values.size(); ++i) outcome_.errors += same_bits(values[i], repeated[i]) ? 0 : 1;
        compared += std::ssize(values);
      }
      if (outcome_.errors > 0 || !again.damage.empty()) {
        outcome_.compared = compared;
        fail(again.damage.empty() ? "Repeated runs differ" : again.damage);
        return;
      }
    }
  }

  /// Calls `use` with the peer's plan. Returns false if there is no peer, or it declines the problem.
  bool with_peer(const std::function<void(const PeerPlan&)>& use) {
    if (job_.peer == nullptr) return false;
    PeerOutcome& peer = outcome_.peer.emplace();
    try {
      const auto plan = timed(peer.create_ms, [&] { return job_.peer->make_plan(problem_, outcome_.threads); });
      peer.impl = plan->name();
      peer.is_optimised = plan->is_optimised();
      use(*plan);
      return true;
    } catch (const PeerDeclined& declined) {
      peer = {.reason = declined.what()};
      return false;
    }
  }

  bool is_cold(const Operand& operand) const {
    const ColdCache::Scope scope = settings_.cold_cache.scope;
    const bool is_of_weights = operand.slot == Slot::weights || operand.slot == Slot::weights_scales ||
                               operand.slot == Slot::weights_zero_points || operand.slot == Slot::key ||
                               operand.slot == Slot::value || operand.slot == Slot::depthwise_weights;
    return scope == ColdCache::Scope::all || (scope == ColdCache::Scope::weights && is_of_weights);
  }

  /// How many copies of the cold operands it takes to miss the caches.
  int64_t count_sets() const {
    int64_t bytes = 0;
    for (const Operand& operand : problem_.operands) {
      if (is_cold(operand)) bytes += round_up_to_pages(bytes_of(tensor_for(*plan_, operand)));
    }
    if (bytes == 0) return 1;
    return std::min((uncached_bytes() - 1) / bytes + 1, most_cold_copies) + settings_.cold_cache.extra_bytes / bytes;
  }

  TimingPolicy timing_policy(int64_t sets) const {
    const bool once = settings_.mode == Mode::single || settings_.mode == Mode::run;
    return {.budget_ms = settings_.mode == Mode::fast ? fast_budget_ms : settings_.budget_ms,
            .fixed_calls = once ? 1 : settings_.fixed_runs,
            .warm_up = !once,
            .sets = static_cast<size_t>(sets)};
  }

  Calls restoring(std::span<const BufferSet> sets, void* stream) const {
    return problem_.is_in_place ? bind_restoring(job_.engine.device, problem_, outcome_.threads, sets, stream)
                                : nullptr;
  }

  /// Replaces the plan by the fastest that takes the same buffers, and saves its tuning.
  void tune_plan(std::span<const BufferSet> sets, TimingPolicy policy, void* stream) {
    const Device& device = job_.engine.device;
    PlanOptions options = options_of(job_);
    if (options.deterministic) return outcome_.notes.push_back("not tuned: a deterministic plan takes no tuning");
    // One tuning serves every size, and each call chooses its own threads. A replay brings the costliest size first.
    const bool has_many_sizes = !problem_.is_backward() && plan_->tensor(Role::dst).has_run_time_dims();
    if (has_many_sizes && !job_.tuned.insert(plan_->listing(Listing::ir)).second)
      return outcome_.notes.push_back("not tuned: this run has tuned its run-time dimensions for an earlier size");
    Tournament tournament{.threads = job_.engine.is_gpu() ? 0 : has_many_sizes ? 1 : outcome_.threads};
    for (const Candidate& candidate : candidates_for(problem_, device, options)) {
      if (candidate.applies() && candidate.name().ends_with(outcome_.impl.substr(outcome_.impl.rfind(':'))))
        tournament.implementations.push_back(candidate.name());
    }
    tournament.make_plan = [&](const Tuning& tuning) {
      options.tuning = tuning;
      const Plan plan = make_plan(candidates_for(problem_, device, options), options);
      const auto is_alike = [&](const Operand& own) { return tensor_for(plan, own) == tensor_for(*plan_, own); };
      return std::ranges::all_of(problem_.operands, is_alike) ? std::optional(plan) : std::nullopt;
    };
    policy.budget_ms /= 10;
    tournament.time_ratio = [&](const Plan& first, const Plan& second) {
      const std::vector<Timing> timings =
          time_in_turns(std::array{bind_calls(device, first, problem_, sets, nullptr, stream),
                                   bind_calls(device, second, problem_, sets, nullptr, stream)},
                        policy);
      return timings[0].median / timings[1].median;
    };
    const auto [plan, schedules, speedup] = timed(phases().execute, [&] { return tune(tournament); });
    save_tuning(plan, settings_.tune.value());
    plan_ = plan;
    outcome_.impl = plan.name();
    outcome_.notes.push_back(
        fmt::format("tuned: {} is the best of {}, at {:.2f} times the default's speed; saved in {}",
                    to_string(plan.tuning()), schedules, speedup, settings_.tune.value()));
  }

  void measure(const Inputs& inputs) {
    const int64_t set_count = count_sets();
    std::vector<BufferSet> sets(set_count, BufferSet(problem_.operands.size()));
    std::vector<Copies> memory;
    const auto allocate = [&](const auto& plan, size_t operand) {
      const Stopwatch stopwatch(phases().fill);
      memory.push_back(make_copies(plan, inputs, operand, is_cold(problem_.operands[operand]) ? set_count : 1));
      for (int64_t set = 0; set < set_count; ++set) sets[set][operand] = memory.back()[set];
    };
    for (size_t i = 0; i < problem_.operands.size(); ++i) {
      allocate(*plan_, i);
      const Operand& operand = problem_.operands[i];
      outcome_.working_set_bytes +=
          logical_bytes(operand.tensor) * static_cast<double>(is_cold(operand) ? set_count : 1);
    }
    TimingPolicy policy = timing_policy(set_count);
    policy.restore = restoring(sets, nullptr);
    if (settings_.tune) tune_plan(sets, policy, nullptr);
    const HostBuffer scratch(job_.bench_case.is_default("attr-scratchpad") ? 0 : scratch_bytes(*plan_, problem_));
    const Calls calls =
        bind_calls(job_.engine.device, *plan_, problem_, sets, scratch.size() > 0 ? scratch.data() : nullptr, nullptr);

    const auto time = [&](const std::vector<Calls>& rivals) {
      return timed(phases().execute, [&] { return time_in_turns(rivals, policy); });
    };
    if (settings_.mode == Mode::run) {
      time({calls});
      outcome_.status = Status::executed;
      return;
    }
    const bool compared = with_peer([&](const PeerPlan& plan) {
      // Where the layout is given, both use the same memory, so neither is luckier in how its pages map to the caches.
      for (size_t i = 0; i < problem_.operands.size(); ++i) {
        if (problem_.operands[i].tensor.layout.is_any()) allocate(plan, i);
      }
      const std::vector<Timing> timings = time({calls, plan.bind(sets)});
      outcome_.timing = timings[0];
      outcome_.peer->timing = timings[1];
    });
    if (!compared) outcome_.timing = time({calls})[0];
  }

  void measure_on_gpu(const Inputs& inputs) {
    const Engine& engine = job_.engine;
    int64_t bytes = 1;
    for (const Operand& operand : problem_.operands) bytes += bytes_of(tensor_for(*plan_, operand));
    const int64_t wanted_bytes = gpu_uncached_bytes + settings_.cold_cache.extra_bytes;
    TimingPolicy policy = timing_policy(std::min(wanted_bytes / bytes + 1, most_gpu_copies));
    if (!policy.warm_up) policy.sets = 1;
    policy.timer = [&](const std::function<void()>& batch) { return engine.stream.time(batch); };
    policy.least_batch_ms = least_gpu_batch_ms;
    policy.most_batch_calls = most_gpu_batch_calls;

    std::vector<BufferSet> sets(policy.sets);
    std::vector<std::vector<Buffer>> memory;
    for (size_t i = 0; i < problem_.operands.size(); ++i) {
      const Stopwatch stopwatch(phases().fill);
      memory.push_back(make_copies(engine, *plan_, inputs, i, std::ssize(sets)));
      for (size_t set = 0; set < sets.size(); ++set)
        sets[set].push_back(static_cast<std::byte*>(memory[i][set].handle()));
    }
    policy.restore = restoring(sets, engine.stream.handle());
    if (settings_.tune) tune_plan(sets, policy, engine.stream.handle());
    const Buffer scratch(engine.device,
                         job_.bench_case.is_default("attr-scratchpad") ? 0 : scratch_bytes(*plan_, problem_));
    const Calls calls =
        bind_calls(job_.engine.device, *plan_, problem_, sets, scratch.handle(), engine.stream.handle());

    const Timing timing = timed(phases().execute, [&] { return time_in_turns({&calls, 1}, policy)[0]; });
    if (settings_.mode == Mode::run) {
      outcome_.status = Status::executed;
    } else {
      outcome_.timing = timing;
    }
  }

  const Job& job_;
  const Settings& settings_;
  Outcome& outcome_;
  Problem problem_;
  std::optional<Plan> plan_;
};

}  // namespace

Outcome run_job(const Job& job) {
  Outcome outcome;
  const double start = now_ms();
  CaseRunner runner(job, outcome);
  try {
    runner.run();
  } catch (const Error& error) {
    switch (error.kind()) {
      case Error::Kind::no_implementation: runner.skip("Skip-impl option hit", error.what()); break;
      case Error::Kind::unimplemented: runner.fail(error.what(), Status::unimplemented); break;
      case Error::Kind::invalid_argument: runner.fail(error.what(), Status::invalid_arguments); break;
      default: runner.fail(error.what());
    }
  } catch (const std::bad_alloc&) {
    runner.fail("Out of memory");
  }
  outcome.elapsed_ms = now_ms() - start;
  return outcome;
}

std::vector<std::string> applicable_implementations(const Job& job) {
  std::vector<std::string> names;
  if (!job.driver.why_invalid(job.bench_case, job.settings.engine).empty()) return names;
  try {
    for (const Candidate& candidate :
         candidates_for(describe(job, job.bench_case), job.engine.device, options_of(job))) {
      if (candidate.applies() && job.filter.accepts(candidate.name())) names.push_back(candidate.name());
    }
  } catch (const Error&) {
    return {};  // Running the case reports it.
  }
  return names;
}

}  // namespace kiln::bench
