#include "ops/families/map.hpp"

#include "kiln/tile/control.hpp"

namespace kiln::ops {

using namespace tile;

void map_program(const Space& space, const MapSchedule& schedule, const View& src, const View& dst,
                 const std::function<Tile(const Tile&, const Block&)>& element) {
  const auto write_to = [&](const View& out) {
    for_each_piece(space.region(schedule.steps), schedule.cuts, schedule.shared_cuts, [&](const Region& piece) {
      for_each_block(Block(space.rank(), schedule.spread), pick(piece, schedule.order), [&](const Block& block) {
        if (schedule.prefetch_bytes > 0) dst.shifted(schedule.prefetch_bytes).prefetch(block);
        out.store(block, map(src.load(block), block, element));
      });
    });
  };
  if (!schedule.streams) return write_to(dst);
  Index elements = 1;
  for (int axis = 0; axis < space.rank(); ++axis) elements = elements * space[axis].padded.index();
  if_((dst.address() % target().cache_line == 0) && (elements > schedule.most_cached),
      [&] { write_to(dst.streaming()); }, [&] { write_to(dst); });
}

}  // namespace kiln::ops
