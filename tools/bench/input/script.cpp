#include "input/script.hpp"

#include <algorithm>
#include <cctype>
#include <istream>
#include <utility>
#include <vector>

#include "input/suggestion.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view options_of_every_driver = "batch impl skip-impl match perf-template";
constexpr std::string_view standard_input_name = "standard input";

std::string driver_names() {
  std::vector<std::string> names;
  for (const Driver& driver : drivers()) names.emplace_back(driver.name);
  return join(names, " ");
}

std::string option_names(const Driver& driver) {
  std::string names = fmt::format("{} reset", options_of_every_driver);
  for (const Option& option : driver.options) names += fmt::format(" {}", option.name);
  return names;
}

std::string nearest_option(std::string_view name, std::string_view others) {
  // A word processor turns two hyphens into a dash.
  while (!name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) == 0) name.remove_prefix(1);
  const std::string nearest = suggestion(name, fmt::format("{} {} help list-devices", others, Settings::names()), "--");
  return nearest.empty() ? "; see --help" : nearest;
}

}  // namespace

Script::Script(FileSystem system, std::istream* standard_input, RunLimits limits)
    : guard_(std::make_shared<OverwriteGuard>(system)),
      files_(std::make_shared<BatchFiles>(std::move(system), limits)),
      standard_input_(standard_input),
      most_cases_(limits.cases) {}

void Script::run(std::span<const std::string> arguments, const Listener& listener) {
  std::vector<Token> tokens;
  for (const std::string& argument : arguments) tokens.push_back({argument});
  listener_ = &listener;
  check_then_read(tokens);
  if (!settings_.replay.empty()) guard_->add_tensor_files(settings_);
}

void Script::use_driver(const Driver& driver) {
  driver_ = &driver;
  state_.emplace(DriverState{OptionLists(driver_->options)});
  perf_template_.emplace("def", *driver_);
}

const ImplementationFilter& Script::filter() const {
  return settings_.filter.kind != ImplementationFilter::Kind::none ? settings_.filter : state_->filter;
}

void Script::check_then_read(std::span<const Token> tokens) {
  Script checker = *this;
  checker.listener_ = nullptr;
  for (Script* script : {&checker, this}) {
    for (const Token& token : tokens) {
      try {
        script->read(token);
      } catch (const UsageError& error) {
        throw error.at(token.place());
      }
    }
  }
}

void Script::read(const Token& token) {
  if (has_stopped_) return;
  const bool is_option = token.text.starts_with('-');
  // --report is about the whole run, so it may come last.
  if (!token.text.starts_with("--report=")) ends_with_descriptor_ = !is_option;
  if (is_option) {
    apply_option(token);
  } else {
    read_descriptor(token.text);
  }
  if (driver_ != nullptr && !settings_.replay.empty()) {
    throw UsageError("--replay takes its drivers and problems from the log, so none can go with it");
  }
}

void Script::read_batch(const Token& token) {
  const std::shared_ptr<const BatchFile> file = files_->open(token, driver_->name, so_far_);
  guard_->add_input(file->path);
  so_far_ = so_far_ + BatchSize{.bytes = file->text.size(), .files = 1};
  for_each_token(file->text, file->path, [&](const Token& inside) { read(inside); });
}

/// A line runs as soon as it arrives, so that a program can do its own work between cases.
void Script::read_standard_input() {
  if (standard_input_ == nullptr) throw UsageError("there is no standard input");
  if (is_in_standard_input_) throw UsageError("standard input includes itself");
  guard_->add_standard_input();
  has_stopped_ = listener_ == nullptr;
  if (has_stopped_) return;

  is_in_standard_input_ = true;
  std::vector<Token> tokens;
  Tokenizer tokenizer(standard_input_name, [&](const Token& token) { tokens.push_back(token); });
  LineReader lines(*standard_input_, longest_piped_line);
  for (bool has_more = true; has_more;) {
    std::string line;
    has_more = lines.read(line);
    tokenizer.read(line + '\n');
    if (!has_more || !tokenizer.is_glued()) tokenizer.flush();
    if (tokens.empty()) continue;
    files_->forget();
    check_then_read(std::exchange(tokens, {}));
  }
  if (standard_input_->bad()) throw UsageError("cannot read standard input");
  is_in_standard_input_ = false;
}

