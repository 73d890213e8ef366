#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#pragma GCC visibility push(default)
namespace kiln {

/// How one element is stored. Elements of 4 and 2 bits share bytes, the earlier in the lower bits.
enum class DataType : uint8_t {
  f32,
  bf16,
  f16,
  s32,
  s8,
  u8,
  f64,
  f8_e5m2,
  f8_e4m3,  ///< It has no infinity, and peaks at 448.
  f4_e2m1,  ///< Plus or minus 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  e8m0,     ///< 2^(byte - 127), or NaN for 255: a scale.
  s64,
  u64,
  u32,
  s16,
  u16,
  s4,
  u4,
  s2,
  u2,
  boolean,  ///< A byte. Any but 0 is read as 1, and any number but 0 is stored as 1.
};
using enum DataType;

std::span<const DataType> data_types();

int size_in_bits(DataType type);
/// Bytes per element. Throws for a type whose elements share bytes.
int size_of(DataType type);
/// True for `boolean` too.
bool is_integer(DataType type);
bool is_signed(DataType type);
/// The largest finite value, to the nearest double.
double largest_value(DataType type);
std::string_view name_of(DataType type);
std::optional<DataType> data_type_named(std::string_view name);

}  // namespace kiln
#pragma GCC visibility pop
