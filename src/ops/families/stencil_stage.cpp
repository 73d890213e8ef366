#include "ops/families/stencil_stage.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "tile/convert.hpp"
#include "tile/dot.hpp"
#include "tile/shuffles.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

/// The word of `count` fields whose first is position `first` of the tile along the axis. Those outside it are 0.
Tile word_from(const Tile& numbers, int axis, int size, int first, int count, int bits, bool may_be_negative) {
  if (count == 4 && first >= 0 && first + count <= size && !may_be_negative &&
      find_dot(target(), s16, s16) != nullptr) {
    // A dot of halves shifts and adds at once.
    const auto pair = [&](int low) {
      return for_each_register(
          {.op = ir::Op::dot, .type = Type::s32, .storage = s16, .immediate = static_cast<int>(s16)},
          {numbers.slice(axis, low + 1), Tile::constant(Type::s32, 256), numbers.slice(axis, low)});
    };
    return pair(first) | (pair(first + 2) << 16);
  }
  Tile word = Tile::constant(Type::s32, 0);
  for (int field = std::max(0, -first); field < std::min(count, size - first); ++field) {
    const Tile number = numbers.slice(axis, first + field);
    const bool spills = may_be_negative && (field + 1) * bits < 32;
    word = word | ((spills ? number & ((1 << bits) - 1) : number) << (field * bits));
  }
  return word;
}

/// A multiple of a box's.
int64_t channels_in_table(const Stencil& stencil, const StencilSchedule& schedule, const Target& target) {
  const int64_t box = schedule.box[stencil.channels];
  return std::max(box, round_down(target.lanes, box));
}

struct TableAxis {
  int axis;
  int64_t entries;
};

/// Fastest first.
std::vector<TableAxis> table_axes(const Stencil& stencil, const StencilSchedule& schedule, const Target& target) {
  std::vector<TableAxis> axes{{stencil.channels, round_up(channels_in_table(stencil, schedule, target), target.lanes)}};
  for (const auto& [axis, window] : stencil.windows)
    axes.push_back({window.tap_axis, window.taps + (axis == schedule.strip ? schedule.fields - 1 : 0)});
  return axes;
}

View table_view(const Stencil& stencil, const StencilSchedule& schedule) {
  std::vector<Digit> digits;
  int64_t stride = 1;
  for (const auto& [axis, entries] : table_axes(stencil, schedule, target())) {
    digits.push_back({axis, 0, stride});
    stride *= entries;
  }
  return {workspace() + Stage::bytes(stencil, schedule, target()), storage_type(stencil.type), std::move(digits)};
}

}  // namespace

Stage::Reach::Reach(const Stencil& stencil, int axis, int64_t results, int natural_unit, int copied)
    : axis(axis),
      window(stencil.window(axis)),
      is_whole(results >= window.output),
      unit(is_whole ? natural_unit : copied),
      step(copied),
      lowest(-floor_div(window.before, window.spacing)),
      highest(floor_div((results - 1) * window.stride + window.span() - 1 - window.before, window.spacing)),
      first_unit(floor_div(lowest, unit)),
      units(std::max<int64_t>(1, floor_div(highest, unit) + 1 - first_unit)) {}

Index Stage::Reach::first(const Region& piece) const {
  return piece[axis].begin * window.stride / (window.spacing * unit) + first_unit;
}

void Stage::Reach::for_each_range(const Region& piece, const std::function<void(const Range&)>& body) const {
  if (is_whole) {
    const int64_t begin = std::max<int64_t>(first_unit, 0) * unit;
    const int64_t count = std::max<int64_t>(0, std::min(window.input, (first_unit + units) * unit) - begin);
    loop(count / step, [&](const Index& turn) { body(Range::whole(begin + turn * step, step)); });
    if (count % step != 0) body(Range::whole(begin + round_down(count, step), static_cast<int>(count % step)));
    return;
  }
  const Index start = first(piece);
  const Index begin = first_unit < 0 ? max(start, 0) : start;
  const int64_t last = window.input / unit;
  loop(min(start + units, last) - begin, [&](const Index& turn) { body(Range::whole((begin + turn) * unit, unit)); });
  if (window.input % unit == 0) return;
  if_(start <= last && start + units > last,
      [&] { body(Range::whole(last * unit, static_cast<int>(window.input % unit))); });
}

int64_t Stage::bytes(const Stencil& stencil, const StencilSchedule& schedule, const Target& target) {
  return schedule.stages ? Stage(stencil, schedule, target).bytes_ : 0;
}

