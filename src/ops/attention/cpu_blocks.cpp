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
};

/// The walk through a task. The products are those of the vector registers, or of the matrix registers.
class Blocks {
 public:
  Blocks(const Blocks&) = delete;
  Blocks& operator=(const Blocks&) = delete;
  virtual ~Blocks() = default;

  void run() const;

 protected:
  /// Heads are padded to a multiple of `unit`.
  Blocks(Task& task, int unit)
      : task_(task),
        depth_(round_up(space_.extent(axis::depth), unit)),
        width_(round_up(space_.extent(axis::width), unit)) {}

  virtual void stage_queries() const = 0;
  virtual void stage(const Keys& block) const = 0;
  virtual void score(const Meeting& meeting) const = 0;
  virtual const View& weights() const = 0;
  virtual void add_values(const Meeting& meeting) const = 0;

  /// Memory for every panel, each with `length` positions along `axis`, of which `run` are neighbours.
  View reserve_panels(DataType type, int axis, int64_t length, int run = 1) const;
  /// Memory for `keys` keys or values, which is contiguous along them or along their `size`.
  View reserve_tokens(int slot, int64_t keys, int64_t size, bool along_keys) const;
  /// A view of one panel and one block, over the problem's positions.
  static View placed(const View& view, const Meeting& meeting);
  /// Asks for a share of the next block. Each panel calls it for `turns` turns.
  void fetch_ahead(int slot, const Meeting& meeting, const Index& turn, int64_t turns) const;
  bool is_along_keys(int slot) const {
    return space_.is_contiguous(slot, axis::key) && !space_.is_contiguous(slot, size_axis(slot));
  }

  Task& task_;
  const CpuSchedule& s_ = task_.schedule();
  const Space& space_ = task_.problem().space;
  Type real_ = task_.problem().real;
  int64_t depth_, width_;
  View sums_ = reserve_panels(storage_type(real_), axis::width, width_);
  View scores_ = task_.reserve(storage_type(real_), s_.key_block* s_.tile_queries,
                               {{axis::query, 0, 1}, {axis::key, 0, s_.tile_queries}});
};

View Blocks::reserve_panels(DataType type, int axis, int64_t length, int run) const {
  const int64_t panel = s_.tile_queries;
  std::vector<Digit> digits{{axis::query, panel, run},
                            {axis, 0, panel * run},
                            {axis::query, 0, panel * length},
                            {axis::head, 0, s_.queries * length}};
  if (run > 1) digits.insert(digits.begin(), {axis, run, 1});
  return task_.placed(task_.reserve(type, s_.heads * s_.queries * length, std::move(digits)));
}

View Blocks::reserve_tokens(int slot, int64_t keys, int64_t size, bool along_keys) const {
  // Rows that are an odd number of cache lines apart spread over all of L1's sets.
  const DataType type = storage_type(real_);
  const int64_t line = target().cache_line / size_of(type);
  const int64_t stride = (ceil_div(along_keys ? keys : size, line) | 1) * line;
  return task_.reserve(type, stride * (along_keys ? size : keys),
                       {{axis::key, 0, along_keys ? 1 : stride}, {size_axis(slot), 0, along_keys ? stride : 1}});
}

View Blocks::placed(const View& view, const Meeting& meeting) {
  return view.placed_at(axis::query, meeting.panel[axis::query].origin).placed_at(axis::key, meeting.first);
}

void Blocks::fetch_ahead(int slot, const Meeting& meeting, const Index& turn, int64_t turns) const {
  const bool along_keys = is_along_keys(slot);
  const int size = size_axis(slot);
  const int64_t page = task_.problem().page_length;
  if (space_.extent(axis::key) <= s_.key_block || !(along_keys || space_.is_contiguous(slot, size))) return;
  const int64_t rows = along_keys ? space_.extent(size) : s_.key_block;
  const int64_t length = !along_keys ? space_.extent(size) : page > 0 ? std::min(page, s_.key_block) : s_.key_block;
  const int64_t each = ceil_div(rows, turns * s_.heads * s_.queries / s_.tile_queries);
  const Index first = (meeting.number * turns + turn) * each;
  const Index next = meeting.first + s_.key_block;
  loop(min(each, rows - first), [&](const Index& row) {
    const Index address = along_keys ? task_.address_of(slot, next) + space_.view(slot).offset(size, first + row)
                                     : task_.address_of(slot, next + first + row);
    prefetch(address, length * size_in_bits(space_.type(slot)) / 8);
  });
}

