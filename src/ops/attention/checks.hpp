#pragma once

#include <string_view>

#include "kiln/attention.hpp"

namespace kiln::ops::attention {

inline constexpr std::string_view operation = "attention";

void check(const Attention& attention);
/// How many keys a sequence has room for.
int64_t most_keys(const Attention& attention);

}  // namespace kiln::ops::attention
