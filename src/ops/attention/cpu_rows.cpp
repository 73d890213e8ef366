// Attention for few queries, which is bound by memory. Each query of each head is a row, and all the rows that share
// a block of the cache use it while it is near. Each product asks for what the next one reads.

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
  explicit Rows(Task& task);
  void run() const;

 private:
  /// Memory in which each row has `length` elements along `axis`.
  View reserve(int axis, int64_t length) const;
  /// The same memory, over the problem's heads and queries.
  View by_heads(const View& rows, int axis) const;

  void score_in_place(const Block& rows, const Keys& block, const Sweep& grains) const;
  void score_staged(const Block& rows, const Keys& block, const Sweep& grains) const;
  void add_values(const Block& at, const Keys& block) const;
  int64_t token_bytes(int slot) const { return space_.extent(size_axis(slot)) * size_in_bits(space_.type(slot)) / 8; }

  Task& task_;
  const CpuSchedule& s_ = task_.schedule();
  const Space& space_ = task_.problem().space;
  Type real_ = task_.problem().real;
  int lanes_ = target().lanes;
  int64_t count_ = s_.heads * s_.queries;
  int64_t depth_ = space_.extent(axis::depth);
  int64_t width_ = round_up(space_.extent(axis::width), lanes_);
  View queries_ = reserve(axis::depth, round_up(depth_, lanes_));
  View scores_ = reserve(axis::key, s_.key_block);
  View sums_ = reserve(axis::width, width_);
  /// A block's keys along the lanes; or, if they are read in place, one tile's scores with their lanes still apart.
  View keys_;
  View values_;
};

Rows::Rows(Task& task)
    : task_(task),
      keys_(s_.stages_keys
                ? task.reserve(storage_type(real_), depth_ * s_.key_block,
                               {{axis::key, 0, 1}, {axis::depth, 0, s_.key_block}})
                : task.reserve(storage_type(real_), s_.tile_queries * s_.key_block * lanes_,
                               {{axis::depth, 0, 1}, {axis::key, 0, lanes_}, {axis::query, 0, s_.key_block * lanes_}})),
      values_(task.reserve(storage_type(real_), s_.stages_values ? s_.key_block * width_ : 0,
                           {{axis::width, 0, 1}, {axis::key, 0, width_}})) {}

View Rows::reserve(int axis, int64_t length) const {
  return task_.reserve(storage_type(real_), count_ * length, {{axis, 0, 1}, {axis::query, 0, length}});
}

View Rows::by_heads(const View& rows, int axis) const {
  const Index length = rows.fastest_digit(axis::query)->stride;
  return task_.placed(
      {rows.address(), rows.type(), {{axis, 0, 1}, {axis::query, 0, length}, {axis::head, 0, length * s_.queries}}});
}

void Rows::score_in_place(const Block& rows, const Keys& block, const Sweep& grains) const {
  const View apart = keys_.placed_at(axis::query, rows[axis::query].origin);
  const Block whole = rows.with_lane_axis(axis::depth).with(axis::depth, Range::whole(0, lanes_));
  const Sweep depth = sweep_of(axis::depth, depth_, 4 * lanes_);
  const auto zeroed = [&](const View& view) {
    return [&, view](const Block& at) { return select(at.inside(), convert_to(view.load(at), real_), 0); };
  };
  task_.for_each_run(slot::key, block, s_.key_block, [&](const Run& run) {
    const Index values = task_.address_of(slot::value, run.first);
    for_each_block(whole, run.keys.with_step(s_.tile_keys), [&](const Block& at) {
      for (int key = 0; key < at[axis::key].size && !s_.stages_values; ++key) {
        prefetch(values + space_.view(slot::value).offset(axis::key, at[axis::key].position(key)),
                 token_bytes(slot::value));
      }
      apart.from(axis::key, run.first - block.begin)
          .store(at, product(at, depth, zeroed(queries_), zeroed(run.page.from(axis::key, run.skipped)),
                             {axis::query, axis::key, axis::depth}, real_));
    });
  });
  const Range& own = rows[axis::query];
  for_each_block(whole, grains, [&](const Block& grain) {
    loop(own.size, [&](const Index& row) {
      const Block at = grain.with(axis::query, {.origin = own.origin + row});
      const Tile scores = reduce_lanes_into(Reducer::sum, apart.placed_at(axis::key, block.begin).load(at), axis::key);
      scores_.placed_at(axis::key, block.begin).store(at.with(axis::depth, {}).with_lane_axis(axis::key), scores);
    });
  });
}

