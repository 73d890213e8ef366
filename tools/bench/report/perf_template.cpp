#include "report/perf_template.hpp"

#include <algorithm>

#include "input/suggestion.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view number_fields =
    "time ops flops ibytes obytes iobytes bw clocks freq idx cpdtime cptime ctime";
constexpr std::string_view text_fields =
    "prb desc name impl engine driver attr dir prop alg cfg dt sdt ddt bia_dt tag stag wtag dtag stat_tag axis group "
    "flags mb activation direction ctx-init ctx-exe";
constexpr std::string_view timing_columns = "%Gops%,%+ctime%,%-time%,%-Gflops%,%0time%,%0Gflops%";

struct Field {
  char statistic = '-';
  double unit = 1;
  std::string_view name;
};

Field parse_field(std::string_view text) {
  Field field;
  const auto take = [&](std::string_view letters) {
    if (text.empty() || letters.find(text[0]) == std::string_view::npos) return '\0';
    const char letter = text[0];
    text.remove_prefix(1);
    return letter;
  };
  if (const char statistic = take("-0+")) field.statistic = statistic;
  if (const char unit = take("KMG")) field.unit = unit == 'K' ? 1e3 : unit == 'M' ? 1e6 : 1e9;
  field.name = text;
  if (!is_one_of(text, number_fields) && !is_one_of(text, text_fields)) {
    const std::string names = fmt::format("{} {}", number_fields, text_fields);
    throw UsageError(fmt::format("'{}' is not one of the fields: {}{}", text, names, suggestion(text, names)));
  }
  return field;
}

double number_of(const Field& field, const Outcome& outcome) {
  const Timing timing = outcome.timing.value_or(Timing());
  const double ms = field.statistic == '-' ? timing.fastest : field.statistic == '0' ? timing.mean : timing.slowest;
  const auto per_second = [ms](double amount) { return ms > 0 ? amount / ms * 1e3 : 0; };
  const std::string_view name = field.name;
  if (name == "time") return ms;
  if (name == "ops") return outcome.operations;
  if (name == "flops") return per_second(outcome.operations);
  if (name == "ibytes") return outcome.input_bytes;
  if (name == "obytes") return outcome.output_bytes;
  if (name == "iobytes") return outcome.input_bytes + outcome.output_bytes;
  if (name == "bw") return per_second(outcome.input_bytes + outcome.output_bytes);
  if (name == "cpdtime" && outcome.timing) return outcome.phases.list;
  if (name == "cptime" && outcome.timing) return outcome.phases.compile;
  if (name == "ctime" && outcome.timing) return outcome.phases.create();
  return 0;  // As in benchdnn, `clocks` and `freq` are not measured.
}

/// The value of the option that a field stands for, or nothing if the driver has none.
std::string option_text(std::string_view name, const Case& bench_case) {
  if (name == "bia_dt") name = "bia-dt";
  if (name == "flags" && !bench_case.has(name)) name = "oflag";
  if (name == "sdt" && !bench_case.has(name)) name = "dt";
  return bench_case.has(name) ? bench_case[name] : "";
}

}  // namespace

PerfTemplate::PerfTemplate(std::string_view text, const Driver& driver) : text_(text), driver_(driver.name) {
  if (text == "def" || text == "csv" || text.empty()) {
    text_ = fmt::format("perf,%engine%,%impl%,%name%,{},{}",
                        text == "csv" ? fmt::format("{},%attr%,%desc%", driver.csv_columns) : "%prb%", timing_columns);
  }
  parts_ = split(text_, '%');
  if (parts_.size() % 2 == 0) throw UsageError("a field lacks its closing %");
  for (size_t i = 1; i < parts_.size(); i += 2) parse_field(parts_[i]);
}

std::string PerfTemplate::headers() const {
  std::string names;
  for (size_t i = 0; i < parts_.size(); ++i) {
    const std::string& part = parts_[i];
    const char first = i % 2 == 1 ? part[0] : '\0';
    const std::string_view prefix = first == '-' ? "min_" : first == '0' ? "avg_" : first == '+' ? "max_" : "";
    names.append(prefix).append(part, prefix.empty() ? 0 : 1);
  }
  return fmt::format("Template entries: {}\n{}", text_, names);
}

std::string PerfTemplate::format(const Case& bench_case, const Outcome& outcome, std::string_view engine) const {
  const auto value_of = [&](const Field& field) -> std::string {
    if (field.name == "idx") return std::to_string(outcome.number + 1);
    if (is_one_of(field.name, number_fields)) return fmt::format("{:g}", number_of(field, outcome) / field.unit);
    if (field.name == "prb") return outcome.repro;
    if (field.name == "desc") return bench_case.descriptor().text;
    if (field.name == "name") return bench_case.descriptor().name;
    if (field.name == "impl") return outcome.impl;
    if (field.name == "engine") return std::string(engine);
    if (field.name == "driver") return std::string(driver_);
    if (field.name == "attr") return bench_case.attribute_text();
    return option_text(field.name, bench_case);
  };
  std::string line;
  for (size_t i = 0; i < parts_.size(); ++i) line += i % 2 == 0 ? parts_[i] : value_of(parse_field(parts_[i]));
  return line;
}

}  // namespace kiln::bench
