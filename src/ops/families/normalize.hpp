// The normalise family: each element of the destination comes from the source's, and from two statistics of the line
// that it is in. The first is the line's centre, and the second the spread of the deviations from that.
#pragma once

#include <optional>
#include <vector>

#include "kiln/post_ops.hpp"
#include "kiln/quantization.hpp"
#include "ops/families/lines.hpp"
#include "runtime/plan_state.hpp"

namespace kiln::ops {

struct Statistics {
  Field center, spread;
};

/// A primitive's arithmetic.
struct Recipe {
  /// If there is none, the centre is 0.
  std::function<Field(Lines&, const Field& x)> center;
  std::function<tile::Tile(const tile::Tile& x, const tile::Tile& center)> deviation;
  std::function<Field(Lines&, const Field& deviation)> spread;
  /// The statistics of lines, from those of their parts. Here each element of `Lines` stands for a part.
  std::function<Statistics(Lines&, const Statistics& parts, const Field& lengths)> merge;
  std::function<tile::Tile(const tile::Tile& deviation, const tile::Tile& spread, const Space&, const tile::Block&)>
      result;
  bool deviation_is_costly = false;
  double cycles = 0;  ///< For each element, on a CPU.
};

struct Normalize {
  /// A tensor whose dimension i lies along the source's `dims[i]`.
  struct Operand {
    int slot;
    Tensor tensor;
    std::vector<int> dims;
  };

  std::string_view operation;
  Tensor src, dst;
  /// The dimensions that a line does not run along. Each position of them has a line,
  std::vector<int> kept;
  int64_t group = 1;  ///< or along the last of them, each run of this many has.
  std::vector<Operand> inputs;
  /// Over `kept`. The centres are in `slot::mean`, and the spreads in `slot::variance`.
  std::optional<Tensor> statistics;
  bool statistics_are_given = false;
  std::optional<Coefficients> src_scales, dst_scales;
  PostOps post_ops;
  Recipe recipe;
};

/// Checks what all of the family have: src, dst, their scales and the post-ops.
void check_normalize(const Normalize& normalize);
std::vector<Candidate> rank_normalize(Normalize normalize, const Device& device, const PlanOptions& options);

}  // namespace kiln::ops
