#include "kiln/data_type.hpp"

#include <array>
#include <cstddef>

#include "core/check.hpp"

namespace kiln {
namespace {

struct Traits {
  std::string_view name;
  int bytes;
  bool integer;
};

// In the order of `DataType`.
constexpr auto all_traits = std::to_array<Traits>({
    {"f32", 4, false},
    {"bf16", 2, false},
    {"f16", 2, false},
    {"s32", 4, true},
    {"s8", 1, true},
    {"u8", 1, true},
});

const Traits& traits_of(DataType type) {
  const auto index = static_cast<size_t>(type);
  if (index >= all_traits.size()) reject("{} is not the value of any DataType", index);
  return all_traits[index];
}

}  // namespace

int size_of(DataType type) { return traits_of(type).bytes; }

bool is_integer(DataType type) { return traits_of(type).integer; }

std::string_view name_of(DataType type) { return traits_of(type).name; }

std::optional<DataType> data_type_named(std::string_view name) {
  for (size_t index = 0; index < all_traits.size(); ++index) {
    if (all_traits[index].name == name) return static_cast<DataType>(index);
  }
  return std::nullopt;
}

}  // namespace kiln
