#include "replay/columns.hpp"

#include <algorithm>
#include <array>

#include "kiln/tensor.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

std::vector<std::string> words_of_column(std::string_view column) {
  std::vector<std::string> words = split(column, ' ');
  std::erase(words, "");
  return words;
}

/// Older logs join the role and the type with an underscore, and either may have its own: `diff_src_f8_e4m3`.
void separate_role(std::vector<std::string>& fields) {
  const std::string both = fields[0];
  const size_t earliest = both.size() - std::min(both.size(), std::string_view("_f8_e4m3").size());
  for (size_t place = both.find('_', earliest); place != std::string::npos; place = both.find('_', place + 1)) {
    const std::string type = both.substr(place + 1);
    if (type != "undef" && !data_type_named(type)) continue;
    fields[0] = type;
    fields.insert(fields.begin(), both.substr(0, place));
    return;
  }
}

void read_extra(LoggedTensor& tensor, std::string_view field) {
  const auto compensate = [&](std::string_view kind) {
    tensor.compensation += fmt::format("{}{}:{}", tensor.compensation.empty() ? "" : "+", kind, field.substr(3));
  };
  if (const size_t mask = field.find("_mask"); mask != std::string_view::npos) {
    tensor.bias_mask = without_prefix(field.substr(mask), "_mask");
  } else if (field.starts_with("s8m")) {
    compensate("s8s8_comp");
  } else if (field.starts_with("zpm")) {
    compensate("zp_comp");
  }
}

bool is_leading_dimension(std::string_view name) { return is_one_of(name, "lda ldb"); }

/// From ARG:MASK[:TYPE][:G0xG1][:MODE]. A mask of 0 needs a `value`.
std::string quantization_option(std::string_view logged, std::string_view value, std::string_view usual_type) {
  std::vector<std::string> entries = split_chain(logged);
  for (std::string& entry : entries) {
    const std::vector<std::string> fields = split(entry, ':');
    std::string mask = fields.size() > 1 ? fields[1] : "0";
    std::string type(usual_type);
    std::string groups;
    for (size_t i = 2; i < fields.size(); ++i) {
      if (data_type_named(fields[i])) {
        type = fields[i];
      } else if (is_one_of(fields[i], "dynamic_mx dynamic_fp")) {
        mask = fields[i] == "dynamic_mx" ? "mx" : "dynamic_fp";
      } else if (fields[i].find('x') != std::string::npos) {
        groups = ":" + fields[i];
      }
    }
    entry = is_one_of(mask, "0 common") ? fmt::format("{}:common:{}:{}", fields[0], value, type)
                                        : fmt::format("{}:{}:{}{}", fields[0], mask, type, groups);
  }
  return join(entries, "+");
}

/// From `src:0:2_src:0:3`. A binary primitive's two sources have one name there.
std::string from_older_arguments(std::string_view list) {
  std::vector<std::string> entries = split(list, '_');
  if (entries.size() == 2 && entries[0].starts_with("src:") && entries[1].starts_with("src:"))
    entries[1].insert(3, "1");
  return join(entries, "+");
}

/// Older logs end each attribute with a semicolon, and quote the lists: `oscale:2;post_ops:'sum;eltwise_relu;';`.
std::vector<std::pair<std::string, std::string>> older_pairs(std::string_view column) {
  std::string words;
  bool is_quoted = false;
  for (const char letter : column) {
    if (letter == '\'') {
      is_quoted = !is_quoted;
      if (words.ends_with('+')) words.pop_back();
    } else {
      words += letter != ';' ? letter : is_quoted ? '+' : ' ';
    }
  }
  return logged_pairs(words);
}

/// A bounded relu has become a clip from 0.
std::string post_ops_option(std::string_view logged) {
  constexpr std::string_view bounded = "eltwise_bounded_relu:";
  std::vector<std::string> members = split_chain(logged);
  for (std::string& member : members) {
    if (member.starts_with(bounded)) member = "eltwise_clip:0:" + split(member, ':')[1];
  }
  return join(members, "+");
}

