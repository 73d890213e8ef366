// How a view loads, stores and prefetches a block.

#include "tile/view.hpp"

#include <algorithm>

#include "kiln/tile/control.hpp"
#include "tile/convert.hpp"
#include "tile/fields.hpp"
#include "tile/packed_run.hpp"
#include "tile/shuffles.hpp"
#include "tile/thread_transfer.hpp"
#include "tile/words.hpp"

namespace kiln::tile {

using ir::Id;
using ir::Op;

namespace {

/// Such elements move as bytes and words, so nothing else in a listing would name their type.
void note_if_packed(std::string_view verb, DataType type) {
  if (is_packed(type)) perform(Op::comment, builder().add_text(fmt::format("{} {}", verb, name_of(type))));
}

}  // namespace

/// One load or store of a block. The tile is handled in patches: one vector of lanes, by up to a vector's worth of
/// registers along the axis that is contiguous in memory, if that is not the lanes'. Where elements share bytes, its
/// addresses and offsets count elements from the view's address.
class View::Transfer {
 public:
  /// `length` is how far along each axis to go: `Range::count` or `Range::reach`.
  Transfer(const View& view, const Block& block, Index Range::* length)
      : view_(view),
        block_(block),
        length_(length),
        start_(is_packed_ ? view.skipped_ : view.address_),
        offsets_(block.axes()) {
    for (int axis = 0; axis < block.axes(); ++axis) {
      if (!view.varies_along(axis)) continue;
      const Range& range = block[axis];
      const Index first = offset(axis, range.origin);
      start_ += first;
      find_offsets(axis, first);
      if (length == &Range::count && !view.mask_ && repeats(axis, 0, std::ssize(offsets_[axis]))) continue;
      if (axis == block.lane_axis()) layout_ = layout_.with_lanes(axis, lanes_);
      if (block.registers(axis) > 1) layout_ = layout_.with_registers(axis, block.registers(axis));
    }
    lane_axis_ = layout_.lane_axis();
    by_vectors_ = lane_axis_ == no_axis || is_contiguous(lane_axis_);
    if (view.mask_) {
      masks_ = view.mask_->broadcast(layout_);
      return;
    }
    for (const Factor& factor : layout_.factors()) {
      if (!by_vectors_ && offsets_[factor.axis].size() > 1 && is_contiguous(factor.axis)) across_ = factor.axis;
    }
    if (!by_vectors_ && length == &Range::count) find_runs();
    if (!by_vectors_ && length == &Range::reach && across_ == no_axis && !is_packed_ && target().mask_registers > 0)
      find_spaced_axis();
  }

  const TileLayout& layout() const { return layout_; }

  std::vector<Id> load(Type type) const {
    std::vector<Id> values(layout_.registers(), builder().constant(type, 0));
    for_each_patch([&](const Patch& patch) {
      const std::vector<Id> columns = load_patch(patch, type);
      for (int column = 0; column < patch.columns; ++column) values[register_of(patch, column)] = columns[column];
    });
    return values;
  }

  void store(std::span<const Id> values) const {
    for_each_patch([&](const Patch& patch) {
      std::vector<Id> columns(patch.columns);
      for (int column = 0; column < patch.columns; ++column) columns[column] = values[register_of(patch, column)];
      store_patch(patch, columns);
    });
  }

  void prefetch(ir::Hint hint) const {
    for_each_patch([&](const Patch& patch) {
      if (by_vectors_ && int64_t{patch.first_lane} * size_in_bits(view_.type_) % (8 * target().cache_line) != 0) return;
      for (int lane = 0; lane < (by_vectors_ ? 1 : patch.rows); ++lane) {
        const Index address = address_of(patch, lane);
        access({.op = Op::prefetch, .hint = hint}, is_packed_ ? PackedRun(view_, address).address() : address);
      }
      // A vector of 64-bit numbers may be longer than a line.
      if (by_vectors_ && !is_packed_ && int64_t{patch.rows} * size_ > target().cache_line) {
        access({.op = Op::prefetch, .hint = hint}, address_of(patch, 0) + target().cache_line);
      }
    });
  }

 private:
  struct Patch {
    int first_register;
    Index address;  // Leaves out the lane axis.
    int first_lane;
    int rows;     // Lanes that may be in use.
    Index lanes;  // Lanes that are.
    int columns;
  };

  /// Up to a vector of neighbours, by the offsets of its first and last.
  struct Run {
    int64_t first, last;
  };

