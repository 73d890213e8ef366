#pragma once

// The grammars of a logged call's tensors and attributes, old and new. Both throw UsageError.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace kiln::bench {

struct LoggedTensor {
  std::string role;
  std::string type;
  std::string tag;
  std::string strides;   ///< Empty if it is dense.
  bool is_open = false;  ///< The application let oneDNN choose the layout.
  std::string bias_mask;
  std::string compensation;  ///< As --oflag takes it.
};

/// Absent tensors are left out. A BLAS-style call has its operands' strides among the `attributes`.
std::vector<LoggedTensor> logged_tensors(std::string_view column, std::string_view attributes);

/// The NAME:VALUE words of a column.
std::vector<std::pair<std::string, std::string>> logged_pairs(std::string_view column);

/// The same for attributes, as options whose names all begin with "attr-". Values that a log omits are made up. The
/// output scale of older logs becomes the scale of one of `driver`'s inputs.
std::vector<std::pair<std::string, std::string>> logged_attributes(std::string_view column, std::string_view driver);

}  // namespace kiln::bench
