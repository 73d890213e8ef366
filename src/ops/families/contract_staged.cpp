#include "ops/families/contract_staged.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/arithmetic.hpp"
#include "core/check.hpp"
#include "kiln/tile/control.hpp"

#include "ops/families/spread.hpp"
#include "runtime/plan_state.hpp"
#include "tile/convert.hpp"
#include "tile/fold.hpp"
#include "tile/tensor_cores.hpp"

namespace kiln::ops {
namespace {

using namespace tile;

constexpr int least_side = 32;

/// Four groups make a block, one for each scheduler. The largest tile takes half of each lane's registers. Smaller ones
/// go deeper, to keep as many loads in flight.
struct Form {
  int rows, columns, groups_down, groups_across, depth;
};
constexpr std::array forms{Form{128, 128, 2, 2, 8}, Form{64, 128, 2, 2, 16}, Form{128, 64, 2, 2, 16},
                           Form{64, 64, 2, 2, 16},  Form{32, 64, 2, 2, 32},  Form{64, 32, 4, 1, 32}};

/// One operand's way into shared memory, where it has room for two slices of factors. Tensor cores read it along the
/// depth. Other products read it along the lines; padding those keeps a transposition from bank conflicts.
class Stager {
 public:
  Stager(const Space& space, const StagedSchedule& schedule, const GpuAccess& access, int slot, int64_t offset)
      : space_(space),
        access_(access),
        feed_(space, slot, schedule.arithmetic),
        grain_(schedule.grains[slot]),
        lines_(slot == slot::src ? dot_axes(space).rows : dot_axes(space).columns),
        depth_(dot_axes(space).depth),
        tile_(slot == slot::src ? schedule.rows : schedule.columns),
        share_(tile_ / schedule.groups()),
        slice_(schedule.depth),
        on_tensor_cores_(schedule.arithmetic.tensor_cores != nullptr),
        offset_(offset) {}

  int64_t bytes() const { return 2 * slice_bytes(); }

  /// The slice that starts at `depth`, over positions that count from the corner of the tile and of the slice.
  View staged(const Index& depth) const {
    const Index address = shared_memory() + offset_ + depth / slice_ % 2 * slice_bytes();
    if (on_tensor_cores_) return {address, feed_.type(), {{lines_, 0, slice_}, {depth_, 0, 1}}};
    return {address, feed_.type(), {{lines_, 0, 1}, {depth_, 0, pitch()}}};
  }
  DotOperand reader(const Index& depth) const {
    return [view = on_tensor_cores_ ? raw(staged(depth)) : staged(depth)](const Block& at) { return view.load(at); };
  }

  /// This group's share of that slice of the tile at `corner`. Past the ends it is zero.
  Tile fetch(const Block& corner, const Index& member, const Index& depth) const {
    const Index lines = space_[lines_].extent.index();
    const Index length = access_.depth(corner);
    // The slice after the last is fetched too, so the depth is never known to be whole.
    const Block block = corner.with_spread(spread())
                            .with(lines_, Range::clipped(corner[lines_].origin + member * share_, share_, lines, tile_))
                            .with(depth_, Range::clipped(depth, slice_, length, 0));
    return access_.load(feed_, block).broadcast(block.layout());
  }

  void stage(const Tile& share, const Index& member, const Index& depth) const {
    const Block block = Block(space_.rank(), spread())
                            .with(lines_, Range::whole(member * share_, share_))
                            .with(depth_, Range::whole(0, slice_));
    (share.type() == Type::s32 ? raw(staged(depth)) : staged(depth)).store(block, share);
  }

 private:
  int pitch() const { return tile_ + 4; }
  int64_t slice_bytes() const { return int64_t{slice_} * (on_tensor_cores_ ? tile_ : pitch()) * size_of(feed_.type()); }

  /// Lanes follow the tensor's memory. Where the slice lies the other way they follow it for one sector only.
  TileLayout spread() const {
    const bool along_depth = grain_.along_depth;
    const int fast = along_depth ? depth_ : lines_;
    const bool transposes = along_depth != on_tensor_cores_;
    const int sector = 256 / size_in_bits(space_.type(feed_.slot()));
    int run = std::min(grain_.run, std::max(1, share_ * slice_ / target().lanes));
    Spread lanes(target());
    lanes.add(fast, along_depth ? slice_ : share_, run, transposes ? std::max(1, sector / run) : target().lanes);
    run = transposes && on_tensor_cores_ ? 4 / size_of(feed_.type()) : 1;
    lanes.add(along_depth ? lines_ : depth_, along_depth ? share_ : slice_, run);
    return lanes.layout();
  }

