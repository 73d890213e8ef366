#include "tile/atomics.hpp"

#include "kiln/tile/control.hpp"

#include "tile/shuffles.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Atomic;
using ir::Id;

Tile combined(Atomic operation, const Tile& old, const Tile& value) {
  const auto flipped = [](const Tile& number) { return number ^ 0x80000000; };
  switch (operation) {
    case Atomic::add: return old + value;
    case Atomic::min: return min(old, value);
    case Atomic::max: return max(old, value);
    case Atomic::unsigned_min: return flipped(min(flipped(old), flipped(value)));
    case Atomic::unsigned_max: return flipped(max(flipped(old), flipped(value)));
    default: return value;
  }
}

/// Tries until no other thread has come between the read and the write. Returns the bits that were there.
Tile update_bits(const Index& address, DataType storage, const std::function<Tile(const Tile&)>& update) {
  IndexVar expected(to_index(View(address, storage, {}).load(Block(1, no_axis))));
  IndexVar failed(1);
  while_([&] { return failed != 0; },
         [&] {
           const Index desired = to_index(update(to_tile(expected)));
           const Index found =
               Index::of(builder().add({.op = ir::Op::compare_exchange,
                                        .type = Type::index,
                                        .storage = storage,
                                        .arguments = {address.value(), expected.get().value(), desired.value()}}));
           failed = found - expected;
           expected = found;
         });
  return to_tile(expected);
}

Tile update_element(Atomic operation, const Index& address, const Tile& value) {
  const auto to_or_from_bits = [&](const Tile& tile) { return value.type() == Type::f32 ? bitcast(tile) : tile; };
  return to_or_from_bits(update_bits(address, s32, [&](const Tile& old) {
    return to_or_from_bits(combined(operation, to_or_from_bits(old), value));
  }));
}

}  // namespace

Tile update_atomically(Atomic operation, const View& view, const Block& row, const Tile& value) {
  const Range& columns = row[column_axis];
  if (target().is_gpu()) {
    std::vector<Id> old = ThreadTransfer(view, row, &Range::count).update(operation, value.values());
    if (columns.size == 1) old[0] = repeat_lane(old[0], 0);
    return {row.layout(), std::move(old)};
  }
  const Tile wanted = select(view.mask(), Tile::constant(Type::s32, 1), 0);
  std::vector<Id> old(value.values().size(), Tile::constant(value.type(), 0).values()[0]);
  for (int column = 0; column < columns.size; ++column) {
    const int reg = column / target().lanes;
    const int lane = column % target().lanes;
    const auto element = [&](const Tile& tile) { return Tile({}, {repeat_lane(tile.values()[reg], lane)}); };
    Var previous(Tile::constant(value.type(), 0));
    if_(to_index(element(wanted)) != 0, [&] {
      previous = update_element(operation, view.address() + view.offset(column_axis, columns.position(column)),
                                element(value));
    });
    const Id found = previous.get().values()[0];
    old[reg] = lane == 0 ? found : replace_lane(old[reg], found, lane);
  }
  return {row.layout(), std::move(old)};
}

void replace_bits_atomically(const Index& address, const Tile& mask, const Tile& value) {
  update_bits(address, u8, [&](const Tile& old) { return old ^ ((old ^ value) & mask); });
}

}  // namespace kiln::tile
