#include "input/options.hpp"

#include <algorithm>
#include <utility>

#include "input/attributes.hpp"
#include "input/tensors.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr int64_t max_threads = 4096;

/// A parser that checks the text and keeps it as it was typed.
template <auto check>
std::string verbatim(std::string_view text) {
  check(text);
  return std::string(text);
}

std::string parse_scratchpad(std::string_view text) { return parse_word(text, "library user"); }
std::string parse_accumulation(std::string_view text) { return parse_word(text, "strict relaxed any f32 s32 f16"); }

std::string parse_context(std::string_view text) {
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() > 3) throw UsageError(fmt::format("'{}' is not of the form THREADS[:CORE_TYPE[:PER_CORE]]", text));
  for (const std::string& field : fields) {
    if (field != "auto") parse_integer(field, 0, max_threads);
  }
  return std::string(text);
}

void check_strides_replace_tags(const Case& bench_case, const Option& strides) {
  const std::vector<std::string> tags = split(strides.replaces, ':');
  for (size_t i = 0; i < tags.size(); ++i) {
    if (bench_case.field(strides.name, i).empty() || bench_case.is_default(tags[i])) continue;
    throw UsageError(fmt::format("--{}={} and --{}={} both give one tensor's layout; drop one of them", strides.name,
                                 bench_case[strides.name], tags[i], bench_case[tags[i]]));
  }
}

using Keys = std::map<std::string, std::string>;

/// Takes a key and its number off the front of `text`. Only `eps` may have a fraction.
std::pair<std::string, std::string> take_key(std::string_view& text) {
  const auto take = [&](size_t end) {
    const std::string_view part = text.substr(0, end);
    text.remove_prefix(part.size());
    return part;
  };
  const std::string key(take(text.find_first_of("0123456789.")));
  const std::string_view number = take(text.find_first_not_of(key == "eps" ? "0123456789.e+-" : "0123456789"));
  text = without_prefix(text, "_");
  if (number.empty()) return {"", ""};
  return {key, key == "eps" ? parse_number(number) : std::to_string(parse_integer(number))};
}

/// A lone `id` or `ih` stands for the faster axes too.
void complete_spatial(Keys& keys) {
  if (keys.contains("id") && keys.contains("ih") != keys.contains("iw"))
    throw UsageError("id needs both ih and iw, or neither");
  if (keys.contains("id")) keys.emplace("ih", keys["id"]);
  if (keys.contains("ih")) keys.emplace("iw", keys["ih"]);
}

}  // namespace

std::vector<Option> with_common_options(std::vector<Option> before, const std::vector<Option>& after) {
  before.insert(before.end(), {{"attr-scales", "", verbatim<parse_scales>},
                               {"attr-zero-points", "", verbatim<parse_zero_points>},
                               {"attr-precomputed-reductions", "", parse_precomputed_reductions},
                               {"attr-post-ops", "", verbatim<parse_post_ops>},
                               {"attr-scratchpad", "library", parse_scratchpad},
                               {"attr-fpmath", "strict", parse_fpmath},
                               {"attr-acc-mode", "strict", parse_accumulation},
                               {"attr-deterministic", "false", parse_flag},
                               {"attr-dropout", "", parse_dropout},
                               {"attr-rounding-mode", "", parse_rounding_mode}});
  before.insert(before.end(), after.begin(), after.end());
  before.insert(before.end(), {{"ctx-init", "auto", parse_context}, {"ctx-exe", "auto", parse_context}});
  return before;
}

std::string parse_fields(std::string_view text, size_t count, Option::Parser parse, bool one_for_all) {
  std::vector<std::string> fields = split(text, ':');
  if (one_for_all && fields.size() == 1) fields.assign(count, std::string(text));
  if (fields.size() != count) {
    throw UsageError(
        fmt::format("'{}' must have {}{} parts, joined by colons", text, one_for_all ? "1 or " : "", count));
  }
  for (std::string& field : fields) field = parse(field);
  return join(fields, ":");
}

std::string parse_strides(std::string_view text) { return text.empty() ? "" : to_string(parse_dims(text)); }

std::string parse_flag(std::string_view text) { return parse_bool(text) ? "true" : "false"; }

std::string parse_bit_mask(std::string_view text) { return std::to_string(parse_integer(text, 0, INT32_MAX)); }

std::string parse_number(std::string_view text) {
  const float value = parse_real(text);
  const std::string brief = fmt::format("{:g}", value);
  return parse_real(brief) == value ? brief : fmt::format("{:.9g}", value);
}

Descriptor parse_dimension_lists(std::string_view text, std::string_view form) {
  Descriptor descriptor;
  if (const size_t name = text.find('n'); name != std::string_view::npos) {
    descriptor.name = text.substr(name + 1);
    text = text.substr(0, name);
    if (text.ends_with('_')) text.remove_suffix(1);
  }
  std::vector<std::string> lists = split(text, ':');
  if (lists.size() != split(form, ':').size()) throw UsageError(fmt::format("a problem has the form {}", form));
  for (std::string& list : lists) {
    Dims dims = parse_dims(list);
    const size_t rank = descriptor.tensors.empty() ? dims.size() : descriptor.tensors[0].size();
    if (dims.size() > rank) throw UsageError(fmt::format("{} has more dimensions than {}", list, lists[0]));
    dims.resize(rank, 1);
    list = to_string(dims);
    descriptor.tensors.push_back(dims);
  }
  descriptor.text = join(lists, ":");
  return descriptor;
}

