#pragma once

#include <string>
#include <string_view>

namespace kiln::bench {

/// "; did you mean --mode?", with the nearest of `words` and any that tie with it, each after `prefix`. It is empty if
/// none is near. `words` are separated by spaces.
std::string suggestion(std::string_view word, std::string_view words, std::string_view prefix = "");

}  // namespace kiln::bench
