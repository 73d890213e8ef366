#include "ops/families/map.hpp"

#include "kiln/tile/control.hpp"
#include "tile/convert.hpp"
#include "tile/signature.hpp"

namespace kiln::ops {

using namespace tile;

namespace {

/// Loads a square block with its lanes along the other axis, and turns it in shared memory of the group's own.
Tile load_across(const View& src, const Block& block, const TileLayout& read_spread) {
  const int pitch = target().lanes + 1;  // Each lane of a row or a column has a bank to itself.
  const Tile loaded = src.load(block.with_spread(read_spread));
  const DataType type = storage_type(loaded.type());
  const int64_t bytes = int64_t{target().lanes} * pitch * size_of(type);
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

void walk(const Space& space, const MapSchedule& schedule, const std::function<void(const Block&)>& body) {
  for_each_piece(space.region(schedule.steps), schedule.cuts, schedule.shared_cuts, [&](const Region& piece) {
    for_each_block(Block(space.rank(), schedule.spread), pick(piece, schedule.order), body);
  });
}

}  // namespace

void map_program(const Space& space, const MapSchedule& schedule, const View& src, const View& dst,
                 const std::function<Tile(const Tile&, const Block&)>& element) {
  if (const std::optional<TileLayout>& read_spread = schedule.read_spread) {
    return for_each_piece(space.region(schedule.steps), schedule.cuts, schedule.shared_cuts, [&](const Region& piece) {
      const Block block = masked_block(Block(space.rank(), schedule.spread), piece);
      dst.store(block, map(load_across(src, block, *read_spread), block, element));
    });
  }
  if (schedule.gathers_rows && target().has_warps) builder().thread_block().groups = 16;
  const View source = schedule.gathers_rows ? src.streaming() : src;
  const auto write_to = [&](const View& out) {
    walk(space, schedule, [&](const Block& block) {
      if (schedule.prefetch_bytes > 0) dst.shifted(schedule.prefetch_bytes).prefetch(block);
      out.store(block, map(source.load(block), block, element));
    });
  };
  if (!schedule.streams) return write_to(dst);
  Index elements = 1;
  for (int axis = 0; axis < space.rank(); ++axis) elements = elements * space[axis].padded.index();
  if_((dst.address() % target().cache_line == 0) && (elements > schedule.most_cached),
      [&] { write_to(dst.streaming()); }, [&] { write_to(dst); });
}

}  // namespace kiln::ops
