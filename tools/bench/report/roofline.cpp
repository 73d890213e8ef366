#include "report/roofline.hpp"

#include <algorithm>
#include <bit>

#include "run/machine.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr double first_probe_ms = 100;
constexpr double later_probe_ms = 10;

/// Rounds down to a power of two. All that no cache holds are one class.
int64_t size_class(double working_set_bytes) {
  const auto bytes = static_cast<uint64_t>(std::max(working_set_bytes, 0x1p14));
  // The copies of --cold-cache reach that size only with the rest of their pages.
  const int64_t uncached = uncached_bytes();
  return working_set_bytes > 0.9 * static_cast<double>(uncached) ? uncached
                                                                 : static_cast<int64_t>(std::bit_floor(bytes));
}

DataType source_type(const Outcome& outcome) {
  for (const auto& [name, tensor] : outcome.tensors) {
    if (name == "src" || name == "query") return tensor.type;
  }
  return f32;
}

}  // namespace

void Roofline::add(const Outcome& outcome) {
  outcomes_.push_back(outcome);
  Ceilings& ceilings = ceilings_[outcome.threads];
  const double probe_ms = ceilings.gflops == 0 ? first_probe_ms : later_probe_ms;
  ceilings.gflops = std::max(ceilings.gflops, probe_arithmetic(outcome.threads, probe_ms));
  const int64_t own_class = size_class(outcome.working_set_bytes);
  for (int64_t bytes : {uncached_bytes(), own_class}) {
    if (!ceilings.gigabytes_per_second.contains(bytes)) {
      ceilings.gigabytes_per_second[bytes] = probe_bandwidth(outcome.threads, bytes);
    }
  }

  double fastest_ms = outcome.timing->fastest;
  if (outcome.speedup()) fastest_ms = std::min(fastest_ms, outcome.peer->timing->fastest);
  const DataType type = source_type(outcome);
  double& gflops = type == f32 ? ceilings.gflops : ceilings.narrow_gflops[type];
  gflops = std::max(gflops, outcome.operations / fastest_ms / 1e6);
  double& bandwidth = ceilings.gigabytes_per_second[own_class];
  bandwidth = std::max(bandwidth, (outcome.input_bytes + outcome.output_bytes) / fastest_ms / 1e6);
}

std::string Roofline::text() const {
  std::string text;
  for (const auto& [threads, ceilings] : ceilings_) {
    text += fmt::format("roofline, threads:{}: FMA peak {:.1f} GFLOP/s, memory bandwidth {:.1f} GB/s\n", threads,
                        ceilings.gflops, ceilings.memory_bandwidth());
  }
  for (const Outcome& outcome : outcomes_) {
    const Ceilings& ceilings = ceilings_.at(outcome.threads);
    const int64_t own_class = size_class(outcome.working_set_bytes);
    const double bandwidth = std::max(ceilings.gigabytes_per_second.at(own_class), ceilings.memory_bandwidth());
    const auto narrow = ceilings.narrow_gflops.find(source_type(outcome));
    const bool beats_fma = narrow != ceilings.narrow_gflops.end() && narrow->second > ceilings.gflops;
    const double arithmetic_ms = outcome.operations / (beats_fma ? narrow->second : ceilings.gflops) / 1e6;
    const double traffic_ms = (outcome.input_bytes + outcome.output_bytes) / bandwidth / 1e6;
    const bool is_uncached = own_class == uncached_bytes();
    std::string bound = fmt::format("{:.1f} GB/s ({})", bandwidth, is_uncached ? "memory" : "at its size");
    if (arithmetic_ms >= traffic_ms) {
      const std::string peak = beats_fma ? fmt::format("the best {} case", name_of(narrow->first)) : "the FMA peak";
      bound =
          is_uncached ? fmt::format("{}, {:.1f}% of {}", peak, 100 * traffic_ms / outcome.timing->median, bound) : peak;
    }
    text += fmt::format("{:5.1f}% of {:<26} {}\n", 100 * std::max(arithmetic_ms, traffic_ms) / outcome.timing->median,
                        bound, outcome.repro);
  }
  return text;
}

}  // namespace kiln::bench