Descriptor parse_keyed(std::string_view text, std::string_view form) {
  const size_t name = std::min(text.find('n'), text.size());
  Descriptor descriptor{.tensors = {{}}, .name = std::string(text.substr(std::min(name + 1, text.size())))};
  Keys& keys = descriptor.keys;
  for (text = text.substr(0, name); !text.empty();) {
    const auto [key, number] = take_key(text);
    keys[key] = number;
  }
  complete_spatial(keys);
  keys.emplace("mb", "2");

  size_t known = 0;
  bool is_complete = true;
  for (const std::string& part : split(form.substr(0, form.rfind('N')), 'N')) {
    const std::string key = part.substr(part.find_first_not_of("[]"));
    is_complete &= keys.contains(key) || part.find('[') != std::string::npos;
    if (!keys.contains(key)) continue;
    ++known;
    descriptor.text += key + keys[key];
    if (is_one_of(key, "mb ic id ih iw")) descriptor.tensors[0].push_back(parse_integer(keys[key]));
  }
  if (!is_complete || known != keys.size()) throw UsageError(fmt::format("a problem has the form {}", form));
  return descriptor;
}

Case::Case(const std::vector<Option>& options, Descriptor descriptor)
    : options_(&options), descriptor_(std::move(descriptor)) {
  for (const Option& option : options) values_.emplace_back(option.default_value);
}

size_t Case::index_of(std::string_view option) const {
  size_t index = 0;
  while (index < values_.size() && (*options_)[index].name != option) ++index;
  return index;
}

bool Case::has(std::string_view option) const { return index_of(option) < values_.size(); }

const std::string& Case::operator[](std::string_view option) const { return values_.at(index_of(option)); }

std::string Case::field(std::string_view option, size_t index) const { return split((*this)[option], ':').at(index); }

bool Case::is_default(std::string_view option) const {
  return (*this)[option] == options_->at(index_of(option)).default_value;
}

void Case::set(std::string_view option, std::string value) { values_.at(index_of(option)) = std::move(value); }

Case Case::without_attributes() const {
  Case plain = *this;
  for (const Option& option : *options_) {
    if (option.is_attribute()) plain.set(option.name, std::string(option.default_value));
  }
  return plain;
}

int Case::threads() const {
  for (const char* option : {"ctx-exe", "ctx-init"}) {
    if (const std::string limit = field(option, 0); limit != "auto") return static_cast<int>(parse_integer(limit));
  }
  return 0;
}

std::vector<std::string> Case::words(bool attributes, bool canonical) const {
  std::vector<std::string> result;
  for (const Option& option : *options_) {
    if (option.is_attribute() == attributes && (canonical || option.always_printed || !is_default(option.name))) {
      result.push_back(fmt::format("--{}={}", option.name, (*this)[option.name]));
    }
  }
  return result;
}

std::string Case::attribute_text() const { return join(words(true, false), " "); }

std::string Case::text(bool canonical) const {
  std::string line;
  for (bool attributes : {false, true}) {
    for (const std::string& word : words(attributes, canonical)) line += word + " ";
  }
  return fmt::format("{}{}{}{}", line, descriptor_.text, descriptor_.name.empty() ? "" : "_n", descriptor_.name);
}

OptionLists::OptionLists(const std::vector<Option>& options) : options_(&options) {
  for (const Option& option : options) lists_.push_back({std::string(option.default_value)});
}

const Option* OptionLists::find(std::string_view name) const {
  for (const Option& option : *options_) {
    if (option.name == name || (!name.empty() && option.old_name == name)) return &option;
  }
  return nullptr;
}

void OptionLists::set(const Option& option, std::string_view list) {
  std::vector<std::string> values = split(list, ',');
  for (std::string& value : values) {
    const bool is_default = list.empty() || (value.empty() && (option.is_attribute() || !option.replaces.empty()));
    value = is_default ? std::string(option.default_value) : option.parse(value);
  }
  lists_[&option - options_->data()] = values;
}

void OptionLists::for_each_case(const Descriptor& descriptor, const std::function<void(const Case&)>& visit) const {
  Case partial(*options_, descriptor);
  expand(partial, 0, visit);
}

void OptionLists::expand(Case& partial, size_t level, const std::function<void(const Case&)>& visit) const {
  if (level == lists_.size()) {
    visit(partial);
    return;
  }
  const Option& option = (*options_)[level];
  const bool moot = !option.needs.empty() && partial.is_default(option.needs);
  const std::vector<std::string> only_default = {std::string(option.default_value)};
  for (const std::string& value : moot ? only_default : lists_[level]) {
    partial.set(option.name, value);
    if (!option.replaces.empty()) check_strides_replace_tags(partial, option);
    expand(partial, level + 1, visit);
  }
}

}  // namespace kiln::bench
