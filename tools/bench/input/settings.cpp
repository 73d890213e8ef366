#include "input/settings.hpp"

#include <algorithm>
#include <array>

#include "kiln/error.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using Text = std::string_view;

void set_mode(Settings& settings, Text text) {
  settings.mode = static_cast<Mode>(parse_word(text, "c p l i r b f s")[0] - 'a' + 'A');
}

void set_modifiers(Settings& settings, Text text) {
  settings.modifiers = lower_case(text);
  if (settings.modifiers.find_first_not_of("pm") != std::string::npos) {
    throw UsageError("the modifiers are P and M", UsageError::Kind::unusable);
  }
}

void set_engine(Settings& settings, Text text) {
  const size_t colon = text.find(':');
  settings.engine = parse_word(text.substr(0, colon), "cpu cuda opencl gpu");
  const int64_t index = colon == Text::npos ? 0 : parse_integer(text.substr(colon + 1));
  if (index != 0 && settings.engine == "cpu") throw UsageError("there is only one CPU engine, cpu:0");
  if (index != 0) settings.engine += fmt::format(":{}", index);
}

void set_budget(Settings& settings, Text text) {
  if (settings.mode == Mode::fast) throw UsageError("mode F fixes the time budget", UsageError::Kind::unusable);
  settings.budget_ms = std::clamp(parse_real(text), 10.0F, 60000.0F);
}

void set_fixed_runs(Settings& settings, Text text) {
  if (settings.mode == Mode::single) throw UsageError("mode S fixes the number of runs", UsageError::Kind::unusable);
  settings.fixed_runs = parse_integer(text);
}

/// "500M" or "1.5G"
int64_t parse_size(Text text) {
  const bool has_unit = text.ends_with('M') || text.ends_with('G');
  const double count = has_unit ? parse_real(text.substr(0, text.size() - 1)) : -1;
  if (count < 0 || count > 1e6) throw UsageError(fmt::format("'{}' is not a size such as 500M or 1.5G", text));
  return static_cast<int64_t>(count * (text.ends_with('G') ? 1 << 30 : 1 << 20));
}

void set_cold_cache(Settings& settings, Text text) {
  using enum ColdCache::Scope;
  const std::vector<std::string> parts = split_chain(text);
  const std::string scope = parse_word(parts[0], "none wei all");
  settings.cold_cache = {scope == "none" ? none : scope == "wei" ? weights : all};
  if (parts.size() == 1) return;
  if (parts.size() > 2 || split(parts[1], ':')[0] != "tlb") throw UsageError("the form is MODE[+tlb[:SIZE]]");
  settings.cold_cache.extra_bytes = parse_size(parts[1] == "tlb" ? "1G" : without_prefix(parts[1], "tlb:"));
}

void set_summary(Settings& settings, Text text) {
  settings.summarise_failures = settings.summarise_impls = true;
  settings.summarise_impls_as_csv = false;
  for (const std::string& member : split(text, '+')) {
    const std::string part = parse_word(without_prefix(member, "no-"), "failures impl impl-csv");
    const bool wanted = !member.starts_with("no-");
    if (part == "failures") settings.summarise_failures = wanted;
    if (part == "impl") settings.summarise_impls = wanted;
    if (part == "impl-csv") settings.summarise_impls_as_csv = wanted;
  }
}

std::vector<TensorFile> parse_tensor_files(Text text) {
  std::vector<TensorFile> files;
  if (text.empty()) return files;
  for (const std::string& member : split(text, '+')) {
    const size_t colon = member.find(':');
    if (colon == std::string::npos) throw UsageError(fmt::format("'{}' is not of the form TENSOR:FILE.npy", member));
    files.push_back({member.substr(0, colon), member.substr(colon + 1)});
  }
  return files;
}

std::string word_or_nothing(Text text, Text words) { return text.empty() ? "" : parse_word(text, words); }

void refuse_buffer_prefix(Settings& /*settings*/, Text text) {
  if (!text.empty()) throw UsageError("give your own data with --input=TENSOR:FILE.npy instead");
}

void set_tune(Settings& settings, Text text) {
  settings.tune = text == "false" ? std::nullopt : std::optional(text == "true" ? tuning_file() : std::string(text));
  if (settings.tune == "") throw UsageError("there is no file to save in; say --tune=FILE, or set KILN_TUNING_FILE");
  if (settings.tune && settings.mode == Mode::check) settings.set("mode", "P");
}

void set_tuning(Settings& settings, Text text) {
  try {
    settings.tuning = text.empty() ? std::nullopt : std::optional(parse_tuning(std::string(text)));
  } catch (const Error& error) {
    throw UsageError(error.what());
  }
}

template <bool Settings::* member>
void set_flag(Settings& settings, Text text) {
  settings.*member = parse_bool(text);
}

// For options that tune oneDNN or benchdnn's reference, and mean nothing to Kiln.
void ignore_flag(Settings& /*settings*/, Text text) { parse_bool(text); }
void ignore_text(Settings& /*settings*/, Text /*text*/) {}

struct GlobalOption {
  enum class Kind : uint8_t {
    plain,
    reproduced,  ///< It bears on a case's result, so reproducers repeat it.
    flag,        ///< It may stand without `=true`.
  };
  Text name;
  Text default_value;
  void (*set)(Settings&, Text);
  Kind kind = Kind::plain;
};
using enum GlobalOption::Kind;

