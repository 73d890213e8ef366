#include "input/suggestion.hpp"

#include <algorithm>
#include <vector>

#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr size_t most_suggestions = 3;
constexpr size_t longest_mistyped_word = 64;
constexpr size_t shortest_stem = 3;
constexpr double too_far = 1e9;

std::string folded(std::string_view word) {
  std::string text = lower_case(word);
  std::ranges::replace(text, '_', '-');
  return text;
}

/// The fewest letters to add, drop, change or swap with a neighbour.
size_t edit_distance(std::string_view from, std::string_view to) {
  const size_t width = to.size() + 1;
  std::vector<size_t> table((from.size() + 1) * width);
  const auto edits = [&](size_t i, size_t j) -> size_t& { return table[i * width + j]; };
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      size_t& least = edits(i, j) = i + j;
      if (i == 0 || j == 0) continue;
      least = std::min({edits(i - 1, j) + 1, edits(i, j - 1) + 1, edits(i - 1, j - 1) + (from[i - 1] != to[j - 1])});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        least = std::min(least, edits(i - 2, j - 2) + 1);
    }
  }
  return table.back();
}

/// Leaving out a whole part, as in `gelu` or `post-ops`, is likelier than a slip. Another ending is less likely.
double remoteness(const std::string& word, const std::string& known) {
  if (word == known) return 0;
  const size_t shorter = std::min(word.size(), known.size());
  if (shorter >= shortest_stem && (known.starts_with(word + '-') || known.ends_with('-' + word))) return 0.5;
  const size_t allowed = std::min(std::max<size_t>(word.size() / 3, 1), shorter - 1);
  if (std::max(word.size(), known.size()) - shorter <= allowed) {
    if (const size_t edits = edit_distance(word, known); edits <= allowed) return static_cast<double>(edits);
  }
  return shorter >= shortest_stem && (known.starts_with(word) || word.starts_with(known)) ? 2.5 : too_far;
}

}  // namespace

std::string suggestion(std::string_view word, std::string_view words, std::string_view prefix) {
  if (word.empty() || word.size() > longest_mistyped_word) return "";
  const std::string typed = folded(word);
  std::vector<std::string> nearest;
  double least = too_far;
  for (const std::string& known : split(words, ' ')) {
    const double distance = known.empty() ? too_far : remoteness(typed, folded(known));
    if (distance == too_far || distance > least) continue;
    if (distance < least) nearest.clear();
    least = distance;
    nearest.push_back(std::string(prefix) + known);
  }
  if (nearest.empty() || nearest.size() > most_suggestions) return "";
  return fmt::format("; did you mean {}?", join(nearest, " or "));
}

}  // namespace kiln::bench
