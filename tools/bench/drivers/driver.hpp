#pragma once

#include <string_view>
#include <vector>

#include "input/options.hpp"
#include "oracle/outputs.hpp"
#include "problem.hpp"

namespace kiln::bench {

/// All that is particular to one primitive.
struct Driver {
  std::string_view name;
  /// Its descriptor's form, such as "SRC:DST".
  std::string_view form;
  std::vector<Option> options;
  /// Its own columns of --perf-template=csv.
  std::string_view csv_columns;

  /// Why benchdnn skips the case as invalid, or nothing.
  std::string_view (*why_invalid)(const Case& bench_case, std::string_view engine);
  /// Throws Error::Kind::unimplemented for what Kiln's interface cannot express. The library judges the rest.
  Problem (*describe)(const Case& bench_case, Purpose purpose);
  /// The bounds of each result, in row-major order, as the post-ops leave it.
  std::vector<Bounds> (*oracle)(const Inputs& inputs);
  /// Reads a descriptor of that `form`.
  Descriptor (*parse_descriptor)(std::string_view text, std::string_view form) = parse_dimension_lists;
  /// The bounds of the outputs that do not follow from those results, if there are any.
  Expected (*side_oracle)(const Inputs& inputs) = nullptr;
};

Driver reduction_driver();
Driver reorder_driver();
Driver matmul_driver();
Driver inner_product_driver();
Driver eltwise_driver();
Driver binary_driver();
Driver prelu_driver();
Driver sum_driver();
Driver concat_driver();
Driver shuffle_driver();
Driver softmax_driver();
Driver layer_norm_driver();
Driver group_norm_driver();
Driver batch_norm_driver();
Driver attention_driver();
Driver convolution_driver();
Driver deconvolution_driver();
Driver pooling_driver();
Driver resampling_driver();
Driver response_norm_driver();
Driver recurrent_driver();

const std::vector<Driver>& drivers();
/// Null if benchdnn has no such driver either. Throws UsageError for one that only Kiln lacks.
const Driver* find_driver(std::string_view name);

/// Throws Error::Kind::unimplemented if the case sets any of `options`, which are separated by spaces.
void require_defaults(const Case& bench_case, std::string_view options);

/// The same for the attributes about how products are summed.
void require_full_precision(const Case& bench_case);

/// Adds the destination and the post-ops' tensors to `problem`, and returns the post-ops. `withheld` marks the
/// destination's run-time dimensions.
PostOps add_outputs(Problem& problem, const Case& bench_case, Purpose purpose, const Tensor& dst,
                    uint32_t withheld = 0);

}  // namespace kiln::bench
