// Attention for few queries, which is bound by memory. Each query of each head is a row, and all the rows that share
// a block of the cache use it while it is near. Each product asks for what the next one reads.

#include <algorithm>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"
#include "ops/attention/cpu_task.hpp"
#include "ops/families/contract_prefetch.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"

namespace kiln::ops::attention {

namespace {

using namespace tile;

/// The products number the rows from 0, along `axis::query`.
class Rows {
 public:
  explicit Rows(Task& task) : task_(task) {}
  void run() const;

 private:
  /// Memory in which each row has `length` elements along `axis`.
  View reserve_rows(int axis, int64_t length) const;
  /// The same memory, over the problem's heads and queries.
  View by_heads(const View& rows, int axis) const;

  /// Visits the block where it is, or else its copy.
  void for_each_run(int slot, const Keys& block, const std::function<void(const Run&)>& body) const;
  /// Asks for `bytes` of the run at `address`, after `done`. They are counted in the order of memory.
  void fetch(int slot, const Index& address, const Index& done, int64_t bytes) const;
  int64_t token_bytes(int slot) const { return space_.extent(size_axis(slot)) * size_in_bits(space_.type(slot)) / 8; }

  void score_along_depth(const Block& rows, const Keys& block) const;
  void score_along_keys(const Block& rows, const Keys& block) const;
  void weigh(const Keys& block) const;
  void add_values(const Block& at, const Keys& block) const;

