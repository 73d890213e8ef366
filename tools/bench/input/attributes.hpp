#pragma once

// benchdnn's --attr-* values. They are read whole, whatever Kiln supports: a case that Kiln cannot express must still
// be counted, and be told from a syntax error.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/post_ops.hpp"

namespace kiln::bench {

/// One entry of --attr-scales or --attr-zero-points.
struct QuantizationEntry {
  std::string argument;  ///< "src", "wei", "dst", ...
  std::string policy;    ///< Empty if the mask was a number.
  uint32_t mask = 0;
  std::optional<double> value;  ///< Only with mask 0; otherwise the driver makes the values up.
  std::string type;
  Dims groups;
};

/// A tensor that a post-op reads.
struct PostOpInput {
  std::string type;
  uint32_t mask = 0;
  std::string tag = "any";
  std::string strides;
};

/// The dw post-op. Its sizes hold for every spatial axis.
struct DepthwiseEntry {
  int64_t kernel = 1, stride = 1, padding = 0;
  std::string type;
};

/// One member of --attr-post-ops. The tensors in `op` are blank until the destination is known.
struct PostOpEntry {
  std::optional<PostOp> op;  ///< Empty for a fused convolution.
  std::vector<PostOpInput> inputs;
  std::string sum_type;
  DepthwiseEntry depthwise;
};

std::vector<QuantizationEntry> parse_scales(std::string_view text);
std::vector<QuantizationEntry> parse_zero_points(std::string_view text);
std::vector<PostOpEntry> parse_post_ops(std::string_view text);
/// These take a name in small letters, with or without its prefix.
std::optional<Eltwise::Function> function_named(std::string_view name);
std::optional<Binary::Operation> operation_named(std::string_view name);
/// The names that they know, separated by spaces.
std::string function_names();
std::string operation_names();
/// The seed in a value of --attr-rounding-mode, if it rounds the destination stochastically.
std::optional<int32_t> stochastic_seed(std::string_view text);

// These return the usual spelling, which is empty where the value asks for nothing.
std::string parse_precomputed_reductions(std::string_view text);
std::string parse_dropout(std::string_view text);
std::string parse_rounding_mode(std::string_view text);

std::string parse_fpmath(std::string_view text);

}  // namespace kiln::bench
