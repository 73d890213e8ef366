#include "replay/log.hpp"

#include <algorithm>
#include <charconv>
#include <istream>
#include <optional>
#include <string_view>
#include <unordered_map>

#include "input/limits.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

// What precedes it has changed with the library's name.
constexpr std::string_view record_marker = "_verbose,";
constexpr int columns_of_a_call = 7;
// No call takes years, and the sum of such times stays finite.
constexpr double longest_call_ms = 1e12;

bool is_blank(char letter) { return letter == ' ' || letter == '\t' || letter == '\r'; }

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view take_column(std::string_view& text) {
  const std::string_view column = text.substr(0, text.find(','));
  text.remove_prefix(std::min(column.size() + 1, text.size()));
  return trimmed(column);
}

std::string with_single_spaces(std::string_view columns) {
  std::string text;
  for (int i = 0; i < columns_of_a_call; ++i) {
    if (i > 0) text += ',';
    for (const char letter : take_column(columns)) {
      if (!is_blank(letter) || text.back() != ' ') text += is_blank(letter) ? ' ' : letter;
    }
  }
  return text;
}

bool is_version_or_timestamp(std::string_view column) {
  return !column.empty() && column.find_first_not_of("v0123456789.") == std::string_view::npos;
}

/// Whether `columns` and the `rest` after their comma meet within a logger's time of day, as in 07:21:23,456.
bool meet_in_a_clock(std::string_view columns, std::string_view rest) {
  constexpr size_t reach = 6;
  std::string shape =
      fmt::format("{},{} ", columns.substr(columns.size() - std::min(columns.size(), reach)), rest.substr(0, 4));
  std::ranges::replace_if(shape, [](char letter) { return letter >= '0' && letter <= '9'; }, '0');
  return shape.starts_with(":00:00,000") && !shape.starts_with(":00:00,0000");
}

/// A time ends its line, but for a carriage return, a colour code, or the end of a logger's string. A number that
/// anything else follows is the start of other output, after a cut.
std::optional<double> logged_time(std::string_view text) {
  std::string number(text.substr(0, text.find_first_of("\r\033\"'\\")));
  // Some locales have a decimal comma.
  if (const size_t comma = number.find(','); comma != std::string::npos && comma > 0) number[comma] = '.';
  const std::string_view digits = trimmed(number);
  double ms = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), ms);
  const bool is_whole = error == std::errc() && end == digits.data() + digits.size();
  return is_whole && ms >= 0 && ms <= longest_call_ms ? std::optional(ms) : std::nullopt;
}

class LogReader {
 public:
  void read_line(std::string_view line) {
    ++log.lines;
    // A line has several records where one was cut off and the next began.
    for (size_t start = line.find(record_marker); start != std::string_view::npos;) {
      const bool is_from_kiln = line.substr(0, start).ends_with("kiln");
      line.remove_prefix(start + record_marker.size());
      start = line.find(record_marker);
      read_record(line.substr(0, start), is_from_kiln);
    }
  }

  Log log;

 private:
  void read_record(std::string_view text, bool is_from_kiln) {
    std::string_view column = take_column(text);
    while (is_version_or_timestamp(column)) column = take_column(text);
    if (column == "graph" && take_column(text) == "exec") ++log.graph_executions;
    if (column == "primitive") column = take_column(text);
    if (column != "exec") return;

    take_column(text);  // The engine.
    const std::string_view start = text;
    for (int i = 0; i < columns_of_a_call; ++i) take_column(text);
    const std::optional<double> ms = logged_time(trimmed(text));
    const std::string_view columns = start.substr(0, start.size() - text.size() - 1);
    if (!ms || meet_in_a_clock(columns, text)) {
      if (log.incomplete++ == 0) log.first_incomplete_line = log.lines;
      return;
    }
    const auto [place, is_new] = places_.try_emplace(std::string(columns), log.calls.size());
    if (is_new) log.calls.push_back({with_single_spaces(place->first), log.lines});
    LoggedCall& call = log.calls[place->second];
    ++call.count;
    call.total_ms += *ms;
    call.is_from_kiln |= is_from_kiln;
  }

  std::unordered_map<std::string, size_t> places_;
};

}  // namespace

Log read_log(std::istream& stream) {
  LogReader reader;
  LineReader lines(stream, longest_log_line);
  for (std::string line; lines.read(line);) {
    // PowerShell redirects to UTF-16, in which a record is its ASCII with zero bytes between.
    if (line.find('\0') != std::string::npos) std::erase(line, '\0');
    reader.read_line(line);
  }
  return std::move(reader.log);
}

}  // namespace kiln::bench
