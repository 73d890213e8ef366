#include "ops/attention/gpu_warps.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/arithmetic.hpp"
#include "ops/families/gpu_feed.hpp"
#include "ops/families/spread.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/tensor_cores.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::ops::attention {
namespace {

using namespace tile;

/// As many as a processor holds if each takes all the registers that it may.
constexpr int64_t warps_per_processor = 8;

int power_of_two_for(int64_t count, int most) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(count, most)));
}

TileLayout along(int axis, int lanes, int spacing, int run) {
  return TileLayout().with({axis, lanes, Place::lane, spacing}).with({axis, run, Place::run});
}

TileLayout joined(TileLayout layout, const TileLayout& other) {
  for (const Factor& factor : other.factors()) layout = layout.with(factor);
  return layout;
}

/// Takes up to `most` rows, but no fewer than the `lanes` that they get. Those are the warp's slowest.
void choose_rows(WarpSchedule& s, const Problem& problem, int most, int lanes, const Target& target) {
  s.queries = power_of_two_for(problem.space.extent(axis::query), most);
  const int query_lanes = std::min(s.queries, lanes);
  const int head_lanes = lanes / query_lanes;
  s.heads = s.queries > lanes ? 1 : std::max(head_lanes, power_of_two_for(problem.heads_per_key, most / s.queries));
  const int spacing = target.lanes / lanes;
  s.rows = joined(along(axis::query, query_lanes, spacing, 1), along(axis::head, head_lanes, spacing * query_lanes, 1));
}

/// The longest run, up to `longest`, with which `lanes` cover the extent as tightly as with `shortest`.
int run_for(int64_t extent, int lanes, int shortest, int longest) {
  int run = longest;
  while (run > shortest && round_up(extent, int64_t{lanes} * shortest) % (int64_t{lanes} * run) != 0) run /= 2;
  return run;
}

void schedule_for_tensor_cores(WarpSchedule& s, const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  const int64_t sizes = space.extent(axis::depth) + space.extent(axis::width);
  const auto longest = [&](int slot) { return size_in_bits(space.type(slot)) > 8 ? 8 : 16; };
  // The rows' queries and sums take up to 96 registers of a lane, and only the largest heads more.
  choose_rows(s, problem, sizes > 128 ? 16 : 32, fragment_lines, target);
  if (space.extent(axis::query) > 2 * int64_t{s.queries}) s.sharers = 4;
  // A step has up to 16 KiB, all in flight at once.
  s.keys = sizes > 256 ? 16 : 32;
  s.depth =
      along(axis::depth, lanes_for_line, 1, run_for(space.extent(axis::depth), lanes_for_line, 4, longest(slot::key)));
  s.width = along(axis::width, fragment_lines, lanes_for_line,
                  run_for(space.extent(axis::width), fragment_lines, 2, longest(slot::value)));
}

/// A few lanes share each row's depth and width. The fewer they are, the fewer shuffles a score takes.
void schedule_for_fma(WarpSchedule& s, const Problem& problem, const Target& target) {
  const Space& space = problem.space;
  const int64_t size = std::max(space.extent(axis::depth), space.extent(axis::width));
  const int words = problem.real == Type::f64 ? 2 : 1;
  // A lane keeps 64 registers of queries, and as many of sums.
  const int most = std::min(64 * target.lanes / words / power_of_two_for(size, 256), 2 * target.lanes);
  const int queries = power_of_two_for(space.extent(axis::query), most);
  const int rows = queries * power_of_two_for(problem.heads_per_key, most / queries);
  constexpr int rows_for_lane = 4;
  const int row_lanes = std::max(1, rows / rows_for_lane);
  choose_rows(s, problem, most, row_lanes, target);
  const int lanes = target.lanes / row_lanes;
  const auto spread = [&](int slot, int axis) {
    return along(axis, lanes, 1, run_for(space.extent(axis), lanes, 1, widest_run(space, slot, axis)));
  };
  s.depth = spread(slot::key, axis::depth);
  s.width = spread(slot::value, axis::width);
  // A step is unrolled, so a lane with much of each key takes fewer.
  s.keys = size * words > 8 * int64_t{lanes} ? 4 : 8;
}

