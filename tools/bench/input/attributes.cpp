#include "input/attributes.hpp"

#include <array>
#include <map>
#include <utility>

#include "input/suggestion.hpp"
#include "input/tensors.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

template <class Value>
using Named = std::pair<std::string_view, Value>;

constexpr uint32_t every_axis = (1U << max_rank) - 1;

constexpr auto policies = std::to_array<Named<uint32_t>>({
    {"common", 0},
    {"host_scalar", 0},
    {"per_dim_0", 1},
    {"per_dim_1", 2},
    {"per_dim_2", 4},
    {"per_dim_3", 8},
    {"per_dim_01", 3},
    {"per_oc", 2},
    {"per_ocic", 3},
    {"per_tensor", every_axis},
    {"mx", every_axis},
    {"dynamic_fp", every_axis},
});

using Function = Eltwise::Function;
constexpr auto functions = std::to_array<Named<Function>>({
    {"abs", Function::abs},
    {"clip", Function::clip},
    {"clip_v2", Function::clip},
    {"elu", Function::elu},
    {"exp", Function::exp},
    {"gelu_erf", Function::gelu_erf},
    {"gelu_tanh", Function::gelu_tanh},
    {"hardsigmoid", Function::hardsigmoid},
    {"hardswish", Function::hardswish},
    {"linear", Function::linear},
    {"log", Function::log},
    {"logistic", Function::logistic},
    {"mish", Function::mish},
    {"pow", Function::pow},
    {"relu", Function::relu},
    {"round", Function::round},
    {"soft_relu", Function::soft_relu},
    {"srelu", Function::soft_relu},
    {"sqrt", Function::sqrt},
    {"square", Function::square},
    {"swish", Function::swish},
    {"tanh", Function::tanh},
});

using Operation = Binary::Operation;
constexpr auto operations = std::to_array<Named<Operation>>({
    {"add", Operation::add},
    {"sub", Operation::sub},
    {"mul", Operation::mul},
    {"div", Operation::div},
    {"max", Operation::max},
    {"min", Operation::min},
    {"eq", Operation::eq},
    {"ne", Operation::ne},
    {"lt", Operation::lt},
    {"le", Operation::le},
    {"gt", Operation::gt},
    {"ge", Operation::ge},
});

template <class Value, size_t Size>
std::optional<Value> look_up(const std::array<Named<Value>, Size>& table, std::string_view name) {
  for (const auto& [key, value] : table) {
    if (key == name) return value;
  }
  return std::nullopt;
}

template <class Value, size_t Size>
std::string names_in(const std::array<Named<Value>, Size>& table) {
  std::vector<std::string> names;
  names.reserve(Size);
  for (const auto& entry : table) names.emplace_back(entry.first);
  return join(names, " ");
}

/// Splits `text` into `least` to `most` fields; `form` shows the user what they are.
std::vector<std::string> fields_of(std::string_view text, size_t least, size_t most, std::string_view form,
                                   char separator = ':') {
  std::vector<std::string> fields = split(text, separator);
  if (fields.size() < least || fields.size() > most)
    throw UsageError(fmt::format("'{}' is not of the form {}", text, form));
  return fields;
}

std::vector<std::string> chain_of(std::string_view text) {
  return text.empty() ? std::vector<std::string>() : split_chain(text);
}

uint32_t parse_mask(std::string_view text) {
  if (const std::optional<uint32_t> mask = look_up(policies, lower_case(text))) return *mask;
  if (text.empty() || text.find_first_not_of("0123456789") != std::string_view::npos) {
    const std::string names = names_in(policies);
    throw UsageError(
        fmt::format("'{}' is neither a mask nor one of the policies: {}{}", text, names, suggestion(text, names)));
  }
  return static_cast<uint32_t>(parse_integer(text, 0, INT32_MAX));
}

std::string parse_argument(const std::string& text) {
  constexpr std::string_view names = "src src0 src1 wei dst attr_post_op_dw_wei attr_post_op_dw_dst";
  if (text.starts_with("msrc")) return fmt::format("msrc{}", parse_integer(text.substr(4)));
  if (!is_one_of(text, names)) {
    throw UsageError(fmt::format("'{}' is not one of the arguments: {} msrcN{}", text, names, suggestion(text, names)));
  }
  return text == "src0" ? "src" : text;
}

