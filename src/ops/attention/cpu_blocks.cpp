// Attention for many queries. They lie along the lanes, in panels of one tile's worth, so the scores and the sums are
// held transposed. Each block of keys and values is copied once, and then meets every panel.

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/attention/cpu_task.hpp"
#include "ops/families/contract_prefetch.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/matrices.hpp"

namespace kiln::ops::attention {

namespace {

using namespace tile;

/// One panel of queries, with one block of keys.
struct Meeting {
  Block panel;
  Index number;  ///< Of the panel, in its task.
  Index first;   ///< The block's first key.
  Sweep keys;

  Condition has_keys() const { return keys.begin < keys.end; }
};

/// The walk through a task. The products are those of the vector registers, or of the matrix registers.
class Blocks {
 public:
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;
  virtual ~Blocks() = default;

  void run() const;

 protected:
  /// The sizes of keys and values are padded to a multiple of `unit`.
  Blocks(Task& own, int unit)
      : task(own), depth(round_up(space.extent(axis::depth), unit)), width(round_up(space.extent(axis::width), unit)) {}

  virtual void stage_queries() const = 0;
  virtual void stage(const Keys& block) const = 0;
  /// Takes every panel through the block.
  virtual void meet(const Keys& block) const = 0;

  /// In all the task's heads.
  Index panels() const { return s.shares_tile ? 1 : task.queries().pieces(s.tile_queries) * s.heads; }
  Meeting meeting_of(const Index& number, const Keys& block) const;

  /// Memory for every panel, each with `length` positions along `axis`, of which `run` are neighbours.
  View reserve_panels(DataType type, int axis, int64_t length, int run = 1) const;
  /// Fills such memory with zeros.
  void clear(const View& panels, int64_t length) const;
  /// A view of one panel and one block, over the problem's positions.
  static View placed(const View& view, const Meeting& meeting);
  /// Asks for a share of the next block. Each panel calls it for `turns` turns.
  void fetch_ahead(int slot, const Meeting& meeting, const Index& turn, int64_t turns) const;

  Task& task;
  const CpuSchedule& s = task.schedule();
  const Space& space = task.problem().space;
  Type real = task.problem().real;
  int64_t depth, width;
  View sums = reserve_panels(storage_type(real), axis::width, width);
};

Meeting Blocks::meeting_of(const Index& number, const Keys& block) const {
  const Sweep& queries = task.queries();
  const Range own = Range::whole(queries.begin + number / s.heads * s.tile_queries, s.tile_queries);
  const Block head = task.corner(axis::query).with(axis::head, {.origin = task.heads().begin + number % s.heads});
  return {head.with(axis::query, own), number, block.begin, task.grains_for(own, block)};
}

View Blocks::reserve_panels(DataType type, int axis, int64_t length, int run) const {
  const int64_t panel = s.tile_queries;
  std::vector<Digit> digits{{axis::query, panel, run},
                            {axis, 0, panel * run},
                            {axis::query, 0, panel * length},
                            {axis::head, 0, s.queries * (s.shares_tile ? run : length)}};
  if (run > 1) digits.insert(digits.begin(), {axis, run, 1});
  return task.placed(task.reserve(type, s.rows() * length, std::move(digits)));
}

void Blocks::clear(const View& panels, int64_t length) const {
  fill(panels.from(axis::head, task.heads().begin).from(axis::query, task.queries().begin), s.rows() * length,
       Tile::constant(real, 0));
}

View Blocks::placed(const View& view, const Meeting& meeting) {
  return view.placed_at(axis::query, meeting.panel[axis::query].origin).placed_at(axis::key, meeting.first);
}

void Blocks::fetch_ahead(int slot, const Meeting& meeting, const Index& turn, int64_t turns) const {
  const std::optional<Strips> strips = task.strips_of(slot);
  if (!strips || space.extent(axis::key) <= s.key_block) return;
  const bool along_keys = is_along_keys(space, slot);
  const int64_t rows = along_keys ? space.extent(size_axis(slot)) : s.key_block;
  const int64_t each = ceil_div(rows, turns * s.rows() / s.tile_queries);
  const Index first = (meeting.number * turns + turn) * each;
  const Index next = meeting.first + s.key_block;
  loop(min(each, rows - first), [&](const Index& row) {
    const Index address = along_keys ? task.address_of(slot, next) + (first + row) * strips->stride
                                     : task.address_of(slot, next + first + row);
    prefetch(address, strips->bytes);
  });
}

void Blocks::run() const {
  stage_queries();
  clear(sums, width);
  task.for_each_key_block([&](const Keys& block) {
    stage(block);
    meet(block);
  });
  task.finish(sums, axis::query);
}

/// Keys and values are copied the way round that they lie.
class OnVectors final : public Blocks {
 public:
  explicit OnVectors(Task& own) : Blocks(own, 1) {}

 private:
  void stage_queries() const override { task.stage_queries(queries_, depth, task.problem().scale); }