/// One block of rows, on its way through one part of its keys.
class Walk {
 public:
  Walk(const Problem& problem, const WarpSchedule& schedule, const Block& rows, Index key_head, const KeySteps& steps)
      : problem_(problem),
        schedule_(schedule),
        steps_(steps),
        rows_(rows),
        key_head_(std::move(key_head)),
        row_axis_(rows.registers(axis::head) > 1 ? axis::head : axis::query),
        scores_(rows.with_spread(
            joined(schedule.rows, schedule.factors ? along(axis::key, lanes_for_line, 1, schedule.keys / lanes_for_line)
                                                   : TileLayout()))),
        results_(across(rows, axis::width, sums_spread())),
        queries_(fetch_queries()),
        softmax_(problem, scores_),
        sums_(Tile::constant(problem.real, 0).broadcast(results_.layout())) {}

  /// A step's keys and values; for tensor cores, as words.
  using Operands = std::array<Tile, 2>;

  Operands fetch(const Index& first_key, bool is_edge) const {
    const Tile keys = cached(slot::key, first_key, is_edge);
    const Tile values = cached(slot::value, first_key, is_edge);
    if (!schedule_.factors) return {keys, values};
    return {words_of(keys, slot::key, axis::key, axis::depth), words_of(values, slot::value, axis::width, axis::key)};
  }

  void add_step(const Index& step, const Predicate& is_edge, const Operands& operands) {
    const auto& [keys, values] = operands;
    const auto [weights, shrink] = softmax_.add(products_with(keys), steps_, step, is_edge);
    sums_.set(add_weighted(sums_.get() * shrink, weights, values));
  }

  void store_part(const Parts& parts, const Index& part) const {
    softmax_.store_part(parts, part, sums_.get(), results_);
  }

  void store() const {
    const Tile total = softmax_.total();
    for (int reg = 0; reg < results_.registers(axis::width); ++reg) {
      const Block at = results_.slice(axis::width, reg);
      problem_.space.view(slot::dst).store(at, problem_.result(sums_.get().slice(axis::width, reg), total, at));
    }
  }

 private:
  TileLayout sums_spread() const {
    const int run = schedule_.width.factor(axis::width, Place::run).extent;
    return schedule_.factors ? along(axis::width, lanes_for_line, 1, 2 * run) : schedule_.width;
  }

  /// Whether a load gives the elements' bits. Two of fp8 are widened at once, after they are packed.
  bool loads_bits(DataType type) const {
    return schedule_.factors && (type == schedule_.factors || type == f8_e4m3 || type == f8_e5m2);
  }

  Tile words_of(const Tile& elements, int slot, int lines, int depth) const {
    const DataType type = problem_.space.type(slot);
    const Tile words = to_words(fragments_of(elements, lines, depth, factors()));
    return loads_bits(type) && type != factors() ? widen_floats(words, type, factors()) : words;
  }

  DataType factors() const { return schedule_.factors.value_or(f32); }

  /// The block, with the whole of the depth or the width.
  Block across(const Block& block, int axis, const TileLayout& spread) const {
    const int64_t extent = problem_.space.extent(axis);
    return block.with_spread(joined(block.spread(), spread))
        .with(axis, {0, static_cast<int>(round_up(extent, spread.unit(axis))), extent, extent});
  }

  /// They are zero outside the block's counts along the keys and along `size`.
  Tile load(const View& view, const Block& at, int size) const {
    Tile elements = loads_bits(view.type()) ? raw(view).load(at) : convert_to(view.load(at), problem_.real);
    const auto ends_in_zeros = [&](int axis) { return view.varies_along(axis) || at[axis].count.is(at[axis].size); };
    if (view.type() == e8m0 || !ends_in_zeros(size) || !ends_in_zeros(axis::key))
      elements = select(at.inside(), elements, 0);
    return elements.broadcast(at.layout());
  }

  Tile fetch_queries() const {
    const Tile elements =
        load(problem_.space.view(slot::query), across(rows_, axis::depth, schedule_.depth), axis::depth);
    return schedule_.factors ? words_of(elements, slot::query, row_axis_, axis::depth) : elements;
  }

