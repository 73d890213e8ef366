// The public ranked lists.

#include <algorithm>

#include "core/check.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/threads.hpp"
#include "ops/entry/log_entry.hpp"
#include "ops/entry/regions.hpp"
#include "runtime/tuning.hpp"
#include "runtime/tuning_file.hpp"

namespace kiln {
namespace {

/// A description of any kind.
struct Request {
  std::function<std::vector<Candidate>(const Device&, const PlanOptions&)> candidates;
  std::function<LogEntry(const PlanOptions&)> log_entry;
  std::function<ops::Usage()> usage;
};

std::vector<Candidate> publish(const Request& request, const Device& device, const PlanOptions& options) {
  // This checks the description, which all else relies on.
  std::vector<Candidate> candidates = request.candidates(device, options);

  // A tuning is for one thread limit, so it would change a deterministic plan's bits with that limit.
  const int threads = device.driver() == nullptr ? ops::thread_limit("tuning", options) : 0;
  std::string problem;
  Tuning tuning;
  const auto saved = options.tuning || options.deterministic ? nullptr : saved_tunings(device);
  if (options.tuning || saved != nullptr) {
    const LogEntry entry = request.log_entry({});
    problem = fmt::format("{},{},{}", threads, entry.kind, entry.columns);
    tuning = options.tuning ? *options.tuning : saved->contains(problem) ? saved->at(problem) : Tuning();
    check_tuning(tuning);
    if (tuning.threads > 0 || tuning.overrating != Overrating()) {
      PlanOptions limited = options;
      if (tuning.threads > 0) limited.threads = std::min(threads, tuning.threads);
      candidates = request.candidates(device.overrated(tuning.overrating), limited);
    }
    const auto others = std::ranges::stable_partition(
        candidates, [&](const Candidate& own) { return own.name() == tuning.implementation; });
    if (options.tuning && !tuning.implementation.empty() && others.size() == candidates.size())
      reject("the tuning names '{}', which is none of this primitive's implementations", tuning.implementation);
  }

  const auto finish = std::make_shared<const std::function<void(Plan::State&)>>(
      [usage = request.usage(), tuning, problem = options.tuning ? problem : "",
       entry = verbosity() > Verbosity::none
                   ? std::make_shared<const LogEntry>(request.log_entry({threads, options.deterministic}))
                   : nullptr](Plan::State& plan) {
        plan.regions = ops::regions_of(plan, usage);
        plan.tuning = tuning;
        plan.tuned_problem = problem;
        plan.log_entry = entry;
      });
  for (Candidate& candidate : candidates) {
    if (candidate.applies()) candidate.then([finish](Plan::State& plan) { (*finish)(plan); });
  }
  return candidates;
}

template <class Description>
std::vector<Candidate> published(const Description& description, const Device& device, const PlanOptions& options) {
  return publish({[&](const Device& own, const PlanOptions& limited) { return ranked(description, own, limited); },
                  [&](const PlanOptions& own) { return ops::outline_of(description).log_entry(own); },
                  [&] { return ops::usage_of(description); }},
                 device, options);
}

}  // namespace

using Candidates = std::vector<Candidate>;

Candidates implementations(const Reduction& r, const Device& d, const PlanOptions& o) { return published(r, d, o); }
Candidates implementations(const Reorder& r, const Device& d, const PlanOptions& o) { return published(r, d, o); }
Candidates implementations(const Matmul& m, const Device& d, const PlanOptions& o) { return published(m, d, o); }
Candidates implementations(const GroupedMatmul& m, const Device& d, const PlanOptions& o) { return published(m, d, o); }
Candidates implementations(const InnerProduct& p, const Device& d, const PlanOptions& o) { return published(p, d, o); }
Candidates implementations(const UnaryOp& u, const Device& d, const PlanOptions& o) { return published(u, d, o); }
Candidates implementations(const BinaryOp& b, const Device& d, const PlanOptions& o) { return published(b, d, o); }
Candidates implementations(const PreluOp& p, const Device& d, const PlanOptions& o) { return published(p, d, o); }
Candidates implementations(const Sum& s, const Device& d, const PlanOptions& o) { return published(s, d, o); }
Candidates implementations(const Concat& c, const Device& d, const PlanOptions& o) { return published(c, d, o); }
Candidates implementations(const Shuffle& s, const Device& d, const PlanOptions& o) { return published(s, d, o); }
Candidates implementations(const Softmax& s, const Device& d, const PlanOptions& o) { return published(s, d, o); }
Candidates implementations(const Normalization& n, const Device& d, const PlanOptions& o) { return published(n, d, o); }
Candidates implementations(const Attention& a, const Device& d, const PlanOptions& o) { return published(a, d, o); }
Candidates implementations(const Convolution& c, const Device& d, const PlanOptions& o) { return published(c, d, o); }
Candidates implementations(const Pooling& p, const Device& d, const PlanOptions& o) { return published(p, d, o); }
Candidates implementations(const Resampling& r, const Device& d, const PlanOptions& o) { return published(r, d, o); }
Candidates implementations(const LocalResponseNorm& n, const Device& d, const PlanOptions& o) {
  return published(n, d, o);
}
Candidates implementations(const Recurrent& l, const Device& d, const PlanOptions& o) { return published(l, d, o); }
Candidates implementations(const Backward<Convolution>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<InnerProduct>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<UnaryOp>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<PreluOp>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Shuffle>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Softmax>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Normalization>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Attention>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Pooling>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Resampling>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<LocalResponseNorm>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}
Candidates implementations(const Backward<Recurrent>& x, const Device& d, const PlanOptions& o) {
  return published(x, d, o);
}

}  // namespace kiln
