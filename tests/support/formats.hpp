// The number formats by their plain definitions. A long double holds every value of every one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/data_type.hpp"

namespace kiln {

long double value_of(DataType type, uint64_t code);
/// The value of `type` that a conversion must give.
long double converted(DataType type, long double value);
/// The code of a value that the type has.
uint64_t code_of(DataType type, long double value);

uint64_t code_at(DataType type, std::span<const std::byte> bytes, int64_t element);
void set_code(DataType type, std::span<std::byte> bytes, int64_t element, uint64_t code);

/// All NaNs are alike, but the two zeros are not.
bool is_same_number(long double a, long double b);

}  // namespace kiln
