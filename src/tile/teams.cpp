#include "tile/teams.hpp"

#include <bit>
#include <utility>

#include "core/check.hpp"
#include "kiln/tile/control.hpp"
#include "tile/signature.hpp"
#include "tile/tensor_cores.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {
namespace {

using ir::Id;
using ir::none;
using ir::Op;

constexpr int bytes_per_barrier = 8;

Id low_word_of(const Index& index) { return to_tile(index).values()[0]; }

Id coordinate_words(const Coordinates& at) {
  return join_words(std::array{low_word_of(at[0]), low_word_of(at[1]), low_word_of(at[2]), low_word_of(at[3])});
}

Block box_block(const DotAxes& axes, const TileLayout& spread, DataType type) {
  return Block(std::max(axes.rows, axes.columns) + 1, spread)
      .with(axes.rows, Range::whole(0, strip_rows))
      .with(axes.columns, Range::whole(0, box_bytes / size_of(type)));
}

/// A box, as a part of it sees it in which each lane stays within 16 bytes of a row, and of rows a pattern apart. The
/// swizzle moves each 16 bytes by their row's place in its pattern.
View swizzled(const Index& box, DataType type, const Block& part, const DotAxes& axes) {
  const auto position = [&](int axis) { return part[axis].origin + part.lane_offset(axis); };
  const Index chunk = position(axes.columns) * size_of(type) / 16;
  const Index moved =
      Index::of(builder().apply(Op::bit_xor, chunk.value(), (position(axes.rows) % pattern_rows).value()));
  return {box + (moved - chunk) * 16, type, {{axes.rows, 0, box_bytes / size_of(type)}, {axes.columns, 0, 1}}};
}

}  // namespace

Index block_member() { return group() % builder().thread_block().groups; }

void wait_for(const Index& barrier, const Index& parity) {
  perform(Op::barrier_wait, 0, barrier.value(), parity.value());
}

void load_box(int map, const Coordinates& from, const Index& to, const Index& barrier) {
  const Id words = coordinate_words(from);
  perform(Op::load_box, map, to.value(), barrier.value(), words);
}

void load_taps(int map, const Taps& from, const Index& to, const Index& barrier) {
  const Id window = coordinate_words({from.window[0], from.window[1], from.window[2], from.image});
  const Id tap = coordinate_words({from.tap[0], from.tap[1], from.tap[2], from.channel});
  perform(Op::load_taps, map, join_words(std::array{low_word_of(to), low_word_of(barrier)}), window, tap);
}

Id descriptor(const Index& offset, int64_t panel_bytes) {
  constexpr int64_t swizzled = int64_t{1} << 62;
  // In a cluster, an address's high bits say which block it is in.
  const Index base = shared_memory() % (1 << 18) / 16;
  return (base + offset / 16 + (swizzled | pattern_bytes / 16 << 32 | panel_bytes / 16 << 16)).value();
}

TeamSums::TeamSums(const DotAxes& axes, int columns, DataType factors)
    : axes_(axes),
      columns_(columns),
      factors_(factors),
      id_(builder().add({.op = Op::team_sums, .type = Type::sums, .immediate = columns})) {}

ir::Node TeamSums::product(Id left, Id right, const ir::TeamProduct& how) const {
  return {.op = Op::team_mma,
          .storage = factors_,
          .arguments = {id_, left, right},
          .immediate = std::bit_cast<int64_t>(how)};
}

TileLayout TeamSums::layout() const {
  return tensor_core_spread(axes_)
      .with_registers(axes_.rows, 2)
      .with_registers(axes_.columns, columns_ / fragment_lines);
}

int TeamSums::place_of(int reg) const {
  const TileLayout own = layout();
  return 4 * own.position(reg, axes_.columns) + 2 * own.position(reg, axes_.rows) +
         own.position(reg, axes_.columns, Place::run);
}

Tile TeamSums::get() const {
  const Type type = is_integer(factors_) ? Type::s32 : Type::f32;
  std::vector<Id> values(layout().registers());
  for (int reg = 0; reg < std::ssize(values); ++reg) {
    values[reg] =
        builder().add({.op = Op::team_sum, .type = type, .arguments = {id_, none, none}, .immediate = place_of(reg)});
  }
  return {layout(), std::move(values)};
}

void TeamSums::set(const Tile& strip) const {
  const Tile whole = strip.broadcast(layout());
  for (int reg = 0; reg < layout().registers(); ++reg) perform(Op::team_set, place_of(reg), id_, whole.values()[reg]);
}

void start_batch(std::span<const ir::Node> products) {
  perform(Op::team_begin);
  for (const ir::Node& product : products) builder().add(product);
  perform(Op::team_end);
}

Index ResultBoxes::box(int number) const {
  return shared_memory() + offset_ + (block_member() * count_ + number) * bytes_each;
}

