#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace kiln {

/// How one element is stored.
enum class DataType : uint8_t { f32, bf16, f16, s32, s8, u8 };
using enum DataType;

/// Bytes per element.
int size_of(DataType type);
bool is_integer(DataType type);
std::string_view name_of(DataType type);
std::optional<DataType> data_type_named(std::string_view name);

}  // namespace kiln
