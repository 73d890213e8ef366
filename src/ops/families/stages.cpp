#include "ops/families/stages.hpp"

#include "kiln/tile/control.hpp"

namespace kiln::ops {

using namespace tile;

void add_stage(const Index& stage, const Index& stages, std::span<const RunningTotal> running, const Block& block,
               std::vector<Tile> totals, const std::function<void(const std::vector<Tile>&)>& finish) {
  const Block inside = block.without_padding();
  const auto each_total = [&](const auto& visit) {
    for (size_t which = 0; which < totals.size() && !block.is_padding(); ++which) visit(running[which], totals[which]);
  };
  each_total([&](const RunningTotal& earlier, Tile& total) {
    Var sum(total);
    if_(stage != 0, [&] {
      sum.set(map(total, inside, [&](const Tile& part, const Block& at) {
        return combine(earlier.reducer, earlier.memory.load(at), part);
      }));
    });
    total = sum.get();
  });
  if_(
      stage == stages - 1, [&] { finish(totals); },
      [&] { each_total([&](const RunningTotal& later, const Tile& total) { later.memory.store(inside, total); }); });
}

}  // namespace kiln::ops
