#pragma once

#include <iosfwd>
#include <string>
#include <vector>

#include "kiln/tensor.hpp"

namespace kiln::bench {

/// A tensor's values in row-major order, whatever its type and layout.
struct Array {
  Dims dims;
  std::vector<double> values;
};

/// Reads a NumPy file of floats, integers or booleans, in either byte order and either axis order. Throws UsageError.
Array read_npy(std::istream& stream);
Array read_npy(const std::string& path);

/// A file of values of `type`. NumPy has no bf16, so that is widened to f32.
std::string npy_bytes(const Array& array, DataType type);
void write_npy(const std::string& path, const Array& array, DataType type);

}  // namespace kiln::bench
