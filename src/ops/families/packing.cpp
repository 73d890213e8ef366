#include "ops/families/packing.hpp"

#include <numeric>

#include "kiln/tile/control.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// The part of a sweep that lies before `limit`, which is no earlier than its beginning, with no padding.
Sweep up_to(Sweep sweep, const Index& limit) {
  if (limit.is(sweep.extent)) return sweep;
  sweep.end = min(sweep.end, limit);
  sweep.extent = sweep.padded = limit;
  sweep.multiple = std::gcd(sweep.multiple, limit.constant().value_or(1));
  return sweep;
}

/// The tile has lanes along `axis`, and whole words' worth of positions.
Tile interleaved(const Tile& tile, int axis, int steps, int depth) {
  const int lanes = target().lanes;
  const int together = tile.layout().registers_along(axis);
  std::vector<ir::Id> values;
  std::vector<int> source(lanes);
  for (int reg = 0; reg < tile.layout().registers(); ++reg) {
    const int own = reg % together;
    for (int lane = 0; lane < lanes; ++lane) source[lane] = interleaved_from(own * lanes + lane, steps, depth);
    values.push_back(rearrange(tile.values().subspan(reg - own, together), source)[0]);
  }
  return {tile.layout(), std::move(values)};
}

/// Walks both sweeps in the order of the operand's memory.
void walk(const Block& block, const Sweep& across, const Sweep& depth, bool depth_is_inner,
          const std::function<void(const Block&)>& body) {
  for_each_block(block, depth_is_inner ? std::array{across, depth} : std::array{depth, across}, body);
}

/// Lines, of which `per_word` elements of that type make a step.
View copy_of(const Packing& p, const Sweep& across, const Index& address, int64_t stride, DataType type, int per_word) {
  const int axis = p.depth.steps.axis;
  return View(address, type, {{axis, 0, 1}, {across.axis, 0, stride * per_word}})
      .placed_at(across.axis, across.begin)
      .placed_at(axis, p.depth.steps.begin * per_word);
}

/// The steps that memory holds, a vector at a time, padded to the main loop's.
Sweep stored_steps(const Packing& p) {
  Sweep stored = up_to(p.depth.steps, ceil_div(p.depth.elements.extent, p.arithmetic.depth())).with_step(p.depth.run);
  stored.padded = p.depth.steps.extent;
  return stored;
}

Block in_operand(const Packing& p, const Block& block) { return p.place ? p.place(block) : block; }

/// With the lanes along the depth.
void store_numbers(const Packing& p, int slot, const Sweep& across, const Index& address, int64_t stride,
                   int interleave, const std::function<Tile(const Block&)>& numbers_at) {
  const int axis = p.depth.steps.axis;
  const int lanes = target().lanes;
  const int per_step = p.arithmetic.depth();
  const View elements = copy_of(p, across, address, stride, p.arithmetic.type(slot), per_step);
  walk(p.batch.without_padding().with_lane_axis(axis), across,
       p.depth.elements.with_step(std::max(lanes, interleave * per_step)), p.space.is_contiguous(slot, axis),
       [&](const Block& block) {
         if (per_step == 1) return elements.store(block, numbers_at(block));
         // The zeros after the last element may be interleaved with it. A whole vector is cheapest, if there is room.
         const int length = stride % lanes == 0 ? block.registers(axis) * lanes : block[axis].size;
         const Tile numbers = select(block.inside(), numbers_at(block), 0).broadcast(block.layout());
         elements.store(block.with(axis, Range::whole(block[axis].origin, length)),
                        interleave > 1 ? interleaved(numbers, axis, interleave, per_step) : numbers);
       });
}

}  // namespace

View Packing::lines(const Feed& feed, Sweep across, const Index& address, int64_t stride, int interleave) const {
  const int axis = depth.steps.axis;
  const int slot = feed.operand().slot();
  across.padded = across.extent;
  View words = copy_of(*this, across, address, stride, arithmetic.step_type(), 1);
  if (feed.access() == Feed::Access::words && interleave == 1) {
    walk(batch.without_padding().with_lane_axis(axis), across, stored_steps(*this), space.is_contiguous(slot, axis),
         [&](const Block& block) { words.store(block, feed.read(in_operand(*this, block))); });
  } else {
    store_numbers(*this, slot, across, address, stride, interleave,
                  [&](const Block& block) { return feed.numbers(in_operand(*this, block)); });
  }
  return words;
}