Stage::Stage(const Stencil& stencil, const StencilSchedule& schedule, const Target& target)
    : stencil_(stencil),
      schedule_(schedule),
      size_(size_of(storage_type(stencil.type))),
      across_([&] {
        const int phases = static_cast<int>(stencil.window(schedule.lanes()).stride) * target.lanes;
        return Reach(stencil, schedule.lanes(), schedule.box[schedule.lanes()], phases,
                     phases * schedule.staged_vectors);
      }()),
      along_(stencil, schedule.strip, schedule.box[schedule.strip], schedule.strip_unit(target),
             schedule.strip_unit(target)),
      inputs_(stencil.spare) {
  // A size that would overflow need only come out too large.
  const auto times = [](int64_t a, int64_t b) { return std::min(a, (int64_t{1} << 50) / b) * b; };
  bytes_ = times(along_.units * along_.unit / schedule.fields, std::min(row_bytes(), int64_t{1} << 40));
  for (const auto& [axis, window] : stencil.windows) {
    if (axis == across_.axis || axis == along_.axis) continue;
    const int64_t positions = std::max<int64_t>(1, std::min(ceil_div(window.span(), window.spacing), window.input));
    if (window.tap_axis == axis) inputs_ = axis;
    rings_.push_back({axis, positions, bytes_});
    bytes_ = times(bytes_, std::min(positions, int64_t{1} << 40));
  }
}

Index Stage::slab(const Block& at) const {
  Index address = workspace();
  for (const Ring& ring : rings_) {
    const Index& position = at[ring.axis].origin;
    const bool wraps = ring.positions < stencil_.window(ring.axis).input;
    address += (wraps ? position % ring.positions : position) * ring.bytes_apart;
  }
  return address;
}

Index Stage::row(const Region& piece, const Block& at) const {
  const int fields = schedule_.fields;
  return slab(at) + (at[along_.axis].origin / fields - along_.first(piece) * (along_.unit / fields)) * row_bytes();
}

void Stage::write(const Index& address, ir::Id value) const {
  access({.op = ir::Op::store, .storage = storage_type(stencil_.type), .arguments = {ir::none, ir::none, value}},
         address);
}

void Stage::clear(const Index& address, const Index& bytes) const {
  const int vector = target().lanes * size_;
  const ir::Id nothing = Tile::constant(stencil_.type, stencil_.nothing).values()[0];
  loop(bytes / vector, [&](const Index& turn) { write(address + turn * vector, nothing); });
}

void Stage::prepare() const {
  // Lanes that give no result are cleared too, since what happened to be there might be slow to compute with.
  if (stencil_.has_window(across_.axis) || (along_.is_whole && along_.window.leaves_input()))
    clear(workspace(), bytes_);
}

void Stage::fill(const Region& piece, const Block& at) const { fill_rings(piece, at, rings_.size()); }

void Stage::fill_rings(const Region& piece, const Block& at, size_t ring) const {
  if (ring == 0) return fill_slab(piece, at);
  const int axis = rings_[ring - 1].axis;
  if (axis == inputs_) return fill_rings(piece, at, ring - 1);
  const Window window = stencil_.window(axis);
  const Index start = window.start(at[axis].origin);
  Index from = start;
  if (axis == schedule_.march && window.span() > window.stride)
    from += select(at[axis].origin == piece[axis].begin, 0, window.span() - window.stride);
  const Index first = ceil_div(max(from, 0), window.spacing);
  const Index end = min(ceil_div(max(start + window.span(), 0), window.spacing), window.input);
  loop(end - first, [&](const Index& turn) { fill_rings(piece, at.with(axis, {first + turn}), ring - 1); });
}

void Stage::clear_border(const Region& piece, const Block& at) const {
  if (!across_.is_whole && across_.window.leaves_input()) {
    const Index first = across_.first(piece);
    if_(first < 0 || (first + across_.units) * across_.unit > across_.window.input,
        [&] { clear(slab(at), slab_bytes()); });
  }
  if (!along_.is_whole && along_.window.leaves_input()) {
    const int64_t words = along_.units * along_.unit / schedule_.fields;
    const Index first = along_.first(piece) * (along_.unit / schedule_.fields);
    const Index inside = max(ceil_div(along_.window.input, schedule_.fields) - first, 0);
    clear(slab(at), min(0 - first, words) * row_bytes());
    clear(slab(at) + inside * row_bytes(), (words - inside) * row_bytes());
  }
}

void Stage::fill_slab(const Region& piece, const Block& at) const {
  const Index inputs = stencil_.window(inputs_).input;
  loop(inputs, [&](const Index& input) { clear_border(piece, at.with(inputs_, {input})); });
  const int together = static_cast<int>(across_.window.stride);
  along_.for_each_range(piece, [&](const Range& rows) {
    across_.for_each_range(piece, [&](const Range& columns) {
      loop(inputs, [&](const Index& input) {
        const Block block = at.with(along_.axis, rows).with(across_.axis, columns).with(inputs_, {input});
        for (int first = 0; first < block.registers(across_.axis); first += together)
          copy(piece, block.slice(across_.axis, first, together));
      });
    });
  });
}

