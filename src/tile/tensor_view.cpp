#include <numeric>
#include <utility>

#include "kiln/tile/memory.hpp"
#include "kiln/tile/shape.hpp"
#include "tile/convert.hpp"
#include "tile/window.hpp"

namespace kiln::tile {
namespace {

using ir::Atomic;
using State = TensorView::State;

void check_axis(const State& tensor, int axis, Where where) {
  if (axis < 0 || axis >= std::ssize(tensor.extents)) {
    misuse(where, "{} has no axis {}; it has {}", tensor.name, axis, tensor.extents.size());
  }
}

template <class Change>
TensorView changed(State tensor, const Change& change) {
  change(tensor);
  return TensorView(std::make_shared<const State>(std::move(tensor)));
}

Window window_to_write(const State& tensor, const TensorView::Positions& at, const Tile& value, Where where) {
  if (tensor.kind == State::Kind::input || tensor.kind == State::Kind::input_image) {
    misuse(where, "{} is an input; declare it as an output to write it", tensor.name);
  }
  if (value.type(where) == Type::mask) misuse(where, "a mask cannot be written to {}; cast it first", tensor.name);
  return {tensor, at, value.shape(where), where};
}

Tile update(const State& tensor, Atomic operation, const TensorView::Positions& at, const Tile& value, Where where) {
  const Window window = window_to_write(tensor, at, value, where);
  const DataType type = tensor.memory.type();
  if (tensor.is_image() || (type != f32 && type != s32) || value.type() != register_type(type)) {
    misuse(where,
           "an atomic operation needs a buffer of f32 or s32 and a tile of the same, but {} is {} of {} and the tile "
           "is {}",
           tensor.name, tensor.is_image() ? "an image" : "a buffer", name_of(type), name_of(value.type()));
  }
  const Tile everywhere = full(value.shape(), 1, Type::mask);
  Tile old = value;
  if (type == s32 || operation == Atomic::add) {
    old = window.update(operation, value, everywhere);
  } else if (operation == Atomic::exchange) {
    old = bitcast(window.update(operation, bitcast(value), everywhere));
  } else {
    // The bits of positive floats are ordered as signed integers, and those of negative ones, backwards, as unsigned.
    const Tile bits = bitcast(value);
    const Tile if_positive = window.update(operation, bits, bits >= 0);
    old = bitcast(if_positive | window.update(operation == Atomic::min ? Atomic::unsigned_max : Atomic::unsigned_min,
                                              bits, bits < 0));
  }
  end_statement();
  return old;
}

}  // namespace

int TensorView::rank() const { return static_cast<int>(state_->extents.size()); }
DataType TensorView::type() const { return state_->memory.type(); }

Index TensorView::extent(int axis, Where where) const {
  check_axis(*state_, axis, where);
  return state_->extents[axis];
}

TensorView TensorView::with_border(Border border) const {
  return changed(*state_, [&](State& tensor) { tensor.borders.assign(rank(), border); });
}

TensorView TensorView::with_border(int axis, Border border, Where where) const {
  check_axis(*state_, axis, where);
  return changed(*state_, [&](State& tensor) { tensor.borders[axis] = border; });
}

TensorView TensorView::with_fill(double value) const {
  return changed(*state_, [&](State& tensor) { tensor.fill = value; });
}

TensorView TensorView::with_extent(int axis, const Index& extent, Where where) const {
  check_axis(*state_, axis, where);
  require_in_scope(state_->scope, {}, where);
  require_in_scope(extent, where);
  if (state_->is_image() && axis == 1) misuse(where, "the columns of the image {} cannot be cut short", state_->name);
  return changed(*state_, [&](State& tensor) {
    tensor.extents[axis] = max(0, min(extent, tensor.extents[axis]));
    tensor.scope = current_scope();
  });
}

TensorView TensorView::with_axes_swapped(int a, int b, Where where) const {
  check_axis(*state_, a, where);
  check_axis(*state_, b, where);
  if (state_->is_image())
    misuse(where, "the axes of the image {} cannot be swapped; transpose the tile instead", state_->name);
  return changed(*state_, [&](State& tensor) {
    std::vector<int> axes(rank());
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[a], axes[b]);
    tensor.memory = tensor.memory.with_axes(axes);
    std::swap(tensor.extents[a], tensor.extents[b]);
    std::swap(tensor.borders[a], tensor.borders[b]);
  });
}

Tile TensorView::load(const Positions& at, Shape shape, Where where) const {
  if (state_->kind == State::Kind::output_image)
    misuse(where, "{} is an output image, which cannot be loaded", state_->name);
  return Window(*state_, at, shape, where).load();
}

void TensorView::store(const Positions& at, const Tile& value, Where where) const {
  window_to_write(*state_, at, value, where).store(value);
  end_statement();
}

Tile TensorView::atomic_add(const Positions& at, const Tile& value, Where where) const {
  return update(*state_, Atomic::add, at, value, where);
}
Tile TensorView::atomic_min(const Positions& at, const Tile& value, Where where) const {
  return update(*state_, Atomic::min, at, value, where);
}
Tile TensorView::atomic_max(const Positions& at, const Tile& value, Where where) const {
  return update(*state_, Atomic::max, at, value, where);
}
Tile TensorView::atomic_exchange(const Positions& at, const Tile& value, Where where) const {
  return update(*state_, Atomic::exchange, at, value, where);
}

}  // namespace kiln::tile
