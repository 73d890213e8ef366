// With d = src - mean, r = 1 / sqrt(variance + epsilon) and g = weights * dst's gradient, src's gradient is
// r * (g - the mean of g - d * r^2 * the mean of g * d). Statistics that were given do not depend on src, so only
// r * g remains.
#include "ops/sequence/backward.hpp"
#include "ops/common/candidates.hpp"

#include <algorithm>

#include "core/check.hpp"

namespace kiln {
namespace {

using namespace ops;
using namespace tile;

class NormGradient {
 public:
  NormGradient(Sequence& sequence, const Normalization& norm)
      : s_(sequence), norm_(norm), dims_(norm.src.dims), is_by_rows_(norm.kind <= Normalization::Kind::rms) {
    choose_alike(s_, {Role::src, Role::dst, Role::dst_gradient, Role::src_gradient, Role::addend_gradient});
    for (const Role role : {Role::statistics, Role::weights, Role::weights_gradient, Role::bias_gradient})
      s_.choose_layout(role, {});
    const Term variance = statistic(slot::variance);
    const Placed factor = s_.reserve({f32, variance.placed.dims()});
    s_.map(factor, {variance.placed}, [&](const Terms& x) { return 1 / sqrt(x(0) + norm.epsilon); });
    // What is absent is never read, so anything small stands in for it.
    const Term r(factor, variance.groups);
    inputs_ = {s_[Role::src],
               s_[Role::dst_gradient],
               r,
               has_mean() ? statistic(slot::mean) : r,
               s_.has(Role::weights) ? per_channel(s_.without_blocks(s_[Role::weights])) : r,
               s_.has(Role::dst) ? s_[Role::dst] : r};
  }

  void add() {
    if (s_.has(Role::addend_gradient))
      s_.map(s_[Role::addend_gradient], inputs_, [&](const Terms& x) { return given(x); });
    is_by_rows_ ? add_by_rows() : add_by_channels();
  }

 private:
  enum Input : uint8_t { src, dst_gradient, factor, mean, weights, dst, first_sum, second_sum };

  bool has_mean() const { return norm_.kind != Normalization::Kind::rms; }
  bool has_parameters() const { return s_.has(Role::weights_gradient) || s_.has(Role::bias_gradient); }
  int rank() const { return static_cast<int>(dims_.size()); }

  Placed per_channel(const Placed& vector) const {
    return is_by_rows_ ? vector.with_axes(0, rank() - 1) : vector.with_axes(0).with_axes(2, rank() - 2);
  }

  /// Along the source's axes.
  Term statistic(int slot) {
    const Placed own = s_.without_blocks({s_[Role::statistics].tensor, {slot}});
    if (is_by_rows_) return own.with_axes(rank() - 1);
    if (norm_.kind == Normalization::Kind::batch) return per_channel(own);
    Dims groups(rank(), 1);
    groups[1] = std::max<int64_t>(1, dims_[1] / norm_.groups);
    return {own.with_axes(2, rank() - 2), groups};
  }

  Tile given(const Terms& x) const {
    return s_.has(Role::dst) ? select(x(dst) > 0, x(dst_gradient), 0) : x(dst_gradient);
  }
  Tile deviation(const Terms& x) const { return has_mean() ? x(src) - x(mean) : x(src); }
  Tile weighted(const Terms& x, const Tile& value) const { return s_.has(Role::weights) ? value * x(weights) : value; }

  void store_per_channel(const Placed& total, Role role) {
    const int channels = is_by_rows_ ? rank() - 1 : 1;
    if (s_.has(role)) s_.copy(total.strided({dims_[channels]}, {total.strides()[channels]}), s_[role]);
  }

  void add_without_statistics() {
    s_.map(s_[Role::src_gradient], inputs_, [&](const Terms& x) { return given(x) * weighted(x, x(factor)); });
  }

  void add_by_rows() {
    std::vector<Formula> terms;
    if (s_.has(Role::weights_gradient))
      terms.emplace_back([&](const Terms& x) { return given(x) * deviation(x) * x(factor); });
    if (s_.has(Role::bias_gradient)) terms.emplace_back([&](const Terms& x) { return given(x); });
    if (has_parameters()) {
      Dims columns(rank(), 1);
      columns.back() = dims_.back();
      const std::vector<Placed> totals = s_.sum(columns, inputs_, terms);
      store_per_channel(totals.front(), Role::weights_gradient);
      store_per_channel(totals.back(), Role::bias_gradient);
    }
    if (!s_.has(Role::src_gradient)) return;
    if (norm_.statistics_are_given) return add_without_statistics();

    terms = {[&](const Terms& x) { return weighted(x, given(x)) * deviation(x); }};
    if (has_mean()) terms.emplace_back([&](const Terms& x) { return weighted(x, given(x)); });
    const double share = -1 / static_cast<double>(dims_.back());
    s_.map_with_sums(s_[Role::src_gradient], rank() - 1, inputs_, terms, [&](const Terms& x) {
      const Tile own = weighted(x, given(x));
      const Tile slope = x(first_sum) * share * x(factor) * x(factor);
      return x(factor) * fma(deviation(x), slope, has_mean() ? own + x(second_sum) * share : own);
    });
  }