  const Index& length(int axis) const { return block_[axis].*length_; }

  Index offset(int axis, const Index& position) const { return view_.elements_to(axis, position) * size_; }

  /// Whether several positions are all one element, as those of a group of scales are.
  bool repeats(int axis, int64_t first, int64_t count) const {
    const std::span<const Index> offsets = std::span(offsets_[axis]).subspan(first, count);
    return count > 1 && std::ranges::all_of(offsets, [&](const Index& each) { return each.is(offsets[0]); });
  }

  void find_offsets(int axis, const Index& first) {
    std::vector<Index>& offsets = offsets_[axis];
    offsets.resize(length(axis).constant().value_or(block_[axis].size));
    if (offsets.size() <= 1) return;
    // Within the fastest digit, offsets are multiples of one step.
    const int64_t extent = view_.fastest_digit(axis)->extent;
    const Range& range = block_[axis];
    const int64_t span = (std::ssize(offsets) - 1) * range.dilation;
    const bool one_digit = view_.course_along(axis) == nullptr &&
                           (extent == 0 || (range.origin % extent).constant().value_or(extent) + span < extent);
    const Index step = offset(axis, range.dilation);
    for (int position = 1; position < std::ssize(offsets); ++position) {
      offsets[position] = one_digit ? step * position : offset(axis, range.position(position)) - first;
    }
  }

  /// Covers the elements along the lanes with runs, if their offsets are known.
  void find_runs() {
    std::vector<int64_t> sorted;
    for (const Index& each : offsets_[lane_axis_]) {
      if (!each.constant() || !length(lane_axis_).constant()) return;
      sorted.push_back(each.form().constant);
    }
    std::ranges::sort(sorted);
    // A blocked layout has no gaps, so there a run may take in elements that the block does not want.
    const Digit& digit = *view_.fastest_digit(lane_axis_);
    const int64_t longest_step = digit.extent > 0 && digit.stride.is(1) ? lanes_ * size_ : size_;
    for (const int64_t each : sorted) {
      if (runs_.empty() || each - runs_.back().last > longest_step ||
          each - runs_.back().first >= int64_t{lanes_} * size_)
        runs_.push_back({each, each});
      runs_.back().last = each;
    }
  }

  /// A store can still transpose where the registers along an axis are a few elements apart.
  void find_spaced_axis() {
    for (const Factor& factor : layout_.factors()) {
      const std::vector<Index>& offsets = offsets_[factor.axis];
      if (factor.axis == lane_axis_ || offsets.size() < 4) continue;
      const int64_t spacing = offsets[1].constant().value_or(0) / size_;
      if (spacing < 2 || spacing > 4 || !is_evenly_spaced(factor.axis, spacing)) continue;
      across_ = factor.axis;
      spacing_ = static_cast<int>(spacing);
    }
  }

  /// Whether each vector's worth of positions is.
  bool is_contiguous(int axis) const { return is_evenly_spaced(axis, 1); }
  bool is_evenly_spaced(int axis, int64_t spacing) const {
    const std::vector<Index>& offsets = offsets_[axis];
    for (size_t position = 1; position < offsets.size(); ++position) {
      if (position % lanes_ != 0 && !(offsets[position] - offsets[position - 1]).is(spacing * size_)) return false;
    }
    return true;
  }

  template <class Visit>
  void for_each_patch(const Visit& visit) const {
    for (int reg = 0; reg < layout_.registers(); ++reg) {
      Patch patch{.first_register = reg, .address = start_, .first_lane = 0, .rows = 1, .lanes = 1, .columns = 1};
      bool wanted = true;
      for (const Factor& factor : layout_.factors()) {
        const int position = layout_.position(reg, factor.axis) * block_.unit(factor.axis);
        const int left = static_cast<int>(offsets_[factor.axis].size()) - position;
        wanted = wanted && left > 0 && (factor.axis != across_ || position % lanes_ == 0);
        if (!wanted) break;
        if (factor.axis == lane_axis_) {
          patch.first_lane = position;
          patch.rows = std::min(left, lanes_);
          patch.lanes = length(lane_axis_).constant() ? patch.rows : length(lane_axis_);
        } else {
          patch.address += offsets_[factor.axis][position];
          if (factor.axis == across_) patch.columns = std::min(left, lanes_);
        }
      }
      if (wanted) visit(patch);
    }
  }

