#pragma once

// What a stream of tokens means: an option changes the state, and a descriptor yields its cases under the state at that
// point. A script reads batch files, and leaves all else that touches the world to its listener.

#include <functional>
#include <iosfwd>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "drivers/driver.hpp"
#include "input/batch.hpp"
#include "input/limits.hpp"
#include "input/overwrites.hpp"
#include "input/pattern.hpp"
#include "input/settings.hpp"
#include "input/tokens.hpp"
#include "report/perf_template.hpp"

namespace kiln::bench {

class Script {
 public:
  struct Listener {
    /// Follows each global option.
    std::function<void(std::string_view name)> on_setting;
    std::function<void(const Case&)> on_case;
    std::function<void(std::string_view message)> on_warning;
  };

  /// `standard_input` is what --batch=- reads, if anything.
  Script(FileSystem system, std::istream* standard_input, RunLimits limits = {});

  /// Checks the arguments and the files that they include, and only then goes through them for the listener. Standard
  /// input gets both a line at a time. Throws UsageError, which names the token.
  void run(std::span<const std::string> arguments, const Listener& listener);
  /// Its options start at their defaults.
  void use_driver(const Driver& driver);

  Settings& settings() { return settings_; }
  /// Null until one is named.
  const Driver* driver() const { return driver_; }
  // These two need a driver.
  const ImplementationFilter& filter() const;
  const PerfTemplate& perf_template() const { return *perf_template_; }

  /// So far, with those that --match dropped.
  int64_t cases() const { return so_far_.cases; }
  bool ends_with_descriptor() const { return ends_with_descriptor_; }

 private:
  /// What --reset restores.
  struct DriverState {
    OptionLists lists;
    ImplementationFilter filter;
    std::shared_ptr<const Pattern> match;
  };

  void check_then_read(std::span<const Token> tokens);
  void read(const Token& token);
  void read_batch(const Token& token);
  void read_standard_input();
  void read_descriptor(const std::string& text);
  void apply_option(const Token& token);
  bool apply_driver_option(std::string_view name, std::string_view value);
  void choose_driver(std::string_view name, bool has_value);
  void reject_what_needs_the_cpu() const;
  [[noreturn]] void reject_option(std::string_view name, bool has_value) const;

  // A copy of the script does the checking. It shares the files, and has no listener.
  std::shared_ptr<OverwriteGuard> guard_;
  std::shared_ptr<BatchFiles> files_;
  const Listener* listener_ = nullptr;
  std::istream* standard_input_;
  int64_t most_cases_;

  Settings settings_;
  const Driver* driver_ = nullptr;
  std::optional<DriverState> state_;
  std::optional<PerfTemplate> perf_template_;
  BatchSize so_far_;
  bool ends_with_descriptor_ = false;
  bool is_in_standard_input_ = false;
  /// A check ends at --batch=-, since the state after it is not known.
  bool has_stopped_ = false;
};

}  // namespace kiln::bench
