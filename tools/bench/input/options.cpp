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

/// Takes a key and its number off the front of `text`. A few may have a fraction, and a padding may be negative.
std::pair<std::string, std::string> take_key(std::string_view& text) {
  const auto take = [&](size_t end) {
    const std::string_view part = text.substr(0, end);
    text.remove_prefix(part.size());
    return part;
  };
  const std::string key(take(text.find_first_of("0123456789.-")));
  const bool is_real = is_one_of(key, "eps alpha beta k");
  const bool is_signed = is_one_of(key, "pd ph pw");
  const std::string_view number = take(text.find_first_not_of(is_real     ? "0123456789.e+-"
                                                              : is_signed ? "0123456789-"
                                                                          : "0123456789"));
  text = without_prefix(text, "_");
  if (number.empty()) {
    text = {};  // No form has the empty key, so the problem is refused.
    return {"", ""};
  }
  return {key, is_real ? parse_number(number) : std::to_string(parse_integer(number, INT64_MIN))};
}

/// The name, and the keys as they are given.
Descriptor read_keys(std::string_view text) {
  const size_t name = std::min(text.find('n'), text.size());
  Descriptor descriptor{.name = std::string(text.substr(std::min(name + 1, text.size())))};
  for (text = text.substr(0, name); !text.empty();) {
    const auto [key, number] = take_key(text);
    descriptor.keys[key] = number;
  }
  descriptor.keys.emplace("mb", "2");
  return descriptor;
}

/// A lone `id` or `ih` stands for the faster axes too.
void complete_spatial(Keys& keys) {
  if (keys.contains("id") && keys.contains("ih") != keys.contains("iw"))
    throw UsageError("id needs both ih and iw, or neither");
  if (keys.contains("id")) keys.emplace("ih", keys["id"]);
  if (keys.contains("ih")) keys.emplace("iw", keys["ih"]);
}

/// The same where an axis has a key for each of `letters`. Returns the axes.
std::string_view complete_axes(Keys& keys, std::string_view letters) {
  const auto has = [&](char axis) {
    return std::ranges::any_of(letters, [&](char letter) { return keys.contains({letter, axis}); });
  };
  if (has('d') && has('h') != has('w')) throw UsageError("keys for d need keys for both h and w, or for neither");
  const std::string_view axes = has('d') ? "dhw" : has('h') ? "hw" : "w";
  if (has('w')) return axes;
  for (const char letter : letters) {
    if (!keys.contains({letter, axes[0]})) continue;
    for (const char axis : axes) keys.emplace(std::string{letter, axis}, keys[{letter, axes[0]}]);
  }
  return axes;
}

/// The padding at both ends together that makes `output` of `input`.
int64_t whole_padding(int64_t input, int64_t output, int64_t span, int64_t stride, Mapping mapping) {
  if (mapping == Mapping::deconvolution) std::swap(input, output);
  return (output - 1) * stride + span - input;
}

/// Gives an axis all of its keys.
void complete_window(Keys& keys, char axis, Mapping mapping) {
  // With numbers of 32 bits, nothing here overflows.
  const auto number = [&](char letter, int64_t usual = 0, int64_t least = 0) {
    return parse_integer(keys.emplace(std::string{letter, axis}, std::to_string(usual)).first->second, least,
                         INT32_MAX);
  };
  const int64_t input = number('i');
  const int64_t stride = number('s', 1, 1);
  const int64_t span = (number('k') - 1) * (number('d') + 1) + 1;
  if (keys.contains({'o', axis})) {
    number('p', whole_padding(input, number('o'), span, stride, mapping) / 2, -INT32_MAX);
    return;
  }
  const int64_t padding = number('p', 0, -INT32_MAX);
  const int64_t output = mapping == Mapping::deconvolution ? (input - 1) * stride + span - 2 * padding
                                                           : (input - span + 2 * padding) / stride + 1;
  if (output < 1) throw UsageError(fmt::format("o{} comes to {}; it must be positive", axis, output));
  number('o', output);
}

/// Where the axes are all alike, the first stands for them. Strides and dilations appear unless they are the usual.
std::string spelling_of_images(const Descriptor& descriptor, std::string_view letters, std::string_view axes) {
  const auto is_always = [&](char letter, int64_t value) {
    return spatial_keys(descriptor, letter) == Dims(axes.size(), value);
  };
  const auto is_even = [&](char letter) { return is_always(letter, spatial_keys(descriptor, letter)[0]); };
  const std::string_view shown = std::ranges::all_of(letters, is_even) ? axes.substr(0, 1) : axes;
  std::string text;
  const auto add = [&](const std::string& key) {
    if (descriptor.keys.contains(key)) text += key + descriptor.keys.at(key);
  };
  for (const char* key : {"g", "mb", "ic"}) add(key);
  for (const char letter : letters) {
    if (letter == 'o') add("oc");
    if ((letter == 's' && is_always(letter, 1)) || (letter == 'd' && is_always(letter, 0))) continue;
    for (const char axis : shown) add({letter, axis});
  }
  return text;
}