  void stage(const Keys& block) const override {
    task.stage(slot::key, block, s.key_block, keys_, depth);
    task.stage(slot::value, block, s.key_block, values_, width);
  }

  void meet(const Keys& block) const override {
    loop(panels(), [&](const Index& number) {
      const Meeting meeting = meeting_of(number, block);
      if_(meeting.has_keys(), [&] {
        const View scores = placed(scores_, meeting);
        score(meeting);
        task.mask(meeting.panel, meeting.keys, scores);
        task.weigh(meeting.panel, meeting.keys, scores, scores);
        add_values(meeting);
      });
    });
  }

  void score(const Meeting& meeting) const {
    for_each_block(meeting.panel, meeting.keys.with_step(s.tile_keys), [&](const Block& at) {
      fetch_ahead(slot::key, meeting, (at[axis::key].origin - meeting.first) / s.tile_keys, s.key_block / s.tile_keys);
      placed(scores_, meeting)
          .store(at, product(at, sweep_of(axis::depth, depth, 4), reader(placed(keys_, meeting), real),
                             reader(queries_, real), {axis::key, axis::query, axis::depth}, real));
    });
  }

  void add_values(const Meeting& meeting) const {
    for_each_block(meeting.panel, sweep_of(axis::width, width, s.tile_width), [&](const Block& at) {
      fetch_ahead(slot::value, meeting, at[axis::width].origin / s.tile_width, ceil_div(width, s.tile_width));
      const Tile added = product(at, meeting.keys.with_step(4), reader(placed(values_, meeting), real),
                                 reader(placed(scores_, meeting), real), {axis::width, axis::query, axis::key}, real);
      const Tile correction = task.corrections().load(at);
      for (int row = 0; row < at[axis::width].size; ++row) {
        const Block own = at.slice(axis::width, row);
        sums.store(own, fma(sums.load(own), correction, added.slice(axis::width, row)));
      }
    });
  }

  View scores_ = task.reserve(storage_type(real), s.tile_queries* s.key_block,
                              {{axis::query, 0, 1}, {axis::key, 0, s.tile_queries}});
  View queries_ = reserve_panels(storage_type(real), axis::depth, depth);
  View keys_ = task.reserve_tokens(slot::key, s.key_block, depth, is_along_keys(space, slot::key));
  View values_ = task.reserve_tokens(slot::value, s.key_block, width, is_along_keys(space, slot::value));
};

/// Every operand is bf16, in squares whose words pair neighbours along the axis that its product sums over.
class OnMatrices final : public Blocks {
 public:
  explicit OnMatrices(Task& own) : Blocks(own, side) {}

 private:
  /// The elements in a square's row, and a product's rows and columns.
  static constexpr int side = 2 * ir::matrix_side;
  static constexpr int64_t row_bytes = int64_t{2} * side;

  View reserve_squares(int rows_axis, int64_t rows, int summed_axis, int64_t summed) const {
    return task.reserve(bf16, rows * summed,
                        {{summed_axis, side, 1}, {rows_axis, 0, side}, {summed_axis, 0, side * rows}});
  }

  /// The operands of the product at that place: keys or values, and one panel's queries or weights.
  static Squares left(const View& view, const Block& at, int summed_axis) {
    const Index first = view.address_of(at);
    return {.first = {first, first + ir::matrix_side * row_bytes},
            .has_second = always(),
            .row_stride = row_bytes,
            .depth_stride = view.offset(summed_axis, side),
            .type = bf16,
            .is_reused = false};
  }
  static Squares right(const View& view, const Block& at) {
    const Index first = view.address_of(at);
    return {.first = {first, first + row_bytes},
            .has_second = always(),
            .row_stride = 2 * row_bytes,
            .depth_stride = side * row_bytes,
            .type = bf16,
            .is_reused = true};
  }
  static Condition always() { return Index(0) < 1; }

  void stage_queries() const override {
    if (s.shares_tile) clear(queries_, depth);
    task.stage_queries(queries_, depth, 1);
  }

  /// Goes through f32 a few keys at a time, so that whatever the source, what is transposed is whole squares of words.
  void stage_transposed(int slot, const Keys& block, const View& plain, const View& to) const {
    const int summed = slot == slot::key ? axis::depth : axis::key;
    const int across = slot == slot::key ? axis::key : axis::width;
    const int64_t size = slot == slot::key ? depth : width;
    const View words = *to.joined(summed, 2);
    loop(ceil_div(block.end - block.begin, side), [&](const Index& turn) {
      const Index first = block.begin + turn * side;
      task.stage(slot, {first, min(first + side, block.end)}, side, plain, size);
      const std::array sweeps{sweep_of(summed, (slot == slot::key ? size : side) / 2, ir::matrix_side),
                              sweep_of(across, slot == slot::key ? side : size, ir::matrix_side)};
      for_each_block(Block(axis::count, across), sweeps, [&](const Block& at) {
        std::vector<Tile> pairs;
        pairs.reserve(ir::matrix_side);
        for (int word = 0; word < ir::matrix_side; ++word) {
          const auto half = [&](int which) {
            return bitcast(plain.load(at.with(summed, {.origin = 2 * at[summed].position(word) + which})));
          };
          const Tile low = shift_right_unsigned(half(0), 16);
          pairs.push_back(low | (half(1) & 0xffff0000));
        }
        words.shifted(to.offset(axis::key, turn * side)).store(at, concat(summed, pairs));
      });
    });
  }

