#include "text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>

namespace kiln::bench {
namespace {

template <class Number>
bool read_number(std::string_view text, Number& value) {
  text = without_prefix(text, "+");
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text.append(i == 0 ? "" : separator).append(parts[i]);
  return text;
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

std::string_view without_prefix(std::string_view text, std::string_view prefix) {
  return text.starts_with(prefix) ? text.substr(prefix.size()) : text;
}

bool is_one_of(std::string_view word, std::string_view words) {
  const std::vector<std::string> list = split(words, ' ');
  return std::ranges::find(list, word) != list.end();
}

int64_t parse_integer(std::string_view text, int64_t least, int64_t most) {
  int64_t value = 0;
  if (read_number(text, value) && value >= least && value <= most) return value;
  const std::string range =
      most == INT64_MAX ? fmt::format("of {} or more", least) : fmt::format("from {} to {}", least, most);
  throw UsageError(fmt::format("'{}' is not an integer {}", text, range));
}

float parse_real(std::string_view text) {
  float value = 0;
  if (!read_number(text, value) || std::isnan(value)) throw UsageError(fmt::format("'{}' is not a number", text));
  return value;
}

bool parse_bool(std::string_view text) { return is_one_of(parse_word(text, "true false 1 0"), "true 1"); }

std::string parse_word(std::string_view text, std::string_view words) {
  std::string word = lower_case(text);
  if (!is_one_of(word, words)) throw UsageError(fmt::format("'{}' is not one of: {}", text, words));
  return word;
}

std::string read_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (file.read(chunk.data(), chunk.size()) || file.gcount() > 0) bytes.append(chunk.data(), file.gcount());
  if (!file.eof()) throw UsageError(fmt::format("cannot read '{}': {}", path, std::strerror(errno)));
  return bytes;
}

}  // namespace kiln::bench