  int register_of(const Patch& patch, int column) const {
    return patch.first_register + column * layout_.stride(across_);
  }

  Index address_of(const Patch& patch, int lane) const {
    return lane_axis_ == no_axis ? patch.address : patch.address + offsets_[lane_axis_][patch.first_lane + lane];
  }

  /// The same, but a lane beyond a run-time count repeats the last.
  Index safe_address_of(const Patch& patch, int lane) const {
    if (patch.lanes.constant() || lane == 0) return address_of(patch, lane);
    const Range& range = block_[lane_axis_];
    return patch.address + offset(lane_axis_, range.position(min(lane, patch.lanes - 1))) -
           offset(lane_axis_, range.origin);
  }

  /// Whether the patch's rows are so short, and so close together, that it is best moved as a few whole vectors.
  bool is_dense(const Patch& patch) const {
    if (patch.columns > 3 || patch.columns < 2 || spacing_ > 1 || !patch.lanes.constant()) return false;
    for (int lane = 1; lane < patch.rows; ++lane) {
      if (!(address_of(patch, lane) - address_of(patch, lane - 1)).is(int64_t{patch.columns} * size_)) return false;
    }
    return true;
  }

  DataType storage() const { return !view_.converts_ && view_.type_ == f32 ? s32 : view_.type_; }
  Id mask_for(const Index& lanes) const { return lanes.constant() >= lanes_ ? ir::none : first_lanes(lanes); }

  /// The patch's lanes that the view's mask leaves, unless it leaves them all.
  std::optional<Id> mask_of(const Patch& patch) const {
    if (!masks_ || masks_->values()[patch.first_register] == first_lanes(lanes_)) return std::nullopt;
    return builder().apply(Op::bit_and, masks_->values()[patch.first_register], first_lanes(patch.lanes));
  }
  /// Visits the vector accesses that move a patch under a mask: where to, and which lanes.
  template <class Visit>
  void for_each_masked_access(const Patch& patch, Id mask, const Visit& visit) const {
    if (by_vectors_) return visit(address_of(patch, 0), mask);
    for (int lane = 0; lane < patch.rows; ++lane) {
      const Id own = builder().apply(Op::bit_and, mask, builder().constant(Type::mask, int64_t{1} << lane));
      visit(address_of(patch, lane) - int64_t{lane} * size_, own);
    }
  }

  Id read_masked(Type type, const Index& address, Id mask) const {
    if (is_packed_) return PackedRun(view_, address).read_where(mask);
    return access({.op = Op::load, .type = type, .storage = storage(), .arguments = {ir::none, mask, ir::none}},
                  address);
  }
  Id read(Type type, const Index& address, const Index& lanes) const {
    return is_packed_ ? PackedRun(view_, address).read(lanes) : read_masked(type, address, mask_for(lanes));
  }
  Id read_one(Type type, const Index& address) const {
    const bool may_move = view_.hint_ == ir::Hint::unchanging && lane_axis_ == no_axis;
    const ir::Hint hint = may_move ? view_.hint_ : ir::Hint::normal;
    if (is_packed_) return PackedRun(view_, address).read_one(hint);
    return access({.op = Op::load_splat, .type = type, .storage = storage(), .hint = hint}, address);
  }
  void write(const Index& address, const Index& lanes, Id value, ir::Hint hint = ir::Hint::normal) const {
    if (is_packed_) return PackedRun(view_, address).write(lanes, value);
    access({.op = Op::store, .storage = storage(), .hint = hint, .arguments = {ir::none, mask_for(lanes), value}},
           address);
  }

  /// Writes the first `count` lanes, and leaves the elements between them alone.
  void write_spaced(Index address, int count, Id value) const {
    std::vector<int> source(static_cast<size_t>(count - 1) * spacing_ + 1);
    for (int at = 0; at < std::ssize(source); ++at) source[at] = at / spacing_;
    int at = 0;
    for (const Id piece : rearrange({&value, 1}, source)) {
      int64_t bits = 0;
      for (int lane = 0; lane < lanes_ && at < std::ssize(source); ++lane, ++at)
        bits |= (at % spacing_ == 0 ? 1 : 0) << lane;
      access(
          {.op = Op::store, .storage = storage(), .arguments = {ir::none, builder().constant(Type::mask, bits), piece}},
          address);
      address += int64_t{lanes_} * size_;
    }
  }