std::vector<QuantizationEntry> parse_quantization(std::string_view text, const char* default_type, double default_value,
                                                  double (*parse_value)(std::string_view)) {
  std::vector<QuantizationEntry> entries;
  std::map<std::string, size_t> places;
  for (const std::string& member : chain_of(text)) {
    const auto fields = fields_of(member, 2, 4, "ARG:common[:VALUE[:TYPE]] or ARG:MASK[:TYPE[:G0xG1]]");
    QuantizationEntry entry{.argument = parse_argument(fields[0]), .mask = parse_mask(fields[1]), .type = default_type};
    if (look_up(policies, lower_case(fields[1]))) entry.policy = lower_case(fields[1]);
    if (entry.mask == 0) {
      entry.value = fields.size() > 2 ? parse_value(fields[2]) : default_value;
      if (fields.size() > 3) entry.type = parse_type_name(fields[3]);
    } else {
      if (fields.size() > 2) entry.type = parse_type_name(fields[2]);
      if (fields.size() > 3) entry.groups = parse_dims(fields[3]);
      if (fields.size() > 3 && entry.groups.size() != 2) {
        throw UsageError(fmt::format("'{}' is not two group sizes, such as 32x1", fields[3]));
      }
    }
    const auto [place, is_new] = places.emplace(entry.argument, entries.size());
    (is_new ? entries.emplace_back() : entries[place->second]) = entry;
  }
  return entries;
}

int32_t parse_zero_point(std::string_view text) {
  return static_cast<int32_t>(parse_integer(text, INT32_MIN, INT32_MAX));
}

PostOpEntry parse_sum(std::string_view text) {
  const auto fields = fields_of(text, 1, 4, "sum[:SCALE[:ZERO_POINT[:TYPE]]]");
  const std::string type = fields.size() > 3 ? parse_type_name(fields[3]) : "undef";
  return {.op = Accumulate{fields.size() > 1 ? parse_real(fields[1]) : 1,
                           fields.size() > 2 ? parse_zero_point(fields[2]) : 0},
          .sum_type = type == "undef" ? "" : type};
}

PostOpEntry parse_eltwise(std::string_view text, Function function) {
  const auto fields = fields_of(text, 1, 4, "FUNCTION[:ALPHA[:BETA]]");
  std::array<float, 3> numbers{};
  for (size_t i = 1; i < fields.size(); ++i) numbers[i - 1] = parse_real(fields[i]);
  if (function == Function::clip && numbers[1] < numbers[0]) {
    throw UsageError(fmt::format("'{}' has its lower bound above its upper", text), UsageError::Kind::unusable);
  }
  return {.op = Eltwise{function, numbers[0], numbers[1]}};
}

/// TYPE[, MASK[, TAG[, STRIDES]]]
PostOpInput parse_input(std::span<const std::string> fields) {
  PostOpInput input{.type = parse_type_name(fields[0])};
  if (fields.size() > 1) input.mask = parse_mask(fields[1]);
  if (fields.size() > 2 && !fields[2].empty()) input.tag = parse_tag(fields[2]);
  if (fields.size() > 3) input.strides = to_string(parse_dims(fields[3]));
  return input;
}

PostOpEntry parse_binary(std::string_view text, Operation operation) {
  const auto fields = fields_of(text, 2, 5, "OPERATION:TYPE[:MASK[:TAG[:STRIDES]]]");
  return {.op = Binary{operation}, .inputs = {parse_input(std::span(fields).subspan(1))}};
}

PostOpEntry parse_select(std::string_view text) {
  constexpr std::string_view form = "select:TYPE[.MASK[.TAG]][:MASK[.TAG]]";
  const auto fields = fields_of(text, 2, 3, form);
  const std::string condition = fmt::format("s8.{}", fields.size() > 2 ? fields[2] : "per_tensor");
  return {.op = Select{},
          .inputs = {parse_input(fields_of(fields[1], 1, 3, form, '.')),
                     parse_input(fields_of(condition, 2, 3, form, '.'))}};
}

PostOpEntry parse_prelu(std::string_view text) {
  const auto fields = fields_of(text, 1, 2, "prelu[:MASK]");
  return {.op = Prelu{}, .inputs = {{"f32", fields.size() > 1 ? parse_mask(fields[1]) : 0, "axb"}}};
}

PostOpEntry parse_depthwise(std::string_view text) {
  constexpr std::string_view form = "dw:kKsSpP[:TYPE]";
  const auto fields = fields_of(text, 2, 3, form);
  const auto after_stride = fields_of(fields[1], 2, 2, form, 'p');
  const auto before_padding = fields_of(after_stride[0], 2, 2, form, 's');
  return {.depthwise = {parse_integer(without_prefix(before_padding[0], "k"), 1, INT32_MAX),
                        parse_integer(before_padding[1], 1, INT32_MAX), parse_integer(after_stride[1], 0, INT32_MAX),
                        fields.size() > 2 ? parse_type_name(fields[2]) : "f32"}};
}

