#include "ops/families/stencil.hpp"

#include <algorithm>
#include <optional>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/common/ranking.hpp"
#include "ops/families/spread.hpp"
#include "ops/families/stencil_stage.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

using BlockBody = std::function<void(const Block&)>;

/// How many taps in a row cover that distance; none, if it is negative.
Index taps_in(const Window& window, const Index& distance) { return ceil_div(max(distance, 0), window.dilation); }

/// Where a tile finds its operands.
struct Operands {
  /// It is given a position in the source. Along an axis that has lanes, that is where the first lane's tap lies.
  std::function<Strip(const Block&)> terms;
  std::function<Tile(const Block&)> weights;
};

/// One tile of results, as it is traced.
class Results {
 public:
  Results(const Stencil& stencil, const StencilSchedule& schedule, const Operands& operands, const Block& at)
      : stencil_(stencil), schedule_(schedule), operands_(operands), at_(at), strip_(schedule.strip) {
    Window window = stencil.window(strip_);
    if (!schedule.unrolls) {
      window.taps = 1;
      find_uses(window, 0, false);
    } else if (at[strip_].origin.constant()) {
      find_uses(window, window.start(at[strip_].origin).form().constant, true);
    } else {
      origin_ = at[strip_].origin * window.stride / window.spacing;
      find_uses(window, -window.before, false);
    }
  }

  void write() {
    const Block one = at_.with(strip_, {schedule_.unrolls ? origin_ : at_[strip_].origin});
    const Tile nothing = Tile::constant(stencil_.type, stencil_.nothing).broadcast(one.layout());
    const size_t results = at_[strip_].size;
    while (totals_.size() < (schedule_.separates ? uses_.size() : results)) totals_.emplace_back(nothing);
    add_taps(stencil_.windows.begin(), one);
    std::vector<Tile> totals(totals_.begin(), totals_.end());
    if (schedule_.separates) totals = combine_columns(totals, nothing);
    stencil_.space.view(slot::dst).store(at_, map(concat(strip_, totals), at_, stencil_.finish));
  }

 private:
  /// A result of the strip that a word of terms serves, and the entry of the weights that goes with it.
  struct Use {
    int result;
    int64_t entry;
  };

  /// For a strip whose first tap lies at `start`. `is_placed` says that this counts from the source's start.
  void find_uses(const Window& window, int64_t start, bool is_placed) {
    const int fields = schedule_.fields;
    for (int result = 0; result < at_[strip_].size; ++result) {
      for (int64_t tap = 0; tap < window.taps; ++tap) {
        const int64_t place = start + result * window.stride + tap * window.dilation;
        const int64_t position = place / window.spacing;
        if (place % window.spacing != 0 || (is_placed && (position < 0 || position >= window.input))) continue;
        const int64_t field = (position % fields + fields) % fields;
        std::vector<Use>& own = uses_[(position - field) / fields];
        if (own.empty() || own.back().result != result) own.push_back({result, tap + fields - 1 - field});
      }
    }
  }

  /// Visits the taps that meet the source. Where the results of a tile differ in that, it visits more.
  void for_each_tap(int axis, const Window& window, const Block& at, const BlockBody& body) const {
    const auto visit = [&](const Index& tap, const Index& position) {
      Range range = at[axis];
      range.origin = position;
      const Block moved = at.with(axis, range);
      body(window.tap_axis == no_axis ? moved : moved.with(window.tap_axis, {tap}));
    };
    const Index start = window.start(at[axis].origin);
    const bool is_wide = at.unit(axis) > 1 || axis == strip_;
    if (is_wide ? window.taps <= most_unrolled_taps : window.spacing == 1 && !window.leaves_input())
      return loop(window.taps, [&](const Index& tap) { visit(tap, start + tap * window.dilation); });
    if (is_wide || window.spacing == 1) {
      const Index first = taps_in(window, (1 - at_[axis].size) * window.stride - start);
      return loop(min(taps_in(window, window.input * window.spacing - start), window.taps) - first,
                  [&](const Index& turn) { visit(first + turn, start + (first + turn) * window.dilation); });
    }
    const Index first = ceil_div(max(start, 0), window.spacing);
    const Index end = min(ceil_div(max(start + window.span(), 0), window.spacing), window.input);
    loop(end - first, [&](const Index& turn) {
      const Index distance = (first + turn) * window.spacing - start;
      if_(distance % window.dilation == 0, [&] { visit(distance / window.dilation, first + turn); });
    });
  }

  void add_taps(std::map<int, Window>::const_iterator next, const Block& at) {
    if (next == stencil_.windows.end()) return add_strip(at);
    const auto rest = [&](const Block& tap) { add_taps(std::next(next), tap); };
    next->first == strip_&& schedule_.unrolls ? rest(at) : for_each_tap(next->first, next->second, at, rest);
  }

  Tile added(const Tile& total, const Tile& term, const Tile& weight) const {
    if (stencil_.dot == nullptr) return ir::is_float(stencil_.type) ? fma(term, weight, total) : term * weight + total;
    return for_each_register({.op = ir::Op::dot,
                              .type = Type::s32,
                              .storage = stencil_.dot->a,
                              .immediate = static_cast<int>(stencil_.dot->b)},
                             {term, weight, total});
  }