  Id read_run(Type type, const Index& start, const Run& run) const {
    const Index address = start + run.first;
    const auto earlier = std::ranges::find_if(runs_read_, [&](const auto& each) { return each.first.is(address); });
    if (earlier != runs_read_.end()) return earlier->second;
    const int64_t count = (run.last - run.first) / size_ + 1;
    return runs_read_.emplace_back(address, count == 1 ? read_one(type, address) : read(type, address, count)).second;
  }

  /// A vector whose lanes lie in fewer runs than there are lanes.
  std::optional<Id> load_from_runs(const Patch& patch, Type type) const {
    if (runs_.empty() || patch.columns > 1) return std::nullopt;
    const auto offset_of = [&](int lane) { return offsets_[lane_axis_][patch.first_lane + lane].form().constant; };
    std::vector<const Run*> used;
    std::vector<int> source(patch.rows);
    bool is_in_order = true;
    for (int lane = 0; lane < patch.rows; ++lane) {
      const Run* const run = &*std::ranges::lower_bound(runs_, offset_of(lane), {}, &Run::last);
      const int which = static_cast<int>(std::ranges::find(used, run) - used.begin());
      if (which == std::ssize(used)) used.push_back(run);
      source[lane] =
          which * lanes_ + (run->first == run->last ? lane : static_cast<int>((offset_of(lane) - run->first) / size_));
      is_in_order = is_in_order && offset_of(lane) == offset_of(0) + int64_t{lane} * size_;
    }
    if (is_in_order) return read(type, address_of(patch, 0), patch.lanes);
    if (std::ssize(used) == patch.rows) return std::nullopt;
    std::vector<Id> vectors;
    for (const Run* const run : used) vectors.push_back(read_run(type, patch.address, *run));
    return rearrange(vectors, source)[0];
  }

  std::vector<Id> load_patch(const Patch& patch, Type type) const {
    if (const std::optional<Id> mask = mask_of(patch)) {
      Id value = ir::none;
      for_each_masked_access(patch, *mask, [&](const Index& address, Id lanes) {
        const Id loaded = read_masked(type, address, lanes);
        value = value == ir::none ? loaded : builder().apply(Op::select, lanes, loaded, value);
      });
      return {lane_axis_ == no_axis ? repeat_lane(value, 0) : value};
    }
    if (lane_axis_ == no_axis) return {read_one(type, patch.address)};
    if (by_vectors_) return {read(type, address_of(patch, 0), patch.lanes)};
    if (repeats(lane_axis_, patch.first_lane, patch.rows) && patch.columns == 1)
      return {read_one(type, address_of(patch, 0))};
    if (const std::optional<Id> value = load_from_runs(patch, type)) return {*value};
    std::vector<Id> pieces;
    if (is_dense(patch)) {
      const int elements = patch.rows * patch.columns;
      for (int first = 0; first < elements; first += lanes_) {
        pieces.push_back(read(type, address_of(patch, 0) + int64_t{first} * size_, elements - first));
      }
      std::vector<Id> columns(patch.columns);
      std::vector<int> source(patch.rows);
      for (int column = 0; column < patch.columns; ++column) {
        for (int row = 0; row < patch.rows; ++row) source[row] = row * patch.columns + column;
        columns[column] = rearrange(pieces, source)[0];
      }
      return columns;
    }
    if (patch.columns > 1) {
      for (int row = 0; row < patch.rows; ++row)
        pieces.push_back(read(type, safe_address_of(patch, row), patch.columns));
      return transpose(pieces, patch.columns);
    }
    Id value = read_one(type, address_of(patch, 0));
    for (int lane = 1; lane < patch.rows; ++lane) {
      value = replace_lane(value, read_one(type, safe_address_of(patch, lane)), lane);
    }
    return {value};
  }

