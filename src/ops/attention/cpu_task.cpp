#include "ops/attention/cpu_task.hpp"

#include <algorithm>
#include <numbers>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/math_internal.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;

// 2^f on |f| <= 0.5, with a relative error of 1.1e-4: a twentieth of what rounding to bf16 adds.
constexpr std::array coarse_exp2_series{1.0, 0.69328293, 0.24221096, 0.05500893};
/// Where correcting the sums takes a pass of its own, a top follows its scores only once they are this far above it.
constexpr double slack = 5;

/// exp(x * factor) for a weight that will be bf16. The factor is positive.
Tile coarse_exp(const Tile& x, double factor) {
  constexpr int bias = 127;
  const double rate = factor * std::numbers::log2e;
  const Tile bounded = max(x, -bias / rate);
  const Tile rounded = fma(bounded, rate, rounder + bias);
  const Tile fraction = polynomial(fma(bounded, rate, (rounder + bias) - rounded), coarse_exp2_series);
  return fraction * bitcast(bitcast(rounded) << fraction_bits);
}

bool is_contiguous(const View& view, int axis) {
  return view.varies_along(axis) && view.fastest_digit(axis)->stride.is(1);
}

Index opaque(const Index& index) { return Index::of(index.value()); }

/// A copy of some tokens' elements. The source's positions along the tokens are `skipped` further on.
struct Copy {
  View from, to;
  Sweep tokens, size;
  Index skipped;
  double factor = 1;

  void run(const Block& corner) const;
  /// The same copy by words, if it only moves pairs of neighbours.
  std::optional<Copy> by_words() const;
};

std::optional<Copy> Copy::by_words() const {
  if (from.type() != bf16 || to.type() != bf16 || !size.extent.is_multiple_of(2)) return std::nullopt;
  const std::optional<View> source = from.joined(size.axis, 2);
  const std::optional<View> destination = to.joined(size.axis, 2);
  if (!source || !destination) return std::nullopt;
  return Copy{*source, *destination, tokens, Sweep::whole(size.axis, size.extent / 2, size.padded / 2), skipped};
}

void Copy::run(const Block& corner) const {
  if (const std::optional<Copy> words = by_words()) return words->run(corner);
  const int lanes = target().lanes;
  const bool along_size = is_contiguous(to, size.axis) && to.fastest_digit(size.axis)->extent % lanes == 0;
  const Sweep& inner = along_size ? size : tokens;
  const Sweep& outer = along_size ? tokens : size;
  const bool by_squares =
      is_contiguous(to, outer.axis) || (is_contiguous(from, outer.axis) && !is_contiguous(from, inner.axis));
  const int64_t vectors =
      by_squares || inner.axis == axis::query ? 1 : std::clamp<int64_t>(inner.longest / lanes, 1, 4);
  const std::array sweeps{outer.with_step(by_squares ? lanes : 1), inner.with_step(static_cast<int>(vectors) * lanes)};
  for_each_block(corner.with_lane_axis(inner.axis), sweeps, [&](const Block& at) {
    Range source = at[tokens.axis];
    source.origin += skipped;
    const Tile loaded = from.load(at.with(tokens.axis, source));
    to.store(at, to.converts() ? convert_to(loaded, register_type(to.type())) * factor : loaded);
  });
}

}  // namespace

void fill(const View& view, int64_t elements, const Tile& value) {
  const View flat(view.address(), view.type(), {{0, 0, 1}});
  for_each_block(Block(1, 0), sweep_of(0, round_up(elements, target().lanes), 4 * target().lanes),
                 [&](const Block& at) { flat.store(at, value); });
}

Tile product(const Block& at, const Sweep& depth, const DotOperand& a, const DotOperand& b, const DotAxes& axes,
             Type type, const std::function<void(const Block&)>& beside) {
  // A small tile would wait for its own sums.
  const int chains = at.layout().registers() <= 4 ? 2 : 1;
  return accumulate({.type = type, .chains = chains}, at, {&depth, 1}, [&](const Tile& sums, const Block& step) {
    if (beside) beside(step);
    return dot(sums, a, b, step, axes);
  });
}

DotOperand reader(const View& view, Type type) {
  return [=](const Block& at) { return convert_to(view.load(at), type); };
}

