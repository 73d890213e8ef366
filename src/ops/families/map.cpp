#include "ops/families/map.hpp"

#include <algorithm>

#include "kiln/tile/control.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/signature.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

/// Loads a square block with its lanes along the other axis, and turns it in shared memory of the group's own.
/// `widest` is the most bytes that an element of any such block takes in a register.
Tile load_across(const View& src, const Block& block, const TileLayout& read_spread, int widest) {
  const int pitch = target().lanes + 1;  // Each lane of a row or a column has a bank to itself.
  const Tile loaded = src.load(block.with_spread(read_spread));
  const DataType type = storage_type(loaded.type());
  const int64_t bytes = int64_t{target().lanes} * pitch * widest;
  const int groups = target().has_warps ? 4 : 1;
  builder().thread_block() = {.groups = groups, .shared_bytes = groups * bytes};
  const View square(shared_memory() + group() % groups * bytes, type,
                    {{block.lane_axis(), 0, pitch}, {read_spread.lane_axis(), 0, 1}});
  Block own(block.axes(), block.spread());
  for (const int axis : {block.lane_axis(), read_spread.lane_axis()})
    own = own.with(axis, Range::whole(0, block[axis].size));
  order_stores();
  square.store(own.with_spread(read_spread), loaded);
  order_loads();
  return square.load(own);
}

/// Prefetches as many bytes as a block has, from some way past its start.
void fetch(const View& view, const Block& block) {
  const int64_t ahead = 16 * target().cache_line;
  int64_t bits = size_in_bits(view.type());
  for (int axis = 0; axis < block.axes(); ++axis) bits *= block[axis].size;
  for (int64_t byte = 0; 8 * byte < bits; byte += target().cache_line)
    access({.op = ir::Op::prefetch}, view.address_of(block) + ahead + byte);
}

/// One map, as it is traced.
struct Walk {
  const Space& space;
  const MapSchedule& schedule;
  const MapInputs& inputs;
  const MapFunction& function;

  Tile compute(const Elements& elements) const {
    const Block& block = elements.at();
    if (block.layout().registers() <= schedule.breadth) return function(elements);
    return map(Tile::constant(Type::s32, 0), block,
               [&](const Tile&, const Block& at) { return function(elements.within(at)); });
  }

  /// A tensor whose lanes are not its neighbours is cheapest to load by whole blocks.
  void write_strip(Elements elements, const View& out) const {
    if (schedule.prefetch_bytes > 0) out.shifted(schedule.prefetch_bytes).prefetch(elements.at());
    for (const int slot : schedule.prefetched) {
      // The function may load some of the space's tensors for itself.
      if (slot == slot::dst ? !out.is_streaming() : inputs.contains(slot))
        fetch(slot == slot::dst ? out : inputs.at(slot), elements.at());
    }

    const int lanes = elements.at().lane_axis();
    for (const auto& [slot, view] : inputs) {
      const bool is_scattered =
          lanes != no_axis && (space.stride(slot, lanes) > 1 || space.course(slot, lanes) != nullptr);
      if (!elements.holds(slot) && (slot == schedule.lead || is_scattered))
        elements.hold(slot, view.load(elements.at()));
    }
    out.store(elements.at(), compute(elements));
  }

  void write_block(const Elements& elements, const View& out) const {
    const Block& block = elements.at();

    if (schedule.strip == 0) return write_strip(elements, out);
    for (int first = 0; first < block.registers(block.lane_axis()); first += schedule.strip)
      write_strip(elements.within(block.slice(block.lane_axis(), first, schedule.strip)), out);
  }

  /// How far apart along the axis the input's elements repeat; 0 if they do not.
  int64_t period_of(int slot, int axis) const {
    const Course* const course = space.course(slot, axis);
    return course != nullptr ? course->period : inputs.at(slot).varies_along(axis) ? 0 : 1;
  }

  /// Runs the innermost loop, which is the first of `sweeps`; the others are one block each. Inputs that are the same
  /// in every turn are loaded before it.
  void write_row(const Block& row, std::span<const Sweep> sweeps, const View& out) const {
    const int axis = sweeps.front().axis;
    Block first = row.with(axis, Range::whole(0, sweeps.front().step));
    for (const Sweep& sweep : sweeps.subspan(1))
      first = first.with(sweep.axis, Range::whole(0, static_cast<int>(sweep.longest)));
    std::map<int, Tile> repeated;
    for (const auto& [slot, view] : inputs) {
      if (!target().is_gpu() && period_of(slot, axis) > 0) repeated.emplace(slot, view.load(first));
    }
    for_each_block(row, sweeps, [&](const Block& block) {
      Elements elements(space, inputs, block);
      for (const auto& [slot, tile] : repeated) {
        if (block[axis].origin.is_multiple_of(period_of(slot, axis)))
          elements.hold(slot, tile.slice(axis, 0, block.registers(axis)));
      }
      write_block(elements, out);
    });
  }

