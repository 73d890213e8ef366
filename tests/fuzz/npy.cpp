// The input is a .npy file.

#include "data/npy.hpp"

#include <algorithm>
#include <cmath>
#include <optional>
#include <sstream>

#include "data/numbers.hpp"
#include "targets.hpp"
#include "text.hpp"

namespace kiln::bench::fuzz {
namespace {

std::optional<Array> array_in(const std::string& bytes) {
  std::istringstream stream(bytes);
  try {
    return read_npy(stream);
  } catch (const UsageError&) {
    return std::nullopt;
  }
}

void require_read_back(Array array, DataType type) {
  for (double& value : array.values) value = round_to(type, value);
  const std::optional<Array> again = array_in(npy_bytes(array, type));
  const auto is_same = [](double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); };
  require(again && again->dims == array.dims && std::ranges::equal(again->values, array.values, is_same),
          "a written file reads back", name_of(type));
}

}  // namespace

int kiln_fuzz_npy(const uint8_t* data, size_t size) {
  const std::string bytes(reinterpret_cast<const char*>(data), size);
  const std::optional<Array> array = array_in(bytes);
  if (!array) return 0;
  require(std::ssize(array->values) == Tensor{f32, array->dims}.elements(), "there is a value for each element");
  require(!array_in(bytes.substr(0, size - 1)) && !array_in(bytes + '\0'), "a file of another length is refused");
  for (const DataType type : data_types()) require_read_back(*array, type);
  return 0;
}

}  // namespace kiln::bench::fuzz
