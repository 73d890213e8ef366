#pragma once

#include <string>
#include <vector>

#include "kiln/tensor.hpp"

namespace kiln::bench {

/// A tensor's values in row-major order, whatever its type and layout.
struct Array {
  Dims dims;
  std::vector<double> values;
};

/// Reads a NumPy file of floats, integers or booleans, in either byte order and either axis order.
Array read_npy(const std::string& path);
/// Writes values of `type`. NumPy has no bf16, so that is widened to f32.
void write_npy(const std::string& path, const Array& array, DataType type);

}  // namespace kiln::bench