  Task& task_;
  const CpuSchedule& s_ = task_.schedule();
  const Space& space_ = task_.problem().space;
  Type real_ = task_.problem().real;
  int lanes_ = target().lanes;
  int64_t count_ = s_.rows();
  int64_t depth_ = space_.extent(axis::depth);
  int64_t width_ = round_up(space_.extent(axis::width), lanes_);
  View queries_ = reserve_rows(axis::depth, round_up(depth_, lanes_));
  View scores_ = reserve_rows(axis::key, s_.key_block);
  View sums_ = reserve_rows(axis::width, width_);
  View keys_ = task_.reserve_tokens(slot::key, s_.stages_keys ? s_.key_block : 0, depth_, true);
  View values_ = task_.reserve_tokens(slot::value, s_.stages_values ? s_.key_block : 0, width_, false);
  /// One tile of rows' scores, with their lanes still apart.
  View apart_ = task_.reserve(storage_type(real_), (s_.sums_lanes ? s_.tile_queries : 0) * s_.key_block * lanes_,
                              {{axis::depth, 0, 1}, {axis::key, 0, lanes_}, {axis::query, 0, lanes_* s_.key_block}});
};

View Rows::reserve_rows(int axis, int64_t length) const {
  return task_.reserve(storage_type(real_), count_ * length, {{axis, 0, 1}, {axis::query, 0, length}});
}

View Rows::by_heads(const View& rows, int axis) const {
  const Index length = rows.fastest_digit(axis::query)->stride;
  return task_.placed(
      {rows.address(), rows.type(), {{axis, 0, 1}, {axis::query, 0, length}, {axis::head, 0, length * s_.queries}}});
}

void Rows::for_each_run(int slot, const Keys& block, const std::function<void(const Run&)>& body) const {
  if (!(slot == slot::key ? s_.stages_keys : s_.stages_values))
    return task_.for_each_run(slot, block, s_.key_block, body);
  body({slot == slot::key ? keys_ : values_, 0, block.begin, sweep_of(axis::key, block.end - block.begin)});
}

void Rows::fetch(int slot, const Index& address, const Index& done, int64_t bytes) const {
  const std::optional<Strips> strips = task_.strips_of(slot);
  if (!strips) return;
  const Index gaps = strips->stride == strips->bytes ? 0 : done / strips->bytes * (strips->stride - strips->bytes);
  prefetch(address + done + gaps, bytes, ir::Hint::normal);
}

void Rows::score_along_depth(const Block& rows, const Keys& block) const {
  const Range& own = rows[axis::query];
  const View apart = apart_.placed_at(axis::query, own.origin).placed_at(axis::key, block.begin);
  const Block whole = rows.with_lane_axis(axis::depth).with(axis::depth, Range::whole(0, lanes_));
  const auto zeroed = [&](const View& view) {
    return [&, view](const Block& at) { return select(at.inside(), convert_to(view.load(at), real_), 0); };
  };
  for_each_run(slot::key, block, [&](const Run& run) {
    const Index values = task_.address_of(slot::value, run.first);
    const int64_t bytes = token_bytes(slot::value);
    for_each_block(whole, run.keys.with_step(s_.tile_keys), [&](const Block& at) {
      for (int key = 0; key < at[axis::key].size; ++key)
        fetch(slot::value, values, at[axis::key].position(key) * bytes, bytes);
      const Tile sums =
          product(at, sweep_of(axis::depth, depth_, 4 * lanes_), zeroed(queries_),
                  zeroed(run.page.from(axis::key, run.skipped)), {axis::query, axis::key, axis::depth}, real_);
      apart.from(axis::key, run.first).store(at, sums);
    });
  });
  for_each_block(whole, task_.grains_of(block), [&](const Block& grain) {
    loop(own.size, [&](const Index& row) {
      const Block at = grain.with(axis::query, {.origin = own.origin + row});
      const Tile scores = reduce_lanes_into(Reducer::sum, apart.load(at), axis::key);
      scores_.placed_at(axis::key, block.begin).store(at.with(axis::depth, {}).with_lane_axis(axis::key), scores);
    });
  });
}

void Rows::score_along_keys(const Block& rows, const Keys& block) const {
  for_each_run(slot::key, block, [&](const Run& run) {
    const Index values = task_.address_of(slot::value, run.first);
    const int64_t bytes = token_bytes(slot::value);
    const DotOperand keys = reader(run.page.from(axis::key, run.skipped), real_);
    for_each_block(rows.with_lane_axis(axis::key), run.keys.with_step(s_.tile_keys), [&](const Block& at) {
      const int64_t share = ceil_div(at[axis::key].size * bytes, depth_);
      const auto fetch_values = [&](const Block& step) {
        fetch(slot::value, values, at[axis::key].origin * bytes + step[axis::depth].origin * share, share);
      };
      const Tile scores = product(at, sweep_of(axis::depth, depth_, 2), reader(queries_, real_), keys,
                                  {axis::query, axis::key, axis::depth}, real_, fetch_values);
      scores_.from(axis::key, run.first - block.begin).store(at, scores);
    });
  });
}

void Rows::weigh(const Keys& block) const {
  const Sweep grains = task_.grains_of(block);
  const View scores = by_heads(scores_, axis::key).placed_at(axis::key, block.begin);
  loop(count_, [&](const Index& row) {
    const Block at = task_.corner(axis::key)
                         .with(axis::head, {.origin = task_.heads().begin + row / s_.queries})
                         .with(axis::query, {.origin = row % s_.queries});
    task_.mask(at, grains, scores);
    task_.weigh(at, grains, scores, scores);
  });
}

void Rows::add_values(const Block& at, const Keys& block) const {
  const int64_t share = ceil_div(token_bytes(slot::key), ceil_div(space_.extent(axis::width), s_.tile_width));
  const Index which = at[axis::width].origin / s_.tile_width;
  Var sums(Tile::constant(real_, 0).broadcast(at.layout()));
  for_each_run(slot::value, block, [&](const Run& run) {
    const DotOperand weights = reader(scores_.from(axis::key, run.first - block.begin), real_);
    const DotOperand values = reader(run.page.from(axis::key, run.skipped), real_);
    const Index next = task_.address_of(slot::key, run.first + s_.key_block);
    for_each_block(at, run.keys, [&](const Block& step) {
      fetch(slot::key, next, (which * run.keys.end + step[axis::key].origin) * share, share);
      sums = dot(sums, weights, values, step, {axis::query, axis::width, axis::key});
    });
  });

  const View corrections =
      task_.corrections().from(axis::head, task_.heads().begin).from(axis::query, task_.queries().begin);
  const Block whole = at.with(axis::width, Range::whole(at[axis::width].origin, at.registers(axis::width) * lanes_));
  sums_.store(whole, map(sums, whole, [&](const Tile& own, const Block& piece) {
                return fma(sums_.load(piece), corrections.load(piece), own);
              }));
}

void Rows::run() const {
  task_.stage_queries(by_heads(queries_, axis::depth), depth_, task_.problem().scale);
  fill(sums_, count_ * width_, Tile::constant(real_, 0));
  const Sweep rows = sweep_of(axis::query, count_, s_.tile_queries);
  const Sweep columns = sweep_of(axis::width, space_.extent(axis::width), s_.tile_width);
  task_.for_each_key_block([&](const Keys& block) {
    if (s_.stages_keys) task_.stage(slot::key, block, s_.key_block, keys_, depth_);
    for_each_block(Block(axis::count, no_axis), rows, [&](const Block& at) {
      s_.sums_lanes ? score_along_depth(at, block) : score_along_keys(at, block);
    });
    weigh(block);
    if (s_.stages_values) task_.stage(slot::value, block, s_.key_block, values_, space_.extent(axis::width));
    for_each_block(Block(axis::count, axis::width), std::array{rows, columns},
                   [&](const Block& at) { add_values(at, block); });
  });
  task_.finish(by_heads(sums_, axis::width), axis::width);
}

}  // namespace

void run_in_rows(Task& task) { Rows(task).run(); }

}  // namespace kiln::ops::attention
