#include "ops/families/lines.hpp"
#include "ops/common/ranking.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/control.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

/// A block's shared memory starts with its members' statistics, and their rooms follow.
int64_t room_offset(const LineSchedule& s) { return most_folds * s.members / s.cluster * s.exchange_bytes(); }

/// Near memory has whole vectors, so a CPU needs no masks for it.
Block in_whole_vectors(const Block& at) {
  if (target().is_gpu()) return at.without_padding();
  Range range = at[at.lane_axis()];
  range.count = round_up(range.count.constant().value_or(target().lanes), target().lanes);
  range.size = at.registers(at.lane_axis()) * target().lanes;
  return at.with(at.lane_axis(), range).without_padding();
}

TileLayout without(TileLayout layout, std::span<const int> axes) {
  for (const int axis : axes) layout = layout.without(axis);
  return layout;
}

}  // namespace

Field map_field(Field field, std::function<Tile(const Tile&, const Block&)> function) {
  return [field = std::move(field), function = std::move(function)](const Block& at) {
    return map(field(at), at, function);
  };
}

Lines::Lines(const Space& space, const LineSchedule& schedule, const Region& piece, const Block& at)
    : space_(space),
      s_(schedule),
      piece_(piece),
      at_(at),
      ends_(at.with_spread(without(at.spread(), schedule.reduced)).without_padding()),
      member_(schedule.members > 1 ? group() % schedule.members : 0),
      share_(piece) {
  const auto [axis, length] = s_.share;
  if (axis == no_axis) return;
  Sweep& share = share_[axis];
  if (s_.in_registers) {
    at_ = at.with(axis, Range::clipped(member_ * length, share.step, share.extent, length * s_.members));
    return;
  }
  const Index steps = ceil_div(share.extent, share.step);
  const Index first = member_ * steps / s_.members;
  share.begin = first * share.step;
  share.end = min((member_ + 1) * steps / s_.members * share.step, share.extent);
  share.longest = length;
  share.multiple = std::gcd<int64_t>(share.multiple, share.step);
  if (s_.left_out == 0) return;
  // The axis's tail must stay with the rest.
  const Index middle = min(first + s_.left_out / share.step, steps - 1) * share.step;
  left_out_ = Sweep{axis, share.begin, middle, share.extent, share.extent, share.step, s_.left_out, share.step};
  share.begin = middle;
}

Field Lines::read(int slot) const {
  return [view = space_.view(slot), real = s_.real](const Block& at) { return convert_to(view.load(at), real); };
}

Field Lines::source() { return hold(read(slot::src), s_.keeps_source); }
Field Lines::companion(int slot) { return hold(read(slot), false); }

Field Lines::keep(const Field& field) { return hold(field, s_.keeps_results); }

Field Lines::hold(const Field& field, bool has_room) {
  if (s_.in_registers) return slices_of(field(at_), at_);
  if (!has_room) return field;
  return [this, field, room = room(), filled_by = passes_](const Block& at) {
    if (is_left_out_) return field(at);
    if (passes_ > filled_by) return convert_to(room.load(in_whole_vectors(at)), s_.real);
    Tile values = field(at);
    room.store(in_whole_vectors(at), values);
    return values;
  };
}

View Lines::room() const {
  std::vector<int> axes = space_.axes_by_stride(slot::src);
  if (!target().is_gpu()) std::ranges::stable_partition(axes, [&](int axis) { return axis != at_.lane_axis(); });
  std::vector<Digit> digits;
  int64_t stride = 1;
  for (const int axis : axes | std::views::reverse)
    digits.push_back({axis, 0, std::exchange(stride, stride * s_.room[axis])});
  View view(target().is_gpu()
                ? shared_memory() + room_offset(s_) + member_ % (s_.members / s_.cluster) * s_.room_bytes()
                : workspace(),
            s_.room_type, std::move(digits));
  for (const int axis : axes) view = view.placed_at(axis, space_[axis].reduced ? share_[axis].begin : at_[axis].origin);
  return view;
}

Field Lines::prefetching(const Field& field, bool will_write) const {
  if (s_.ahead.length == 0) return field;
  return [this, field, will_write](const Block& at) {
    for (const int slot : {slot::src, slot::src1}) {
      if (space_.has(slot)) space_.view(slot).from(s_.ahead.axis, s_.ahead.length).prefetch(at);
    }
    if (will_write && s_.prefetches_dst) space_.view(slot::dst).prefetch(at);
    return field(at);
  };
}

