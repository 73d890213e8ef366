#include "tile/layout.hpp"

#include <algorithm>
#include <tuple>

#include "core/check.hpp"

namespace kiln::tile {

int TileLayout::lane_axis() const {
  return count_ > 0 && factors_[count_ - 1].place == Place::lane ? factors_[count_ - 1].axis : no_axis;
}

int TileLayout::registers() const { return stride(no_axis); }

int TileLayout::registers_along(int axis) const {
  for (const Factor& factor : factors()) {
    if (factor.axis == axis && factor.place == Place::reg) return factor.extent;
  }
  return 1;
}

int TileLayout::stride(int axis) const {
  int stride = 1;
  for (const Factor& factor : factors()) {
    if (factor.place == Place::reg) stride = factor.axis == axis ? 1 : stride * factor.extent;
  }
  return stride;
}

TileLayout TileLayout::with(Place place, int replaced_axis, Factor factor) const {
  TileLayout result;
  for (const Factor& old : factors()) {
    if (old.place != place || old.axis != replaced_axis) result.factors_[result.count_++] = old;
  }
  if (factor.axis != no_axis && (factor.extent > 1 || place == Place::lane)) {
    if (result.count_ == std::ssize(factors_)) reject("a tile spans too many axes: {}", to_string(*this));
    result.factors_[result.count_++] = factor;
  }
  const std::span<Factor> all = std::span(result.factors_).first(result.count_);
  const auto lanes = std::ranges::find(all, Place::lane, &Factor::place);
  const int lane_axis = lanes == all.end() ? no_axis : lanes->axis;
  std::ranges::sort(all, {}, [&](const Factor& f) { return std::tuple(f.place, f.axis == lane_axis, f.axis); });
  return result;
}

TileLayout TileLayout::with_registers(int axis, int count) const {
  return with(Place::reg, axis, {axis, count, Place::reg});
}

TileLayout TileLayout::with_lanes(int axis, int lanes) const {
  return with(Place::lane, lane_axis(), {axis, lanes, Place::lane});
}

std::optional<TileLayout> TileLayout::common(const TileLayout& a, const TileLayout& b) {
  if (a == b || b.count_ == 0) return a;
  if (a.count_ == 0) return b;
  const auto spans = [](const TileLayout& layout, int axis) {
    return std::ranges::find(layout.factors(), axis, &Factor::axis) != layout.factors().end();
  };
  if (a.lane_axis() != no_axis && b.lane_axis() != no_axis && a.lane_axis() != b.lane_axis()) return std::nullopt;
  TileLayout result = a;
  for (const Factor& factor : b.factors()) {
    if (!spans(a, factor.axis)) {
      result = factor.place == Place::lane ? result.with_lanes(factor.axis, factor.extent)
                                           : result.with_registers(factor.axis, factor.extent);
    } else if (a.registers_along(factor.axis) != b.registers_along(factor.axis) ||
               (a.lane_axis() == factor.axis) != (b.lane_axis() == factor.axis)) {
      return std::nullopt;
    }
  }
  return result;
}

std::string to_string(const TileLayout& layout) {
  std::string text;
  for (const Factor& factor : layout.factors()) {
    text += fmt::format("{}axis {}: {} {}", text.empty() ? "" : ", ", factor.axis, factor.extent,
                        factor.place == Place::lane ? "lanes" : "registers");
  }
  return "[" + text + "]";
}

}  // namespace kiln::tile
