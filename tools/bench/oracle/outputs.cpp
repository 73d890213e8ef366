#include "oracle/outputs.hpp"

#include "data/indexing.hpp"
#include "data/numbers.hpp"
#include "oracle/post_ops.hpp"
#include "oracle/product.hpp"

namespace kiln::bench {
namespace {

/// From the destination's elements to those of an operand that they share.
IndexMap sharing(const Problem& problem, const Operand& operand) {
  return IndexMap::broadcast(problem.dst().tensor.dims, operand.tensor.dims, operand.groups);
}

Bounds scale_for(const Bounds& peak, ScaleRule rule, DataType type, double top) {
  if (rule == ScaleRule::mx) return stored_as(type, stored_as(type, peak) / round_to(type, top));
  const Format& format = format_of(type);
  const double epsilon = std::ldexp(1.0, -format.fraction_bits);
  return stored_as(type, image(peak / top, [&](double x) { return std::clamp(x, epsilon, format.highest); }));
}

/// Divides `results` by the scales that their magnitudes call for, and returns those.
std::vector<Bounds> compute_scales(const Problem& problem, const Operand& operand, std::vector<Bounds>& results) {
  const IndexMap map = sharing(problem, operand);
  std::vector<Bounds> scales(count_of(operand.tensor.dims), exactly(0));
  map.walk(0, map.count(), [&](int64_t position, int64_t offset) {
    const Bounds size = image(rounded(results[position]), [](double x) { return std::abs(x); });
    Bounds& peak = scales[offset];
    peak = {std::max(peak.low, size.low), std::max(peak.high, size.high), peak.nan || size.nan};
  });
  const double top = format_of(problem.dst().tensor.type).highest;
  for (Bounds& scale : scales) scale = scale_for(scale, problem.scale_rule, operand.tensor.type, top);
  map.for_each([&](int64_t position, int64_t offset) {
    results[position] = image(scales[offset], [&](double scale) { return rounded(results[position]) / scale; });
  });
  return scales;
}

std::vector<Bounds> compensation(const Problem& problem, const Operand& operand, std::span<const Bounds> stored) {
  const double factor = operand.slot == Slot::s8s8_compensation ? -128 : -1;
  const IndexMap map = sharing(problem, operand);
  std::vector<Bounds> sums(count_of(operand.tensor.dims), exactly(0));
  map.walk(0, map.count(), [&](int64_t position, int64_t offset) {
    sums[offset].low += factor * stored[position].high;
    sums[offset].high += factor * stored[position].low;
  });
  for (Bounds& sum : sums) sum = wrapped(sum);
  return sums;
}

}  // namespace

Expected expected_outputs(const Inputs& inputs, std::vector<Bounds> results) {
  const Problem& problem = inputs.problem();
  Expected expected;
  const auto apply = [&](Slot slot, const auto& step) {
    if (const Operand* operand = problem.find(slot)) combine(results, inputs, inputs[slot], step, operand->groups);
  };
  if (const Operand* scales = problem.find(Slot::computed_scales)) {
    expected[scales->slot] = compute_scales(problem, *scales, results);
  }
  const auto divide = [](const Bounds& x, double scale) { return rounded(x) / scale; };
  if (problem.find(Slot::depthwise_weights) != nullptr) {
    apply(Slot::depthwise_dst_scales, divide);  // The others belong to what passes between the two convolutions.
  } else {
    apply(Slot::dst_scales, divide);
    apply(Slot::dst_zero_points, [is_exact = is_exact_product(problem)](const Bounds& x, double zero) {
      return is_exact ? Bounds{x.low + zero, x.high + zero} : rounded(x) + rounded(exactly(zero));
    });
  }

  const DataType type = problem.dst().tensor.type;
  const Rounding rounding =
      problem.find(Slot::rounding_seed) != nullptr ? Rounding::stochastic : Rounding::nearest_even;
#pragma omp parallel for if (results.size() > 1 << 14)
  for (Bounds& result : results) result = stored_as(type, result, rounding);

  for (const Slot slot : {Slot::s8s8_compensation, Slot::zero_point_compensation}) {
    if (const Operand* sums = problem.find(slot)) expected[slot] = compensation(problem, *sums, results);
  }
  if (problem.find(Slot::dropout_mask) != nullptr) {
    std::vector<Bounds>& mask = expected[Slot::dropout_mask];
    for (const bool is_kept : kept_by_dropout(inputs)) mask.push_back(exactly(is_kept ? 1 : 0));
  }
  expected[Slot::dst] = std::move(results);
  return expected;
}

}  // namespace kiln::bench
