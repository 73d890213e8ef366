#include "ops/families/band.hpp"

#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "kiln/tile/control.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

/// Of a number that shares no factor with the modulus.
int64_t inverse_modulo(int64_t number, int64_t modulus) {
  return modulus == 1 ? 0 : (1 + modulus * (number - inverse_modulo(modulus % number, number))) / number % modulus;
}

/// For a transposed axis: the first position of the source that output q reads, less q.
int64_t lowest_input(const Slide& s) { return -floor_div(s.span() - 1 - s.before, s.stride); }

/// How many steps from 0 it takes to reach a position.
Index steps_to(const Index& position, int64_t step) { return ceil_div(max(position, 0), step); }

/// Whether some band has slots outside the source.
bool has_padding(const BandAxis& a) {
  if (a.tap_axis == no_axis || a.is_transposed()) return a.is_transposed();
  const Slide& s = a.slide;
  return s.before > 0 || (a.planes - 1) * s.dilation + (a.slots(s.output) - 1) * a.step - s.before >= s.input;
}

}  // namespace

int64_t BandAxis::tap_period() const {
  return is_transposed() ? slide.stride / std::gcd(slide.stride, slide.dilation) : 1;
}

int64_t BandAxis::most_taps() const { return ceil_div(slide.taps, tap_period()); }

int64_t BandAxis::halo() const {
  if (!is_transposed()) return (slide.taps - 1) / planes * (planes * slide.dilation / step);
  if (planes > 1) return 0;
  return std::max<int64_t>(0, floor_div(slide.stride - 1 + slide.before, slide.stride) - lowest_input(slide));
}

int64_t BandShape::all_taps() const {
  int64_t count = 1;
  for (const BandAxis& a : axes) count *= a.slide.taps;
  return count;
}

int64_t BandShape::most_taps() const {
  int64_t count = 1;
  for (const BandAxis& a : axes) count *= a.most_taps();
  return count;
}

/// It writes each plane in the order of memory, so that the zeros that overrun some padding are overwritten.
struct Band::Copier {
  const Band& band;
  const Packing& packing;
  const Feed& feed;
  int interleave;

  const Arithmetic& arithmetic() const { return packing.arithmetic; }
  int64_t bytes(int64_t steps) const { return steps * size_of(arithmetic().step_type()); }

  void pad(const BandAxis& a, const Index& address, const Index& count) const {
    if (count.is(0)) return;
    const Sweep slots = Sweep::whole(a.axis, count, count);
    const Multiplicand& operand = feed.operand();
    // The corrections take the zero point out of every tap.
    if (arithmetic().corrects_sums() && (operand.has_zero_points() || arithmetic().offset(operand) != 0)) {
      const Tile zero = operand.zero_points(packing.batch) + arithmetic().offset(operand);
      return packing.even_lines(feed, zero, slots, address, a.stride, interleave);
    }
    const Index steps = count * a.stride;
    const int axis = packing.depth.steps.axis;
    const int lanes = target().lanes;
    const View view(address, arithmetic().step_type(), {{axis, 0, 1}});
    loop(ceil_div(steps, lanes), [&](const Index& turn) {
      view.store(Block(axis + 1, axis).with(axis, Range::whole(turn * lanes, lanes)),
                 Tile::constant(register_type(view.type()), 0));
    });
  }

  void copy_row(const Block& at, const Index& first, const Index& slots, const Index& address,
                const Condition& is_inside) const {
    const BandAxis& a = band.shape_.axes.back();
    const Index begin = has_padding(a) ? min(slots, steps_to(-first, a.step)) : 0;
    const Index end = has_padding(a) ? min(slots, steps_to(a.slide.input - first, a.step)) : slots;
    pad(a, address, select(is_inside, begin, slots));
    if_(is_inside, [&] {
      const Packing own{packing.space, arithmetic(), at, packing.depth, [&](const Block& block) {
                          Range range = block[a.axis];
                          range.origin = first + (begin + range.origin) * a.step;
                          range.dilation = static_cast<int>(a.step);
                          return block.with(a.axis, range);
                        }};
      const Index count = end - begin;
      const Sweep across = Sweep::whole(a.axis, count, count, count.constant() ? 4 : 1);
      const Index start = address + begin * bytes(a.stride);
      if (band.shape_.copies_by_lanes) {
        own.lines_by_lanes(feed, across, start, a.stride, interleave);
      } else {
        own.lines(feed, across, start, a.stride, interleave);
      }
      pad(a, address + end * bytes(a.stride), slots - end);
    });
  }

