#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/tuning.hpp"

namespace kiln::bench {

/// The values are the letters of --mode.
enum class Mode : char {
  list = 'L',
  initialize = 'I',
  run = 'R',
  check = 'C',
  bitwise = 'B',
  perf = 'P',
  fast = 'F',
  single = 'S',
};

/// What --impl, --skip-impl and their global forms ask for.
struct ImplementationFilter {
  enum class Kind : uint8_t { none, take, skip, each, exactly };

  static ImplementationFilter parse(std::string_view list, bool skips);
  bool accepts(std::string_view name) const;
  /// The option that sets this filter, or nothing.
  std::string text() const;

  Kind kind = Kind::none;
  std::vector<std::string> parts;
};

struct ColdCache {
  enum class Scope : uint8_t { none, weights, all };
  Scope scope = Scope::none;
  int64_t extra_bytes = 0;  ///< Spoils the TLB.
};

/// One member of --input or --output.
struct TensorFile {
  std::string tensor;
  std::string path;
};

/// The global options.
struct Settings {
  /// Returns false if `name` is not a global option. `value` is absent if there was no `=`.
  bool set(std::string_view name, std::optional<std::string_view> value);
  /// Of all the global options, separated by spaces.
  static std::string names();
  /// The options that a reproducer needs, each followed by a space.
  std::string text() const;
  bool is_timed() const { return mode == Mode::perf || mode == Mode::fast || mode == Mode::single; }

  Mode mode = Mode::check;
  std::string modifiers;
  std::string engine = "cpu";
  std::string target;
  ImplementationFilter filter;
  int64_t start = 0;
  int64_t verbosity = 0;
  double budget_ms = 3000;
  int64_t fixed_runs = 0;
  int64_t repeats = 1;
  ColdCache cold_cache;
  bool check_ref_impl = false;
  bool check_same_impl = false;
  bool check_memory = true;
  bool canonical = false;
  bool summarise_failures = true;
  bool summarise_impls = true;
  bool summarise_impls_as_csv = false;

  bool list_impls = false;
  bool roofline = false;
  std::string dump;
  std::string peer;
  std::string jsonl;
  std::string replay;
  std::string report;
  std::optional<std::string> tune;  ///< The file that --tune saves in.
  std::optional<Tuning> tuning;
  std::vector<TensorFile> inputs;
  std::vector<TensorFile> outputs;

  /// The values, as typed, of the options that reproducers repeat.
  std::vector<std::pair<std::string, std::string>> typed;
};

}  // namespace kiln::bench
