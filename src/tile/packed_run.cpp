#include "tile/packed_run.hpp"

#include <algorithm>
#include <bit>

#include "kiln/tile/control.hpp"
#include "tile/atomics.hpp"
#include "tile/fields.hpp"
#include "tile/shuffles.hpp"
#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::none;
using ir::Op;

Id id_of(const Tile& tile) { return tile.values()[0]; }

Tile load_one(DataType storage, const Index& address, ir::Hint hint = ir::Hint::normal) {
  return as_tile(access({.op = Op::load_splat, .type = Type::s32, .storage = storage, .hint = hint}, address));
}

Tile load_bytes(const Index& address, Id mask) {
  return as_tile(access({.op = Op::load, .type = Type::s32, .storage = u8, .arguments = {none, mask, none}}, address));
}

}  // namespace

PackedRun::PackedRun(const View& view, const Index& first) : type_(view.type()) {
  const Split split = split_fully(first, per_byte_);
  address_ = view.address() + split.whole;
  phase_ = split.rest;
}

Id PackedRun::read_one(ir::Hint hint) const { return id_of(field_of(load_one(u8, address_, hint), phase_, type_)); }

Id PackedRun::read(const Index& count) const {
  const int lanes = target().lanes;
  if (!phase_.is(0) || count.constant() < lanes) {
    const Index bytes = ceil_div(phase_ + max(0, min(count, lanes)), per_byte_);
    return id_of(from_bytes(load_bytes(address_, first_lanes(bytes))));
  }
  // Each lane is given the word that its element is in, which takes no shuffle.
  const int per_word = std::min(lanes, 32 / bits_);
  Tile words = load_one(per_word * bits_ == 32 ? s32 : per_word * bits_ == 16 ? u16 : u8, address_);
  for (int lane = per_word; lane < lanes; lane += per_word) {
    words = select(as_tile(first_lanes(lane)), words, load_one(s32, address_ + lane / per_byte_));
  }
  return id_of(field_of(words, lane_numbers() & (per_word - 1), type_));
}

Id PackedRun::read_where(Id mask) const {
  return id_of(select(as_tile(mask), from_bytes(load_bytes(address_, id_of(bits_of(mask) != 0))), 0));
}

void PackedRun::write(const Index& count, Id value) const {
  const Index length = max(0, min(count, target().lanes));
  const Index end = phase_ + length;
  const Index first_whole = ceil_div(phase_, per_byte_);
  const Tile bytes = to_bytes(as_tile(value));
  const Tile owned = bits_of(first_lanes(length));
  if (length.constant().value_or(per_byte_) >= per_byte_) {
    write_whole_bytes(bytes, id_of(as_tile(first_lanes(end / per_byte_)) && !as_tile(first_lanes(first_whole))));
  }
  if (!phase_.is(0)) write_if_shared(0, bytes, owned);
  if (end.is_multiple_of(per_byte_) || (length.is(1) && !phase_.is(0))) return;
  if_(end / per_byte_ >= first_whole, [&] { write_if_shared(end / per_byte_, bytes, owned); });
}

void PackedRun::write_where(Id mask, Id value) const {
  const Tile bytes = to_bytes(as_tile(value));
  const Tile owned = bits_of(mask);
  write_whole_bytes(bytes, id_of(owned == 0xff));
  loop(target().lanes / per_byte_ + 1, [&](const Index& which) { write_if_shared(which, bytes, owned); });
}

Tile PackedRun::to_bytes(const Tile& elements) const {
  const Tile first = lane_numbers() * per_byte_ - to_tile(phase_);
  Tile bytes = Tile::constant(Type::s32, 0);
  for (int field = 0; field < per_byte_; ++field) {
    const Tile lane = first + field;
    const Tile kept = select(lane >= 0 && lane < target().lanes, Tile::constant(Type::s32, (1 << bits_) - 1), 0);
    bytes = bytes | ((lookup(elements, lane) & kept) << (field * bits_));
  }
  return bytes;
}

Tile PackedRun::from_bytes(const Tile& bytes) const {
  const Tile position = lane_numbers() + to_tile(phase_);
  return field_of(lookup(bytes, position >> std::countr_zero<unsigned>(per_byte_)), position & (per_byte_ - 1), type_);
}

Tile PackedRun::bits_of(Id mask) const { return to_bytes(select(as_tile(mask), Tile::constant(Type::s32, -1), 0)); }

void PackedRun::write_whole_bytes(const Tile& bytes, Id mask) const {
  if (builder().constant_value(mask) == 0) return;
  access({.op = Op::store, .storage = u8, .arguments = {none, mask, id_of(bytes)}}, address_);
}

void PackedRun::write_if_shared(const Index& which, const Tile& bytes, const Tile& owned) const {
  const Tile own = lookup(owned, to_tile(which));
  if_(own != 0 && own != 0xff, [&] { replace_bits_atomically(address_ + which, own, lookup(bytes, to_tile(which))); });
}

}  // namespace kiln::tile
