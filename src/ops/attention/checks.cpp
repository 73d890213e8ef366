#include "ops/attention/checks.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "ops/common/post_ops.hpp"

namespace kiln::ops::attention {
namespace {

constexpr int64_t largest_head = 256;
/// Positions are compared as s32.
constexpr int64_t longest_sequence = int64_t{1} << 30;

void check_known(std::string_view name, const Tensor& tensor, int rank, std::string_view dimensions) {
  check_tensor(operation, name, tensor);
  if (tensor.rank() != rank) reject("attention: {} is {}; it must be {}", name, to_string(tensor.dims), dimensions);
  if (tensor.has_run_time_dims()) {
    fail(Error::Kind::unimplemented,
         "attention: {} is {}; run-time dimensions are not supported, so describe the whole cache and set "
         "has_key_lengths",
         name, to_string(tensor.dims));
  }
}

void check_shapes(const Attention& a) {
  const auto& [query, key, value] = std::tie(a.query.dims, a.key.dims, a.value.dims);
  if (query[3] != key[3])
    reject("attention: query is {} but key is {}; their last dimensions must be equal", to_string(query),
           to_string(key));
  if (!std::equal(key.begin(), key.end() - 1, value.begin())) {
    reject("attention: key is {} but value is {}; all but their last dimensions must be equal", to_string(key),
           to_string(value));
  }
  if (key[1] == 0 ? query[1] != 0 : query[1] % key[1] != 0)
    reject("attention: query has {} heads and key has {}; key's heads must divide query's", query[1], key[1]);
  if (!a.block_table && key[0] != query[0] && key[0] != 1) {
    reject("attention: query's batch is {} but key's is {}; it must be the same or 1, unless there is a block_table",
           query[0], key[0]);
  }
  if (query[3] < 1 || std::max(query[3], value[3]) > largest_head) {
    reject("attention: query's head size is {} and value's is {}; each must be from 1 to {}", query[3], value[3],
           largest_head);
  }
  if (const Dims wanted{query[0], query[1], query[2], value[3]}; a.dst.dims != wanted)
    reject("attention: dst is {}; for these inputs it must be {}", to_string(a.dst.dims), to_string(wanted));
}

void check_pages(const Attention& a, const Tensor& table) {
  check_known("block_table", table, 2, "batch x pages");
  if (table.type != s32 || table.dims[0] != a.query.dims[0]) {
    reject("attention: block_table is {} {}; it must be s32, with a row for each of query's {} sequences",
           name_of(table.type), to_string(table.dims), a.query.dims[0]);
  }
  if (a.key.dims[0] < 1 || a.key.dims[2] < 1)
    reject("attention: key is {}; a paged cache needs a page, and a token in each", to_string(a.key.dims));
  if (table.dims[1] > longest_sequence / a.key.dims[2])
    reject("attention: {} pages of {} tokens are over 2^30 keys", table.dims[1], a.key.dims[2]);
}

void check_masks(const Attention& a) {
  if (a.causal > Attention::Causal::bottom_right)
    reject("attention: causal is {}; it must be one of Attention::Causal", static_cast<int>(a.causal));
  if (a.window < 0) reject("attention: window is {}; it must be positive, or 0 for no limit", a.window);
  if (a.window > 0 && a.causal == Attention::Causal::none)
    reject("attention: window is {}, but causal is none; set causal, to say where each query stands", a.window);
  if (!a.mask) return;
  check_known("mask", *a.mask, 4, "batch x heads x queries x keys");
  const Dims scores{a.query.dims[0], a.query.dims[1], a.query.dims[2], most_keys(a)};
  if (!std::ranges::equal(a.mask->dims, scores, [](int64_t own, int64_t full) { return own == full || own == 1; })) {
    reject("attention: mask is {} but the scores are {}; each of its dimensions must be theirs or 1",
           to_string(a.mask->dims), to_string(scores));
  }
}

}  // namespace

int64_t most_keys(const Attention& attention) {
  return attention.key.dims[2] * (attention.block_table ? attention.block_table->dims[1] : 1);
}

void check(const Attention& attention) {
  for (const auto& [name, tensor] : {std::pair("query", &attention.query), std::pair("key", &attention.key),
                                     std::pair("value", &attention.value), std::pair("dst", &attention.dst)}) {
    check_known(name, *tensor, 4, "batch x heads x tokens x size");
    if (tensor->dims[2] > longest_sequence)
      reject("attention: {} has {} tokens; the most is 2^30", name, tensor->dims[2]);
  }
  check_shapes(attention);
  if (attention.block_table) check_pages(attention, *attention.block_table);
  check_masks(attention);
  if (attention.scale && !std::isfinite(*attention.scale))
    reject("attention: scale is {}; it must be finite", *attention.scale);
  check_no_self_overlap(operation, "dst", attention.dst);
  check_post_ops(operation, attention.post_ops, attention.dst);
}

}  // namespace kiln::ops::attention