  void add_strip(const Block& at) {
    const Strip terms = operands_.terms(at);
    std::vector<Tile> totals(totals_.begin(), totals_.end());
    std::map<int64_t, Tile> weights;
    const int entries = schedule_.unrolls ? stencil_.window(strip_).tap_axis : no_axis;
    auto column = totals.begin();
    for (const auto& [word, uses] : uses_) {
      const Tile term = terms(word);
      if (schedule_.separates) {
        *column = combine(stencil_.reducer, *column, term);
        ++column;
        continue;
      }
      for (const auto& [result, entry] : uses) {
        if (stencil_.weights && !weights.contains(entry))
          weights.emplace(entry, operands_.weights(entries == no_axis ? at : at.with(entries, {entry})));
        Tile& total = totals[result];
        total = stencil_.weights ? added(total, term, weights.at(entry)) : combine(stencil_.reducer, total, term);
      }
    }
    for (size_t which = 0; which < totals.size(); ++which) totals_[which] = totals[which];
  }

  /// The results, from a total for each word.
  std::vector<Tile> combine_columns(std::span<const Tile> columns, const Tile& nothing) const {
    std::vector<Tile> results(at_[strip_].size, nothing);
    std::vector<bool> has_begun(results.size());
    auto column = columns.begin();
    for (const auto& [word, uses] : uses_) {
      for (const Use& use : uses) {
        results[use.result] = has_begun[use.result] ? combine(stencil_.reducer, results[use.result], *column) : *column;
        has_begun[use.result] = true;
      }
      ++column;
    }
    return results;
  }

  const Stencil& stencil_;
  const StencilSchedule& schedule_;
  const Operands& operands_;
  const Block& at_;
  int strip_;
  Index origin_;                              // The source's position that words are counted from.
  std::map<int64_t, std::vector<Use>> uses_;  // By word.
  std::vector<Var> totals_;
};

/// Strips at the edges are traced apart, where their positions are known, unless a stage hides the edges.
void for_each_strip(const Stencil& stencil, const StencilSchedule& schedule, const Sweep& sweep,
                    const std::function<void(const Range&)>& body) {
  const Window window = stencil.window(schedule.strip);
  const int length = sweep.step;
  const auto [first, end] =
      schedule.stages ? std::pair(int64_t{0}, window.output / length) : inner_strips(window, length);
  const auto apart = [&](int64_t from, int64_t to) {
    for (int64_t origin = from * length; origin < std::min(to * length, window.output); origin += length) {
      if_(sweep.begin <= origin && sweep.end > origin,
          [&] { body(Range::whole(origin, static_cast<int>(std::min<int64_t>(length, window.output - origin)))); });
    }
  };
  apart(0, first);
  const Index begin = first > 0 ? max(sweep.begin / length, first) : sweep.begin / length;
  if (first < end) {
    loop(min(sweep.end / length, end) - begin,
         [&](const Index& turn) { body(Range::whole((begin + turn) * length, length)); });
  }
  apart(end, ceil_div(window.output, length));
}

void run_on_cpu(const Stencil& stencil, const StencilSchedule& schedule) {
  const Space& space = stencil.space;
  const int strip = schedule.strip;
  std::optional<Stage> stage;
  if (schedule.stages) stage.emplace(stencil, schedule, target()).prepare();
  std::vector<Cut> cuts;
  for (const int axis : schedule.order) cuts.push_back({axis, schedule.box[axis]});

  WeightTable weights(stencil, schedule);
  for_each_piece(space.region(schedule.steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
    const std::optional<View> table = stencil.weights ? std::optional(weights.for_piece(piece)) : std::nullopt;
    const auto in_place = [&](const Block& at) -> Strip {
      return [&stencil, strip, at](int64_t word) { return stencil.terms(at.with(strip, {at[strip].origin + word})); };
    };
    const Operands operands{[&](const Block& at) { return stage ? stage->strip(piece, at) : in_place(at); },
                            [&](const Block& at) { return table->load(at); }};
    Block corner(space.rank(), schedule.spread);
    for (const int axis : schedule.order) corner = corner.with(axis, {piece[axis].begin});
    for_each_block(corner, piece[schedule.march], [&](const Block& row) {
      if (stage) stage->fill(piece, row);
      for_each_strip(stencil, schedule, piece[strip], [&](const Range& range) {
        for_each_block(row.with(strip, range), piece[schedule.lanes()],
                       [&](const Block& at) { Results(stencil, schedule, operands, at).write(); });
      });
    });
  });
}