  /// `plane` numbers those of this axis and of the later ones.
  void copy(size_t level, const Block& at, const Index& plane, const Index& address, const Condition& is_inside) const {
    const BandAxis& a = band.shape_.axes[level];
    const Slide& s = a.slide;
    const Sweep& outputs = band.piece_[a.axis];
    const Index own_plane = plane % a.planes;
    const Index first = a.is_transposed() ? outputs.begin + (a.planes > 1 ? band.shift(a, own_plane) : lowest_input(s))
                                          : outputs.begin * s.stride + own_plane * s.dilation - s.before;
    const Index slots = (outputs.end - outputs.begin - 1) * a.spacing() + 1 + a.halo();
    const Index start = address + own_plane * bytes(a.plane_stride);
    if (level + 1 == band.shape_.axes.size()) return copy_row(at, first, slots, start, is_inside);
    loop(slots, [&](const Index& slot) {
      const Index position = first + slot * a.step;
      copy(level + 1, at.with(a.axis, {.origin = position}), plane / a.planes, start + slot * bytes(a.stride),
           has_padding(a) ? is_inside && position >= 0 && position < s.input : is_inside);
    });
  }
};

View Band::copy(const Packing& packing, const Feed& feed, const Index& address, int interleave) const {
  int64_t planes = 1;
  std::vector<Digit> digits{{packing.depth.steps.axis, 0, 1}};
  for (const BandAxis& a : shape_.axes) {
    planes *= a.planes;
    digits.push_back({a.axis, 0, a.spacing() * a.stride});
    if (a.tap_axis == no_axis) continue;
    if (a.is_transposed() && a.planes > 1) {
      digits.insert(digits.end(), {{a.tap_axis, a.tap_period(), 0}, {a.tap_axis, 0, a.plane_stride}});
      continue;
    }
    if (a.planes > 1) digits.push_back({a.tap_axis, a.planes < a.slide.taps ? a.planes : 0, a.plane_stride});
    if (a.planes < a.slide.taps || a.is_transposed())
      digits.push_back({a.tap_axis, 0, a.planes * a.slide.dilation / a.step * a.stride});
  }
  const Copier copier{*this, packing, feed, interleave};
  loop(planes, [&](const Index& plane) { copier.copy(0, batch_, plane, address, Index(0) == 0); });

  View view = View(address, packing.arithmetic.step_type(), std::move(digits))
                  .placed_at(packing.depth.steps.axis, packing.depth.steps.begin);
  for (const BandAxis& a : shape_.axes) {
    view = view.placed_at(a.axis, piece_[a.axis].begin);
    if (!a.is_transposed() || a.planes > 1) continue;
    const Slide& s = a.slide;
    const Index reach = phase(a) + s.before - lowest_input(s) * s.stride;
    view = view.following({a.tap_axis, [&a, reach](const Index& tap) {
                             return (reach - tap * a.slide.dilation) / a.slide.stride * a.stride;
                           }});
  }
  return view;
}

void Band::with_outputs(const std::function<void(const Region&)>& body) const {
  Region own = piece_;
  Condition has_any = Index(0) == 0;
  for (const BandAxis& a : shape_.axes) {
    if (!a.is_transposed() || a.slide.output % a.slide.stride == 0) continue;
    Sweep& sweep = own[a.axis];
    sweep.extent = sweep.padded = (a.slide.output + a.slide.stride - 1 - phase(a)) / a.slide.stride;
    sweep.end = min(sweep.end, sweep.extent);
    sweep.multiple = 1;
    has_any = has_any && sweep.begin < sweep.end;
  }
  if_(has_any, [&] { body(own); });
}

// Tap t serves phase r if t * dilation = r + before, modulo the stride. Where none does, this is past the last.
Index Band::first_tap(const BandAxis& a) const {
  const Slide& s = a.slide;
  const int64_t period = a.tap_period();
  const int64_t common = s.stride / period;
  const int64_t inverse = inverse_modulo(s.dilation / common % period, period);
  const Index wanted = phase(a) + modulo(s.before, s.stride);
  return select(wanted % common == 0, wanted / common * inverse % period, s.taps);
}