  const Space& space_;
  const GpuAccess& access_;
  GpuFeed feed_;
  Grain grain_;
  int lines_, depth_;  // Axes.
  int tile_, share_, slice_;
  bool on_tensor_cores_;
  int64_t offset_;
};

/// Sums that are to be scaled take registers of their own. So does each byte that is not fetched as part of a word.
int largest_tile_for(const Space& space, const StagedSchedule& schedule, const Target& target) {
  const GpuArithmetic& arithmetic = schedule.arithmetic;
  for (const int slot : {slot::src, slot::weights}) {
    const GpuFeed feed(space, slot, arithmetic);
    const int run = schedule.grains[slot].run;
    if (size_of(feed.type()) == 1 && (!feed.is_stored_as_factors() || std::min(run, target.buffer_alignment) < 4))
      return 64 * 64;
  }
  return arithmetic.scales_sums || arithmetic.words() > 1 ? 64 * 128 : 128 * 128;
}

std::vector<Cut> cuts_of(const Space& space, const StagedSchedule& schedule) {
  std::vector<Cut> cuts;
  for (const int axis : schedule.batch_axes) cuts.push_back({axis, 1});
  cuts.insert(cuts.end(), {{dot_axes(space).rows, schedule.rows}, {dot_axes(space).columns, schedule.columns}});
  return cuts;
}

}  // namespace

Grain grain_of(const Space& space, int slot) {
  const DotAxes axes = dot_axes(space);
  const int lines = slot == slot::src ? axes.rows : axes.columns;
  const bool along_depth = space.stride(slot, axes.depth) < space.stride(slot, lines);
  return {along_depth, widest_aligned_run(space, slot, along_depth ? axes.depth : lines)};
}

std::string why_not_staged(const Space& space) {
  const DotAxes axes = dot_axes(space);
  if (space.extent(axes.rows) < least_side || space.extent(axes.columns) < least_side)
    return "too few rows or columns share what is loaded";
  return space.has_padding() ? "dst has padding" : "";
}

StagedSchedule schedule_staged(const Space& space, const GpuArithmetic& arithmetic, const std::array<Grain, 2>& grains,
                               const Target& target) {
  const DotAxes axes = dot_axes(space);
  const DotInstruction* const tensor_cores = arithmetic.tensor_cores;
  StagedSchedule s{.arithmetic = arithmetic, .grains = grains, .batch_axes = space.axes_by_stride(slot::dst, false)};
  std::erase_if(s.batch_axes, [&](int axis) { return space[axis].name != 0; });
  s.cycles = std::numeric_limits<double>::infinity();
  const StagedSchedule common = s;
  const int largest_tile = largest_tile_for(space, common, target);
  for (const Form& form : forms) {
    if (form.rows * form.columns > largest_tile) continue;
    StagedSchedule own = common;
    own.rows = form.rows;
    own.columns = form.columns;
    own.groups_down = form.groups_down;
    own.groups_across = form.groups_across;
    own.depth = tensor_cores != nullptr ? fragment_depth(*tensor_cores) : form.depth / arithmetic.words();
    own.blocks = groups_for(space, cuts_of(space, own), target);
    // A processor's blocks take turns at its units, and each also waits for a slice of its own to arrive.
    const double tiles =
        static_cast<double>(space.volume(own.batch_axes) * ceil_div(space.extent(axes.rows), own.rows)) *
        static_cast<double>(ceil_div(space.extent(axes.columns), own.columns));
    const double products = own.rows * own.columns * own.depth / (tensor_cores != nullptr ? 32.0 * own.depth : 128.0);
    const double slice = products + (tensor_cores != nullptr ? 2.0 : 0.08 * own.depth) * (own.rows + own.columns);
    const double slices = static_cast<double>(ceil_div(space.extent(axes.depth), own.depth) + 2);
    own.cycles = slices * std::max(std::ceil(tiles / target.processors) * slice, slice + 500);
    if (own.cycles < s.cycles) s = own;
  }
  return s;
}

void staged_program(const Space& space, const StagedSchedule& schedule, const GpuAccess& access) {
  const DotAxes axes = dot_axes(space);
  const DotInstruction* const tensor_cores = schedule.arithmetic.tensor_cores;
  const Stager a(space, schedule, access, slot::src, 0);
  const Stager b(space, schedule, access, slot::weights, a.bytes());
  builder().thread_block() = {.groups = schedule.groups(), .shared_bytes = a.bytes() + b.bytes()};

  // Each lane holds runs of 4 both ways, so that it reads 16 bytes of a slice at once.
  Spread lanes(target());
  lanes.add(axes.columns, least_side, 4, 8);
  lanes.add(axes.rows, least_side, 4);
  const Index member = group() % schedule.groups();
  const int rows = schedule.rows / schedule.groups_down;
  const int columns = schedule.columns / schedule.groups_across;
  const Block own = Block(space.rank(), tensor_cores != nullptr ? tensor_core_spread(axes) : lanes.layout())
                        .with(axes.rows, Range::whole(member / schedule.groups_across * rows, rows))
                        .with(axes.columns, Range::whole(member % schedule.groups_across * columns, columns));
  const auto slices_at = [&](const Block& corner) {
    const Index length = ceil_div(access.depth(corner), schedule.depth) * schedule.depth;
    Sweep slices = Sweep::whole(axes.depth, length, length, schedule.depth);
    slices.multiple = schedule.depth;
    if (const std::optional<int64_t> most = space[axes.depth].extent.known())
      slices.longest = round_up(*most, schedule.depth);
    return slices;
  };

  const auto add_slice = [&](Tile sums, const Index& depth) {
    const DotOperand left = a.reader(depth);
    const DotOperand right = b.reader(depth);
    if (tensor_cores != nullptr)
      return dot_on_tensor_cores(sums, left, right, own.with(axes.depth, Range::whole(0, schedule.depth)), axes,
                                 *tensor_cores);
    for (int first = 0; first < schedule.depth; ++first)
      sums = dot(sums, left, right, own.with(axes.depth, {.origin = first}), axes);
    return sums;
  };

  const std::vector<Cut> cuts = cuts_of(space, schedule);
  for_each_piece(
      space.region(std::vector(space.rank(), 1)), cuts, static_cast<int>(cuts.size()),
      [&](const Region& piece) {
        Block corner(space.rank(), own.spread());
        for (const Cut& cut : cuts) corner = corner.with(cut.axis, {.origin = piece[cut.axis].begin});
        // The loads come first and their stores last, so that `meanwhile` hides their latency.
        const auto fetch = [&](const Index& depth, const auto& meanwhile) {
          const Tile left = a.fetch(corner, member, depth);
          const Tile right = b.fetch(corner, member, depth);
          meanwhile();
          a.stage(left, member, depth);
          b.stage(right, member, depth);
          perform(ir::Op::block_sync);
        };
        fetch(0, [] {});
        Block tile = corner;
        for (const auto& [axis, grid] : {Cut{axes.rows, schedule.rows}, Cut{axes.columns, schedule.columns}}) {
          const Index extent = space[axis].extent.index();
          tile = tile.with(axis, Range::clipped(corner[axis].origin + own[axis].origin, own[axis].size, extent, grid));
        }
        const Sweep slices = slices_at(corner);
        const Tile sums = accumulate({.type = schedule.arithmetic.sums, .grain = schedule.depth}, tile, {&slices, 1},
                                     [&](Tile total, const Block& at) {
                                       const Index& depth = at[axes.depth].origin;
                                       fetch(depth + schedule.depth, [&] {
                                         total =
                                             add_stretch(space, schedule.arithmetic, total, at,
                                                         [&](const Tile& before) { return add_slice(before, depth); });
                                       });
                                       return total;
                                     });
        for (int reg = 0; reg < tile.registers(axes.rows); ++reg) {
          const Block part = tile.slice(axes.rows, reg);
          access.dst(part).store(part, map(sums.slice(axes.rows, reg), part, access.finish));
        }
      },
      Takers::blocks);
}

}  // namespace kiln::ops
