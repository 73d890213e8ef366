#include "ops/families/reduce.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "ops/common/ranking.hpp"

#include "kiln/tile/control.hpp"
#include "ops/families/stages.hpp"
#include "tile/convert.hpp"

namespace kiln::ops {
namespace {

using namespace tile;
using Totals = std::vector<Tile>;

DataType storage_of(const Statistic& statistic) { return storage_type(statistic.type); }

/// The bytes that each statistic has in scratch memory, for one result.
int64_t word_of(const Reduce& reduce) {
  int bytes = 0;
  for (const Statistic& statistic : reduce.statistics) bytes = std::max(bytes, size_of(storage_of(statistic)));
  return bytes;
}

class Programs {
 public:
  Programs(const Reduce& reduce, const Space& space, const ReduceSchedule& schedule, int64_t parts_offset)
      : reduce_(reduce), space_(space), schedule_(schedule), parts_offset_(parts_offset) {}

  /// Reduces the source, to the destination or to its parts.
  void reduce_source() const {
    std::vector<Cut> cuts = schedule_.cuts;
    if (schedule_.slab > 0) {
      for (const int axis : schedule_.kept)
        cuts.push_back({axis, axis == schedule_.spread.lane_axis() ? schedule_.chunk : 1});
    }
    for_each_piece(space_.region(schedule_.steps), cuts, static_cast<int>(schedule_.cuts.size()),
                   [&](const Region& piece) {
                     if (schedule_.slab > 0) return reduce_by_slabs(piece);
                     for_each_result(schedule_, piece, [&](const Block& at) { deliver(piece, at, totals(piece, at)); });
                   });
  }

  /// Combines the parts, in order, into the destination.
  void reduce_parts(const ReduceSchedule& second) const {
    const int axis = schedule_.split_axis;
    const Sweep all = Sweep::whole(axis, schedule_.parts, schedule_.parts, second.steps[axis]);
    for_each_piece(space_.region(second.steps), second.cuts, static_cast<int>(second.cuts.size()),
                   [&](const Region& piece) {
                     for_each_result(second, piece, [&](const Block& at) {
                       Totals totals;
                       for (size_t which = 0; which < reduce_.statistics.size(); ++which) {
                         const Statistic& statistic = reduce_.statistics[which];
                         const View view = parts(which);
                         const Tile total = fold({statistic.reducer, statistic.type}, at.with_spread(second.spread),
                                                 {&all, 1}, [&](const Block& part) { return view.load(part); });
                         totals.push_back(reduce(statistic.reducer, total, axis));
                       }
                       finish(at, totals);
                     });
                   });
  }

 private:
  void for_each_result(const ReduceSchedule& schedule, const Region& piece,
                       const std::function<void(const Block&)>& body) const {
    for_each_block(Block(space_.rank(), schedule.results), pick(piece, schedule.kept), body);
  }

  /// Combines what is still apart along the reduced axes.
  Tile gather(Reducer reducer, Tile total) const {
    // A CPU's results want the lanes that this frees.
    const int axis = schedule_.results.lane_axis();
    if (axis != no_axis && schedule_.spread.unit(axis) == 1) return reduce_lanes_into(reducer, total, axis);
    for (const int reduced : schedule_.reduced) total = reduce(reducer, total, reduced);
    return total;
  }

  /// One statistic's results, with the parts along the split axis.
  View parts(size_t which) const {
    std::vector<Digit> digits{{schedule_.split_axis, 0, schedule_.part_stride}};
    int64_t stride = space_.volume(schedule_.kept);
    for (const int axis : schedule_.kept) digits.push_back({axis, 0, stride /= space_.length(axis)});
    const int64_t offset = static_cast<int64_t>(which) * schedule_.parts * schedule_.part_stride * word_of(reduce_);
    return {buffer(slot::shared_scratch) + parts_offset_ + offset, storage_of(reduce_.statistics[which]),
            std::move(digits)};
  }

  /// Each statistic over the piece's stretch of the reduced axes.
  Totals totals(const Region& piece, const Block& at) const {
    const View src = space_.view(slot::src);
    Totals totals;
    for (const Statistic& statistic : reduce_.statistics) {
      const Folding folding{statistic.reducer, statistic.type, schedule_.grain, schedule_.chains};
      const Tile total =
          fold(folding, at.with_spread(schedule_.spread), pick(piece, schedule_.reduced), [&](const Block& block) {
            return statistic.term_at ? statistic.term_at(block) : statistic.term(src.load(block));
          });
      totals.push_back(gather(statistic.reducer, total));
    }
    return totals;
  }

  void reduce_by_slabs(const Region& piece) const {
    std::vector<RunningTotal> running;
    for (const Statistic& statistic : reduce_.statistics) {
      const int axis = schedule_.spread.lane_axis();
      const View view(workspace() + std::ssize(running) * schedule_.chunk * word_of(reduce_), storage_of(statistic),
                      {{axis, 0, 1}});
      running.push_back({statistic.reducer, view.placed_at(axis, piece[axis].begin)});
    }
    const Sweep& rows = piece[schedule_.split_axis];
    const Index slabs = rows.pieces(schedule_.slab);
    loop(slabs, [&](const Index& slab) {
      Region part = piece;
      part[rows.axis] = rows.piece(slab, schedule_.slab);
      for_each_result(schedule_, part, [&](const Block& at) {
        add_stage(slab, slabs, running, at, totals(part, at), [&](const Totals& all) { deliver(piece, at, all); });
      });
    });
  }

  void deliver(const Region& piece, const Block& at, const Totals& totals) const {
    if (schedule_.parts == 1) return finish(at, totals);
    const Block part =
        at.with(schedule_.split_axis, {.origin = piece[schedule_.split_axis].begin / schedule_.part_length});
    for (size_t which = 0; which < totals.size(); ++which) parts(which).store(part, totals[which]);
  }

  void finish(const Block& at, const Totals& totals) const {
    const int axis = schedule_.kept.back();
    std::vector<Tile> results;
    for (int reg = 0; reg < at.registers(axis); ++reg) {
      Totals slices;
      for (const Tile& total : totals) slices.push_back(total.slice(axis, reg));
      const Block slice = at.slice(axis, reg);
      results.push_back(reduce_.finish(slices, slice).broadcast(slice.layout()));
    }
    space_.view(slot::dst).store(at, concat(axis, results));
  }

  const Reduce& reduce_;
  const Space& space_;
  const ReduceSchedule& schedule_;
  int64_t parts_offset_;
};

}  // namespace

void add_reduce(Plan::State& plan, std::string_view name, const Reduce& reduce, const Space& space,
                const ReduceSchedule& schedule, const Target& target) {
  const Programs programs(reduce, space, schedule, plan.shared_bytes);
  const int64_t statistics = std::ssize(reduce.statistics);
  plan.launches.push_back(make_launch(plan, target, {name, schedule.threads, [&] { programs.reduce_source(); }}));
  plan.workspace_bytes = std::max(plan.workspace_bytes, statistics * schedule.chunk * word_of(reduce));
  if (schedule.parts == 1) return;
  const ReduceSchedule second = schedule_parts(schedule, space, target);
  plan.launches.push_back(make_launch(plan, target, {"parts", second.threads, [&] { programs.reduce_parts(second); }}));
  plan.shared_bytes += statistics * schedule.parts * schedule.part_stride * word_of(reduce);
}

}  // namespace kiln::ops