void Blocks::run() const {
  const Sweep& queries = task_.queries();
  stage_queries();
  fill(sums_.from(axis::head, task_.heads().begin).from(axis::query, queries.begin), s_.heads * s_.queries * width_,
       Tile::constant(real_, 0));
  const Index panels = queries.pieces(s_.tile_queries);
  task_.for_each_key_block([&](const Keys& block) {
    stage(block);
    loop(s_.heads, [&](const Index& head) {
      loop(panels, [&](const Index& which) {
        const Range own = Range::whole(queries.begin + which * s_.tile_queries, s_.tile_queries);
        const Meeting meeting{
            task_.corner(axis::query).with(axis::head, {.origin = task_.heads().begin + head}).with(axis::query, own),
            head * panels + which, block.begin, task_.grains_for(own, block)};
        if_(meeting.keys.begin < meeting.keys.end, [&] {
          score(meeting);
          task_.mask(meeting.panel, meeting.keys, placed(scores_, meeting));
          task_.weigh(meeting.panel, meeting.keys, placed(scores_, meeting), placed(weights(), meeting));
          add_values(meeting);
        });
      });
    });
  });
  task_.finish(sums_, axis::query);
}

/// Keys and values are copied the way round that they lie.
class OnVectors final : public Blocks {
 public:
  explicit OnVectors(Task& task) : Blocks(task, 1) {}

 private:
  void stage_queries() const override { task_.stage_queries(queries_, depth_, task_.problem().scale); }

  void stage(const Keys& block) const override {
    task_.stage(slot::key, block, s_.key_block, keys_, depth_);
    task_.stage(slot::value, block, s_.key_block, values_, width_);
  }

  void score(const Meeting& meeting) const override {
    for_each_block(meeting.panel, meeting.keys.with_step(s_.tile_keys), [&](const Block& at) {
      fetch_ahead(slot::key, meeting, (at[axis::key].origin - meeting.first) / s_.tile_keys,
                  s_.key_block / s_.tile_keys);
      placed(scores_, meeting)
          .store(at, product(at, sweep_of(axis::depth, depth_, 4), reader(placed(keys_, meeting), real_),
                             reader(queries_, real_), {axis::key, axis::query, axis::depth}, real_));
    });
  }

  const View& weights() const override { return scores_; }

  void add_values(const Meeting& meeting) const override {
    for_each_block(meeting.panel, sweep_of(axis::width, width_, s_.tile_width), [&](const Block& at) {
      fetch_ahead(slot::value, meeting, at[axis::width].origin / s_.tile_width, ceil_div(width_, s_.tile_width));
      const Tile added = product(at, meeting.keys.with_step(4), reader(placed(values_, meeting), real_),
                                 reader(placed(scores_, meeting), real_), {axis::width, axis::query, axis::key}, real_);
      const Tile correction = task_.corrections().load(at);
      for (int row = 0; row < at[axis::width].size; ++row) {
        const Block own = at.slice(axis::width, row);
        sums_.store(own, fma(sums_.load(own), correction, added.slice(axis::width, row)));
      }
    });
  }

  View queries_ = reserve_panels(storage_type(real_), axis::depth, depth_);
  View keys_ = reserve_tokens(slot::key, s_.key_block, depth_, is_along_keys(slot::key));
  View values_ = reserve_tokens(slot::value, s_.key_block, width_, is_along_keys(slot::value));
};

/// Every operand is bf16, in squares whose words pair neighbours along the axis that its product sums over.
class OnMatrices final : public Blocks {
 public:
  explicit OnMatrices(Task& task) : Blocks(task, side) {}

 private:
  /// The elements in a square's row, and a product's rows and columns.
  static constexpr int side = 2 * ir::matrix_side;
  static constexpr int64_t row_bytes = int64_t{2} * side;

  View reserve_squares(int rows_axis, int64_t rows, int summed_axis, int64_t summed) const {
    return task_.reserve(bf16, rows * summed,
                         {{summed_axis, side, 1}, {rows_axis, 0, side}, {summed_axis, 0, side * rows}});
  }
  static Squares left(const View& view, const Block& at, int summed_axis) {
    const Index first = view.address_of(at);
    return {{first, first + ir::matrix_side * row_bytes},
            Index(0) == 0,
            row_bytes,
            view.offset(summed_axis, side),
            bf16,
            false};
  }
  static Squares right(const View& view, const Block& at) {
    const Index first = view.address_of(at);
    return {{first, first + row_bytes}, Index(0) == 0, 2 * row_bytes, side * row_bytes, bf16, true};
  }