void Rows::score_staged(const Block& rows, const Keys& block, const Sweep& grains) const {
  const DotOperand keys = reader(keys_.placed_at(axis::key, block.begin), real_);
  for_each_block(rows.with_lane_axis(axis::key), grains, [&](const Block& at) {
    scores_.placed_at(axis::key, block.begin)
        .store(at, product(at, sweep_of(axis::depth, depth_, 2), reader(queries_, real_), keys,
                           {axis::query, axis::key, axis::depth}, real_));
  });
}

void Rows::add_values(const Block& at, const Keys& block) const {
  // Each tile along the width asks for a share of the next block's keys: in their order, if they have no gaps.
  const int64_t share = ceil_div(token_bytes(slot::key), ceil_div(space_.extent(axis::width), s_.tile_width));
  const Index which = at[axis::width].origin / s_.tile_width;
  const bool is_dense = space_.stride(slot::key, axis::key) == depth_;

  Var sums(Tile::constant(real_, 0).broadcast(at.layout()));
  const auto add = [&](const Run& run) {
    const DotOperand weights = reader(scores_.from(axis::key, run.first - block.begin), real_);
    const DotOperand values = reader(run.page.from(axis::key, run.skipped), real_);
    const Index next = task_.address_of(slot::key, run.first + s_.key_block);
    for_each_block(at, run.keys, [&](const Block& step) {
      const Index& key = step[axis::key].origin;
      if (!s_.stages_keys) {
        prefetch(next + (is_dense ? (which * run.keys.end + key) * share
                                  : which * share + space_.view(slot::key).offset(axis::key, key)),
                 share);
      }
      sums = dot(sums, weights, values, step, {axis::query, axis::width, axis::key});
    });
  };
  s_.stages_values ? add({values_, 0, block.begin, sweep_of(axis::key, block.end - block.begin)})
                   : task_.for_each_run(slot::value, block, s_.key_block, add);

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
  task_.for_each_key_block([&](const Keys& block) {
    const Sweep grains = task_.grains_of(block);
    if (s_.stages_keys) task_.stage(slot::key, block, s_.key_block, keys_, depth_);
    for_each_block(Block(axis::count, no_axis), rows, [&](const Block& at) {
      s_.stages_keys ? score_staged(at, block, grains) : score_in_place(at, block, grains);
    });

    const View scores = by_heads(scores_, axis::key).placed_at(axis::key, block.begin);
    loop(count_, [&](const Index& row) {
      const Block at = task_.corner(axis::key)
                           .with(axis::head, {.origin = task_.heads().begin + row / s_.queries})
                           .with(axis::query, {.origin = row % s_.queries});
      task_.mask(at, grains, scores);
      task_.weigh(at, grains, scores, scores);
    });

    if (s_.stages_values) task_.stage(slot::value, block, s_.key_block, values_, space_.extent(axis::width));
    const std::array tiles{rows, sweep_of(axis::width, space_.extent(axis::width), s_.tile_width)};
    for_each_block(Block(axis::count, axis::width), tiles, [&](const Block& at) { add_values(at, block); });
  });
  task_.finish(by_heads(sums_, axis::width), axis::width);
}

}  // namespace

void run_in_rows(Task& task) { Rows(task).run(); }

}  // namespace kiln::ops::attention
