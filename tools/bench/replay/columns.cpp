#include "replay/columns.hpp"

#include <algorithm>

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

}  // namespace

std::vector<LoggedTensor> logged_tensors(std::string_view column) {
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

std::vector<std::pair<std::string, std::string>> logged_attributes(std::string_view column,
                                                                   std::string_view scaled_argument) {
  auto attributes = logged_pairs(column);
  for (auto& [name, value] : attributes) {
    if (!name.starts_with("attr-")) throw UsageError(fmt::format("'{}' is not a known attribute", name));
    if (name == "attr-oscale") {
      name = "attr-scales";
      value = fmt::format("{}:{}", scaled_argument, value);
    }
    if (name == "attr-scales") value = quantization_option(value, "0.5", "f32");
    if (name == "attr-zero-points") value = quantization_option(value, "1", "s32");
    // Kiln's own log has the probability.
    if (name == "attr-dropout" && value.find('.') != 1) value = "0.5";
  }
  return attributes;
}

}  // namespace kiln::bench