  /// A step's keys or values. Each lane has a run of neighbouring tokens in its registers, and finds their pages
  /// itself.
  Tile cached(int slot, const Index& first_key, bool is_edge) const {
    const int size = slot == slot::key ? axis::depth : axis::width;
    const int lanes = !schedule_.factors ? 1 : slot == slot::key ? fragment_lines : lanes_for_line;
    const int run = schedule_.keys / lanes;
    const Index own = lanes == 1 ? 0 : slot == slot::key ? thread() / lanes_for_line : thread() % lanes_for_line;
    const int64_t page = problem_.page_length;
    const int piece = static_cast<int>(std::gcd(page, run));
    const Block token =
        across(Block(axis::count, no_axis), size, slot == slot::key ? schedule_.depth : schedule_.width);
    std::vector<Tile> pieces;
    for (int done = 0; done < run; done += piece) {
      const Index key = first_key + own * run + done;
      const bool has_one_page = page % schedule_.keys == 0;
      const Index listed = has_one_page ? first_key : is_edge ? min(key, problem_.space.extent(axis::key) - 1) : key;
      const Index place = page == 0 ? key : has_one_page ? first_key % page + (key - first_key) : key % page;
      const Index count = is_edge ? steps_.length - key : piece;
      View view = problem_.page(slot, rows_[axis::batch].origin, key_head_, listed);
      if (schedule_.factors && problem_.space.is_contiguous(slot, size)) view = view.streaming();
      pieces.push_back(load(view, token.with(axis::key, {place, piece, count, count}), size));
    }
    return concat(axis::key, pieces);
  }

  Tile on_tensor_cores(const Tile& sums, Fragments left, const Tile& right, int columns, int depth) const {
    return dot_fragments(sums, std::move(left), to_fragments(right), {row_axis_, columns, depth},
                         *find_dot(target(), factors(), factors()));
  }

  static Tile by_fma(Tile sums, const Tile& left, const Tile& right, int depth) {
    const std::vector<Tile> a = unstack(left, depth);
    const std::vector<Tile> b = unstack(right, depth);
    for (size_t term = 0; term < a.size(); ++term) sums = fma(a[term], b[term], sums);
    return sums;
  }

  Tile products_with(const Tile& keys) const {
    const TileLayout layout = scores_.with(axis::key, Range::whole(0, schedule_.keys)).layout();
    const Tile zeros = Tile::constant(problem_.real, 0).broadcast(layout);
    if (schedule_.factors) return on_tensor_cores(zeros, to_fragments(queries_), keys, axis::key, axis::depth);
    return join_lanes(by_fma(zeros, queries_, keys, axis::depth), schedule_.depth.factor(axis::depth, Place::lane),
                      Reducer::sum);
  }

  Tile add_weighted(const Tile& sums, const Tile& weights, const Tile& values) const {
    if (schedule_.factors)
      return on_tensor_cores(sums, fragments_of(weights, row_axis_, axis::key, factors()), values, axis::width,
                             axis::key);
    return by_fma(sums, weights, values, axis::key);
  }

  const Problem& problem_;
  const WarpSchedule& schedule_;
  const KeySteps& steps_;
  Block rows_;
  Index key_head_;
  int row_axis_;  // The one that may have registers.
  Block scores_, results_;
  Tile queries_;
  RunningSoftmax softmax_;
  Var sums_;
};

/// Runs `body(is_edge)`. A version for the steps that are no edge is worth its compilation only where it can be fast.
void for_either(const KeySteps& steps, const Predicate& is_edge, const std::function<void(bool)>& body) {
  const bool has_one_version = !steps.has_edges || !target().has_warps || target().buffer_alignment < wide_alignment;
  if_(has_one_version ? steps.has_edges : is_edge, [&] { body(true); }, [&] { body(false); });
}

/// The steps that sharers pass to each other. Every lane reads back the words that its like has written.
class Exchange {
 public:
  explicit Exchange(int sharers) : sharers_(sharers) {}

  void write(const Index& stage, const Walk::Operands& operands) {
    layouts_ = {operands[0].layout(), operands[1].layout()};
    builder().thread_block().shared_bytes = sharers_ * (bytes(0) + bytes(1));
    for (int which = 0; which < 2; ++which)
      view(stage, which).store(block(which), operands[which].as(block(which).layout()));
  }

  /// It must be traced after `write`.
  Walk::Operands read(const Index& stage) const {
    const auto operand = [&](int which) { return view(stage, which).load(block(which)).as(layouts_[which]); };
    return {operand(0), operand(1)};
  }

 private:
  static constexpr int word_axis = 0, lane_axis = 1;

  int64_t bytes(int which) const { return int64_t{layouts_[which].registers()} * target().lanes * size_of(s32); }
  Block block(int which) const {
    return Block(2, lane_axis)
        .with(word_axis, Range::whole(0, layouts_[which].registers()))
        .with(lane_axis, Range::whole(0, target().lanes));
  }
  View view(const Index& stage, int which) const {
    const int64_t run = wide_alignment / size_of(s32);
    return {shared_memory() + stage * (bytes(0) + bytes(1)) + which * bytes(0),
            s32,
            {{word_axis, run, 1}, {lane_axis, 0, run}, {word_axis, 0, run * target().lanes}}};
  }

