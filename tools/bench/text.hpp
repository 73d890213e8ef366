#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <iosfwd>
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
  /// The same error after "PLACE: ", unless it has its place already. An empty place says that no token is at fault.
  UsageError at(std::string_view place) const;

 private:
  Kind kind_;
  bool has_place_ = false;
};

/// Empty parts are kept, so there is always at least one.
std::vector<std::string> split(std::string_view text, char separator);
/// Splits at `+`, but not at a number's, as in `linear:1e+06+relu`. No member can begin with a digit.
std::vector<std::string> split_chain(std::string_view text);
std::string join(const std::vector<std::string>& parts, std::string_view separator);
std::string lower_case(std::string_view text);
std::string_view without_prefix(std::string_view text, std::string_view prefix);
/// Whether `word` is among `words`, which are separated by spaces.
bool is_one_of(std::string_view word, std::string_view words);

/// Replaces control characters, with which input could command a terminal, and drops the middle of a long text.
std::string printable(std::string_view text, size_t longest = 1000);
/// "64 KiB"
std::string size_text(size_t bytes);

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

/// Up to `most` bytes. Memory follows what arrives, not `most`.
std::string read_bytes(std::istream& stream, size_t most);
/// The same for a file. Throws UsageError with the system's reason.
std::string read_file(const std::string& path, size_t most = SIZE_MAX);

/// As std::getline, but a line that never ends cannot take all the memory.
class LineReader {
 public:
  LineReader(std::istream& stream, size_t longest) : stream_(stream), longest_(longest) {}

  /// Returns false at the end. Throws UsageError if the line is too long.
  bool read(std::string& line);

 private:
  std::istream& stream_;
  size_t longest_;
  int64_t number_ = 0;
};

}  // namespace kiln::bench
