#include "kiln/reduction.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/tile/math.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/ranking.hpp"
#include "ops/common/threads.hpp"
#include "ops/families/padding.hpp"
#include "ops/families/reduce.hpp"
#include "tile/convert.hpp"
#include "tile/wide_numbers.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;
using Algorithm = Reduction::Algorithm;

constexpr std::string_view operation = "reduction";

struct Problem {
  Reduction reduction;
  int thread_limit;
  bool deterministic;
  Space space;
  Plan::State state;
  int64_t count = 1;  // Of the elements behind each result.
};

bool is_norm(Algorithm algorithm) { return algorithm >= Algorithm::norm_lp_max; }

/// Whether it is computed in 64 bits. Other powers than these two are computed in f32 alone.
bool is_long(const Reduction& reduction) {
  if (is_norm(reduction.algorithm) && reduction.p != 1 && reduction.p != 2) return false;
  return ir::is_wide(register_type(reduction.src.type)) || ir::is_wide(register_type(reduction.dst.type));
}

void check(const Reduction& reduction) {
  const auto& [src, dst] = std::tie(reduction.src, reduction.dst);
  check_tensor(operation, "src", src);
  check_tensor(operation, "dst", dst);
  if (src.has_run_time_dims() || dst.has_run_time_dims()) {
    fail(Error::Kind::unimplemented, "reduction: src is {} and dst is {}; run-time dimensions are not supported",
         to_string(src.dims), to_string(dst.dims));
  }
  if (!std::ranges::equal(src.dims, dst.dims, [](int64_t from, int64_t to) { return to == from || to == 1; })) {
    reject("reduction: src is {} but dst is {}; dst needs src's rank, and each dimension must be src's or 1",
           to_string(src.dims), to_string(dst.dims));
  }
  if (reduction.algorithm > Algorithm::norm_lp_power_p_sum) {
    reject("reduction: algorithm is {}; it must be one of Reduction::Algorithm", static_cast<int>(reduction.algorithm));
  }
  if (is_norm(reduction.algorithm) && !(reduction.p >= 1 && std::isfinite(reduction.p))) {
    reject("reduction: p is {}; a norm needs a finite p of 1 or more", reduction.p);
  }
  if (src.type == f64 && !is_long(reduction)) {
    fail(Error::Kind::unimplemented, "reduction: p is {}; a norm of f64 needs 1 or 2, or src as f32", reduction.p);
  }
  check_no_self_overlap(operation, "dst", dst);
  check_post_ops(operation, reduction.post_ops, dst);
}

Problem analyse(const Reduction& reduction, const Device& device, const PlanOptions& options) {
  Problem problem{reduction, thread_limit(operation, options), options.deterministic};
  const Tensor src = laid_out_like(reduction.src, reduction.dst);
  const Tensor dst = laid_out_like(reduction.dst, src);
  Space& space = problem.space;

  const std::vector<int> dst_axes = add_reduced_tensors(space, src, dst);
  for (int dim = 0; dim < src.rank(); ++dim) problem.count *= src.dims[dim] != dst.dims[dim] ? src.dims[dim] : 1;
  problem.state = {
      .operation = operation,
      .tensors = {src, {}, {}, dst},
      .post_op_inputs = add_post_op_inputs(space, reduction.post_ops, dst, dst_axes),
      .device = device,
      .buffers = slot::bit(slot::src) | slot::bit(slot::dst),
      .workload = {dst.elements() > 0 ? problem.thread_limit : 0, problem.count == 0 ? slot::bit(slot::src) : 0}};
  if (is_best_cleared_first(dst, reduction.post_ops)) space.drop_padding();
  simplify_reduction(space, device.kind() == Device::Kind::cpu);
  return problem;
}

std::vector<Statistic> long_statistics(const Problem& problem, Reducer reducer) {
  const Reduction& reduction = problem.reduction;
  const auto to_f64 = [](const Tile& x) { return convert_to(x, Type::f64); };
  if (is_norm(reduction.algorithm)) {
    return {{reducer, Type::f64,
             [=, p = reduction.p](const Tile& x) { return p == 1 ? abs(to_f64(x)) : to_f64(x) * to_f64(x); }}};
  }
  if (!is_integer(reduction.src.type) || problem.count == 0) return {{reducer, Type::f64, to_f64}};
  const Type type = reduction.src.type == u64 ? Type::u64 : Type::s64;
  std::vector<Statistic> all{{reducer, type, [type](const Tile& x) { return convert_to(x, type); }}};
  const bool large_sum =
      reducer == Reducer::sum && static_cast<double>(problem.count) * (largest_value(reduction.src.type) + 1) >= 0x1p63;
  if (large_sum || reducer == Reducer::product) all.push_back({reducer, Type::f64, to_f64});
  return all;
}

