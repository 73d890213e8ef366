#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"

#pragma GCC visibility push(default)
namespace kiln {

/// dst = post_ops(softmax(scale * query x key^T + mask) x value), in one call that never holds all the scores.
///
/// Each tensor is batch x heads x tokens x size, in any layout, with a size of up to 256. The heads of `key` and
/// `value` divide those of `query`, and each serves that many in a row. A query that sees no key gives zeros.
struct Attention {
  /// Where each query stands among its sequence's keys. It sees none after that place.
  enum class Causal : uint8_t {
    none,
    top_left,      ///< The first query is at the first key.
    bottom_right,  ///< The last query is at the last key, as in decoding.
  };

  Tensor query;
  Tensor key;
  Tensor value;
  Tensor dst;
  /// 1 / sqrt(query's size) if there is none.
  std::optional<float> scale;
  /// Batch x heads x queries x keys, with 1 for any that it does not vary along. One of type `boolean` is not added,
  /// but hides the keys where it is false.
  std::optional<Tensor> mask;
  Causal causal = Causal::none;
  /// With `causal`, a query sees only this many keys, the last of them at its own place. 0 sets no limit.
  int64_t window = 0;
  /// `Arguments::key_lengths` has an s32 for each sequence: how many of its keys there are so far. What lies beyond
  /// them does not change the result. A length outside the cache counts as the nearest one inside it.
  bool has_key_lengths = false;
  /// Makes the cache paged: the first dimension of `key` and `value` counts pages, and their tokens are a page's.
  /// This is s32, batch x the most pages that a sequence has, and holds each sequence's page numbers in order. A number
  /// outside the cache counts as the nearest one inside it.
  std::optional<Tensor> block_table;
  PostOps post_ops;
};

std::vector<Candidate> implementations(const Attention& attention, const Device& device,
                                       const PlanOptions& options = {});

}  // namespace kiln
#pragma GCC visibility pop
