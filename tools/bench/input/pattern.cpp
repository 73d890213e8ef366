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

/// regcomp() copies what follows an anchor for each way of reaching it, so a row of optional ones has no bound.
void check_pattern_cost(const std::string& text) {
  constexpr std::string_view costly_escapes = "123456789bB<>`'";
  auto size = static_cast<double>(text.size());
  int open_groups = 0;
  for (size_t place = 0; place < text.size(); ++place) {
    const bool is_grouped_anchor =
        open_groups > 0 && (text[place] == '$' || (text[place] == '^' && text[place - 1] != '['));
    const char escaped = text[place] == '\\' ? text[++place] : ' ';
    if (is_grouped_anchor || costly_escapes.find(escaped) != std::string_view::npos)
      throw UsageError("a pattern may have no back-references, and no anchors but ^ and $ outside its groups");
    if (escaped == '(') ++open_groups;
    if (escaped == ')') --open_groups;
    if (escaped == '+') size *= 2;
    if (escaped == '{') size *= copies_in_interval(text.c_str() + place + 1);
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
