#include "kiln/tile/layout.hpp"

#include <algorithm>
#include <tuple>

#include "core/check.hpp"

namespace kiln::tile {
namespace {

/// A bit for each bit of a lane's number that the factor uses.
int lane_bits(const Factor& factor) { return factor.place == Place::lane ? (factor.extent - 1) * factor.spacing : 0; }

}  // namespace

TileLayout TileLayout::of(Shape shape, int lanes) {
  const TileLayout rows = TileLayout().with_registers(row_axis, shape.rows);
  if (shape.columns == 1) return rows;
  const int registers = (shape.columns + lanes - 1) / lanes;
  return rows.with_registers(column_axis, registers)
      .with({.axis = column_axis, .extent = lanes, .place = Place::lane, .spare = registers * lanes - shape.columns});
}

std::optional<Shape> TileLayout::shape() const {
  const Factor lanes = factor(column_axis, Place::lane);
  const Shape found{registers_along(row_axis), registers_along(column_axis) * lanes.extent - lanes.spare};
  const bool has_lanes = found.columns == 1 || lanes.extent > 1;
  return has_lanes && of(found, lanes.extent) == *this ? std::optional(found) : std::nullopt;
}

Factor TileLayout::factor(int axis, Place place) const {
  for (const Factor& each : factors()) {
    if (each.axis == axis && each.place == place) return each;
  }
  return {axis, 1, place};
}

int TileLayout::lane_axis() const {
  return count_ > 0 && factors_[count_ - 1].place == Place::lane ? factors_[count_ - 1].axis : no_axis;
}

int TileLayout::stride(int axis, Place place) const {
  int stride = 1;
  for (const Factor& each : factors()) {
    if (each.place != Place::lane) stride = each.axis == axis && each.place == place ? 1 : stride * each.extent;
  }
  return stride;
}

int TileLayout::register_for(const TileLayout& wider, int reg) const {
  int own = 0;
  for (const Factor& each : factors()) {
    if (each.place != Place::lane) own = own * each.extent + wider.position(reg, each.axis, each.place);
  }
  return own;
}

template <class Drop>
TileLayout TileLayout::edited(const Drop& drop, const Factor& added) const {
  TileLayout result;
  for (const Factor& old : factors()) {
    if (!drop(old)) result.factors_[result.count_++] = old;
  }
  if (added.axis != no_axis && added.extent > 1) {
    if (result.count_ == std::ssize(factors_)) reject("a tile spans too many axes: {}", to_string(*this));
    result.factors_[result.count_++] = added;
  }
  const std::span<Factor> all = std::span(result.factors_).first(result.count_);
  const auto fastest = std::ranges::find_if(all, [](const Factor& each) { return lane_bits(each) % 2 != 0; });
  const int lane_axis = fastest == all.end() ? no_axis : fastest->axis;
  std::ranges::sort(all, {},
                    [&](const Factor& each) { return std::tuple(each.place, each.axis == lane_axis, each.axis); });
  return result;
}

TileLayout TileLayout::with(const Factor& factor) const {
  return edited([&](const Factor& old) { return old.axis == factor.axis && old.place == factor.place; }, factor);
}

TileLayout TileLayout::with_lanes(int axis, int lanes) const {
  return edited([](const Factor& old) { return old.place == Place::lane; }, {axis, lanes, Place::lane});
}

TileLayout TileLayout::without(int axis) const {
  return edited([&](const Factor& old) { return old.axis == axis; }, {});
}

bool TileLayout::operator==(const TileLayout& other) const { return std::ranges::equal(factors(), other.factors()); }

std::optional<TileLayout> TileLayout::common(const TileLayout& a, const TileLayout& b) {
  if (b.count_ == 0 || a == b) return a;
  if (a.count_ == 0) return b;
  TileLayout result = a;
  for (const Factor& factor : b.factors()) {
    const auto differs = [&](Place place) { return a.factor(factor.axis, place) != b.factor(factor.axis, place); };
    if (std::ranges::find(a.factors(), factor.axis, &Factor::axis) != a.factors().end()) {
      if (differs(Place::reg) || differs(Place::run) || differs(Place::lane)) return std::nullopt;
    } else if (std::ranges::any_of(a.factors(),
                                   [&](const Factor& own) { return (lane_bits(own) & lane_bits(factor)) != 0; })) {
      return std::nullopt;
    } else {
      result = result.with(factor);
    }
  }
  return result;
}

// A friend declaration does not take the visibility of its header.
[[gnu::visibility("default")]] std::string to_string(const TileLayout& layout) {
  if (const std::optional<Shape> shape = layout.shape()) return fmt::format("{}x{}", shape->rows, shape->columns);
  std::string text;
  for (const Factor& factor : layout.factors()) {
    constexpr std::array places{"registers", "in a run", "lanes"};
    text += fmt::format("{}axis {}: {} {}", text.empty() ? "" : ", ", factor.axis, factor.extent,
                        places[static_cast<int>(factor.place)]);
  }
  return "[" + text + "]";
}

}  // namespace kiln::tile
