#include "runtime/tuning.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <ranges>

#include "core/check.hpp"

namespace kiln {
namespace {

constexpr int most_overrating = 3;

template <class SomeTuning>
auto numbers_of(SomeTuning& tuning) {
  auto& [l1, l2, l3, processors] = tuning.overrating;
  using Number = std::pair<std::string_view, decltype(&tuning.threads)>;
  return std::to_array<Number>(
      {{"threads=", &tuning.threads}, {"l1=", &l1}, {"l2=", &l2}, {"l3=", &l3}, {"processors=", &processors}});
}

}  // namespace

std::string to_string(const Tuning& tuning) {
  std::string text = tuning.implementation;
  for (const auto& [name, value] : numbers_of(tuning)) {
    if (*value != 0) text += fmt::format("{}{}{}", text.empty() ? "" : "+", name, *value);
  }
  return text.empty() ? "default" : text;
}

Tuning parse_tuning(const std::string& text) {
  Tuning tuning;
  const auto numbers = numbers_of(tuning);
  for (const auto part : std::views::split(text, '+')) {
    const std::string_view word(part.begin(), part.end());
    const auto* number = std::ranges::find_if(numbers, [&](const auto& own) { return word.starts_with(own.first); });
    const char* const end = word.data() + word.size();
    if (word.starts_with("jit:") || word == "simple:any") {
      tuning.implementation = word;
    } else if (number != numbers.end()) {
      const auto [stop, error] = std::from_chars(word.data() + number->first.size(), end, *number->second);
      if (error != std::errc() || stop != end) reject("'{}' does not end with a whole number", word);
    } else if (word != "default") {
      reject("'{}' is no part of a tuning, such as jit:packed:avx2+threads=4+l1=1+l2=-1+l3=2+processors=1", word);
    }
  }
  check_tuning(tuning);
  return tuning;
}

void check_tuning(const Tuning& tuning) {
  if (tuning.threads < 0) reject("the tuning has threads={}; it must be 0 or more", tuning.threads);
  for (const auto& [name, value] : numbers_of(tuning)) {
    if (value != &tuning.threads && (*value < -most_overrating || *value > most_overrating))
      reject("the tuning has {}{}; it must be from {} to {}", name, *value, -most_overrating, most_overrating);
  }
}

}  // namespace kiln
