#include "kiln/data_type.hpp"

#include <array>
#include <cstddef>

#include "core/check.hpp"

namespace kiln {
namespace {

struct Traits {
  std::string_view name;
  int bits;
  bool integer;
  bool has_sign;
  double largest;
};

// In the order of `DataType`.
constexpr auto all_traits = std::to_array<Traits>({
    {"f32", 32, false, true, 0x1.fffffep127},
    {"bf16", 16, false, true, 0x1.fep127},
    {"f16", 16, false, true, 65504},
    {"s32", 32, true, true, 0x1p31 - 1},
    {"s8", 8, true, true, 127},
    {"u8", 8, true, false, 255},
    {"f64", 64, false, true, 0x1.fffffffffffffp1023},
    {"f8_e5m2", 8, false, true, 57344},
    {"f8_e4m3", 8, false, true, 448},
    {"f4_e2m1", 4, false, true, 6},
    {"e8m0", 8, false, false, 0x1p127},
    {"s64", 64, true, true, 0x1p63},
    {"u64", 64, true, false, 0x1p64},
    {"u32", 32, true, false, 0x1p32 - 1},
    {"s16", 16, true, true, 32767},
    {"u16", 16, true, false, 65535},
    {"s4", 4, true, true, 7},
    {"u4", 4, true, false, 15},
    {"s2", 2, true, true, 1},
    {"u2", 2, true, false, 3},
    {"boolean", 8, true, false, 1},
});

const Traits& traits_of(DataType type) {
  const auto index = static_cast<size_t>(type);
  if (index >= all_traits.size()) reject("{} is not the value of any DataType", index);
  return all_traits[index];
}

}  // namespace

std::span<const DataType> data_types() {
  static constexpr auto types = [] {
    std::array<DataType, all_traits.size()> all{};
    for (size_t index = 0; index < all.size(); ++index) all[index] = static_cast<DataType>(index);
    return all;
  }();
  return types;
}

int size_in_bits(DataType type) { return traits_of(type).bits; }

int size_of(DataType type) {
  const int bits = size_in_bits(type);
  if (bits < 8)
    reject("size_of: an element of {} takes {} bits; ask size_in_bits, or Tensor::bytes", name_of(type), bits);
  return bits / 8;
}

bool is_signed(DataType type) { return traits_of(type).has_sign; }

double largest_value(DataType type) { return traits_of(type).largest; }

bool is_integer(DataType type) { return traits_of(type).integer; }

std::string_view name_of(DataType type) { return traits_of(type).name; }

std::optional<DataType> data_type_named(std::string_view name) {
  for (size_t index = 0; index < all_traits.size(); ++index) {
    if (all_traits[index].name == name) return static_cast<DataType>(index);
  }
  return std::nullopt;
}

}  // namespace kiln