/// On a GPU each lane finds its own position, and masks serve every edge.
Strip masked_strip(const Stencil& stencil, int strip, Block at) {
  Tile inside = Tile::constant(Type::mask, 1);
  const auto within = [](const Index& position, int64_t length) { return to_tile(position >= 0 && position < length); };
  for (const auto& [axis, window] : stencil.windows) {
    if (at.unit(axis) == 1) continue;
    const Index place = at[axis].origin + at.lane_offset(axis) * window.stride;
    const Index natural = window.spacing > 1 ? max(place, 0) : place;
    inside = inside && within(place, window.input * window.spacing) && to_tile(natural % window.spacing == 0);
    Range own = Range::whole(natural / window.spacing, at[axis].size);
    own.dilation = 0;
    at = at.with(axis, own);
  }
  return [=, &stencil, src = stencil.space.view(slot::src)](int64_t word) {
    const Block place = at.with(strip, {at[strip].origin + word});
    const Tile mask = inside && within(place[strip].origin, stencil.window(strip).input);
    const Tile term = stencil.term(src.only_where(mask).load(place), place);
    return stencil.term_is_element && stencil.nothing == 0 ? term : select(mask, term, stencil.nothing);
  };
}

void run_on_gpu(const Stencil& stencil, const StencilSchedule& schedule) {
  const Space& space = stencil.space;
  const Operands operands{[&](const Block& at) { return masked_strip(stencil, schedule.strip, at); }, stencil.weights};
  const std::vector<Cut> cuts = cut_into_blocks(schedule.order, schedule.steps);
  for_each_piece(space.region(schedule.steps), cuts, static_cast<int>(cuts.size()), [&](const Region& piece) {
    const Block at = masked_block(Block(space.rank(), schedule.spread), pick(piece, schedule.order));
    Results(stencil, schedule, operands, at).write();
  });
}

int64_t workspace_of(const Stencil& stencil, const StencilSchedule& schedule, const Target& target) {
  return Stage::bytes(stencil, schedule, target) + WeightTable::bytes(stencil, schedule, target);
}

}  // namespace

Stencil::Stencil(Space tensors, int channel_axis)
    : space(std::move(tensors)), channels(channel_axis), spare_lanes(space.add_axis(1)), spare(space.add_axis(1)) {}

void Stencil::add_window(int axis, const Window& window) {
  if (window.taps > 1 || window.stride > 1 || window.spacing > 1 || window.before != 0 || window.output > window.input)
    windows[axis] = window;
}

Window Stencil::window(int axis) const {
  return has_window(axis) ? windows.at(axis) : Window{{space.extent(axis), space.extent(axis)}};
}

double Stencil::taps() const {
  double count = 1;
  for (const auto& [axis, w] : windows) count *= static_cast<double>(w.taps) / static_cast<double>(w.spacing);
  return count;
}

Tile Stencil::terms(const Block& at) const {
  return term(load_channels && at.lane_axis() == channels ? load_channels(at) : space.view(slot::src).load(at), at);
}

Tile count_taps(const Window& window, const Block& at, int axis) {
  if (!window.leaves_input()) return Tile::constant(Type::s32, static_cast<double>(window.taps));
  std::vector<Tile> counts;
  for (int reg = 0; reg < at.registers(axis); ++reg) {
    const Index position = at[axis].origin + int64_t{reg} * at.unit(axis);
    const Index start = window.start(target().is_gpu() ? position + at.lane_offset(axis) : position);
    const Index beyond = start + window.span() - window.input;
    if (target().is_gpu() || at.unit(axis) == 1) {
      counts.push_back(to_tile(max(window.taps - taps_in(window, 0 - start) - taps_in(window, beyond), 0)));
      continue;
    }
    // A window along a CPU's lanes fits in a stage, so floats hold these distances, and their quotients' order.
    const auto lost = [&](const Index& distance, int64_t step) {
      const Tile first = to_tile(max(min(distance, 1 << 23), -(1 << 23)));
      const Tile own = max(first + lane_numbers() * static_cast<double>(step), 0);
      return window.dilation == 1 ? own : to_int(ceil(to_float(own) / static_cast<double>(window.dilation)));
    };
    const Tile count = static_cast<double>(window.taps) - lost(0 - start, -window.stride) - lost(beyond, window.stride);
    counts.push_back(max(count, 0).as(at.spread()));
  }
  return concat(axis, counts);
}

void add_stencil(Plan::State& plan, std::string_view name, const Stencil& stencil, const Target& target,
                 int thread_limit) {
  const StencilSchedule schedule = schedule_stencil(stencil, target, thread_limit);
  const auto program = [&] {
    if (target.is_gpu()) return run_on_gpu(stencil, schedule);
    plan.workspace_bytes = std::max(plan.workspace_bytes, workspace_of(stencil, schedule, target));
    if (!stencil.dot_suffices) return run_on_cpu(stencil, schedule);
    Stencil wide = stencil;
    wide.dot = nullptr;
    const StencilSchedule plain = schedule_plainly(wide, target, schedule.threads);
    plan.workspace_bytes = std::max(plan.workspace_bytes, workspace_of(wide, plain, target));
    if_(stencil.dot_suffices(), [&] { run_on_cpu(stencil, schedule); }, [&] { run_on_cpu(wide, plain); });
  };
  plan.launches.push_back(make_launch(plan, target, {name, schedule.threads, program}));
}

}  // namespace kiln::ops
