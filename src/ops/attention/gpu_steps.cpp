#include "ops/attention/gpu_steps.hpp"

#include <algorithm>
#include <numbers>

#include "core/arithmetic.hpp"
#include "tile/fold.hpp"
#include "tile/math_internal.hpp"
#include "tile/shuffles.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;

/// Combines the keys that each lane holds, in two chains.
Tile join_own_keys(const Tile& tile, Reducer reducer) {
  std::vector<Tile> each = unstack(tile, axis::key);
  for (size_t key = 2; key < each.size(); ++key) each[key % 2] = combine(reducer, each[key % 2], each[key]);
  return combine(reducer, each[0], each[1]);
}

bool can_scale_late(const Problem& problem) {
  const std::optional<Tensor>& mask = problem.attention.mask;
  return (!mask || mask->type == boolean) && problem.scale > 0x1p-64 && problem.scale <= 1;
}

}  // namespace

Tile join_lanes(const Tile& tile, const Factor& lanes, Reducer reducer) {
  std::vector<ir::Id> values(tile.values().begin(), tile.values().end());
  combine_lanes(values, lanes.extent, lanes.spacing,
                [&](ir::Id a, ir::Id b) { return combine(reducer, Tile({}, {a}), Tile({}, {b})).values()[0]; });
  return {tile.layout(), std::move(values)};
}

std::optional<DataType> factor_type(const Problem& problem) {
  const Attention& a = problem.attention;
  for (const DataType wide : {f16, bf16}) {
    const auto fits = [&](DataType type) { return type == wide || (size_in_bits(type) <= 8 && type != e8m0); };
    if (problem.real == Type::f32 && fits(a.query.type) && fits(a.key.type) && fits(a.value.type)) return wide;
  }
  return std::nullopt;
}

int64_t choose_parts(const Problem& problem, int64_t blocks, int64_t slots, int keys) {
  // What starting and ending a block cost, and the second kernel, in steps.
  constexpr int64_t ends = 3;
  constexpr int64_t combining = 4;
  const Attention& a = problem.attention;
  const int64_t queries = problem.space.extent(axis::query);
  int64_t longest = problem.space.extent(axis::key);
  if (a.causal == Attention::Causal::top_left) longest = std::min(longest, queries);
  int64_t mean = a.causal == Attention::Causal::none ? longest : longest - std::min(longest, queries) / 2;
  if (a.window > 0 && a.window < mean) mean = longest = a.window + keys;
  const auto cost = [&](int64_t parts) {
    const auto block = [&](int64_t length) { return ceil_div(length, parts * keys) + ends; };
    return std::max(block(longest), ceil_div(blocks * parts, slots) * block(mean)) + (parts > 1 ? combining : 0);
  };
  int64_t best = 1;
  for (int64_t parts = 2; blocks < 2 * slots && blocks * parts <= 4 * slots && parts * keys <= longest; ++parts) {
    if (cost(parts) < cost(best)) best = parts;
  }
  return best;
}

KeySteps::KeySteps(const Problem& problem, const Index& batch, const Index& first_query, int queries, int size,
                   const Index& part, int64_t parts)
    : problem(problem),
      size(size),
      has_edges(problem.attention.causal != Attention::Causal::none || problem.attention.has_key_lengths ||
                problem.space.extent(axis::key) % (size * parts) != 0),
      length(problem.key_length(batch)) {
  const Index last_query = min(first_query + queries, problem.space.extent(axis::query)) - 1;
  const Keys seen = problem.seen_by_any(first_query, last_query, length);
  const Index skipped = seen.begin / size;
  const Index all = max(tile::ceil_div(seen.end, size) - skipped, 0);
  const Index each = tile::ceil_div(all, parts);
  first = (skipped + part * each) * size;
  count = parts == 1 || !has_edges ? each : max(min(each, all - part * each), 0);
}

Predicate KeySteps::is_edge(const Index& step, const Range& queries) const {
  if (!has_edges) return false;
  const Keys seen = problem.seen_by_all(queries.origin, queries.origin + (queries.size - 1), length);
  const Condition ends = key(step) + size > seen.end;
  return problem.attention.window > 0 ? ends || key(step) < seen.begin : ends;
}

RunningSoftmax::RunningSoftmax(const Problem& problem, const Block& rows)
    : problem_(problem),
      key_lanes_(rows.spread().factor(axis::key, Place::lane)),
      scores_(rows),
      rows_(rows.with_spread(rows.spread().without(axis::key))),
      late_scale_(can_scale_late(problem) ? problem.scale : 1),
      top_(lowest_finite(problem.real).broadcast(rows_.layout())),
      total_(Tile::constant(problem.real, 0).broadcast(rows_.layout())) {}

Tile RunningSoftmax::weight(const Tile& difference) const {
  if (!target().has_exp2 || problem_.real != Type::f32) return quick_exp(difference * late_scale_);
  return for_each_register({.op = ir::Op::exp2, .type = Type::f32}, {difference * (late_scale_ * std::numbers::log2e)});
}

RunningSoftmax::Step RunningSoftmax::add(const Tile& products, const KeySteps& steps, const Index& step,
                                         const Predicate& is_edge) {
  const Block at = scores_.with(axis::key, Range::clipped(steps.key(step), steps.size, problem_.space.extent(axis::key),
                                                          steps.has_edges ? 0 : steps.size));
  Var seen(problem_.with_mask(can_scale_late(problem_) ? products : products * problem_.scale, at));
  if_(is_edge, [&] { seen.set(problem_.only_seen(seen.get(), at, steps.length)); });
  const Tile scores = seen.get();
  const Tile top =
      combine(Reducer::top, top_.get(), join_lanes(join_own_keys(scores, Reducer::top), key_lanes_, Reducer::top));
  // Subtracting before scaling keeps the largest weight exactly 1, however large the scores are.
  Step next{weight(scores - top), weight(top_.get() - top)};
  total_.set(fma(total_.get(), next.shrink, join_own_keys(next.weights, Reducer::sum)));
  top_.set(top);
  return next;
}

Tile RunningSoftmax::total() const { return join_lanes(total_.get(), key_lanes_, Reducer::sum); }

void RunningSoftmax::store_part(const Parts& parts, const Index& part, const Tile& sums, const Block& at) const {
  const Block rows = rows_.with(axis::key, {.origin = part});
  parts.totals().store(rows, total());
  parts.tops().store(rows, top_.get() * late_scale_);
  parts.sums().store(at.with(axis::key, {.origin = part}), sums);
}

}  // namespace kiln::ops::attention