  void stage(const Keys& block) const override {
    is_along_keys(space, slot::key) ? stage_transposed(slot::key, block, plain_keys_, keys_)
                                    : task.stage(slot::key, block, s.key_block, keys_, depth);
    stage_transposed(slot::value, block, plain_values_, values_);
  }

  /// Neighbouring panels have the two halves of such memory.
  View own(const View& both, const Meeting& meeting) const {
    return placed(both, meeting).from(axis::key, meeting.number % 2 * s.key_block);
  }

  /// While the vector registers weigh one panel, the matrix registers end the one before it and begin the next.
  void meet(const Keys& block) const override {
    loop(panels() + 2, [&](const Index& turn) {
      // One that is beyond the task has no keys.
      const auto behind = [&](int distance) {
        const Index number = min(max(turn - distance, 0), panels() - 1);
        return meeting_of(number, {block.begin, select(number == turn - distance, block.end, 0)});
      };
      const Meeting middle = behind(1);
      if_(middle.has_keys(), [&] { mask(middle); });
      task.weigh(middle.panel, middle.keys, own(scores_, middle), own(weights_, middle), [&](const Body& weigh_some) {
        const Meeting last = behind(2);
        if_(last.has_keys(), [&] { add_values(last, weigh_some); });
        score(behind(0), weigh_some);
      });
    });
  }

  void score(const Meeting& meeting, const Body& beside) const {
    for_each_block(meeting.panel, meeting.keys, [&](const Block& at) {
      const MatrixProduct scores{left(placed(keys_, meeting), at, axis::depth), right(queries_, at)};
      scores.zero();
      loop(depth / side, [&](const Index& turn) {
        scores.add(turn);
        beside();
      });
      fetch_ahead(slot::key, meeting, (at[axis::key].origin - meeting.first) / side, s.key_block / side);
      scores.store(own(scores_, meeting).address_of(at));
    });
  }

  void mask(const Meeting& meeting) const {
    const View scores = own(scores_, meeting);
    if (!s.shares_tile) return task.mask(meeting.panel, meeting.keys, scores);
    loop(s.heads, [&](const Index& head) {
      const Block rows = meeting.panel.with(axis::head, {.origin = task.heads().begin + head})
                             .with(axis::query, Range::whole(0, static_cast<int>(s.queries)));
      task.mask(rows, meeting.keys, scores.from(axis::query, head * s.queries));
    });
  }

  void add_values(const Meeting& meeting, const Body& beside) const {
    const Tile correction = task.corrections().load(meeting.panel);
    if_(reduce(Reducer::minimum, correction, axis::query) != 1, [&] {
      for_each_block(meeting.panel, sweep_of(axis::width, width, 4),
                     [&](const Block& at) { sums.store(at, sums.load(at) * correction); });
    });
    const Block start = meeting.panel.with(axis::key, {.origin = meeting.keys.begin});
    for_each_block(start, sweep_of(axis::width, width, side), [&](const Block& at) {
      const MatrixProduct added{left(placed(values_, meeting), at, axis::key), right(own(weights_, meeting), at)};
      added.load(sums.address_of(at));
      loop((meeting.keys.end - meeting.keys.begin) / side, [&](const Index& turn) {
        added.add(turn);
        beside();
      });
      fetch_ahead(slot::value, meeting, at[axis::width].origin / side, width / side);
      added.store(sums.address_of(at));
    });
  }

  View queries_ = reserve_panels(bf16, axis::depth, depth, 2);
  View scores_ = task.reserve(f32, 2 * s.key_block * side, {{axis::query, 0, 1}, {axis::key, 0, side}});
  View weights_ =
      task.reserve(bf16, 2 * s.key_block * side, {{axis::key, 2, 1}, {axis::query, 0, 2}, {axis::key, 0, 2 * side}});
  View keys_ = reserve_squares(axis::key, s.key_block, axis::depth, depth);
  View values_ = reserve_squares(axis::width, width, axis::key, s.key_block);
  View plain_keys_ = task.reserve_tokens(slot::key, side, depth, true);
  View plain_values_ = task.reserve_tokens(slot::value, side, width, false);
};

}  // namespace

void run_in_blocks(Task& task) { task.schedule().on_matrices ? OnMatrices(task).run() : OnVectors(task).run(); }

}  // namespace kiln::ops::attention
