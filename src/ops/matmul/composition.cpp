#include "ops/matmul/composition.hpp"

#include <algorithm>

#include <utility>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "ir/inlining.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/coefficients.hpp"
#include "ops/common/post_ops.hpp"
#include "ops/common/run_time_dims.hpp"
#include "ops/families/padding.hpp"

namespace kiln::ops::matmul {
namespace {

bool computes_scales(const Matmul& matmul) { return matmul.quantization.dst_scale_rule != ScaleRule::given; }

/// Whether the product's results wait in scratch memory, for a later kernel to store them.
bool stores_results_later(const Matmul& matmul) { return computes_scales(matmul) || size_in_bits(matmul.dst.type) < 8; }

/// The type that the post-ops read the old destination as, if they do.
std::optional<DataType> type_of_old_dst(const Matmul& matmul) {
  std::optional<DataType> found;
  for (const PostOp& post_op : matmul.post_ops) {
    const auto* sum = std::get_if<Accumulate>(&post_op);
    if (sum == nullptr) continue;
    const DataType type = sum->type.value_or(matmul.dst.type);
    if (found.value_or(type) != type) {
      fail(Error::Kind::unimplemented,
           "the post-ops read dst as {} and as {}; with computed scales or a dst of under 8 bits they must agree",
           name_of(*found), name_of(type));
    }
    found = type;
  }
  return found;
}

/// A call whose K turns out to be 0 need not give these, and a main loop may read them even so.
bool may_lack_coefficients(const Matmul& matmul) {
  const Quantization& given = matmul.quantization;
  return matmul.src.dims.back() == run_time &&
         (given.src_scales || given.src_zero_points || given.weights_scales || given.weights_zero_points);
}

/// Runs `product` if the parameter in slot `depth` is not 0, and otherwise `empty`.
Step by_depth(int depth, Step product, Step empty) {
  // The host chooses among the product's launches by M, so those must test K for themselves.
  product = enclosed(std::move(product), [depth](const ir::Program& program) {
    tile::if_(tile::parameter(depth) != 0, [&] { ir::inline_program(tile::builder(), program); });
  });
  return [depth, product = std::move(product), empty = std::move(empty)](Plan::State& plan) {
    product(plan);
    empty(plan);
    plan.launches.back().only_for = {{1, {depth}}, 0, 0};
  };
}

Step in_turn(std::vector<Step> steps, Step product, const std::vector<Step>& after) {
  steps.push_back(std::move(product));
  steps.insert(steps.end(), after.begin(), after.end());
  return [steps = std::move(steps)](Plan::State& plan) {
    for (const Step& step : steps) step(plan);
  };
}

}  // namespace

Step enclosed(Step step, std::function<void(const ir::Program&)> around) {
  return [step = std::move(step), around = std::move(around)](Plan::State& plan) {
    plan.enclose = [&](const ir::Program& program, const Target& target) {
      return tile::trace(program.name, target, [&] { around(program); });
    };
    step(plan);
    plan.enclose = nullptr;
  };
}

std::span<const std::string_view> kernels_of(const Device& device) {
  return device.kind() == Device::Kind::cpu ? std::span<const std::string_view>(cpu_kernels) : gpu_kernels;
}

std::vector<Offer> main_loop_offers(Problem problem, const Target& target) {
  return (target.is_gpu() ? gpu_offers : cpu_offers)(std::make_shared<const Problem>(std::move(problem)), target);
}

Placed Composition::in_slot(int slot, const Tensor& tensor) const {
  const auto found = homes_.find(slot);
  return {tensor, found != homes_.end() ? found->second : Space::Home{slot, 0}};
}

Placed Composition::reserve(int slot, const Tensor& tensor, Role role) {
  homes_[slot] = reserve_scratch(scratch_, tensor, role);
  return in_slot(slot, tensor);
}

void Composition::shift(int slot, const Size& bytes) {
  homes_.try_emplace(slot, Space::Home{slot, 0}).first->second.shifts.push_back(bytes);
}

void Composition::copy_dst(const Tensor& given, const Tensor& copy) {
  const Placed dst = in_slot(slot::dst, given);
  copy_first(slot::dst, given, copy);
  after_.push_back(steps_.copy(in_slot(slot::dst, copy), dst, Role::dst));
}

void Composition::copy_first(int slot, const Tensor& given, const Tensor& copy, const Dims& groups) {
  const Placed from = in_slot(slot, given);
  before_.push_back(steps_.copy(from, reserve(slot, copy, Role::src), Role::src, groups));
}

Matmul Composition::quantize_src_first(const Matmul& matmul) {
  Matmul product = with_quantized_src(matmul);
  if (matmul.src.dims.back() == 0) return product;
  const Placed src = in_slot(slot::src, matmul.src);
  const Placed quantized = reserve(slot::src, product.src, Role::src);
  const Placed scales = reserve(slot::src_scales, product.quantization.src_scales.value().tensor, Role::src);
  before_.push_back(steps_.quantize_rows(src, quantized, scales));
  return product;
}

Step Composition::with_rows_counted(Step step) const {
  if (!count_rows_) return step;
  return enclosed(std::move(step), [count = count_rows_](const ir::Program& program) {
    const ir::Id rows = count().value();
    ir::inline_program(tile::builder(), program, [&](const ir::Node& node) {
      return node.op == ir::Op::parameter && node.immediate == slot::rows ? rows : ir::none;
    });
  });
}

Matmul Composition::store_results_later(const Matmul& matmul) {
  Steps later = steps_;
  if (count_rows_) later.rows = Size::of(run_time, slot::rows);
  const std::optional<DataType> old_type = type_of_old_dst(matmul);
  // Small integers are rounded by the product, where a sum of integers is still exact, and only clamped afterwards.
  const bool rounds = !computes_scales(matmul) && is_integer(matmul.dst.type) && !old_type;
  Matmul product = matmul;
  product.dst = laid_out_like({rounds ? s8 : f32, matmul.dst.dims, Layout::any()}, matmul.dst);
  const Placed dst = in_slot(slot::dst, matmul.dst);
  const Placed results = reserve(slot::dst, product.dst, Role::dst);
  if (rounds) {
    after_.insert(after_.begin(), with_rows_counted(later.copy(results, dst, Role::dst)));
    return product;
  }

  // A group that shares a scale may have rows that get no result.
  if (count_rows_ && computes_scales(matmul) && groups_at_rank(matmul.quantization.dst_scales.value(), 2)[0] > 1)
    before_.push_back(steps_.clear(results));
  if (old_type) {
    Placed old = dst;
    old.tensor.type = *old_type;
    before_.push_back(with_rows_counted(later.copy(old, results, Role::dst)));
    for (PostOp& post_op : product.post_ops) {
      if (auto* sum = std::get_if<Accumulate>(&post_op)) sum->type.reset();
    }
  }
  product.quantization.dst_scales = product.quantization.dst_zero_points = std::nullopt;
  product.quantization.dst_scale_rule = ScaleRule::given;
  product.numerics.rounding = Rounding::nearest_even;
  Space::Homes homes = homes_;
  homes[slot::dst] = dst.home;
  if (computes_scales(matmul)) homes[slot::dst_scales] = {slot::computed_scales, 0};
  after_.insert(after_.begin(), with_rows_counted(later.store_results(results, matmul, homes)));
  if (computes_scales(matmul)) after_.insert(after_.begin(), with_rows_counted(later.compute_scales(results, matmul)));
  return product;
}

Offers Composition::offers(const Matmul& matmul, const ProductOffers& product_offers) && {
  const Target& target = *steps_.target;
  Problem problem = analyse(matmul, scratch_.device, target, steps_.thread_limit);
  Offers all{problem.state};
  if (computes_scales(matmul)) all.plan.buffers ^= slot::bit(slot::dst_scales) | slot::bit(slot::computed_scales);
  if (matmul.quantization.quantize_src || stores_results_later(matmul)) {
    Matmul product = std::move(problem.matmul);
    if (product.quantization.quantize_src) product = quantize_src_first(product);
    if (stores_results_later(product)) product = store_results_later(product);
    problem = analyse(std::move(product), scratch_.device, target, steps_.thread_limit);
  }
  if (const Placed dst = in_slot(slot::dst, problem.matmul.dst);
      !count_rows_ && is_best_cleared_first(dst.tensor, problem.matmul.post_ops)) {
    problem.space.drop_padding();
    problem.space.simplify();
    before_.emplace_back([dst, steps = steps_, post_ops = problem.matmul.post_ops](Plan::State& plan) {
      clear_padding(plan, dst, Role::dst, *steps.target, steps.thread_limit, post_ops);
    });
  }
  problem.space.move_tensors(homes_);
  all.plan.shared_bytes = scratch_.shared_bytes;
  all.plan.temporaries = scratch_.temporaries;

  Step without_depth;
  if (may_lack_coefficients(matmul)) without_depth = steps_.store_empty_sums(problem);
  const int depth = slot::dim(Role::src, matmul.src.rank() - 1);
  all.kernels = product_offers(std::move(problem), target);
  for (Offer& offer : all.kernels) {
    if (without_depth) offer.add_kernels = by_depth(depth, std::move(offer.add_kernels), without_depth);
    offer.add_kernels = in_turn(before_, std::move(offer.add_kernels), after_);
  }
  return all;
}

}  // namespace kiln::ops::matmul