  /// One pass sums each channel, and all that follows from those sums is small. Another pass applies them.
  void add_by_channels() {
    const bool follows_statistics = s_.has(Role::src_gradient) && !norm_.statistics_are_given;
    std::vector<Term> small = inputs_;
    if (has_parameters() || follows_statistics) {
      Dims channels(rank(), 1);
      channels[0] = norm_.kind == Normalization::Kind::group ? dims_[0] : 1;
      channels[1] = dims_[1];
      const std::vector<Placed> totals =
          s_.sum(channels, inputs_,
                 {[&](const Terms& x) { return given(x) * deviation(x); }, [&](const Terms& x) { return given(x); }});
      small[src] = totals[0];
      small[dst_gradient] = totals[1];
      small.pop_back();
    }
    if (has_parameters()) {
      Dims channels(rank(), 1);
      channels[1] = dims_[1];
      const std::vector<Placed> totals = s_.sum(
          channels, small, {[](const Terms& x) { return x(0) * x(factor); }, [](const Terms& x) { return x(1); }});
      store_per_channel(totals[0], Role::weights_gradient);
      store_per_channel(totals[1], Role::bias_gradient);
    }
    if (!s_.has(Role::src_gradient) || s_[Role::src].tensor.elements() == 0) return;
    if (!follows_statistics) return add_without_statistics();

    for (const Placed& coefficient : coefficients_of(small)) inputs_.emplace_back(coefficient, inputs_[factor].groups);
    s_.map(s_[Role::src_gradient], inputs_, [&](const Terms& x) {
      return fma(given(x), weighted(x, x(factor)), fma(deviation(x), x(first_sum), x(second_sum)));
    });
  }

  /// What multiplies each deviation, and what is added, from the channels' sums.
  std::vector<Placed> coefficients_of(std::vector<Term> small) {
    const Placed statistics = inputs_[factor].placed;
    const int64_t sets = statistics.dims()[1];
    for (Term& term : small) term = term.placed.split(1, sets);
    const double share =
        -static_cast<double>(statistics.tensor.elements()) / static_cast<double>(s_[Role::src].tensor.elements());
    std::vector<Placed> totals =
        s_.sum(statistics.split(1, sets).dims(), small,
               {[&](const Terms& x) { return weighted(x, x(0)) * share * x(factor) * x(factor) * x(factor); },
                [&](const Terms& x) { return weighted(x, x(1)) * share * x(factor); }});
    for (Placed& total : totals) total = total.merged(1);
    return totals;
  }

  Sequence& s_;
  const Normalization& norm_;
  Dims dims_;
  bool is_by_rows_;
  std::vector<Term> inputs_;
};

/// The tensor that the post-ops add before their ReLU, if any.
std::optional<Tensor> addend_of(const PostOps& post_ops, const BackwardPass& pass) {
  if (post_ops.empty()) return std::nullopt;
  const auto* last = std::get_if<Eltwise>(&post_ops.back());
  const auto* first = std::get_if<Binary>(&post_ops.front());
  const bool adds = post_ops.size() == 2 && first != nullptr && first->operation == Binary::Operation::add;
  if (last == nullptr || last->function != Eltwise::Function::relu || last->alpha != 0 ||
      (post_ops.size() > 1 && !adds))
    pass.refuse("post-ops other than a ReLU, or an addition and a ReLU");
  return adds ? std::optional(first->operand) : std::nullopt;
}

}  // namespace

std::vector<Candidate> ranked(const Backward<Normalization>& backward, const Device& device,
                              const PlanOptions& options) {
  const Normalization& norm = backward.forward;
  ranked(norm, device, options);
  BackwardPass pass("normalization backward", backward, device);
  if (norm.src_scales || norm.dst_scales) pass.refuse("scales");
  if (!norm.statistics)
    reject("normalization backward: forward describes no statistics; keep those of the forward call");
  const std::optional<Tensor> addend = addend_of(norm.post_ops, pass);
  if (pass.differentiates(Role::addend_gradient, addend) && addend->dims != norm.dst.dims)
    pass.refuse("the gradient of an addend that is broadcast");
  pass.reads(Role::src, norm.src);
  pass.reads(Role::statistics, norm.statistics);
  if (norm.kind != Normalization::Kind::rms) pass.plan().buffers |= slot::bit(slot::mean);
  if (!norm.post_ops.empty()) pass.reads(Role::dst, norm.dst);
  if (pass.differentiates(Role::src_gradient, norm.src)) pass.reads(Role::weights, norm.weights);
  pass.differentiates(Role::weights_gradient, norm.weights);
  pass.differentiates(Role::bias_gradient, norm.bias);
  return std::move(pass).rank(options, [norm](Sequence& sequence) { NormGradient(sequence, norm).add(); });
}

}  // namespace kiln