std::vector<Statistic> statistics(const Problem& problem) {
  const Reduction& reduction = problem.reduction;
  const Algorithm algorithm = reduction.algorithm;
  const Reducer reducer = algorithm == Algorithm::max   ? Reducer::maximum
                          : algorithm == Algorithm::min ? Reducer::minimum
                          : algorithm == Algorithm::mul ? Reducer::product
                                                        : Reducer::sum;
  if (is_long(reduction)) return long_statistics(problem, reducer);
  if (is_norm(algorithm)) {
    return {{Reducer::sum, Type::f32, [p = reduction.p](const Tile& x) {
               return std::fmod(p, 2) == 0 ? pow(to_float(x), p) : pow(abs(to_float(x)), p);
             }}};
  }
  // The identities of max and min are infinite, which only f32 can hold.
  if (problem.count == 0) return {{reducer, Type::f32, [](const Tile& x) { return to_float(x); }}};
  const DataType type = reduction.src.type;
  std::vector<Statistic> all;
  // Where s32 may wrap, the same fold in f32 tells how many times it did.
  const auto add = [&](bool may_wrap, Tile (*term)(const Tile&)) {
    all.push_back({reducer, register_type(type), term});
    if (may_wrap) all.push_back({reducer, Type::f32, [term](const Tile& x) { return to_float(term(x)); }});
  };
  if (type == s32 && reducer == Reducer::sum && problem.count > 1 << 13) {
    // An f32 sum of so many large terms could be off by more than a wrap. Sums of their halves cannot.
    add(true, [](const Tile& x) { return x >> 16; });
    add(true, [](const Tile& x) { return x & 0xffff; });
  } else {
    const double bound = static_cast<double>(problem.count) * (largest_value(type) + 1);
    const bool large_sum = reducer == Reducer::sum && bound > 0x1p31;
    add(is_integer(type) && (large_sum || reducer == Reducer::product), [](const Tile& x) { return x; });
  }
  return all;
}

Tile result(const Problem& problem, std::span<const Tile> totals) {
  const Reduction& reduction = problem.reduction;
  Tile total = totals[0];
  const bool stays_integer =
      is_integer(reduction.dst.type) && reduction.post_ops.empty() && reduction.algorithm != Algorithm::mean;
  const Type real = is_long(reduction) ? Type::f64 : Type::f32;
  if (totals.size() > 1 && real == Type::f64) {
    total = LongInteger{totals[0], totals[1]}.as(!stays_integer              ? real
                                                 : reduction.dst.type == u64 ? Type::u64
                                                                             : Type::s64);
  } else if (totals.size() > 1) {
    WideInteger wide{totals[0], totals[1]};
    if (totals.size() > 2) wide = WideInteger::from_halves(wide, {totals[2], totals[3]});
    total = stays_integer ? wide.saturated() : wide.to_float();
  }
  const auto root = [&](const Tile& x) {
    return real == Type::f32 ? pow(x, 1.0 / reduction.p) : reduction.p == 2 ? sqrt(x) : x;
  };
  switch (reduction.algorithm) {
    case Algorithm::mean: return convert_to(total, real) / static_cast<double>(problem.count);
    case Algorithm::norm_lp_max: return root(max(total, reduction.eps));
    case Algorithm::norm_lp_sum: return root(total + reduction.eps);
    case Algorithm::norm_lp_power_p_max: return max(total, reduction.eps);
    case Algorithm::norm_lp_power_p_sum: return total + reduction.eps;
    default: return total;
  }
}

void add_kernels(Plan::State& state, const Problem& problem, std::string_view kernel, ReduceLanes lanes,
                 const Target& target) {
  const Space& space = problem.space;
  const Reduce reduce{statistics(problem), [&](std::span<const Tile> totals, const Block& at) {
                        return apply_post_ops(problem.reduction.post_ops, space, result(problem, totals), at);
                      }};

  if (const Tensor& dst = problem.state.tensor(Role::dst).value();
      is_best_cleared_first(dst, problem.reduction.post_ops))
    clear_padding(state, {dst, {slot::dst}}, Role::src, target, problem.thread_limit, problem.reduction.post_ops);
  add_reduce(state, kernel, reduce, space,
             schedule_reduce(space, lanes, target, problem.thread_limit, problem.deterministic), target);
}

}  // namespace

std::vector<Candidate> ranked(const Reduction& reduction, const Device& device, const PlanOptions& options) {
  static constexpr std::array<std::string_view, 2> kernels{"rows", "columns"};
  check(reduction);
  const auto problem = std::make_shared<const Problem>(analyse(reduction, device, options));
  return rank(kernels, device, [&](const Target& target) -> Offers {
    const auto adder = [&](std::string_view kernel, ReduceLanes lanes) {
      return [=, &target](Plan::State& plan) { add_kernels(plan, *problem, kernel, lanes, target); };
    };
    return {problem->state,
            {{why_not_rows(problem->space, target), adder(kernels[0], ReduceLanes::rows)},
             {"", adder(kernels[1], ReduceLanes::columns)}}};
  });
}

}  // namespace kiln