/// The block has a vector for each phase.
void Stage::copy(const Region& piece, const Block& at) const {
  const Tile nothing = Tile::constant(stencil_.type, stencil_.nothing);
  const Block one_row = at.slice(along_.axis, 0);
  const Tile terms = stencil_.terms(at);
  const int64_t phases = across_.window.stride;
  const int lanes = target().lanes;
  std::vector<int> sorted(phases * lanes);
  for (int lane = 0; lane < std::ssize(sorted); ++lane)
    sorted[lane] = lane % lanes * static_cast<int>(phases) + lane / lanes;

  const Index start =
      row(piece, at) + (at[across_.axis].origin / phases - across_.first(piece) * (across_.unit / phases)) * size_;
  const int fields = schedule_.fields;
  const int size = at[along_.axis].size;
  const bool may_be_negative = is_signed(stencil_.space.type(slot::src)) || !stencil_.term_is_element;
  for (int first = 0; first < size; first += fields) {
    Tile word = fields == 1 ? terms.slice(along_.axis, first)
                            : word_from(terms, along_.axis, size, first, fields, 32 / fields, may_be_negative);
    if (stencil_.has_window(across_.axis)) word = select(one_row.inside(), word, nothing);
    word = word.broadcast(one_row.layout());
    std::vector<ir::Id> vectors(word.values().begin(), word.values().end());
    vectors.resize(phases, nothing.values()[0]);
    if (phases > 1) vectors = rearrange(vectors, sorted);
    for (int phase = 0; phase < phases; ++phase)
      write(start + first / fields * row_bytes() + phase * (row_bytes() / phases), vectors[phase]);
  }
}

Strip Stage::strip(const Region& piece, const Block& at) const {
  const int64_t phases = across_.window.stride;
  const Index column = at[across_.axis].origin - across_.first(piece) * across_.unit;
  const Index start = row(piece, at) + column % phases * (row_bytes() / phases) + column / phases * size_;
  return [this, start, layout = at.layout()](int64_t word) {
    std::vector<ir::Id> vectors(layout.registers());
    for (int64_t which = 0; which < layout.registers(); ++which) {
      vectors[which] = access({.op = ir::Op::load, .type = stencil_.type, .storage = storage_type(stencil_.type)},
                              start + (word * row_bytes() + which * target().lanes * size_));
    }
    return Tile(layout, std::move(vectors));
  };
}

int64_t WeightTable::bytes(const Stencil& stencil, const StencilSchedule& schedule, const Target& target) {
  if (!stencil.weights) return 0;
  int64_t bytes = size_of(storage_type(stencil.type));
  for (const TableAxis& axis : table_axes(stencil, schedule, target)) bytes *= axis.entries;
  return bytes;
}

View WeightTable::for_piece(const Region& piece) {
  const int axis = stencil_.channels;
  const int64_t count = channels_in_table(stencil_, schedule_, target());
  const Index which = piece[axis].begin / count;
  const auto step = static_cast<int>(std::min<int64_t>(count, target().lanes));
  const Sweep channels = Sweep::whole(axis, piece[axis].extent, piece[axis].extent, step).piece(which, count);
  View table = table_view(stencil_, schedule_).placed_at(axis, channels.begin);
  if_(which != held_, [&] { fill(table, channels); });
  held_ = which;
  return table;
}

void WeightTable::fill(const View& table, const Sweep& channels) const {
  std::vector<Sweep> sweeps{channels};
  Block all(stencil_.space.rank(), stencil_.channels);
  int unrolled = stencil_.spare;
  for (const auto& [axis, window] : stencil_.windows) {
    if (axis == schedule_.strip && schedule_.unrolls) {
      unrolled = window.tap_axis;
      all = all.with(unrolled, Range::whole(0, static_cast<int>(window.taps)));
    } else {
      sweeps.push_back(Sweep::whole(window.tap_axis, window.taps, window.taps));
    }
  }
  for_each_block(all, sweeps, [&](const Block& at) {
    const Tile weights = stencil_.weights(at);
    if (stencil_.dot == nullptr) return table.store(at, weights);
    const int taps = at[unrolled].size;
    const int fields = schedule_.fields;
    for (int last = 0; last < taps + fields - 1; ++last) {
      table.store(at.with(unrolled, {last}),
                  word_from(weights, unrolled, taps, last + 1 - fields, fields, 32 / stencil_.dot->depth, true));
    }
  });
}

}  // namespace kiln::ops