constexpr auto global_options = std::to_array<GlobalOption>({
    {"mode", "C", set_mode, reproduced},
    {"mode-modifier", "", set_modifiers, reproduced},
    {"engine", "cpu", set_engine, reproduced},
    {"target", "", [](Settings& s, Text text) { s.target = text; }, reproduced},
    {"global-impl", "", [](Settings& s, Text text) { s.filter = ImplementationFilter::parse(text, false); }},
    {"global-skip-impl", "", [](Settings& s, Text text) { s.filter = ImplementationFilter::parse(text, true); }},
    {"start", "0", [](Settings& s, Text text) { s.start = parse_integer(text); }},
    {"verbose", "0", [](Settings& s, Text text) { s.verbosity = parse_integer(text); }},
    {"max-ms-per-prb", "3000", set_budget, reproduced},
    {"fix-times-per-prb", "0", set_fixed_runs, reproduced},
    {"repeats-per-prb", "1", [](Settings& s, Text text) { s.repeats = parse_integer(text, 1); }},
    {"cold-cache", "none", set_cold_cache, reproduced},
    {"check-ref-impl", "false", set_flag<&Settings::check_ref_impl>, reproduced},
    {"attr-same-pd-check", "false", set_flag<&Settings::check_same_impl>, reproduced},
    {"mem-check", "true", set_flag<&Settings::check_memory>, reproduced},
    {"canonical", "false", set_flag<&Settings::canonical>},
    {"summary", "failures+impl", set_summary},
    {"allow-enum-tags-only", "true", ignore_flag, reproduced},
    {"fast-ref", "true", ignore_flag},
    {"cpu-isa-hints", "none", [](Settings&, Text text) { parse_word(text, "none no_hints prefer_ymm"); }},
    {"num-streams", "1", [](Settings&, Text text) { parse_integer(text, 1); }},
    {"memory-kind", "", ignore_text},
    {"stream-kind", "", ignore_text},
    {"execution-mode", "", ignore_text},
    {"buffer-prefix", "", refuse_buffer_prefix},
    {"list-impls", "false", set_flag<&Settings::list_impls>, flag},
    {"roofline", "false", set_flag<&Settings::roofline>, flag},
    {"dump", "", [](Settings& s, Text text) { s.dump = word_or_nothing(text, "ir asm"); }},
    {"vs", "", [](Settings& s, Text text) { s.peer = word_or_nothing(text, "onednn"); }, reproduced},
    {"jsonl", "", [](Settings& s, Text text) { s.jsonl = text; }},
    {"replay", "", [](Settings& s, Text text) { s.replay = text; }},
    {"report", "", [](Settings& s, Text text) { s.report = text; }},
    {"tune", "false", set_tune, flag},
    {"tuning", "", set_tuning, reproduced},
    {"input", "", [](Settings& s, Text text) { s.inputs = parse_tensor_files(text); }, reproduced},
    {"output", "", [](Settings& s, Text text) { s.outputs = parse_tensor_files(text); }},
});

}  // namespace

ImplementationFilter ImplementationFilter::parse(std::string_view list, bool skips) {
  std::string text(list);
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  std::vector<std::string> parts = split(text, ',');
  std::erase(parts, "");
  if (parts.empty()) return {};
  if (parts[0] == "all" && !skips) return {Kind::each, {parts.begin() + 1, parts.end()}};
  return {skips ? Kind::skip : Kind::take, parts};
}

bool ImplementationFilter::accepts(std::string_view name) const {
  if (kind == Kind::exactly) return name == parts[0];
  const bool matches = std::ranges::any_of(parts, [&](Text part) { return name.find(part) != Text::npos; });
  return kind == Kind::each ? matches || parts.empty() : matches == (kind == Kind::take);
}

std::string ImplementationFilter::text() const {
  if (kind == Kind::none) return "";
  if (kind == Kind::each) return fmt::format("--impl=all{}{}", parts.empty() ? "" : ",", join(parts, ","));
  return fmt::format("{}{}", kind == Kind::skip ? "--skip-impl=" : "--impl=", join(parts, ","));
}

bool Settings::set(std::string_view name, std::optional<std::string_view> value) {
  const auto* option = std::ranges::find(global_options, name, &GlobalOption::name);
  if (option == global_options.end()) return false;
  if (!value && option->kind != flag) {
    throw UsageError(fmt::format("attach the value with '=', as in --{}=VALUE", name), UsageError::Kind::unusable);
  }
  const Text given = value.value_or("true");
  const Text text = given.empty() ? option->default_value : given;
  option->set(*this, text);
  if (option->kind == reproduced) {
    std::erase_if(typed, [&](const auto& entry) { return entry.first == name; });
    if (lower_case(text) != lower_case(option->default_value)) typed.emplace_back(name, text);
  }
  return true;
}

std::string Settings::names() {
  std::vector<std::string> all;
  for (const GlobalOption& option : global_options) all.emplace_back(option.name);
  return join(all, " ");
}

std::string Settings::text() const {
  std::string line;
  for (const auto& [name, value] : typed) line += fmt::format("--{}={} ", name, value);
  return line;
}

}  // namespace kiln::bench