Index Band::shift(const BandAxis& a, const Index& number) const {
  const Slide& s = a.slide;
  const Index tap = first_tap(a) + number * a.tap_period();
  // The bound is for a tap that the phase lacks.
  return max(phase(a) + s.before - lowest_input(s) * s.stride - tap * s.dilation, 0) / s.stride + lowest_input(s);
}

Index Band::count_taps(const BandAxis& a) const {
  const int64_t period = a.tap_period();
  if (!a.is_transposed() || (period == a.slide.stride && a.slide.taps % period == 0)) return a.most_taps();
  return steps_to(a.slide.taps - first_tap(a), period);
}

std::vector<Sweep> Band::taps() const {
  std::vector<Sweep> sweeps;
  for (const BandAxis& a : shape_.axes) {
    if (a.tap_axis == no_axis) continue;
    const Index count = count_taps(a);
    sweeps.push_back(Sweep::whole(a.tap_axis, count, count));
  }
  return sweeps;
}

std::vector<Band::Stretch> Band::taps_inside(const Block& block) const {
  std::vector<Sweep> sweeps = taps();
  for (Sweep& sweep : sweeps) {
    const BandAxis& a = *std::ranges::find(shape_.axes, sweep.axis, &BandAxis::tap_axis);
    const Slide& s = a.slide;
    const Range& range = block[a.axis];
    // Few taps miss a whole row of a block unless they are far apart, and a loop of known length is cheaper.
    if (range.size > 1 && s.span() <= range.size * s.stride) continue;
    if (!a.is_transposed() && !s.leaves_input()) continue;
    // What the first tap of the first output reads, and of the last. A transposed axis is taken backwards.
    const Index low =
        a.is_transposed() ? s.input - range.size - range.origin - shift(a, 0) : range.origin * s.stride - s.before;
    const Index high = low + (range.size - 1) * (a.is_transposed() ? 1 : s.stride);
    const int64_t step = a.is_transposed() ? a.tap_period() * s.dilation / s.stride : s.dilation;
    sweep.end = sweep.extent = sweep.padded = min(steps_to(s.input - low, step), sweep.end);
    sweep.begin = min(steps_to(-high, step), sweep.end);
  }

  const BandAxis& last = shape_.axes.back();
  const Slide& s = last.slide;
  const Range& rows = block[last.axis];
  std::vector<Stretch> all{{sweeps, 0, rows.size}};
  // Each stretch is another copy of the main loop, so only a few are worth it, and for short rows.
  if (rows.size != s.output || !rows.origin.is(0) || last.is_transposed() || s.taps < 2 || s.taps > 5) return all;
  std::vector<Stretch> stretches;
  for (int64_t tap = 0; tap < s.taps; ++tap) {
    const auto rows_before = [&](int64_t position) {
      return static_cast<int>(
          std::min(s.output, *steps_to(position + s.before - tap * s.dilation, s.stride).constant()));
    };
    const int first = rows_before(0);
    const int count = rows_before(s.input) - first;
    if (stretches.empty() || stretches.back().first_row != first || stretches.back().rows != count) {
      stretches.push_back({sweeps, first, count});
      stretches.back().taps.back() = Sweep::whole(last.tap_axis, s.taps, s.taps);
      stretches.back().taps.back().begin = tap;
    }
    stretches.back().taps.back().end = tap + 1;
  }
  std::erase_if(stretches, [](const Stretch& stretch) { return stretch.rows == 0; });
  return stretches;
}

Block Band::at_taps(Block block) const {
  for (const BandAxis& a : shape_.axes) {
    if (a.is_transposed())
      block = block.with(a.tap_axis, {.origin = first_tap(a) + block[a.tap_axis].origin * a.tap_period()});
  }
  return block;
}

Index Band::tap_count() const {
  Index count = 1;
  for (const Sweep& sweep : taps()) count = count * sweep.end;
  return count;
}

Block Band::at_turn(Block block, Index turn) const {
  const std::vector<Sweep> sweeps = taps();
  int64_t unit = shape_.taps_per_turn;
  for (const Sweep& sweep : sweeps | std::views::reverse) {
    const Index count = max(sweep.end / unit, 1);
    block = block.with(sweep.axis, {.origin = (&sweep == &sweeps.front() ? turn : turn % count) * unit});
    turn = turn / count;
    unit = 1;
  }
  return at_taps(std::move(block));
}

}  // namespace kiln::ops