  int sharers_;
  std::array<TileLayout, 2> layouts_;
};

void walk_alone(Walk& walk, const KeySteps& steps, const Range& queries) {
  loop(steps.count, [&](const Index& step) {
    for_either(steps, steps.is_edge(step, queries),
               [&](bool is_edge) { walk.add_step(step, is_edge, walk.fetch(steps.key(step), is_edge)); });
  });
}

void walk_together(Walk& walk, const KeySteps& steps, const Range& queries, int sharers) {
  Exchange exchange(sharers);
  const Index member = group() % sharers;
  loop(tile::ceil_div(steps.count, sharers), [&](const Index& round) {
    const Index first = round * sharers;
    const Index own_key = steps.key(min(first + member, steps.count - 1));
    for_either(steps, own_key + steps.size > steps.length,
               [&](bool is_edge) { exchange.write(member, walk.fetch(own_key, is_edge)); });
    perform(ir::Op::block_sync);
    loop(min(steps.count - first, sharers), [&](const Index& stage) {
      walk.add_step(first + stage, steps.is_edge(first + stage, queries), exchange.read(stage));
    });
    perform(ir::Op::block_sync);
  });
}

}  // namespace

WarpSchedule schedule_warps(const Problem& problem, std::optional<DataType> factors, const Target& target) {
  const Space& space = problem.space;
  WarpSchedule s{.factors = factors};
  factors ? schedule_for_tensor_cores(s, problem, target) : schedule_for_fma(s, problem, target);
  s.blocks = space.extent(axis::batch) * space.extent(axis::key_head) * ceil_div(problem.heads_per_key, s.heads) *
             ceil_div(space.extent(axis::query), int64_t{s.queries} * s.sharers);
  if (s.sharers > 1) s.section = std::gcd(space.extent(axis::batch) * space.extent(axis::key_head), 8);
  s.parts = choose_parts(problem, s.blocks, warps_per_processor * target.processors / s.sharers, s.keys);
  return s;
}

void warp_program(const Problem& problem, const WarpSchedule& schedule, const Parts* parts) {
  const Space& space = problem.space;
  const int all_queries = schedule.queries * schedule.sharers;
  const Index first = schedule.sharers > 1 ? block_position(0) : group();
  const Index takers = schedule.sharers > 1 ? block_count(0) : groups();
  if (schedule.sharers > 1) builder().thread_block().groups = schedule.sharers;
  loop(ceil_div(max(schedule.blocks * schedule.parts - first, 0), takers), [&](const Index& turn) {
    // Neighbouring warps read the same keys. Later queries come first, since they may see more.
    Index rest = first + turn * takers;
    const auto next = [&](int64_t count) { return std::exchange(rest, rest / count) % count; };
    const Index head_in_group = next(ceil_div(problem.heads_per_key, schedule.heads)) * schedule.heads;
    const Index in_section = next(schedule.section);
    const int64_t query_blocks = ceil_div(space.extent(axis::query), all_queries);
    const Index query = (query_blocks - 1 - next(query_blocks)) * all_queries;
    const Index part = next(schedule.parts);
    rest = rest * schedule.section + in_section;
    const Index key_head = next(space.extent(axis::key_head));
    Range heads = Range::clipped(head_in_group, schedule.heads, problem.heads_per_key, schedule.heads);
    heads.origin += key_head * problem.heads_per_key;
    const Range queries = Range::clipped(query + group() % schedule.sharers * schedule.queries, schedule.queries,
                                         space.extent(axis::query), all_queries);
    const Block rows = Block(axis::count, schedule.rows)
                           .with(axis::batch, {.origin = rest})
                           .with(axis::head, heads)
                           .with(axis::query, queries);

    const KeySteps steps(problem, rest, query, all_queries, schedule.keys, part, schedule.parts);
    Walk walk(problem, schedule, rows, key_head, steps);
    schedule.sharers > 1 ? walk_together(walk, steps, queries, schedule.sharers) : walk_alone(walk, steps, queries);
    parts != nullptr ? walk.store_part(*parts, part) : walk.store();
  });
}

}  // namespace kiln::ops::attention