Task::Task(const Problem& problem, const CpuSchedule& schedule, const Parts* parts, const Index& number,
           int64_t& workspace_bytes)
    : problem_(problem),
      s_(schedule),
      parts_(parts),
      reserved_(workspace_bytes = 0),
      part_(number % s_.parts),
      tops_(reserve_for_rows()),
      totals_(reserve_for_rows()),
      corrections_(reserve_for_rows()) {
  const Region region = problem.space.region(std::vector(axis::count, 1));
  const int64_t query_blocks = ceil_div(problem.space.extent(axis::query), s_.queries);
  const int64_t head_blocks = problem.space.extent(axis::head) / s_.heads;
  const Index rest = number / s_.parts;
  // Late queries may see the most keys. They go first, so that the threads end on short tasks.
  queries_ = region[axis::query].piece(opaque(query_blocks - 1 - rest % query_blocks), s_.queries);
  heads_ = region[axis::head].piece(rest / query_blocks % head_blocks, s_.heads);
  batch_ = region[axis::batch].piece(rest / query_blocks / head_blocks, 1);
  key_head_ = heads_.begin / problem.heads_per_key;
  length_ = problem.key_length(batch_.begin);

  fill(tops_, s_.rows(), lowest_finite(problem.real));
  fill(totals_, s_.rows(), Tile::constant(problem.real, 0));
  for (View* view : {&tops_, &totals_, &corrections_}) *view = placed(*view);
}

Block Task::corner(int lane_axis) const {
  return Block(axis::count, lane_axis).with(axis::batch, {.origin = batch_.begin});
}

View Task::reserve(DataType type, int64_t elements, std::vector<Digit> digits) {
  const Index address = workspace() + reserved_;
  reserved_ += round_up(elements * size_of(type), scratch_alignment);
  return {address, type, std::move(digits)};
}

View Task::reserve_tokens(int slot, int64_t keys, int64_t size, bool along_keys) {
  // Rows that are an odd number of cache lines apart spread over all of L1's sets.
  const DataType type = storage_type(problem_.real);
  const int64_t line = target().cache_line / size_of(type);
  const int64_t stride = (ceil_div(along_keys ? keys : size, line) | 1) * line;
  return reserve(type, keys == 0 ? 0 : stride * (along_keys ? size : keys),
                 {{axis::key, 0, along_keys ? 1 : stride}, {size_axis(slot), 0, along_keys ? stride : 1}});
}

View Task::reserve_for_rows() {
  return reserve(storage_type(problem_.real), s_.rows(), {{axis::query, 0, 1}, {axis::head, 0, s_.queries}});
}

View Task::placed(const View& view) const {
  return view.placed_at(axis::head, heads_.begin).placed_at(axis::query, queries_.begin);
}

void Task::stage_queries(const View& to, int64_t depth, double factor) const {
  Sweep heads = heads_;
  heads.padded = heads.extent;
  Sweep tokens = queries_;
  const bool pads = s_.form == CpuForm::blocks && !s_.shares_tile;
  tokens.padded = round_up(problem_.space.extent(axis::query), pads ? s_.tile_queries : 1);
  const Sweep size = Sweep::whole(axis::depth, problem_.space.extent(axis::depth), depth);
  const Copy copy{problem_.space.view(slot::query), to, tokens, size, 0, factor};
  for_each_block(corner(no_axis), heads, [&](const Block& head) { copy.run(head); });
}

void Task::for_each_key_block(const std::function<void(const Keys&)>& body) const {
  if (problem_.space.extent(axis::key) == 0) return;
  const Keys seen = problem_.seen_by_any(queries_.begin, queries_.end - 1, length_);
  const Index skipped = seen.begin / s_.key_block;
  const Index blocks = max(ceil_div(seen.end, s_.key_block) - skipped, 0);
  const Index before = blocks * part_ / s_.parts;
  loop(blocks * (part_ + 1) / s_.parts - before, [&](const Index& turn) {
    const Index first = opaque(skipped + before + turn) * s_.key_block;
    body({first, min(first + s_.key_block, seen.end)});
  });
}

Sweep Task::grains_of(const Keys& block) const {
  const Index end = ceil_div(block.end, s_.key_grain) * s_.key_grain;
  return {axis::key, block.begin, end, end, end, s_.key_grain, s_.key_block, s_.key_grain};
}

Sweep Task::grains_for(const Range& queries, const Keys& block) const {
  const Keys seen = problem_.seen_by_any(queries.origin, queries.origin + queries.size - 1, length_);
  const Index skipped = max(seen.begin / s_.key_grain, block.begin / s_.key_grain);
  return grains_of({skipped * s_.key_grain, min(seen.end, block.end)});
}

