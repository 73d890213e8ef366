#include "tile/view.hpp"

#include <algorithm>

#include "kiln/tile/control.hpp"
#include "tile/convert.hpp"
#include "tile/shuffles.hpp"
#include "tile/thread_transfer.hpp"

namespace kiln::tile {

using ir::Id;
using ir::Op;

/// One load or store of a block. The tile is handled in patches: one vector of lanes, by up to a vector's worth of
/// registers along the axis that is contiguous in memory, if that is not the lanes'.
class View::Transfer {
 public:
  /// `length` is how far along each axis to go: `Range::count` or `Range::reach`.
  Transfer(const View& view, const Block& block, Index Range::* length)
      : view_(view), block_(block), length_(length), start_(view.address_), offsets_(block.axes()) {
    for (int axis = 0; axis < block.axes(); ++axis) {
      if (!view.varies_along(axis)) continue;
      const Range& range = block[axis];
      const Index first = view.offset(axis, range.origin);
      start_ += first;
      if (axis == block.lane_axis()) layout_ = layout_.with_lanes(axis, lanes_);
      if (block.registers(axis) > 1) layout_ = layout_.with_registers(axis, block.registers(axis));
      find_offsets(axis, first);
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
      if (by_vectors_ && int64_t{patch.first_lane} * size_ % target().cache_line != 0) return;
      for (int lane = 0; lane < (by_vectors_ ? 1 : patch.rows); ++lane) {
        access({.op = Op::prefetch, .hint = hint}, address_of(patch, lane));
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

  const Index& length(int axis) const { return block_[axis].*length_; }

  void find_offsets(int axis, const Index& first) {
    std::vector<Index>& offsets = offsets_[axis];
    offsets.resize(length(axis).constant().value_or(block_[axis].size));
    if (offsets.size() <= 1) return;
    // Within the fastest digit, offsets are multiples of one step.
    const int64_t extent = std::ranges::find(view_.digits_, axis, &Digit::axis)->extent;
    const Range& range = block_[axis];
    const int64_t span = (std::ssize(offsets) - 1) * range.dilation;
    const bool one_digit = extent == 0 || (range.origin % extent).constant().value_or(extent) + span < extent;
    const Index step = view_.offset(axis, range.dilation);
    for (int position = 1; position < std::ssize(offsets); ++position) {
      offsets[position] = one_digit ? step * position : view_.offset(axis, range.position(position)) - first;
    }
  }

  /// Whether each vector's worth of positions is.
  bool is_contiguous(int axis) const {
    const std::vector<Index>& offsets = offsets_[axis];
    for (size_t position = 1; position < offsets.size(); ++position) {
      if (position % lanes_ != 0 && !(offsets[position] - offsets[position - 1]).is(size_)) return false;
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
    return patch.address + view_.offset(lane_axis_, range.position(min(lane, patch.lanes - 1))) -
           view_.offset(lane_axis_, range.origin);
  }

  /// Whether the patch's rows are so short, and so close together, that it is best moved as a few whole vectors.
  bool is_dense(const Patch& patch) const {
    if (patch.columns > 3 || patch.columns < 2 || !patch.lanes.constant()) return false;
    for (int lane = 1; lane < patch.rows; ++lane) {
      if (!(address_of(patch, lane) - address_of(patch, lane - 1)).is(int64_t{patch.columns} * size_)) return false;
    }
    return true;
  }

  Id access(ir::Node node, const Index& address) const {
    const ir::Address split = split_address(address);
    node.arguments[0] = split.pointer;
    node.immediate = split.displacement;
    return builder().add(node);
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
    return access({.op = Op::load, .type = type, .storage = storage(), .arguments = {ir::none, mask, ir::none}},
                  address);
  }
  Id read(Type type, const Index& address, const Index& lanes) const {
    return read_masked(type, address, mask_for(lanes));
  }
  Id read_one(Type type, const Index& address) const {
    const bool may_move = view_.hint_ == ir::Hint::unchanging && lane_axis_ == no_axis;
    return access(
        {.op = Op::load_splat, .type = type, .storage = storage(), .hint = may_move ? view_.hint_ : ir::Hint::normal},
        address);
  }
  void write(const Index& address, const Index& lanes, Id value, ir::Hint hint = ir::Hint::normal) const {
    access({.op = Op::store, .storage = storage(), .hint = hint, .arguments = {ir::none, mask_for(lanes), value}},
           address);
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
        write(address_of(patch, row), patch.columns, rows.empty() ? lane_to_front(columns[0], row) : rows[row]);
      });
    }
  }

  const View& view_;
  const Block& block_;
  Index Range::* length_;
  int lanes_ = target().lanes;
  int size_ = size_of(view_.type_);
  Index start_;
  std::vector<std::vector<Index>> offsets_;  // By axis and position, in bytes from the start.
  TileLayout layout_;
  std::optional<Tile> masks_;
  int lane_axis_ = no_axis;
  int across_ = no_axis;
  bool by_vectors_ = true;
};

bool View::varies_along(int axis) const { return std::ranges::find(digits_, axis, &Digit::axis) != digits_.end(); }

Index View::offset(int axis, const Index& position) const {
  Index offset = 0;
  Index rest = position;
  for (const Digit& digit : digits_) {
    if (digit.axis != axis) continue;
    offset += (digit.extent > 0 ? rest % digit.extent : rest) * (digit.stride * size_of(type_));
    if (digit.extent > 0) rest = rest / digit.extent;
  }
  return offset;
}

View View::as(DataType type) const {
  View view = *this;
  view.type_ = type;
  return view;
}

View View::bits() const {
  View view = *this;
  view.converts_ = false;
  return view;
}

View View::streaming() const {
  View view = *this;
  view.hint_ = ir::Hint::distant;
  return view;
}

View View::unchanging() const {
  View view = *this;
  view.hint_ = ir::Hint::unchanging;
  return view;
}

View View::only_where(const Tile& mask) const {
  View view = *this;
  view.mask_ = mask;
  return view;
}

View View::with_axes(std::span<const int> axes) const {
  View view = *this;
  for (Digit& digit : view.digits_) digit.axis = axes[digit.axis];
  std::erase_if(view.digits_, [](const Digit& digit) { return digit.axis == no_axis; });
  return view;
}

View View::shifted(const Index& bytes) const {
  View view = *this;
  view.address_ += bytes;
  return view;
}

Tile View::load(const Block& block) const {
  const Type type = converts_ ? load_type(type_) : Type::s32;
  if (block.is_padding()) return Tile::constant(converts_ ? register_type(type_) : type, 0);
  const auto load_by = [&](const auto& transfer) { return Tile(transfer.layout(), transfer.load(type)); };
  const Tile loaded = target().is_gpu() ? load_by(ThreadTransfer(*this, block, &Range::count))
                                        : load_by(Transfer(*this, block, &Range::count));
  return converts_ ? decode(loaded, type_) : loaded;
}

void View::store(const Block& block, const Tile& value, Where where) const {
  bool pads = false;
  for (int axis = 0; axis < block.axes(); ++axis) pads = pads || !block[axis].reach.is(block[axis].count);
  const Tile padded = pads ? select(block.inside(), value, 0) : value;

  // Converting a few registers at a time keeps the temporaries few.
  const Tile encoded = !converts_ || (type_ == f32 && padded.type() == Type::f32)
                           ? padded
                           : map(padded, block, [&](const Tile& piece, const Block&) { return encode(piece, type_); });
  // Along an axis that the view does not have, the block is one position long, which is the first lane.
  const auto store_by = [&](const auto& transfer) {
    transfer.store(encoded.broadcast(block.layout(), where).values());
  };
  target().is_gpu() ? store_by(ThreadTransfer(*this, block, &Range::reach))
                    : store_by(Transfer(*this, block, &Range::reach));
}

void View::prefetch(const Block& block, ir::Hint hint) const {
  target().is_gpu() ? ThreadTransfer(*this, block, &Range::count).prefetch()
                    : Transfer(*this, block, &Range::count).prefetch(hint);
}

}  // namespace kiln::tile
