#include "text.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <charconv>
#include <cmath>
#include <cstring>
#include <fstream>

#include "input/suggestion.hpp"

namespace kiln::bench {
namespace {

template <class Number>
bool read_number(std::string_view text, Number& value) {
  if (!text.starts_with("+-")) text = without_prefix(text, "+");
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc() && end == text.data() + text.size();
}

}  // namespace

UsageError UsageError::at(std::string_view place) const {
  if (has_place_) return *this;
  UsageError placed(fmt::format("{}{}{}", place, place.empty() ? "" : ": ", printable(what())), kind_);
  placed.has_place_ = true;
  return placed;
}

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

std::vector<std::string> split_chain(std::string_view text) {
  std::vector<std::string> members;
  for (const std::string& part : split(text, '+')) {
    if (!members.empty() && part.find_first_of("0123456789.") == 0) {
      members.back() += "+" + part;
    } else {
      members.push_back(part);
    }
  }
  return members;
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
  for (size_t start = 0; start <= words.size();) {
    const size_t end = std::min(words.find(' ', start), words.size());
    if (words.substr(start, end - start) == word) return true;
    start = end + 1;
  }
  return false;
}

std::string printable(std::string_view text, size_t longest) {
  std::string shown = text.size() <= longest
                          ? std::string(text)
                          : fmt::format("{}...{}", text.substr(0, longest / 2), text.substr(text.size() - longest / 2));
  std::ranges::replace_if(shown, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
  return shown;
}

std::string size_text(size_t bytes) {
  return bytes >= 1 << 20 ? fmt::format("{} MiB", bytes >> 20) : fmt::format("{} KiB", bytes >> 10);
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
  if (is_one_of(word, words)) return word;
  throw UsageError(fmt::format("'{}' is not one of: {}{}", text, words, suggestion(word, words)));
}

std::string read_bytes(std::istream& stream, size_t most) {
  std::string bytes;
  std::array<char, 1 << 16> chunk;
  while (stream && bytes.size() < most) {
    stream.read(chunk.data(), static_cast<std::streamsize>(std::min(chunk.size(), most - bytes.size())));
    bytes.append(chunk.data(), stream.gcount());
  }
  return bytes;
}

std::string read_file(const std::string& path, size_t most) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes = read_bytes(file, most);
  if (!file && !file.eof()) throw UsageError(fmt::format("cannot read '{}': {}", path, std::strerror(errno)));
  return bytes;
}

bool LineReader::read(std::string& line) {
  line.clear();
  ++number_;
  std::array<char, 1 << 12> chunk;
  while (true) {
    const bool has_newline = stream_.getline(chunk.data(), chunk.size()).good();
    line.append(chunk.data(), stream_.gcount() - (has_newline ? 1 : 0));
    if (line.size() > longest_)
      throw UsageError(fmt::format("line {} is longer than {}", number_, size_text(longest_)));
    if (has_newline) return true;
    if (stream_.eof() || stream_.bad() || stream_.gcount() == 0) return !line.empty();
    stream_.clear();  // The chunk was full.
  }
}

}  // namespace kiln::bench
