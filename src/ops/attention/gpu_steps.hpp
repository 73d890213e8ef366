// What attention's GPU kernels share. Each takes a block of rows through its keys a step at a time, and keeps a
// running softmax, so that only one step's scores ever exist.
#pragma once

#include <optional>

#include "kiln/tile/control.hpp"
#include "ops/attention/parts.hpp"
#include "tile/fold.hpp"

namespace kiln::ops::attention {

/// Combines those lanes of each register, into all of them.
tile::Tile join_lanes(const tile::Tile& tile, const tile::Factor& lanes, tile::Reducer reducer);

/// The 16-bit type that holds the query, the key and the value exactly, if there is one.
std::optional<DataType> factor_type(const Problem& problem);

/// How many parts to cut the keys into, where `slots` blocks of rows run at a time and each step takes `keys`.
int64_t choose_parts(const Problem& problem, int64_t blocks, int64_t slots, int keys);

/// The steps that one part of a block of queries takes. They start at multiples of their size.
struct KeySteps {
  KeySteps(const Problem& problem, const tile::Index& batch, const tile::Index& first_query, int queries, int size,
           const tile::Index& part, int64_t parts);

  tile::Index key(const tile::Index& step) const { return first + step * size; }
  /// Whether some of those queries do not see all the step's keys.
  tile::Predicate is_edge(const tile::Index& step, const tile::Range& queries) const;

  const Problem& problem;
  int size;
  bool has_edges;
  tile::Index length;  ///< Of the sequence.
  tile::Index first, count;
};

class RunningSoftmax {
 public:
  /// The block's spread is that of the scores.
  RunningSoftmax(const Problem& problem, const tile::Block& rows);

  struct Step {
    tile::Tile weights;
    tile::Tile shrink;  ///< What the sums of earlier steps must be multiplied by.
  };
  /// Takes the products of the queries and the step's keys. Only an edge pays for hiding keys.
  Step add(const tile::Tile& products, const KeySteps& steps, const tile::Index& step, const tile::Predicate& is_edge);

  /// Of each row's weights so far.
  tile::Tile total() const;
  /// Stores what `Parts` needs. `at` is the rows, by the width.
  void store_part(const Parts& parts, const tile::Index& part, const tile::Tile& sums, const tile::Block& at) const;

 private:
  tile::Tile weight(const tile::Tile& difference) const;

  const Problem& problem_;
  tile::Factor key_lanes_;
  tile::Block scores_, rows_;
  /// The scale, where it can wait until it costs nothing: until the exponential's own multiplication. Otherwise 1.
  double late_scale_;
  tile::Var top_, total_;  // Each lane has its own share of the total.
};

}  // namespace kiln::ops::attention
