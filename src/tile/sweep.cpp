#include "tile/sweep.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>

#include "kiln/tile/control.hpp"

namespace kiln::tile {
namespace {

using RangeBody = std::function<void(const Range&)>;

/// Visits what is left of an axis of known extent after its whole steps. Returns how far the stores have reached.
Index known_tail(const Sweep& sweep, int64_t extent, const RangeBody& body) {
  const int64_t rest = extent % sweep.step;
  if (rest == 0) return extent;
  const int64_t origin = extent - rest;
  const int64_t reach = std::min<int64_t>(sweep.step, sweep.padded.constant().value_or(extent) - origin);
  body({origin, static_cast<int>(reach), rest, reach});
  return origin + reach;
}

/// The same for a run-time extent, from `origin`: a vector at a time along the lanes, else in halving sizes.
Index unknown_tail(const Sweep& sweep, const Index& origin, int unit, const RangeBody& body) {
  const Index rest = sweep.end - origin;
  if (unit == 1) {
    for (int64_t size = std::bit_floor<unsigned>(sweep.step - 1); size > 0; size /= 2) {
      if_(rest / size % 2 != 0,
          [&] { body(Range::whole(origin + rest / (2 * size) * (2 * size), static_cast<int>(size))); });
    }
    return sweep.extent;
  }
  if (sweep.crawls) {
    loop(rest, [&](const Index& turn) { body({.origin = origin + turn}); });
    return sweep.extent;
  }
  loop(ceil_div(rest, unit), [&](const Index& turn) {
    const Index first = origin + turn * unit;
    body({first, unit, min(unit, sweep.extent - first), min(unit, sweep.padded - first)});
  });
  return ceil_div(sweep.extent, unit) * unit;
}

void for_each_range(const Sweep& sweep, int unit, const RangeBody& body) {
  const Index turns = (sweep.end - sweep.begin) / sweep.step;
  if (sweep.longest >= sweep.step) {
    loop(turns, [&](const Index& turn) { body(Range::whole(sweep.begin + turn * sweep.step, sweep.step)); });
  }
  const bool has_tail = sweep.multiple % sweep.step != 0;
  const bool has_padding = !sweep.padded.is(sweep.extent);
  if (!has_tail && !has_padding) return;

  if_(sweep.end == sweep.extent, [&] {
    const std::optional<int64_t> extent = sweep.extent.constant();
    const Index reached =
        extent ? known_tail(sweep, *extent, body) : unknown_tail(sweep, sweep.begin + turns * sweep.step, unit, body);
    if (!has_padding || reached.is(sweep.padded)) return;
    const Index end = max(reached, sweep.padded);
    Sweep padding = Sweep::whole(sweep.axis, end, end, extent ? sweep.step : unit);
    padding.begin = reached;
    padding.crawls = sweep.crawls;
    for_each_range(padding, unit, [&](Range range) {
      range.count = 0;
      body(range);
    });
  });
}

}  // namespace

Sweep Sweep::whole(int axis, const Index& extent, const Index& padded, int step) {
  return {.axis = axis,
          .end = extent,
          .extent = extent,
          .padded = padded,
          .step = step,
          .longest = extent.constant().value_or(std::numeric_limits<int64_t>::max()),
          .multiple = extent.constant().value_or(1)};
}

Index Sweep::pieces(int64_t length) const { return longest <= length ? 1 : max(1, ceil_div(end - begin, length)); }

Sweep Sweep::piece(const Index& which, int64_t length) const {
  if (longest <= length) return *this;
  Sweep result = *this;
  result.begin = begin + which * length;
  result.end = multiple % length == 0 && extent.constant() ? result.begin + length : min(end, result.begin + length);
  result.longest = length;
  result.multiple = std::gcd(multiple, length);
  return result;
}

Sweep Sweep::with_step(int new_step) const {
  Sweep result = *this;
  result.step = new_step;
  return result;
}

void for_each_piece(const Region& region, std::span<const Cut> cuts, int shared,
                    const std::function<void(const Region&)>& body, Takers among) {
  if (cuts.empty()) return body(region);
  const std::span<const Cut> fused = cuts.first(std::max(shared, 1));
  std::vector<Index> counts;
  Index total = 1;
  for (const Cut& cut : fused) {
    const Index count = region[cut.axis].pieces(cut.length);
    counts.push_back(count.constant() ? count : Index::of(count.value()));
    total = total * counts.back();
  }
  const auto visit = [&](Index rest) {
    Region piece = region;
    for (size_t which = fused.size(); which-- > 0;) {
      Sweep& sweep = piece[fused[which].axis];
      sweep = sweep.piece(which == 0 ? rest : rest % counts[which], fused[which].length);
      rest = rest / counts[which];
    }
    for_each_piece(piece, cuts.subspan(fused.size()), 0, body);
  };
  if (shared == 0) return loop(total, visit);
  // A core takes a run of pieces, to stay in its own caches. A GPU's groups share theirs, and take pieces in turn.
  if (target().is_gpu()) {
    const int cluster = builder().thread_block().cluster;
    IndexVar next(among == Takers::blocks ? block_position(0) / cluster : group());
    return for_([&] { return next < total; },
                [&] { next += among == Takers::blocks ? block_count(0) / cluster : groups(); }, [&] { visit(next); });
  }
  const Index first = total * group() / groups();
  loop(total * (group() + 1) / groups() - first, [&](const Index& turn) { visit(first + turn); });
}

void for_each_block(const Block& block, std::span<const Sweep> sweeps, const std::function<void(const Block&)>& body) {
  if (sweeps.empty()) return body(block);
  const Sweep& sweep = sweeps.front();
  for_each_range(sweep, block.unit(sweep.axis),
                 [&](const Range& range) { for_each_block(block.with(sweep.axis, range), sweeps.subspan(1), body); });
}

Block masked_block(Block block, std::span<const Sweep> sweeps) {
  for (const Sweep& sweep : sweeps) {
    const bool is_whole = sweep.step == 1;
    block = block.with(sweep.axis, is_whole ? Range{.origin = sweep.begin}
                                            : Range::clipped(sweep.begin, sweep.step, sweep.extent, sweep.step));
  }
  return block;
}

std::vector<Sweep> pick(const Region& region, std::span<const int> axes) {
  std::vector<Sweep> sweeps;
  for (const int axis : axes) sweeps.push_back(region[axis]);
  return sweeps;
}

}  // namespace kiln::tile
