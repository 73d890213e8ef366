#include "kiln/elementwise.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/candidates.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/eltwise.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/elementwise/numbers.hpp"
#include "ops/families/map_plan.hpp"
#include "tile/convert.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;
using Convert = Numbers::Convert;

/// The type that a result becomes next.
void check_src_and_dst(std::string_view operation, const Tensor& src, const Tensor& dst) {
  check_tensor(operation, "src", src);
  check_tensor(operation, "dst", dst);
  check_same_dims(operation, src, dst);
}

Tile leaky(const Numbers& numbers, const Tile& x, const Tile& slope) {
  const Tile negative_side = numbers.polynomial([&](const Convert& as) { return as(x) * as(slope); });
  return select(x > 0, numbers.common(x), negative_side);
}

// UnaryOp

/// Whether it takes integers to integers.
bool keeps_integers(const Eltwise& eltwise) {
  using enum Eltwise::Function;
  const auto [function, alpha, beta] = eltwise;
  if (function == clip) return alpha == std::floor(alpha) && beta == std::floor(beta);
  if (function == relu || function == linear)
    return is_small_integer(alpha) && (function == relu || is_small_integer(beta));
  return function == abs || function == round || function == square;
}

Tile evaluate_exactly(const Eltwise& eltwise, const Numbers& numbers, const Tile& x) {
  using Function = Eltwise::Function;
  const auto bound = [&](float value) { return numbers.common(Tile::constant(Type::f32, value)); };
  switch (eltwise.function) {
    case Function::abs: return leaky(numbers, x, Tile::constant(Type::s32, -1));
    case Function::clip: return clamp(numbers.common(x), bound(eltwise.alpha), bound(eltwise.beta));
    case Function::linear:
      return numbers.polynomial([&](const Convert& as) { return as(x) * eltwise.alpha + eltwise.beta; });
    case Function::relu:
      return eltwise.alpha == 0 ? max(numbers.common(x), 0)
                                : leaky(numbers, x, Tile::constant(Type::s32, eltwise.alpha));
    case Function::square: return numbers.polynomial([&](const Convert& as) { return as(x) * as(x); });
    default: return x;
  }
}

void check(const Eltwise& eltwise) {
  if (eltwise.function > Eltwise::Function::tanh)
    reject("eltwise: function is {}, which is not one of Eltwise::Function's values",
           static_cast<int>(eltwise.function));
  if (eltwise.function == Eltwise::Function::clip && eltwise.beta < eltwise.alpha)
    reject("eltwise: function clips to [{}, {}]; the lower bound must come first", eltwise.alpha, eltwise.beta);
}

// BinaryOp

void check_shapes(const Tensor& src, const Tensor& src1, const Tensor& dst) {
  const std::string shapes = fmt::format("binary: src is {} and src1 is {}", to_string(src.dims), to_string(src1.dims));
  if (src.rank() != src1.rank())
    reject("{}, which do not broadcast; give them one rank, with 1 for each axis that one lacks", shapes);
  Dims both = src.dims;
  for (int axis = 0; axis < src.rank(); ++axis) {
    const int64_t other = src1.dims[axis];
    if (other == run_time && both[axis] != run_time)
      reject("{}; src1 may have a run-time dimension only where src does", shapes);
    if (both[axis] == 1) both[axis] = other;
    if (other != 1 && other != both[axis])
      reject("{}, which do not broadcast; along axis {} they must be equal, or one must be 1", shapes, axis);
  }
  if (dst.dims != both) reject("{}, so dst must be {}; it is {}", shapes, to_string(both), to_string(dst.dims));
}

const std::optional<Coefficients> no_zero_points;

std::array<Quantized, 2> scales_of(const BinaryOp& binary) {
  return {Quantized::of(slot::src, binary.src_scales, no_zero_points),
          Quantized{"src1", slot::src1_scales, 0, binary.src1_scales, no_zero_points}};
}

void check(const BinaryOp& binary) {
  check_tensor("binary", "src", binary.src);
  check_tensor("binary", "src1", binary.src1);
  check_tensor("binary", "dst", binary.dst);
  check_shapes(binary.src, binary.src1, binary.dst);
  if (binary.condition) check_broadcast("binary", "condition", *binary.condition, binary.dst);
  if (binary.operation > Binary::Operation::ge)
    reject("binary: operation is {}, which is not one of Binary::Operation's values",
           static_cast<int>(binary.operation));
  scales_of(binary)[0].check("binary", binary.src);
  scales_of(binary)[1].check("binary", binary.src1);
}