void Task::for_each_run(int slot, const Keys& keys, int64_t span, const std::function<void(const Run&)>& body) const {
  const int64_t page = problem_.page_length;
  const auto visit = [&](const Index& first, const Index& skipped, const Index& end) {
    Sweep own = sweep_of(axis::key, opaque(end - first));
    own.longest = std::min(own.longest, page > 0 ? std::min(page, span) : span);
    body({problem_.page(slot, batch_.begin, key_head_, first), skipped, first, own});
  };
  if (page == 0) return visit(keys.begin, keys.begin, keys.end);
  if (page % span == 0) return visit(keys.begin, keys.begin % page, keys.end);
  const Index first_page = keys.begin / page;
  loop(ceil_div(keys.end, page) - first_page, [&](const Index& turn) {
    const Index start = (first_page + turn) * page;
    const Index first = span % page == 0 ? start : max(start, keys.begin);
    visit(first, opaque(first - start), min(start + page, keys.end));
  });
}

void Task::stage(int slot, const Keys& keys, int64_t span, const View& to, int64_t size) const {
  const Sweep elements = Sweep::whole(size_axis(slot), problem_.space.extent(size_axis(slot)), size);
  // What follows the last key has the weight 0, which would not hide a NaN.
  if_(keys.end % s_.key_grain != 0, [&] {
    const int lanes = target().lanes;
    const bool along_keys = is_contiguous(to, axis::key);
    const Index origin = opaque(keys.end - keys.begin) / s_.key_grain * s_.key_grain;
    const std::array sweeps{sweep_of(axis::key, s_.key_grain, along_keys ? lanes : 1),
                            sweep_of(elements.axis, size, along_keys ? 1 : lanes)};
    for_each_block(Block(axis::count, along_keys ? axis::key : elements.axis), sweeps, [&](const Block& at) {
      to.from(axis::key, origin).store(at, Tile::constant(register_type(to.type()), 0));
    });
  });
  for_each_run(slot, keys, span, [&](const Run& run) {
    Copy{run.page, to.from(axis::key, run.first - keys.begin), run.keys, elements, run.skipped}.run(corner(no_axis));
  });
}

Index Task::address_of(int slot, const Index& key) const {
  const Index inside = min(key, length_ - 1);
  const View page = problem_.page(slot, batch_.begin, key_head_, inside);
  return opaque(page.from(axis::key, problem_.page_length > 0 ? inside % problem_.page_length : inside).address());
}

std::optional<Strips> Task::strips_of(int slot) const {
  const Space& space = problem_.space;
  const bool along_keys = is_along_keys(space, slot);
  const auto [inner, outer] =
      along_keys ? std::array{axis::key, size_axis(slot)} : std::array{size_axis(slot), axis::key};
  const int64_t length = along_keys ? std::min(problem_.attention.key.dims[2], s_.key_block) : space.extent(inner);
  const int bits = size_in_bits(space.type(slot));
  if (!space.is_contiguous(slot, inner) || space.digits(slot, inner).size() > 1 || length * bits < 8)
    return std::nullopt;
  const int64_t stride = space.stride(slot, outer);
  return Strips{length * bits / 8, (stride > 0 ? stride : length) * bits / 8};
}

double Task::deferred_scale() const {
  const std::optional<Tensor>& mask = problem_.attention.mask;
  const bool is_moderate = problem_.scale > 0x1p-20 && problem_.scale < 0x1p20;
  return s_.on_matrices && is_moderate && (!mask || mask->type == boolean) ? problem_.scale : 1;
}

Tile Task::weight_of(const Tile& difference) const {
  return s_.on_matrices ? coarse_exp(difference, deferred_scale()) : quick_exp(difference);
}

