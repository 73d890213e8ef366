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

/// In each word's worth of lanes, puts elements j, j + `steps`... next to each other.
Tile interleaved(const Tile& tile, int steps, int depth) {
  std::vector<int> source(target().lanes);
  for (int lane = 0; lane < std::ssize(source); ++lane) {
    const int within = lane % (steps * depth);
    source[lane] = lane - within + within / depth + within % depth * steps;
  }
  std::vector<ir::Id> values;
  for (const ir::Id& value : tile.values()) values.push_back(rearrange({&value, 1}, source)[0]);
  return {tile.layout(), std::move(values)};
}

/// Walks both sweeps in the order of the operand's memory.
void walk(const Block& block, const Sweep& across, const Sweep& depth, bool depth_is_inner,
          const std::function<void(const Block&)>& body) {
  for_each_block(block, depth_is_inner ? std::array{across, depth} : std::array{depth, across}, body);
}

}  // namespace

View Packing::lines(const Feed& feed, Sweep across, const Index& address, int64_t stride, int interleave) const {
  const int axis = depth.steps.axis;
  const int slot = feed.operand().slot();
  const int lanes = target().lanes;
  const bool is_in_order = space.is_contiguous(slot, axis);
  const Block first = batch.without_padding().with_lane_axis(axis);
  across.padded = across.extent;
  const auto placed = [&](DataType type, int per_word) {
    return View(address, type, {{axis, 0, 1}, {across.axis, 0, stride * per_word}})
        .placed_at(across.axis, across.begin)
        .placed_at(axis, depth.steps.begin * per_word);
  };
  const View words = placed(arithmetic.step_type(), 1);

  if (feed.access() == Feed::Access::words && interleave == 1) {
    Sweep stored = up_to(depth.steps, ceil_div(depth.elements.extent, arithmetic.depth())).with_step(depth.run);
    stored.padded = depth.steps.extent;
    walk(first, across, stored, is_in_order, [&](const Block& block) { words.store(block, feed.read(block)); });
    return words;
  }

  const View elements = placed(arithmetic.type(slot), arithmetic.depth());
  walk(first, across, depth.elements.with_step(lanes), is_in_order, [&](const Block& block) {
    if (arithmetic.depth() == 1) return elements.store(block, feed.numbers(block));
    // Whole vectors are stored, since the zeros after the last element may be interleaved with it.
    const Tile numbers = select(block.inside(), feed.numbers(block), 0).broadcast(block.layout());
    elements.store(block.with(axis, Range::whole(block[axis].origin, lanes)),
                   interleave > 1 ? interleaved(numbers, interleave, arithmetic.depth()) : numbers);
  });
  return words;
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
