#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::bench {

/// A fault in the command line or in a file that it names. It ends the run.
class UsageError : public std::runtime_error {
 public:
  /// The values are benchdnn's exit codes.
  enum class Kind : uint8_t { bad_value = 1, unusable = 2 };

  explicit UsageError(const std::string& message, Kind kind = Kind::bad_value)
      : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

/// Empty parts are kept, so there is always at least one.
std::vector<std::string> split(std::string_view text, char separator);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string lower_case(std::string_view text);
std::string_view without_prefix(std::string_view text, std::string_view prefix);
/// Whether `word` is among `words`, which are separated by spaces.
bool is_one_of(std::string_view word, std::string_view words);

/// The place of `word` among `words`, which are in the order of an enumeration.
template <class Enumeration>
Enumeration enumerator(std::string_view word, std::string_view words) {
  const std::vector<std::string> all = split(words, ' ');
  size_t place = 0;
  while (place < all.size() && all[place] != word) ++place;
  return static_cast<Enumeration>(place);
}

// These throw UsageError unless all of the text is a value.
int64_t parse_integer(std::string_view text, int64_t least = 0, int64_t most = INT64_MAX);
float parse_real(std::string_view text);
bool parse_bool(std::string_view text);
/// One of `words`, whatever its letter case.
std::string parse_word(std::string_view text, std::string_view words);

/// All the bytes of a file. Throws UsageError with the system's reason.
std::string read_file(const std::string& path);

}  // namespace kiln::bench