void Lines::for_each_stretch(const std::function<void(std::vector<Sweep>)>& body) {
  if (left_out_) {
    Region first = share_;
    first[left_out_->axis] = *left_out_;
    is_left_out_ = true;
    body(pick(first, s_.reduced));
    is_left_out_ = false;
  }
  body(pick(share_, s_.reduced));
}

Field Lines::fold(Reducer reducer, const Field& field) {
  std::optional<Tile> total;
  if (s_.in_registers) {
    total = select(at_.inside(), field(at_).broadcast(at_.layout()), identity(reducer, s_.real));
  } else {
    for_each_stretch([&](std::vector<Sweep> sweeps) {
      for (Sweep& sweep : sweeps) sweep.padded = sweep.extent;
      const Tile own =
          tile::fold({reducer, s_.real, sweeps.back().step / at_.unit(sweeps.back().axis)}, at_, sweeps, field);
      total = total ? combine(reducer, *total, own) : own;
    });
  }
  for (const int axis : s_.reduced) total = reduce(reducer, *total, axis);
  if (s_.members > 1) total = fold_across_team(reducer, *total);
  ++passes_;
  return per_line(*total);
}

Tile Lines::fold_across_team(Reducer reducer, const Tile& own) const {
  expect(passes_ < most_folds, "a team has shared memory for each fold");
  const int axis = s_.share.axis;
  const DataType type = storage_type(s_.real);
  std::vector<Digit> digits{{axis, 0, s_.exchange_bytes() / size_of(type)}};
  Block block = ends_;
  int64_t stride = 1;
  for (const int kept : s_.kept | std::views::reverse) {
    digits.push_back({kept, 0, std::exchange(stride, stride * s_.steps[kept])});
    block = block.with(kept, Range::whole(0, ends_[kept].size));
  }
  const int64_t for_fold = s_.members * s_.exchange_bytes();
  const Index memory = s_.cluster == 1 ? shared_memory()
                                       : buffer(slot::shared_scratch) + s_.scratch_offset +
                                             group() / s_.members * (most_folds * for_fold);
  const View exchange(memory + passes_ * for_fold, type, std::move(digits));
  exchange.store(block.with(axis, {.origin = member_}), own);
  perform(ir::Op::block_sync);
  const Block all = block.with_spread(block.spread().with(s_.spread.factor(axis, Place::lane)))
                        .with(axis, Range::whole(0, s_.members));
  return reduce(reducer, select(all.inside(), exchange.load(all), identity(reducer, s_.real)), axis);
}

void Lines::write(const Field& field) {
  const View dst = space_.view(slot::dst);
  if (s_.in_registers) return dst.store(at_, field(at_));
  const auto write_to = [&](const View& view) {
    for_each_stretch([&](const std::vector<Sweep>& sweeps) {
      for_each_block(at_, sweeps, [&](const Block& at) {
        view.store(at, at.is_padding() ? Tile::constant(s_.real, 0) : field(at));
      });
    });
  };
  if (!s_.streams) return write_to(dst);
  if_(dst.address() % target().cache_line == 0, [&] { write_to(dst.streaming()); }, [&] { write_to(dst); });
}

Field Lines::slices_of(const Tile& tile, const Block& whole) const {
  return [tile, whole](const Block& at) {
    Tile slice = tile;
    for (int axis = 0; axis < at.axes(); ++axis) {
      if (tile.layout().registers_along(axis) == 1) continue;
      const int64_t first = (at[axis].origin - whole[axis].origin).constant().value() / whole.unit(axis);
      slice = slice.slice(axis, static_cast<int>(first), at.registers(axis));
    }
    return slice;
  };
}

Field Lines::per_line(const Tile& values) const { return slices_of(values, ends_); }
Field Lines::load(int slot) const { return per_line(read(slot)(ends_)); }

