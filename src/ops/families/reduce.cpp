#include "ops/families/reduce.hpp"

#include "core/arithmetic.hpp"
#include "ops/common/ranking.hpp"

#include "ops/families/stages.hpp"
#include "tile/control.hpp"

namespace kiln::ops {
namespace {

using namespace tile;
using Totals = std::vector<Tile>;

constexpr int64_t word = 4;

DataType storage_of(const Statistic& statistic) { return statistic.type == Type::f32 ? f32 : s32; }

class Programs {
 public:
  Programs(const Reduce& reduce, const Space& space, const ReduceSchedule& schedule)
      : reduce_(reduce), space_(space), schedule_(schedule) {}

  /// The elements between one part's results and the next's: whole cache lines, so that threads share none.
  int64_t part_stride() const { return round_up(space_.volume(schedule_.kept), 16); }

  /// Reduces the source, to the destination or to its parts.
  void reduce_source() const {
    std::vector<Cut> cuts = schedule_.cuts;
    if (schedule_.slab > 0) {
      for (const int axis : schedule_.kept) cuts.push_back({axis, axis == schedule_.lane_axis ? schedule_.chunk : 1});
    }
    for_each_piece(space_.region(schedule_.steps), cuts, static_cast<int>(schedule_.cuts.size()),
                   [&](const Region& piece) {
                     if (schedule_.slab > 0) return reduce_by_slabs(piece);
                     for_each_result(piece, [&](const Block& at) { deliver(piece, at, totals(piece, at)); });
                   });
  }

  /// Combines the parts, in order, into the destination.
  void reduce_parts() const {
    for_each_result(space_.region(schedule_.steps), [&](const Block& at) {
      const Sweep all = Sweep::whole(schedule_.split_axis, schedule_.parts, schedule_.parts);
      Totals totals;
      for (size_t which = 0; which < reduce_.statistics.size(); ++which) {
        const Statistic& statistic = reduce_.statistics[which];
        const View view = parts(which);
        totals.push_back(fold({statistic.reducer, statistic.type}, at, {&all, 1},
                              [&](const Block& part) { return view.load(part); }));
      }
      finish(at, totals);
    });
  }

 private:
  void for_each_result(const Region& piece, const std::function<void(const Block&)>& body) const {
    for_each_block(Block(space_.rank(), schedule_.result_axis), pick(piece, schedule_.kept), body);
  }

  /// One statistic's results, with the parts along the split axis.
  View parts(size_t which) const {
    std::vector<Digit> digits{{schedule_.split_axis, 0, part_stride()}};
    int64_t stride = space_.volume(schedule_.kept);
    for (const int axis : schedule_.kept) digits.push_back({axis, 0, stride /= space_.length(axis)});
    const int64_t offset = static_cast<int64_t>(which) * schedule_.parts * part_stride() * word;
    return {parameter(slot::shared_scratch) + offset, storage_of(reduce_.statistics[which]), std::move(digits)};
  }

  /// Each statistic over the piece's stretch of the reduced axes.
  Totals totals(const Region& piece, const Block& at) const {
    const View src = space_.view(slot::src);
    Totals totals;
    for (const Statistic& statistic : reduce_.statistics) {
      const Folding folding{statistic.reducer, statistic.type, schedule_.grain, schedule_.chains};
      const Tile total = fold(folding, at.with_lane_axis(schedule_.lane_axis), pick(piece, schedule_.reduced),
                              [&](const Block& block) { return statistic.term(src.load(block)); });
      const bool across_lanes = schedule_.lane_axis != schedule_.result_axis;
      totals.push_back(across_lanes ? reduce_lanes_into(statistic.reducer, total, schedule_.result_axis) : total);
    }
    return totals;
  }

  void reduce_by_slabs(const Region& piece) const {
    std::vector<RunningTotal> running;
    for (const Statistic& statistic : reduce_.statistics) {
      const int axis = schedule_.lane_axis;
      const View view(workspace() + std::ssize(running) * schedule_.chunk * word, storage_of(statistic),
                      {{axis, 0, 1}});
      running.push_back({statistic.reducer, view.placed_at(axis, piece[axis].begin)});
    }
    const Sweep& rows = piece[schedule_.split_axis];
    const Index slabs = rows.pieces(schedule_.slab);
    loop(slabs, [&](const Index& slab) {
      Region part = piece;
      part[rows.axis] = rows.piece(slab, schedule_.slab);
      for_each_result(part, [&](const Block& at) {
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
    std::vector<Tile> results;
    for (int reg = 0; reg < at.registers(at.lane_axis()); ++reg) {
      Totals slices;
      for (const Tile& total : totals) slices.push_back(total.slice(at.lane_axis(), reg));
      const Block slice = at.slice(at.lane_axis(), reg);
      results.push_back(reduce_.finish(slices, slice).broadcast(slice.layout()));
    }
    space_.view(slot::dst).store(at, concat(at.lane_axis(), results));
  }

  const Reduce& reduce_;
  const Space& space_;
  const ReduceSchedule& schedule_;
};

}  // namespace

void add_reduce(Plan::State& plan, std::string_view name, const Reduce& reduce, const Space& space,
                const ReduceSchedule& schedule, const Target& target) {
  const Programs programs(reduce, space, schedule);
  const int64_t statistics = std::ssize(reduce.statistics);
  plan.launches.push_back(make_launch(name, target, schedule.threads, [&] { programs.reduce_source(); }));
  plan.workspace_bytes = statistics * schedule.chunk * word;
  if (schedule.parts == 1) return;
  plan.launches.push_back(make_launch("parts", target, 1, [&] { programs.reduce_parts(); }));
  plan.shared_bytes = statistics * schedule.parts * programs.part_stride() * word;
}

}  // namespace kiln::ops
