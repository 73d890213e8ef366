#include "ops/families/map.hpp"

#include "ops/common/tune.hpp"
#include "tile/control.hpp"

namespace kiln::ops {

using namespace tile;

void map_program(const Space& space, const MapSchedule& schedule, const View& src, const View& dst,
                 const std::function<Tile(const Tile&, const Block&)>& element) {
  const auto write_to = [&](const View& out) {
    for_each_piece(space.region(schedule.steps), schedule.cuts, schedule.shared_cuts, [&](const Region& piece) {
      for_each_block(Block(space.rank(), schedule.lane_axis), pick(piece, schedule.order), [&](const Block& block) {
        const auto hint = tune("H", 0) ? ir::Hint::distant : ir::Hint::normal;
        const int r = tune("X", 0) ? schedule.order.back() : space.axes_by_stride(0).back();
        const int w = tune("X", 0) ? schedule.order.back() : space.axes_by_stride(3).back();
        if (tune("PS", 0))
          src.shifted(tune("X", 0) ? src.offset(r, tune("PS", 0)) : tune("PS", 0)).prefetch(block, hint);
        if (tune("PD", 0))
          dst.shifted(tune("X", 0) ? dst.offset(w, tune("PD", 0)) : tune("PD", 0)).prefetch(block, hint);
        out.store(block, map(src.load(block), block, element));
      });
    });
  };
  if (!schedule.streams) return write_to(dst);
  if_(dst.address() % target().cache_line == 0, [&] { write_to(dst.streaming()); }, [&] { write_to(dst); });
}

}  // namespace kiln::ops