Field Lines::sample() const {
  Index length = 1;
  for (const int axis : s_.reduced) length = length * piece_[axis].extent;
  if (length.is(0)) return per_line(Tile::constant(s_.real, 0));
  const View whole = space_.view(slot::src);
  const View src = length.constant() ? whole : whole.only_where(to_tile(length > 0));
  Tile x = convert_to(src.load(ends_), s_.real);
  if (length.constant().value_or(INT64_MAX) > 32) {
    const int axis = std::ranges::max(s_.reduced, {}, [&](int own) { return space_.extent(own); });
    Range next = ends_[axis];
    next.origin = max(min(next.origin + 1, piece_[axis].extent - 1), 0);
    const Tile y = convert_to(src.load(ends_.with(axis, next)), s_.real);
    x = select(abs(y) < abs(x), y, x);
  }
  return per_line(select(x - x == 0, x, 0));
}

void Lines::store(const View& view, const Field& statistic) const {
  if (ends_.is_padding()) return;
  // An axis of length 1 is not in the view, though the block may cover its padding.
  Block at = ends_;
  for (const int axis : s_.kept) at = view.varies_along(axis) ? at : at.slice(axis, 0);
  if_(member_ == 0, [&] { view.store(at, statistic(at)); });
}

Tile Lines::length() const {
  const auto real = [&](const Index& number) { return convert_to(to_tile(number), s_.real); };
  Index count = 1;
  for (const int axis : s_.reduced) count = count * (piece_[axis].end - piece_[axis].begin);
  constexpr int64_t radix = 1 << 24;
  return count.constant() ? Tile::constant(s_.real, static_cast<double>(*count.constant()))
                          : fma(real(count / radix), radix, real(count % radix));
}

Index Lines::part() const {
  Index part = 0;
  for (const auto& [axis, length] : s_.cuts) {
    if (space_[axis].reduced) part = part * ceil_div(space_.extent(axis), length) + piece_[axis].begin / length;
  }
  return part;
}

void for_each_line(const Space& space, const LineSchedule& schedule, const std::function<void(Lines&)>& body) {
  const bool is_team = target().is_gpu() && (schedule.members > 1 || schedule.keeps_source);
  if (is_team) {
    const int groups = schedule.members / schedule.cluster;
    builder().thread_block() = {groups, room_offset(schedule) + groups * schedule.room_bytes(), schedule.cluster};
  }
  const auto visit = [&](const Region& piece) {
    const auto visit_block = [&](const Block& at) {
      Lines lines(space, schedule, piece, at);
      body(lines);
      // The next lines exchange their statistics through the same memory. Of two folds, each guards the other's.
      if (schedule.members > 1 && lines.folds() == 1) perform(ir::Op::block_sync);
    };
    const Block first(space.rank(), schedule.spread);
    if (target().is_gpu() && !space.has_padding()) {
      visit_block(masked_block(first, pick(piece, schedule.kept)));
    } else {
      for_each_block(first, pick(piece, schedule.kept), visit_block);
    }
  };
  for_each_piece(space.region(schedule.steps), schedule.cuts, static_cast<int>(schedule.cuts.size()), visit,
                 is_team ? Takers::blocks : Takers::groups);
}

void add_lines(Plan::State& plan, const Target& target, std::string_view name, const Space& space,
               LineSchedule schedule, const std::function<void(Lines&)>& body) {
  schedule.scratch_offset = plan.shared_bytes;
  plan.shared_bytes += schedule.scratch_bytes();
  plan.launches.push_back(
      make_launch(plan, target, {name, schedule.threads, [&] { for_each_line(space, schedule, body); }}));
  if (!target.is_gpu()) plan.workspace_bytes = std::max(plan.workspace_bytes, schedule.room_bytes());
}

void add_whole_lines(Plan::State& plan, const Target& target, std::string_view name, const Space& space,
                     const LineWork& work, const std::function<void(Lines&)>& body) {
  const LineSchedule usual = schedule_whole_lines(space, work, target);
  const std::optional<Space> bounded = with_short_lanes(space, target);
  if (!bounded) return add_lines(plan, target, name, space, usual, body);
  const LineSchedule across = schedule_whole_lines(*bounded, work, target);
  const auto program = [&] {
    const int axis = usual.spread.lane_axis();
    const Index length = space[axis].extent.index();
    if_(
        length <= bounded->extent(axis) && length < space[across.spread.lane_axis()].extent.index(),
        [&] { for_each_line(*bounded, across, body); }, [&] { for_each_line(space, usual, body); });
  };
  plan.launches.push_back(make_launch(plan, target, {name, usual.threads, program}));
  plan.workspace_bytes = std::max({plan.workspace_bytes, usual.room_bytes(), across.room_bytes()});
}

}  // namespace kiln::ops