/// An output scale's mask is the destination's. Unlike a matmul's weights, a layer's have the outputs on another axis.
std::string output_scale_entry(const std::string& logged, std::string_view driver) {
  if (is_one_of(driver, "conv deconv ip")) return logged == "2" ? "wei:per_oc" : "wei:" + logged;
  return (driver == "matmul" ? "wei:" : "src:") + logged;
}

std::string attribute_option(const std::string& logged) {
  constexpr auto older_names = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"scratchpad_mode", "attr-scratchpad"},
      {"oscale", "attr-scales"},
      {"attr-oscale", "attr-scales"},
      {"scales", "attr-scales"},
      {"zero_points", "attr-zero-points"},
      {"post_ops", "attr-post-ops"},
      {"attr-acc", "attr-acc-mode"},
  });
  for (const auto& [older, option] : older_names) {
    if (older == logged) return std::string(option);
  }
  if (!logged.starts_with("attr-")) throw UsageError(fmt::format("'{}' is not a known attribute", logged));
  return logged;
}

}  // namespace

std::vector<LoggedTensor> logged_tensors(std::string_view column, std::string_view attributes) {
  std::vector<LoggedTensor> tensors;
  for (const std::string& word : words_of_column(column)) {
    std::vector<std::string> fields = split(word, ':');
    separate_role(fields);
    if (fields.size() < 5) throw UsageError(fmt::format("'{}' does not describe a tensor", word));
    if (fields[1] == "undef" || fields[3] == "undef") continue;
    LoggedTensor tensor{.role = fields[0], .type = fields[1], .tag = fields[4]};
    tensor.is_open = fields[2].find('a') != std::string::npos || fields[3] == "any";
    if (fields[3] != "blocked" && !tensor.is_open) {
      throw UsageError(fmt::format("{} has the format '{}', which no tag describes", tensor.role, fields[3]));
    }
    if (fields.size() > 5 && !fields[5].starts_with('f')) tensor.strides = fields[5];
    for (size_t i = 5; i < fields.size(); ++i) read_extra(tensor, fields[i]);
    tensors.push_back(tensor);
  }
  for (const auto& [name, value] : logged_pairs(attributes)) {
    if (!is_leading_dimension(name) || tensors.size() < 2) continue;
    LoggedTensor& operand = tensors[name == "lda" ? 0 : 1];
    operand.strides = operand.tag == "ba" ? "1x" + value : value + "x1";
  }
  return tensors;
}

std::vector<std::pair<std::string, std::string>> logged_pairs(std::string_view column) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string& word : words_of_column(column)) {
    const size_t colon = word.find(':');
    pairs.emplace_back(word.substr(0, colon), colon == std::string::npos ? "" : word.substr(colon + 1));
  }
  return pairs;
}

std::vector<std::pair<std::string, std::string>> logged_attributes(std::string_view column, std::string_view driver) {
  auto attributes = column.ends_with(';') ? older_pairs(column) : logged_pairs(column);
  std::erase_if(attributes, [](const auto& pair) { return is_leading_dimension(pair.first); });
  for (auto& [name, value] : attributes) {
    if (is_one_of(name, "oscale attr-oscale")) value = output_scale_entry(value, driver);
    if (is_one_of(name, "scales zero_points")) value = from_older_arguments(value);
    name = attribute_option(name);
    if (name == "attr-post-ops") value = post_ops_option(value);
    if (name == "attr-scales") value = quantization_option(value, "0.5", "f32");
    if (name == "attr-zero-points") value = quantization_option(value, "1", "s32");
    // Kiln's own log has the probability.
    if (name == "attr-dropout" && value.find('.') != 1) value = "0.5";
  }
  return attributes;
}

}  // namespace kiln::bench