Tile combine(Binary::Operation operation, const Numbers& numbers, const Tile& a, const Tile& b) {
  using enum Binary::Operation;
  if (operation == add || operation == sub || operation == mul)
    return numbers.polynomial([&](const Convert& as) { return evaluate(operation, as(a), as(b)); });
  if (operation == div) return numbers.real(a) / numbers.real(b);
  if (operation == max || operation == min) return evaluate(operation, numbers.common(a), numbers.common(b));
  const auto [left, right] = numbers.comparable(a, b);
  return evaluate(operation, left, right);
}

// Sum

/// One source of a sum, once it is in a space.
struct Addend {
  int slot;
  float scale;
};

MapFunction sum_of(const std::vector<Addend>& terms, const Space& space, DataType result) {
  std::vector<DataType> types;
  for (const Addend& term : terms) types.push_back(space.type(term.slot));
  const Numbers numbers(types, result, std::ranges::all_of(terms, is_small_integer, &Addend::scale));
  return [=](const Elements& x) {
    return numbers.polynomial([&](const Convert& as) {
      Tile total = as(x[terms[0].slot]) * terms[0].scale;
      for (const auto& [slot, scale] : std::span(terms).subspan(1)) {
        const Tile term = as(x[slot]);
        total = ir::is_float(term.type()) ? fma(term, scale, total) : term * scale + total;
      }
      return total;
    });
  };
}

/// Reserves scratch memory for the running total of a sum that takes several kernels.
Tensor add_running_total(Plan::State& state, const Sum& sum) {
  std::vector<DataType> types;
  for (const Tensor& source : sum.sources) types.push_back(source.type);
  const Numbers numbers(types, result_type(sum.dst.type, sum.post_ops),
                        std::ranges::all_of(sum.scales, is_small_integer));
  if (numbers.are_exact() && std::ranges::count(types, 64, size_in_bits) > 0) {
    fail(Error::Kind::unimplemented,
         "sum: {} sources are too many for 64-bit integers on OpenCL; add them in several sums", types.size());
  }
  const DataType type = numbers.are_exact() ? s64 : storage_type(numbers.common_type());
  ir::Product bytes = count_of(sum.dst, Role::src);
  bytes.factor *= size_of(type);
  if (bytes.slots.empty()) {
    state.shared_bytes = bytes.factor;
  } else {
    state.temporaries = {bytes};
  }
  return laid_out_like({type, sum.dst.dims, Layout::any()}, sum.dst);
}

}  // namespace

std::vector<Candidate> ranked(const UnaryOp& unary, const Device& device, const PlanOptions& options) {
  check_src_and_dst("eltwise", unary.src, unary.dst);
  check(unary.function);
  auto [src, dst, function, post_ops] = unary;
  choose_layouts(dst, std::array{&src});
  MapProblem problem("eltwise", dst, post_ops, device, options);
  problem.add_input(Role::src, slot::src, src);
  problem.bind_dims_of(src);

  const Numbers numbers(std::array{src.type}, result_type(dst.type, post_ops), keeps_integers(function));
  const auto element = [numbers, function = function](const Elements& x) {
    return numbers.are_exact() ? evaluate_exactly(function, numbers, x[slot::src])
                               : evaluate(function, numbers.real(x[slot::src]));
  };
  problem.parts = {{problem.space, problem.finished(element)}};
  return rank_map(std::move(problem));
}