std::string parse_gradients(std::string_view text) {
  if (text.empty()) return "";
  const std::vector<std::string> fields = split(text, ':');
  if (fields.size() < 2 || fields.size() > 3) throw UsageError(fmt::format("'{}' is not TYPE:TAG[:add]", text));
  if (!fields[0].empty()) parse_word(fields[0], "f32 bf16 f16");
  if (!fields[1].empty()) parse_tag(fields[1]);
  if (fields.size() == 3) parse_word(fields[2], "add");
  return std::string(text);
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
  before.insert(
      before.end(),
      {{"gradients", "", parse_gradients}, {"ctx-init", "auto", parse_context}, {"ctx-exe", "auto", parse_context}});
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
  Descriptor descriptor = read_keys(text);
  descriptor.tensors.emplace_back();
  Keys& keys = descriptor.keys;
  complete_spatial(keys);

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

Descriptor parse_images(std::string_view text, std::string_view form, Mapping mapping) {
  Descriptor descriptor = read_keys(text);
  Keys& keys = descriptor.keys;
  const bool has_weights = mapping == Mapping::convolution || mapping == Mapping::deconvolution;
  const bool has_window = mapping != Mapping::resampling;
  const std::string_view letters = has_window ? "iokspd" : "io";
  const std::string_view axes = complete_axes(keys, letters);

  const auto require = [&](const std::string& key) {
    if (!keys.contains(key)) throw UsageError(fmt::format("{} is missing; a problem has the form {}", key, form));
    return parse_integer(keys[key]);
  };
  Dims src = {require("mb"), require("ic")};
  Dims dst = {src[0], require(has_weights ? "oc" : "ic")};
  for (const char axis : axes) {
    src.push_back(require({'i', axis}));
    if (has_window) {
      require({'k', axis});
      complete_window(keys, axis, mapping);
    }
    dst.push_back(require({'o', axis}));
  }
  if (keys.contains("g")) parse_integer(keys["g"], 1);
  const size_t known = 2 + (has_weights ? 1 + keys.count("g") : 0) + letters.size() * axes.size();
  if (keys.size() != known) throw UsageError(fmt::format("a problem has the form {}", form));
  descriptor.tensors = {src, dst};
  descriptor.text = spelling_of_images(descriptor, letters, axes);
  return descriptor;
}

Dims spatial_keys(const Descriptor& descriptor, char letter) {
  Dims values;
  for (const char axis : std::string_view("dhw").substr(5 - descriptor.tensors[0].size()))
    values.push_back(parse_integer(descriptor.keys.at({letter, axis}), INT64_MIN));
  return values;
}

Geometry geometry_of(const Descriptor& descriptor, Mapping mapping) {
  Geometry geometry{spatial_keys(descriptor, 's'), spatial_keys(descriptor, 'd'), spatial_keys(descriptor, 'p')};
  const Dims kernel = spatial_keys(descriptor, 'k');
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    geometry.dilations[axis] += 1;  // The key counts the gaps.
    const int64_t span = (kernel[axis] - 1) * geometry.dilations[axis] + 1;
    const int64_t whole = whole_padding(descriptor.tensors[0][axis + 2], descriptor.tensors[1][axis + 2], span,
                                        geometry.strides[axis], mapping);
    geometry.padding_after.push_back(whole - geometry.padding[axis]);
  }
  return geometry;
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

double OptionLists::count_cases() const {
  double count = 1;
  for (size_t i = 0; i < lists_.size(); ++i) {
    const Option& option = (*options_)[i];
    if (!option.needs.empty()) continue;
    double dependent = 1;
    for (size_t later = i + 1; later < lists_.size(); ++later) {
      if ((*options_)[later].needs == option.name) dependent *= static_cast<double>(lists_[later].size());
    }
    double choices = 0;
    for (const std::string& value : lists_[i]) choices += value == option.default_value ? 1 : dependent;
    count *= choices;
  }
  return count;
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
  const std::vector<std::string> only_default(moot ? 1 : 0, std::string(option.default_value));
  for (const std::string& value : moot ? only_default : lists_[level]) {
    partial.set(option.name, value);
    if (!option.replaces.empty()) check_strides_replace_tags(partial, option);
    expand(partial, level + 1, visit);
  }
}

}  // namespace kiln::bench