PostOpEntry parse_post_op(const std::string& text) {
  const std::string name = lower_case(split(text, ':')[0]);
  if (name == "sum") return parse_sum(text);
  if (name == "prelu") return parse_prelu(text);
  if (name == "dw") return parse_depthwise(text);
  if (const std::optional<Function> function = function_named(name)) return parse_eltwise(text, *function);

  const std::optional<Operation> operation = operation_named(name);
  if (!operation && without_prefix(name, "binary_") != "select") {
    const std::string names = fmt::format("sum prelu select dw {} {}", names_in(operations), names_in(functions));
    const std::string_view bare = without_prefix(without_prefix(name, "eltwise_"), "binary_");
    throw UsageError(fmt::format("'{}' is not one of the post-ops: {}{}", name, names, suggestion(bare, names)));
  }
  if (text.find(':') == std::string::npos) {
    throw UsageError(fmt::format("'{}' needs its operand's type, as in {}:f32", text, text),
                     UsageError::Kind::unusable);
  }
  return operation ? parse_binary(text, *operation) : parse_select(text);
}

}  // namespace

// The twins that take their gradient from the output have the same forward result.
std::optional<Function> function_named(std::string_view name) {
  name = without_prefix(name, "eltwise_");
  for (std::string_view suffix : {"_use_dst_for_bwd", "_dst"}) {
    if (!name.ends_with(suffix)) continue;
    name.remove_suffix(suffix.size());
    if (!is_one_of(name, "relu elu tanh sqrt logistic exp clip_v2")) return std::nullopt;
  }
  return look_up(functions, name);
}

std::optional<Operation> operation_named(std::string_view name) {
  return look_up(operations, without_prefix(name, "binary_"));
}

std::string function_names() { return names_in(functions); }
std::string operation_names() { return names_in(operations); }

std::vector<QuantizationEntry> parse_scales(std::string_view text) {
  return parse_quantization(text, "f32", 1, [](std::string_view value) -> double {
    const float scale = parse_real(value);
    if (scale < 0) throw UsageError(fmt::format("the scale {} is negative", value));
    return scale;
  });
}

std::vector<QuantizationEntry> parse_zero_points(std::string_view text) {
  return parse_quantization(text, "s32", 0, [](std::string_view value) -> double { return parse_zero_point(value); });
}

std::vector<PostOpEntry> parse_post_ops(std::string_view text) {
  std::vector<PostOpEntry> entries;
  for (const std::string& member : chain_of(text)) entries.push_back(parse_post_op(member));
  return entries;
}

std::string parse_precomputed_reductions(std::string_view text) {
  parse_zero_points(text);  // The grammar is the same.
  return std::string(text);
}

std::string parse_dropout(std::string_view text) {
  if (text.empty()) return "";
  const auto fields = fields_of(text, 1, 5, "PROBABILITY[:SEED[:TAG[:OFFSET[:HOST_SCALARS]]]]");
  const float probability = parse_real(fields[0]);
  if (probability < 0 || probability > 1) throw UsageError(fmt::format("'{}' is not a probability", fields[0]));
  if (fields.size() > 1) parse_integer(fields[1], INT64_MIN);
  if (fields.size() > 2) parse_tag(fields[2]);
  if (fields.size() > 3) parse_integer(fields[3]);
  if (fields.size() > 4) parse_bool(fields[4]);
  return probability == 0 ? "" : std::string(text);
}

std::optional<int32_t> stochastic_seed(std::string_view text) {
  bool stochastic = false;
  int64_t seed = 0;
  for (const std::string& member : chain_of(text)) {
    const auto fields = fields_of(member, 2, 3, "ARG:MODE[:SEED]");
    const bool is_stochastic = parse_word(fields[1], "environment stochastic") == "stochastic";
    if (parse_argument(fields[0]) == "dst") stochastic = is_stochastic;
    if (fields.size() > 2) seed = parse_integer(fields[2], INT64_MIN);
  }
  return stochastic ? std::optional(static_cast<int32_t>(seed)) : std::nullopt;
}

std::string parse_rounding_mode(std::string_view text) { return stochastic_seed(text) ? std::string(text) : ""; }

std::string parse_fpmath(std::string_view text) {
  const auto fields = fields_of(text, 1, 2, "MODE[:BOOL]");
  const std::string mode = parse_word(fields[0], "strict tf32 bf16 f16 any");
  return fields.size() > 1 && parse_bool(fields[1]) ? mode + ":true" : mode;
}

}  // namespace kiln::bench