void ResultBoxes::fill(const Index& box, const Tile& results, DataType type) const {
  const Block whole = box_block(axes_, tensor_core_spread(axes_), type);
  for (int reg = 0; reg < whole.registers(axes_.columns); ++reg) {
    const Block part = whole.slice(axes_.columns, reg);
    swizzled(box, type, part, axes_).store(part, results.slice(axes_.columns, reg));
  }
}

void ResultBoxes::store(int map, const Coordinates& to, const Tile& results, DataType type) {
  expect((to[0] * size_of(type)).is_multiple_of(16), "a box starts at a multiple of 16 bytes");
  const int number = stored_++;
  if (number == 0 || number >= count_) perform(Op::boxes_read, number == 0 ? 0 : count_ - 1);
  const Index memory = box(number % count_);
  fill(memory, results, type);
  perform(Op::store_box, map, memory.value(), coordinate_words(to));
}

Tile ResultBoxes::regroup(const Tile& results, DataType type) const {
  order_stores();
  fill(box(0), results, type);
  order_loads();
  const Block whole = box_block(axes_, TileLayout().with_lanes(axes_.columns, target().lanes), type);
  std::vector<Id> values;
  for (int row = 0; row < strip_rows; ++row) {
    for (int reg = 0; reg < whole.registers(axes_.columns); ++reg) {
      const Block part = whole.slice(axes_.rows, row).slice(axes_.columns, reg);
      values.push_back(swizzled(box(0), type, part, axes_).bits().load(part).values()[0]);
    }
  }
  return {whole.layout(), std::move(values)};
}

void ResultBoxes::drain() const {
  if (stored_ > 0) perform(Op::boxes_read, 0);
}

SharedSpace::SharedSpace(int groups) { builder().thread_block() = {.groups = groups, .shared_bytes = barrier_bytes}; }

int64_t SharedSpace::take(int64_t bytes) {
  int64_t& used = builder().thread_block().shared_bytes;
  expect(bytes % pattern_bytes == 0 && used + bytes <= target().shared_bytes,
         "shared memory has room for whole patterns");
  return std::exchange(used, used + bytes);
}

Index SharedSpace::take_barriers(int count, int arrivals) {
  Index first = shared_memory() + int64_t{barriers_} * bytes_per_barrier;
  barriers_ += count;
  expect(barriers_ <= barrier_bytes / bytes_per_barrier, "shared memory has room for the barriers");
  if_(block_member() == 0, [&] {
    for (int64_t which = 0; which < count; ++which)
      perform(Op::barrier_init, arrivals, (first + which * bytes_per_barrier).value());
  });
  return first;
}

void SharedSpace::synchronise() {
  const Index unused = take_barriers(1, 1);
  perform(Op::block_sync);
  // This returns at once, and is the first `barrier_wait`, which loads must follow.
  wait_for(unused, 1);
}

Id Panels::descriptor_at(const Index& offset, const Index& slab, int first_depth) const {
  const Index line = slab * slab_rows;
  const auto [row, column] =
      is_transposed ? std::pair<Index, Index>(first_depth, line) : std::pair<Index, Index>(line, first_depth);
  return descriptor(
      offset + column / row_length() * panel_bytes() + row * box_bytes + column % row_length() * size_of(type),
      panel_bytes());
}

Ring::Ring(SharedSpace& space, const Panels& panels, int stages, int readers)
    : panels_(panels),
      stages_(stages),
      offset_(SharedSpace::take(stages * panels.bytes())),
      full_(space.take_barriers(stages, 1)),
      empty_(space.take_barriers(stages, readers)) {}

Index Ring::claim(const Index& item) const {
  // On the first lap this names the phase before the first, which counts as complete.
  wait_for(empty_ + item % stages_ * bytes_per_barrier, 1 - item / stages_ % 2);
  Index full = full_ + item % stages_ * bytes_per_barrier;
  perform(Op::barrier_arrive, panels_.bytes(), full.value());
  return full;
}

void Ring::await(const Index& item) const { wait_for(full_ + item % stages_ * bytes_per_barrier, item / stages_ % 2); }

void Ring::clear_rows(const Index& item, const Index& first) const {
  // The swizzle keeps a row's bytes within it.
  const int lanes = target().lanes;
  const Block row = Block(2, 1).with(0, Range::whole(0, panels_.count())).with(1, Range::whole(0, lanes));
  const View words(shared_memory() + offset(item), s32, {{0, 0, panels_.panel_bytes() / size_of(s32)}, {1, 0, 1}});
  loop(panels_.rows() - first,
       [&](const Index& turn) { words.shifted((first + turn) * box_bytes).store(row, Tile::constant(Type::s32, 0)); });
  perform(Op::publish);
}

void Ring::release(const Index& item) const {
  perform(Op::barrier_release, 0, (empty_ + item % stages_ * bytes_per_barrier).value());
}

}  // namespace kiln::tile