View Packing::line_pairs(const Feed& feed, Sweep across, const Index& address, int64_t stride) const {
  const int axis = depth.steps.axis;
  const int lanes = target().lanes;
  across.padded = across.extent;
  View pairs = View(address, s32, {{axis, 2, 1}, {across.axis, 2, 2}, {axis, 0, 4}, {across.axis, 0, 2 * stride}})
                   .placed_at(across.axis, across.begin)
                   .placed_at(axis, depth.steps.begin);
  walk(batch.without_padding().with_lane_axis(axis), across.with_step(2), stored_steps(*this), true,
       [&](const Block& block) {
         // An odd number of steps leaves its zero to the last vector.
         const Tile words = select(block.inside(), feed.read(block), 0).broadcast(block.layout());
         const std::array both = zip_lanes(words.values().front(), words.values().back(), 2);
         const Tile zipped(TileLayout().with_lanes(0, lanes).with_registers(0, 2), {both[0], both[1]});
         View(pairs.address_of(block), s32, {{0, 0, 1}}).store(Block(1, 0).with(0, Range::whole(0, 2 * lanes)), zipped);
       });
  return pairs;
}

void Packing::lines_by_lanes(const Feed& feed, const Sweep& across, const Index& address, int64_t stride,
                             int interleave) const {
  const int axis = depth.steps.axis;
  const int per_step = arithmetic.depth();
  const View words = copy_of(*this, across, address, stride, arithmetic.step_type(), 1);
  const std::array sweeps{depth.elements.with_step(depth.run * per_step), across.with_step(target().lanes)};
  for_each_block(batch.without_padding().with_lane_axis(across.axis), sweeps, [&](const Block& block) {
    const Range& range = block[axis];
    // Joining a word at a time leaves the registers to the transposition.
    const int at_once = space.is_contiguous(feed.operand().slot(), axis) ? range.size : per_step * interleave;
    std::vector<Tile> steps;
    for (int first = 0; first < range.size; first += at_once) {
      const Block part = block.slice(axis, first, at_once);
      steps.push_back(feed.steps_of(in_operand(*this, part), interleave)
                          .broadcast(part.layout().with_registers(axis, part[axis].size / per_step)));
    }
    words.store(per_step == 1 ? block : block.with(axis, Range::whole(range.origin / per_step, range.size / per_step)),
                concat(axis, steps));
  });
}

void Packing::even_lines(const Feed& feed, const Tile& number, const Sweep& across, const Index& address,
                         int64_t stride, int interleave) const {
  store_numbers(*this, feed.operand().slot(), across, address, stride, interleave,
                [&](const Block&) { return number; });
}

void Packing::panels(const Feed& feed, const Sweep& across, const View& packed,
                     const std::function<void(const Block&)>& meanwhile) const {
  const int axis = depth.steps.axis;
  const int lanes = target().lanes;
  const int per_step = arithmetic.depth();
  const bool by_elements = feed.access() == Feed::Access::elements;
  const bool is_in_panels = feed.panel(target()) > 0;
  const bool transposes =
      space.is_contiguous(feed.operand().slot(), axis) && !is_in_panels && feed.access() != Feed::Access::fields;
  const Block first = batch.without_padding().with_lane_axis(across.axis);
  Sweep columns = across.with_step(transposes ? lanes : across.step);
  columns.padded = ceil_div(columns.extent, lanes) * lanes;

  const Tile zero = Tile::constant(register_type(packed.type()), 0);
  const Index& length = depth.elements.extent;
  const int per_word = feed.steps_per_word();
  // Steps that lie in pairs move fastest a pair at a time.
  const int side = arithmetic.side();
  const auto store = [&](const Block& block, const Tile& steps) {
    if (side == 1) return packed.store(block, steps);
    for (int step = 0; step < block[axis].size; step += side) {
      const int count = std::min(side, block[axis].size - step);
      packed.store(block.slice(axis, step, count), steps.broadcast(block.layout()).slice(axis, step, count));
    }
  };
  const Index whole_steps = by_elements ? length / per_step : ceil_div(length, per_step * per_word) * per_word;
  const int turn = per_word > 1
                       ? per_word
                       : std::min(depth.run, std::max(side, (transposes ? lanes : 4) / (by_elements ? per_step : 1)));
  Sweep whole = up_to(depth.steps, whole_steps).with_step(turn);
  whole.multiple = std::lcm(whole.multiple, per_word);
  walk(first, columns, whole, transposes || is_in_panels, [&](const Block& block) {
    meanwhile(block);
    if (feed.is_native()) return store(block, feed.read(block));
    // A vector at a time, to leave registers for the conversion.
    for (int reg = 0; reg < block.registers(across.axis); ++reg) {
      const Block part = block.slice(across.axis, reg);
      store(part, part.is_padding() ? zero : feed.read(part));
    }
  });
  if (whole_steps.is(depth.steps.extent)) return;

  if_(depth.steps.end == depth.steps.extent, [&] {
    for_each_block(first, columns, [&](const Block& block) {
      const auto at = [&](const Index& step) { return block.with(axis, {.origin = whole_steps + step}); };
      loop(depth.steps.extent - whole_steps, [&](const Index& step) { packed.store(at(step), zero); });
      for (int count = 1; count < per_step && by_elements; ++count)
        if_(length % per_step == count, [&] { packed.store(at(0), feed.read(at(0), count)); });
    });
  });
}

}  // namespace kiln::ops
