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

/// Anything may follow the number: a carriage return, a colour code, a logger's closing quote.
std::optional<double> leading_time(std::string_view text) {
  double ms = 0;
  const std::errc error = std::from_chars(text.data(), text.data() + text.size(), ms).ec;
  return error == std::errc() && ms >= 0 && ms <= longest_call_ms ? std::optional(ms) : std::nullopt;
}

class LogReader {
 public:
  void read_line(std::string_view line) {
    ++log.lines;
    // A line has several records where one was cut off and the next began.
    for (size_t start = line.find(record_marker); start != std::string_view::npos;) {
      log.is_from_kiln |= line.substr(0, start).ends_with("kiln");
      line.remove_prefix(start + record_marker.size());
      start = line.find(record_marker);
      read_record(line.substr(0, start));
    }
  }

  Log log;

 private:
  void read_record(std::string_view text) {
    std::string_view column = take_column(text);
    while (is_version_or_timestamp(column)) column = take_column(text);
    if (column == "graph" && take_column(text) == "exec") ++log.graph_executions;
    if (column == "primitive") column = take_column(text);
    if (column != "exec") return;

    take_column(text);  // The engine.
    const std::string_view start = text;
    for (int i = 0; i < columns_of_a_call; ++i) take_column(text);
    const std::optional<double> ms = leading_time(trimmed(text));
    if (!ms) {
      if (log.incomplete++ == 0) log.first_incomplete_line = log.lines;
      return;
    }
    const auto [place, is_new] =
        places_.try_emplace(std::string(start.substr(0, start.size() - text.size() - 1)), log.calls.size());
    if (is_new) log.calls.push_back({with_single_spaces(place->first), log.lines});
    ++log.calls[place->second].count;
    log.calls[place->second].total_ms += *ms;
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