std::vector<Candidate> ranked(const BinaryOp& binary, const Device& device, const PlanOptions& options) {
  check(binary);
  BinaryOp chosen = binary;
  choose_layouts(chosen.dst, std::array{&chosen.src, &chosen.src1});
  MapProblem problem("binary", chosen.dst, binary.post_ops, device, options);
  problem.add_input(Role::src, slot::src, chosen.src);
  problem.add_input(Role::src1, slot::src1, chosen.src1);
  if (chosen.condition) {
    choose_layouts(chosen.dst, std::array{&*chosen.condition});
    problem.add_input(Role::condition, slot::condition, *chosen.condition);
  }
  for (const Quantized& scales : scales_of(binary))
    problem.state.buffers |= scales.add_to(problem.space, first_axes(binary.dst.rank()));
  problem.bind_dims_of(chosen.src, [binary](std::span<const int64_t> dims) {
    for (const Quantized& scales : scales_of(binary)) scales.check_groups("binary", dims);
  });

  const bool is_scaled = binary.src_scales || binary.src1_scales;
  const bool only_moves = binary.condition && !is_scaled && binary.post_ops.empty() &&
                          binary.src.type == binary.dst.type && binary.src1.type == binary.dst.type;
  const Numbers numbers(std::array{binary.src.type, binary.src1.type}, result_type(binary.dst.type, binary.post_ops),
                        !is_scaled);
  const auto element = [=, operation = binary.operation](const Elements& x) {
    const auto scaled = [&](int source, int scales) {
      return x.space().has(scales) ? numbers.real(x[source]) * numbers.real(x[scales]) : x[source];
    };
    const Tile a = scaled(slot::src, slot::src_scales);
    const Tile b = scaled(slot::src1, slot::src1_scales);
    if (!x.space().has(slot::condition)) return combine(operation, numbers, a, b);
    const Tile holds = x[slot::condition] != 0;
    return only_moves ? select(holds, a, b) : select(holds, numbers.common(a), numbers.common(b));
  };
  problem.parts = {{problem.space, problem.finished(element)}};
  if (only_moves) problem.parts[0].raw = {slot::src, slot::src1, slot::dst};
  return rank_map(std::move(problem));
}

std::vector<Candidate> ranked(const PreluOp& prelu, const Device& device, const PlanOptions& options) {
  check_src_and_dst("prelu", prelu.src, prelu.dst);
  check_broadcast("prelu", "weights", prelu.weights, prelu.dst);
  auto [src, weights, dst, post_ops] = prelu;
  choose_layouts(dst, std::array{&src, &weights});
  MapProblem problem("prelu", dst, post_ops, device, options);
  problem.add_input(Role::src, slot::src, src);
  problem.add_input(Role::weights, slot::weights, weights);
  problem.bind_dims_of(src);

  const Numbers numbers(std::array{src.type, weights.type}, result_type(dst.type, post_ops), true);
  const auto element = [numbers](const Elements& x) { return leaky(numbers, x[slot::src], x[slot::weights]); };
  problem.parts = {{problem.space, problem.finished(element)}};
  return rank_map(std::move(problem));
}

std::vector<Candidate> ranked(const Sum& sum, const Device& device, const PlanOptions& options) {
  check_sources("sum", sum.sources, sum.scales);
  check_tensor("sum", "dst", sum.dst);
  const int count = static_cast<int>(sum.sources.size());
  for (int which = 0; which < count; ++which) {
    if (sum.sources[which].dims == sum.dst.dims) continue;
    reject("sum: sources[{}] is {} but dst is {}; their dimensions must be equal", which,
           to_string(sum.sources[which].dims), to_string(sum.dst.dims));
  }
  Sum chosen = sum;
  choose_layouts(chosen.dst, addresses_of(chosen.sources));
  MapProblem problem("sum", chosen.dst, sum.post_ops, device, options);
  problem.state.sources = chosen.sources;
  problem.bind_dims_of(chosen.sources[0]);

  // An OpenCL kernel may take only 128 arguments, and the post-ops may want half of them.
  const int most = device.kind() == Device::Kind::opencl ? 48 : count;
  const Tensor total = count > most ? add_running_total(problem.state, chosen) : chosen.dst;
  const std::vector<int> axes = first_axes(total.rank());
  for (int first = 0; first < count; first += most) {
    const bool is_last = first + most >= count;
    Space space = is_last ? problem.space : space_of(total);
    std::vector<Addend> terms;
    if (!is_last) space.move_tensor(slot::dst, {slot::shared_scratch, 0});
    if (first > 0) {
      terms.push_back({slot::shared_scratch, 1});
      space.add_tensor(slot::shared_scratch, total, axes);
    }
    for (int which = first; which < std::min(count, first + most); ++which) {
      terms.push_back({slot::first_source + which, sum.scales.empty() ? 1 : sum.scales[which]});
      space.add_tensor(terms.back().slot, chosen.sources[which], axes);
    }
    const MapFunction element = sum_of(terms, space, is_last ? result_type(sum.dst.type, sum.post_ops) : total.type);
    problem.parts.push_back({std::move(space), is_last ? problem.finished(element) : element, {}, first > 0});
  }
  return rank_map(std::move(problem));
}

}  // namespace kiln