  void stage_queries() const override { task_.stage_queries(queries_, depth_, 1); }

  /// Goes through f32 a few keys at a time, so that whatever the source, what is transposed is whole squares of words.
  void stage_transposed(int slot, const Keys& block, const View& plain, const View& to) const {
    const int summed = slot == slot::key ? axis::depth : axis::key;
    const int across = slot == slot::key ? axis::key : axis::width;
    const int64_t size = slot == slot::key ? depth_ : width_;
    const View words = *to.joined(summed, 2);
    loop(ceil_div(block.end - block.begin, side), [&](const Index& turn) {
      const Index first = block.begin + turn * side;
      task_.stage(slot, {first, min(first + side, block.end)}, side, plain, size);
      const std::array sweeps{sweep_of(summed, (slot == slot::key ? size : side) / 2, ir::matrix_side),
                              sweep_of(across, slot == slot::key ? side : size, ir::matrix_side)};
      for_each_block(Block(axis::count, across), sweeps, [&](const Block& at) {
        std::vector<Tile> pairs;
        for (int word = 0; word < ir::matrix_side; ++word) {
          const auto half = [&](int which) {
            return bitcast(plain.load(at.with(summed, {.origin = 2 * at[summed].position(word) + which})));
          };
          pairs.push_back(shift_right_unsigned(half(0), 16) | (half(1) & 0xffff0000));
        }
        words.shifted(to.offset(axis::key, turn * side)).store(at, concat(summed, pairs));
      });
    });
  }

  void stage(const Keys& block) const override {
    is_along_keys(slot::key) ? stage_transposed(slot::key, block, plain_keys_, keys_)
                             : task_.stage(slot::key, block, s_.key_block, keys_, depth_);
    stage_transposed(slot::value, block, plain_values_, values_);
  }

  void score(const Meeting& meeting) const override {
    for_each_block(meeting.panel, meeting.keys, [&](const Block& at) {
      const MatrixProduct scores{left(placed(keys_, meeting), at, axis::depth), right(queries_, at)};
      scores.zero();
      loop(depth_ / side, [&](const Index& turn) { scores.add(turn); });
      fetch_ahead(slot::key, meeting, (at[axis::key].origin - meeting.first) / side, s_.key_block / side);
      scores.store(placed(scores_, meeting).address_of(at));
    });
  }

  const View& weights() const override { return weights_; }

  void add_values(const Meeting& meeting) const override {
    const Tile correction = task_.corrections().load(meeting.panel);
    if_(reduce(Reducer::minimum, correction, axis::query) != 1, [&] {
      for_each_block(meeting.panel, sweep_of(axis::width, width_, 4),
                     [&](const Block& at) { sums_.store(at, sums_.load(at) * correction); });
    });
    const Block start = meeting.panel.with(axis::key, {.origin = meeting.keys.begin});
    for_each_block(start, sweep_of(axis::width, width_, side), [&](const Block& at) {
      const MatrixProduct sums{left(placed(values_, meeting), at, axis::key), right(placed(weights_, meeting), at)};
      sums.load(sums_.address_of(at));
      loop((meeting.keys.end - meeting.keys.begin) / side, [&](const Index& turn) { sums.add(turn); });
      fetch_ahead(slot::value, meeting, at[axis::width].origin / side, width_ / side);
      sums.store(sums_.address_of(at));
    });
  }

  View queries_ = reserve_panels(bf16, axis::depth, depth_, 2);
  View weights_ =
      task_.reserve(bf16, s_.key_block* side, {{axis::key, 2, 1}, {axis::query, 0, 2}, {axis::key, 0, 2 * side}});
  View keys_ = reserve_squares(axis::key, s_.key_block, axis::depth, depth_);
  View values_ = reserve_squares(axis::width, width_, axis::key, s_.key_block);
  View plain_keys_ = reserve_tokens(slot::key, side, depth_, true);
  View plain_values_ = reserve_tokens(slot::value, side, width_, false);
};

}  // namespace

void run_in_blocks(Task& task) { task.schedule().on_matrices ? OnMatrices(task).run() : OnVectors(task).run(); }

}  // namespace kiln::ops::attention