  void write_to(const View& out) const {
    Region all = space.region(schedule.steps);
    for (Sweep& sweep : all) sweep.crawls = schedule.crawls;
    for_each_piece(all, schedule.cuts, schedule.shared_cuts, [&](const Region& piece) {
      const std::vector<Sweep> sweeps = pick(piece, schedule.order);
      const auto is_one_block = [](const Sweep& sweep) {
        return sweep.extent.constant().value_or(sweep.step + 1) <= sweep.step && sweep.padded.is(sweep.extent);
      };
      size_t innermost = sweeps.size() - 1;
      while (innermost > 0 && is_one_block(sweeps[innermost])) --innermost;
      for_each_block(Block(space.rank(), schedule.spread), std::span(sweeps).first(innermost),
                     [&](const Block& row) { write_row(row, std::span(sweeps).subspan(innermost), out); });
    });
  }

  /// For a GPU, where the inputs that lie as the leading one does go through shared memory.
  void turn_into(const View& out, const TileLayout& read_spread) const {
    const auto is_turned = [&](int slot) {
      return space.stride(slot, read_spread.lane_axis()) == 1 && space.stride(slot, schedule.spread.lane_axis()) > 1;
    };
    int widest = 0;
    for (const auto& [slot, view] : inputs) {
      if (is_turned(slot)) widest = std::max(widest, size_of(storage_type(register_type(view.type()))));
    }
    for_each_piece(space.region(schedule.steps), schedule.cuts, schedule.shared_cuts, [&](const Region& piece) {
      const Block block = masked_block(Block(space.rank(), schedule.spread), piece);
      Elements elements(space, inputs, block);
      for (const auto& [slot, view] : inputs) {
        if (is_turned(slot)) elements.hold(slot, load_across(view, block, read_spread, widest));
      }
      out.store(block, compute(elements));
    });
  }
};

}  // namespace

Tile Elements::operator[](int slot) const {
  const auto held = held_.find(slot);
  return held != held_.end() ? held->second : inputs_.at(slot).load(at_);
}

Elements Elements::within(const Block& part) const {
  Elements result(space_, inputs_, part);
  for (auto [slot, tile] : held_) {
    for (int axis = 0; axis < at_.axes(); ++axis) {
      const auto skipped = static_cast<int>((part[axis].origin - at_[axis].origin).form().constant);
      tile = tile.slice(axis, skipped / at_.unit(axis), part.registers(axis));
    }
    result.hold(slot, tile);
  }
  return result;
}

void map_program(const Space& space, const MapSchedule& schedule, const MapInputs& inputs, const View& dst,
                 const MapFunction& function) {
  MapInputs views = inputs;
  const Walk walk{space, schedule, views, function};
  if (schedule.read_spread) return walk.turn_into(dst, *schedule.read_spread);
  if (schedule.gathers_rows && target().has_warps) builder().thread_block().groups = 16;
  const auto lead = views.find(schedule.lead);
  if (schedule.gathers_rows && lead != views.end()) lead->second = lead->second.streaming();
  if (!schedule.streams) return walk.write_to(dst);

  Index elements = 1;
  for (int axis = 0; axis < space.rank(); ++axis) elements = elements * space[axis].padded.index();
  Condition streams = (dst.address() % target().cache_line == 0) && (elements > schedule.most_cached);
  // In place, each line is in the cache by the time that it is written.
  for (const auto& [slot, view] : views) streams = streams && view.address() != dst.address();
  if_(streams, [&] { walk.write_to(dst.streaming()); }, [&] { walk.write_to(dst); });
}

void map_program(const Space& space, const MapSchedule& schedule, const View& src, const View& dst,
                 const std::function<Tile(const Tile&, const Block&)>& element) {
  map_program(space, schedule, {{slot::src, src}}, dst,
              [&](const Elements& x) { return element(x[slot::src], x.at()); });
}

}  // namespace kiln::ops
