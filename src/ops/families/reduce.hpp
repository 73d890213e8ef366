// The reduce family: each element of the destination comes from one or more folds over the reduced axes.
#pragma once

#include <functional>
#include <vector>

#include "ops/families/reduce_schedule.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

struct Statistic {
  tile::Reducer reducer;
  tile::Type type;
  /// What each element of the source contributes.
  std::function<tile::Tile(const tile::Tile&)> term;
  /// Takes its place, for a term that reads several tensors.
  std::function<tile::Tile(const tile::Block&)> term_at;
};

struct Reduce {
  std::vector<Statistic> statistics;
  /// The value to store, from a tile of each statistic.
  std::function<tile::Tile(std::span<const tile::Tile>, const tile::Block&)> finish;
};

/// Adds the kernels, and the scratch memory that they need, to a plan.
void add_reduce(Plan::State& plan, std::string_view name, const Reduce& reduce, const Space& space,
                const ReduceSchedule& schedule, const Target& target);

}  // namespace kiln::ops