void Task::mask(const Block& rows, const Sweep& keys, const View& scores) const {
  const Range& own = rows[axis::query];
  const double factor = s_.on_matrices ? problem_.scale / deferred_scale() : 1;
  if (problem_.attention.mask || factor != 1) {
    // The mask ends where the tensors do, which may be before the tile does.
    const auto within = [&](int axis, const Index& begin, const Index& end, int step) {
      Sweep sweep = sweep_of(axis, problem_.space.extent(axis), step);
      sweep.begin = begin;
      sweep.end = min(end, sweep.extent);
      return sweep;
    };
    const bool is_uniform = !problem_.attention.mask || problem_.attention.mask->dims[axis::query] == 1;
    const int key_step = rows.lane_axis() == axis::query && is_uniform ? 4 : target().lanes;
    const std::array sweeps{within(axis::query, own.origin, own.origin + own.size, rows.unit(axis::query)),
                            within(axis::key, keys.begin, keys.end, key_step)};
    for_each_block(rows, sweeps,
                   [&](const Block& at) { scores.store(at, problem_.with_mask(scores.load(at) * factor, at)); });
  }

  const Keys clear = problem_.seen_by_all(own.origin, own.origin + own.size - 1, length_);
  const int unit = rows.unit(axis::key);
  const auto hide = [&](const Index& begin, const Index& end) {
    loop(end - begin, [&](const Index& turn) {
      const Block at = rows.with(axis::key, Range::whole((begin + turn) * unit, unit));
      scores.store(at, problem_.only_seen(scores.load(at), at, length_));
    });
  };
  if (problem_.attention.window > 0) hide(keys.begin / unit, min(ceil_div(clear.begin, unit), keys.end / unit));
  hide(max(clear.end / unit, keys.begin / unit), keys.end / unit);
}

void Task::weigh(const Block& rows, const Sweep& keys, const View& scores, const View& weights,
                 const std::function<void(const Body&)>& meanwhile) const {
  const int unit = rows.unit(axis::key);
  const Sweep scan = keys.with_step(unit > 1 ? unit : 4);
  const Tile highest = fold({.reducer = Reducer::top, .type = problem_.real, .grain = scan.step / unit}, rows,
                            {&scan, 1}, [&](const Block& at) { return scores.load(at); });
  const Tile before = tops_.load(rows);
  const Tile candidate = reduce(Reducer::top, highest, axis::key);
  const Tile top = select(candidate > (s_.on_matrices ? before + slack / deferred_scale() : before), candidate, before);
  tops_.store(rows, top);

  Var total(Tile::constant(problem_.real, 0).broadcast(rows.layout()));
  const auto weigh_step = [&](const Index& step) {
    // Weights that are bf16 are stored in pairs.
    const int together = s_.on_matrices ? 2 : unit;
    for (int key = 0; key < s_.key_step; key += together) {
      const Block at = rows.with(axis::key, Range::whole(step * s_.key_step + key, together));
      const Tile weight = weight_of(scores.load(at) - top);
      weights.store(at, weight);
      total += unit > 1 ? weight : reduce(Reducer::sum, weight, axis::key);
    }
  };
  IndexVar next(keys.begin / s_.key_step);
  const Index end = keys.end / s_.key_step;
  if (meanwhile) {
    meanwhile([&] {
      if_(next.get() < end, [&] {
        weigh_step(next);
        next += 1;
      });
    });
  }
  const Index first = next;
  loop(end - first, [&](const Index& turn) { weigh_step(first + turn); });

  const Tile earlier = totals_.load(rows);
  const Tile correction = select(earlier == 0, 1, weight_of(before - top));
  corrections_.store(rows, correction);
  totals_.store(rows, fma(earlier, correction, reduce(Reducer::sum, total, axis::key)));
}

void Task::finish(const View& sums, int lane_axis) const {
  const int lanes = target().lanes;
  std::array rows{batch_, heads_, queries_.with_step(lane_axis == axis::query ? lanes : 1)};
  Sweep columns =
      Sweep::whole(axis::width, problem_.space.extent(axis::width), problem_.space.length(axis::width), lanes);
  if (parts_ != nullptr) {
    for (Sweep& sweep : rows) sweep.padded = sweep.extent;
    columns.padded = columns.extent;
  }
  for_each_block(Block(axis::count, lane_axis).with(axis::key, {.origin = part_}), rows, [&](const Block& row) {
    const Tile total = totals_.load(row);
    if (parts_ != nullptr) {
      parts_->tops().store(row, max(tops_.load(row) * deferred_scale(), lowest_finite(problem_.real)));
      parts_->totals().store(row, total);
      return for_each_block(row, columns, [&](const Block& at) { parts_->sums().store(at, sums.load(at)); });
    }
    for_each_block(row, columns, [&](const Block& at) {
      const auto result = [&](const Tile& own, const Block& piece) { return problem_.result(own, total, piece); };
      problem_.space.view(slot::dst).store(at, map(sums.load(at), at, result));
    });
  });
}

}  // namespace kiln::ops::attention
