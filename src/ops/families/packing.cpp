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

Tile interleaved(const Tile& tile, int steps, int depth) {
  std::vector<int> source(target().lanes);
  for (int lane = 0; lane < std::ssize(source); ++lane) source[lane] = interleaved_from(lane, steps, depth);
  std::vector<ir::Id> values;
  for (const ir::Id& value : tile.values()) values.push_back(rearrange({&value, 1}, source)[0]);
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

Block in_operand(const Packing& p, const Block& block) { return p.place ? p.place(block) : block; }

/// With the lanes along the depth.
void store_numbers(const Packing& p, int slot, const Sweep& across, const Index& address, int64_t stride,
                   int interleave, const std::function<Tile(const Block&)>& numbers_at) {
  const int axis = p.depth.steps.axis;
  const int lanes = target().lanes;
  const int per_step = p.arithmetic.depth();
  const View elements = copy_of(p, across, address, stride, p.arithmetic.type(slot), per_step);
  walk(p.batch.without_padding().with_lane_axis(axis), across, p.depth.elements.with_step(lanes),
       p.space.is_contiguous(slot, axis), [&](const Block& block) {
         if (per_step == 1) return elements.store(block, numbers_at(block));
         // The zeros after the last element may be interleaved with it. A whole vector is cheapest, if there is room.
         const int length = stride % lanes == 0 ? lanes : block[axis].size;
         const Tile numbers = select(block.inside(), numbers_at(block), 0).broadcast(block.layout());
         elements.store(block.with(axis, Range::whole(block[axis].origin, length)),
                        interleave > 1 ? interleaved(numbers, interleave, per_step) : numbers);
       });
}

}  // namespace

View Packing::lines(const Feed& feed, Sweep across, const Index& address, int64_t stride, int interleave) const {
  const int axis = depth.steps.axis;
  const int slot = feed.operand().slot();
  across.padded = across.extent;
  View words = copy_of(*this, across, address, stride, arithmetic.step_type(), 1);
  if (feed.access() == Feed::Access::words && interleave == 1) {
    Sweep stored = up_to(depth.steps, ceil_div(depth.elements.extent, arithmetic.depth())).with_step(depth.run);
    stored.padded = depth.steps.extent;
    walk(batch.without_padding().with_lane_axis(axis), across, stored, space.is_contiguous(slot, axis),
         [&](const Block& block) { words.store(block, feed.read(in_operand(*this, block))); });
  } else {
    store_numbers(*this, slot, across, address, stride, interleave,
                  [&](const Block& block) { return feed.numbers(in_operand(*this, block)); });
  }
  return words;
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
  const Index whole_steps = by_elements ? length / per_step : ceil_div(length, per_step * per_word) * per_word;
  const int turn = per_word > 1
                       ? per_word
                       : std::min(depth.run, std::max(1, (transposes ? lanes : 4) / (by_elements ? per_step : 1)));
  Sweep whole = up_to(depth.steps, whole_steps).with_step(turn);
  whole.multiple = std::lcm(whole.multiple, per_word);
  walk(first, columns, whole, transposes || is_in_panels, [&](const Block& block) {
    meanwhile(block);
    if (feed.is_native()) return packed.store(block, feed.read(block));
    // A vector at a time, to leave registers for the conversion.
    for (int reg = 0; reg < block.registers(across.axis); ++reg) {
      const Block part = block.slice(across.axis, reg);
      packed.store(part, part.is_padding() ? zero : feed.read(part));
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