  void store_patch(const Patch& patch, std::span<const Id> columns) const {
    if (const std::optional<Id> mask = mask_of(patch)) {
      return for_each_masked_access(patch, *mask, [&](const Index& address, Id lanes) {
        if (is_packed_) return PackedRun(view_, address).write_where(lanes, columns[0]);
        access({.op = Op::store, .storage = storage(), .arguments = {ir::none, lanes, columns[0]}}, address);
      });
    }
    if (by_vectors_) {
      return write(address_of(patch, 0), patch.lanes, columns[0],
                   patch.lanes.is(lanes_) ? view_.hint_ : ir::Hint::normal);
    }
    if (is_dense(patch)) {
      std::vector<int> source(static_cast<size_t>(patch.rows) * patch.columns);
      for (int at = 0; at < std::ssize(source); ++at) source[at] = at % patch.columns * lanes_ + at / patch.columns;
      int64_t first = 0;
      for (const Id piece : rearrange(columns, source)) {
        write(address_of(patch, 0) + first * size_, std::ssize(source) - first, piece);
        first += lanes_;
      }
      return;
    }
    const std::vector<Id> rows = patch.columns > 1 ? transpose(columns, patch.rows) : std::vector<Id>();
    for (int row = 0; row < patch.rows; ++row) {
      if_(row < patch.lanes, [&] {
        if (spacing_ > 1 && !rows.empty()) return write_spaced(address_of(patch, row), patch.columns, rows[row]);
        write(address_of(patch, row), patch.columns, rows.empty() ? lane_to_front(columns[0], row) : rows[row]);
      });
    }
  }

  const View& view_;
  const Block& block_;
  Index Range::* length_;
  int lanes_ = target().lanes;
  bool is_packed_ = is_packed(view_.type_);
  int size_ = is_packed_ ? 1 : size_of(view_.type_);
  Index start_;
  std::vector<std::vector<Index>> offsets_;  // By axis and position, from the start.
  std::vector<Run> runs_;
  mutable std::vector<std::pair<Index, Id>> runs_read_;  // By address.
  TileLayout layout_;
  std::optional<Tile> masks_;
  int lane_axis_ = no_axis;
  int across_ = no_axis;
  int spacing_ = 1;  // Along that axis, in elements.
  bool by_vectors_ = true;
};

Tile View::load(const Block& block) const {
  if (!ties_.empty()) {
    const auto [view, at] = untied(block);
    return view.load(at);
  }
  const Type type = converts_ ? load_type(type_) : size_in_bits(type_) == 64 ? Type::s64 : Type::s32;
  if (block.is_padding()) return Tile::constant(converts_ ? register_type(type_) : type, 0);
  note_if_packed("load", type_);
  const auto load_by = [&](const auto& transfer) { return Tile(transfer.layout(), transfer.load(type)); };
  std::optional<Tile> loaded =
      target().is_gpu() ? load_by(ThreadTransfer(*this, block, &Range::count)) : load_as_words(*this, block);
  if (!loaded) loaded = load_by(Transfer(*this, block, &Range::count));
  return converts_ ? decode(*loaded, type_) : *loaded;
}

void View::store(const Block& block, const Tile& value, Where where) const {
  if (!ties_.empty()) {
    const auto [view, at] = untied(block);
    return view.store(at, value, where);
  }
  for (int axis = 0; axis < block.axes(); ++axis) {
    if (block.registers(axis) > 1 && !varies_along(axis))
      return store(block.slice(axis, 0), value.broadcast(block.layout(), where).slice(axis, 0), where);
  }
  bool pads = false;
  for (int axis = 0; axis < block.axes(); ++axis) pads = pads || !block[axis].reach.is(block[axis].count);
  if (!pads && block.is_padding()) return;
  const Tile padded = pads ? select(block.inside(), value, 0) : value;

  // Pairs of bf16 are best rounded as they are joined.
  const bool may_pair = converts_ && type_ == bf16 && padded.type() == Type::f32 && !target().is_gpu();
  if (may_pair && store_as_words(*this, block, padded.broadcast(block.layout(), where))) return;

  // Converting a few registers at a time keeps the temporaries few.
  const Tile encoded = !converts_ || (type_ == f32 && padded.type() == Type::f32)
                           ? padded
                           : map(padded, block, [&](const Tile& piece, const Block&) { return encode(piece, type_); });
  // Along an axis that the view does not have, the block is one position long, which is the first lane.
  note_if_packed("store", type_);
  const Tile whole = encoded.broadcast(block.layout(), where);
  if (target().is_gpu()) return ThreadTransfer(*this, block, &Range::reach).store(whole.values());
  if (!store_as_words(*this, block, whole)) Transfer(*this, block, &Range::reach).store(whole.values());
}

void View::prefetch(const Block& block, ir::Hint hint) const {
  if (!ties_.empty()) {
    const auto [view, at] = untied(block);
    return view.prefetch(at, hint);
  }
  target().is_gpu() ? ThreadTransfer(*this, block, &Range::count).prefetch()
                    : Transfer(*this, block, &Range::count).prefetch(hint);
}

}  // namespace kiln::tile
