#include "input/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "input/limits.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

/// The copies that `\{LEAST,MOST\}` makes, given the text after its brace.
double copies_in_interval(const char* text) {
  char* end = nullptr;
  const auto least = static_cast<double>(std::strtoull(text, &end, 10));
  const auto most = static_cast<double>(*end == ',' ? std::strtoull(end + 1, nullptr, 10) : 0);
  return std::max(least + 1, most);
}

void check_pattern_cost(const std::string& text) {
  auto size = static_cast<double>(text.size());
  for (size_t place = text.find('\\'); place != std::string::npos; place = text.find('\\', place + 2)) {
    const char escaped = text[place + 1];
    if (escaped >= '1' && escaped <= '9') throw UsageError("a pattern may have no back-references");
    if (escaped == '+') size *= 2;
    if (escaped == '{') size *= copies_in_interval(text.c_str() + place + 2);
  }
  if (size > largest_pattern) {
    throw UsageError(fmt::format("a pattern's length times its repetitions may be at most {}", largest_pattern));
  }
}

}  // namespace

Pattern::Pattern(const std::string& text) {
  check_pattern_cost(text);
  if (const int error = regcomp(&regex_, text.c_str(), REG_NOSUB); error != 0) {
    std::array<char, 128> message{};
    regerror(error, &regex_, message.data(), message.size());
    throw UsageError(fmt::format("not a basic regular expression: {}", message.data()));
  }
}

}  // namespace kiln::bench
