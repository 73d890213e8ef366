#pragma once

// The options and the steps that many drivers have alike.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "drivers/driver.hpp"
#include "input/tensors.hpp"

namespace kiln::bench {

/// A type for each of `count` tensors, or one for them all.
template <size_t count>
std::string parse_types(std::string_view text) {
  return parse_fields(text, count, parse_type_name, true);
}

template <size_t count>
std::string parse_tags(std::string_view text) {
  return parse_fields(text, count, parse_tag);
}

/// Any number of fields, joined by colons.
template <Option::Parser parse>
std::string parse_each(std::string_view text) {
  return parse_fields(text, std::ranges::count(text, ':') + 1, parse);
}

template <size_t count>
std::string parse_stride_lists(std::string_view text) {
  return parse_fields(text, count, parse_strides);
}

std::string parse_count(std::string_view text);

Option direction_option(std::string_view default_value = "FWD_D");
Option batch_option();
Option axis_option();
Option in_place_option();
/// --strides=SRC:DST, in place of the two `tags`.
Option strides_option(std::string_view tags);
Option run_time_option();

std::string_view never_invalid(const Case& bench_case, std::string_view engine);
bool is_in_place(const Case& bench_case);
/// Why the case cannot be in place, if it asks to be.
std::string_view why_not_in_place(const Case& bench_case, std::string_view src_type, std::string_view dst_type,
                                  std::string_view src_tag, std::string_view dst_tag);
bool has_sum_post_op(const Case& bench_case);

/// The descriptor's first tensor, with --mb applied.
Dims source_dims(const Case& bench_case);
/// --axis, as it was given.
int axis_of(const Case& bench_case);

/// The first source and the destination, as a description has them.
struct Ends {
  Tensor src, dst;
  PostOps post_ops;
  /// The dimensions that are withheld until the plan runs.
  uint32_t withheld = 0;

  /// Another tensor of their rank, with those withheld unless it is broadcast along them.
  Tensor alongside(const Tensor& tensor) const;
};

/// Begins a problem with its first source, the destination and the post-ops' tensors. It reads --inplace and
/// --runtime-dim-mask, and refuses the attributes that only products and reorders have.
Ends add_ends(Problem& problem, const Case& bench_case, Purpose purpose, Operand first, Tensor dst);

/// Reads --attr-scales, which may name only the `arguments`. Those of `src1` come back as the weights'.
Quantization add_scales(Problem& problem, const Case& bench_case, std::string_view arguments, const Ends& ends);

/// The sources of a sum or a concatenation, and its destination.
struct ManyToOne {
  std::vector<Tensor> sources;
  Tensor dst;
  PostOps post_ops;
};

/// Reads --sdt, --stag, --strides, --ddt and --dtag for sources of these `dims`.
ManyToOne add_sources(Problem& problem, const Case& bench_case, Purpose purpose, const std::vector<Dims>& dims,
                      const Dims& dst_dims);
/// The field of `option` for source `index` of `count`. A single one serves all.
std::string field_for_source(const Case& bench_case, std::string_view option, size_t index, size_t count);

}  // namespace kiln::bench