void Script::read_descriptor(const std::string& text) {
  // Only a problem's name may have an equals sign, and a name follows a number.
  if (const size_t equals = text.find('='); equals < text.find_first_of("0123456789")) {
    throw UsageError("an option begins with two hyphens" +
                     nearest_option(text.substr(0, equals), driver_ == nullptr ? "" : option_names(*driver_)));
  }
  if (driver_ == nullptr) {
    throw UsageError("a driver, such as --matmul, must come before the first problem" +
                     suggestion(text, driver_names(), "--"));
  }
  if (settings_.modifiers.find('m') != std::string::npos &&
      (settings_.mode == Mode::check || settings_.mode == Mode::bitwise)) {
    throw UsageError("modes C and B need the data that --mode-modifier=M leaves out", UsageError::Kind::unusable);
  }
  const Descriptor descriptor = driver_->parse_descriptor(text, driver_->form);
  const double count = state_->lists.count_cases() * static_cast<double>(settings_.repeats);
  if (count > static_cast<double>(most_cases_ - so_far_.cases)) {
    throw UsageError(
        fmt::format("a run may have at most {} cases, and this problem adds {:.15g} to {}; shorten the "
                    "comma lists, lower --repeats-per-prb, or split the run",
                    most_cases_, count, so_far_.cases));
  }
  so_far_.cases += static_cast<int64_t>(count);
  guard_->add_tensor_files(settings_);
  if (listener_ == nullptr) return;
  state_->lists.for_each_case(descriptor, [&](const Case& bench_case) {
    if (state_->match && !state_->match->occurs_in(bench_case.text(settings_.canonical))) return;
    for (int64_t repeat = 0; repeat < settings_.repeats; ++repeat) listener_->on_case(bench_case);
  });
}

void Script::apply_option(const Token& token) {
  const std::string_view text = token.text;
  const size_t equals = text.find('=');
  if (text.starts_with("-v") && text.size() > 2 && equals == std::string_view::npos) {
    settings_.set("verbose", text.substr(2));
    return;
  }
  const std::string_view name = without_prefix(text.substr(0, equals), "--");
  const std::optional value = equals == std::string_view::npos ? std::nullopt : std::optional(text.substr(equals + 1));
  if (settings_.set(name, value)) {
    reject_what_needs_the_cpu();
    guard_->add_run_files(settings_);
    if (listener_ != nullptr) listener_->on_setting(name);
  } else if (driver_ == nullptr) {
    choose_driver(name, value.has_value());
  } else if (text == "--batch=-") {
    read_standard_input();
  } else if (text.starts_with("--batch=")) {
    read_batch(token);
  } else if (text == "--reset" || text == fmt::format("--{}", driver_->name)) {
    // A reproducer names its driver and leaves out the defaults, so it must not inherit the last one's options.
    state_.emplace(DriverState{OptionLists(driver_->options)});
  } else if (!value || !apply_driver_option(name, *value)) {
    reject_option(name, value.has_value());
  }
}

bool Script::apply_driver_option(std::string_view name, std::string_view value) {
  if (name == "impl" || name == "skip-impl") {
    state_->filter = ImplementationFilter::parse(value, name == "skip-impl");
  } else if (name == "match") {
    state_->match = value.empty() ? nullptr : std::make_shared<const Pattern>(std::string(value));
  } else if (name == "perf-template") {
    perf_template_.emplace(value, *driver_);
  } else if (const Option* option = state_->lists.find(name)) {
    if (option->name != name && listener_ != nullptr)
      listener_->on_warning(fmt::format("--{} is now spelt --{}", name, option->name));
    state_->lists.set(*option, value);
  } else {
    return false;
  }
  return true;
}

void Script::choose_driver(std::string_view name, bool has_value) {
  if (const Driver* driver = has_value ? nullptr : find_driver(name)) {
    use_driver(*driver);
  } else if (std::ranges::any_of(drivers(),
                                 [&](const Driver& known) { return is_one_of(name, option_names(known)); })) {
    throw UsageError("not a global option; the others must follow the driver, such as --matmul");
  } else if (has_value || !settings_.replay.empty()) {
    throw UsageError("not a global option" + nearest_option(name, driver_names()), UsageError::Kind::unusable);
  } else {
    throw UsageError("not a driver" + nearest_option(name, driver_names()));
  }
}

void Script::reject_what_needs_the_cpu() const {
  if (settings_.engine == "cpu") return;
  if (!settings_.target.empty()) throw UsageError("--target picks the device, so --engine cannot go with it");
  if (settings_.peer.empty() && !settings_.roofline) return;
  throw UsageError(fmt::format("{} needs --engine=cpu; for a GPU, use benchmarks/versus_pytorch.py",
                               settings_.roofline ? "--roofline" : "--vs"));
}

void Script::reject_option(std::string_view name, bool has_value) const {
  std::string message;
  if (!has_value && (state_->lists.find(name) != nullptr || is_one_of(name, options_of_every_driver))) {
    message = fmt::format("attach the value with '=', as in --{}=VALUE", name);
  } else if (name == "reset" || name == driver_->name) {
    message = fmt::format("--{} takes no value", name);
  } else if (is_one_of(name, "help list-devices")) {
    message = fmt::format("--{} goes on the command line, with no value", name);
  } else if (is_one_of(name, driver_names())) {
    message = fmt::format("a run has one driver, and this one's is --{}", driver_->name);
  } else {
    message = fmt::format("not an option of --{}{}", driver_->name, nearest_option(name, option_names(*driver_)));
  }
  throw UsageError(message, UsageError::Kind::unusable);
}

}  // namespace kiln::bench
