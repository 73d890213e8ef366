#include "replay/translate.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "replay/columns.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using Tensors = std::vector<LoggedTensor>;

/// The words for which a driver has another spelling.
std::string respelt(std::string_view word) {
  constexpr auto spellings = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"forward_inference", "FWD_I"},
      {"forward_training", "FWD_D"},
      {"backward_data", "BWD_D"},
      {"backward_weights", "BWD_W"},
      {"backward", "BWD_DW"},
      {"convolution_winograd", "wino"},
      {"deconvolution_winograd", "wino"},
      {"lrn_across_channels", "across"},
      {"lrn_within_channel", "within"},
      {"unidirectional_left2right", "left2right"},
      {"unidirectional_right2left", "right2left"},
      {"bidirectional_concat", "concat"},
      {"bidirectional_sum", "sum"},
  });
  for (const auto& [logged, ours] : spellings) {
    if (logged == word) return std::string(ours);
  }
  return std::string(word);
}

/// A call's tensors, and the options that have been found for it so far.
class Draft {
 public:
  Draft(const Driver& driver, std::string_view tensors)
      : driver_(driver), lists_(driver.options), tensors_(logged_tensors(tensors)) {}

  bool takes(std::string_view option) const { return lists_.find(option) != nullptr; }

  void set(std::string_view name, std::string_view value) {
    if (!takes(name)) throw UsageError(fmt::format("--{} has no --{}", driver_.name, name));
    lists_.set(*lists_.find(name), value);
  }

  /// The tensors that have one of `roles`.
  Tensors all(std::string_view roles) const {
    Tensors found = tensors_;
    std::erase_if(found, [&](const LoggedTensor& tensor) { return !is_one_of(tensor.role, roles); });
    return found;
  }

  /// The tensor with the first of `roles` that any has.
  LoggedTensor one(std::string_view roles) const {
    for (const std::string& role : split(roles, ' ')) {
      if (const Tensors found = all(role); !found.empty()) return found[0];
    }
    throw UsageError(fmt::format("the line has no {} tensor", split(roles, ' ')[0]));
  }

  /// Only a product can choose its source's layout.
  LoggedTensor src() const {
    LoggedTensor tensor = one("src data diff_src");
    tensor.is_open &= takes("wtag");
    return tensor;
  }
  LoggedTensor dst() const { return one("dst diff_dst data src"); }

  void set_types(std::string_view option, const Tensors& tensors) {
    std::vector<std::string> types;
    for (const LoggedTensor& tensor : tensors) types.push_back(tensor.type);
    set(option, join(types, ":"));
  }

  /// A driver refuses a tag beside strides, so with strides the option keeps its default, row-major, if it can.
  void set_tags(std::string_view option, const Tensors& tensors) {
    std::vector<std::string> tags;
    for (const LoggedTensor& tensor : tensors) tags.push_back(tensor.is_open ? "any" : tensor.tag);
    const auto needs_tag = [](const LoggedTensor& tensor) {
      return !is_strided(tensor) && !tensor.is_open && !std::string_view("abcdefghijkl").starts_with(tensor.tag);
    };
    if (std::ranges::none_of(tensors, is_strided) || std::ranges::any_of(tensors, needs_tag))
      set(option, join(tags, ":"));
  }

  void set_strides(const Tensors& tensors) {
    std::vector<std::string> strides;
    for (const LoggedTensor& tensor : tensors) {
      if (is_strided(tensor) && tensor.tag != lower_case(tensor.tag)) {
        throw UsageError(fmt::format("{} has both blocks and strides", tensor.role));
      }
      strides.push_back(is_strided(tensor) ? tensor.strides : "");
    }
    if (std::ranges::any_of(tensors, is_strided)) set("strides", join(strides, ":"));
  }

  Case finish(std::string_view problem) const {
    const Descriptor descriptor = driver_.parse_descriptor(problem, driver_.form);
    // A name is free text, which a reproducer would carry to a shell.
    if (!descriptor.name.empty()) throw UsageError(fmt::format("a problem has the form {}", driver_.form));
    std::optional<Case> found;
    lists_.for_each_case(descriptor, [&](const Case& bench_case) { found = bench_case; });
    if (!found) throw UsageError("the line describes no case");
    return *found;
  }

 private:
  static bool is_strided(const LoggedTensor& tensor) { return !tensor.strides.empty() && !tensor.is_open; }

  const Driver& driver_;
  OptionLists lists_;
  Tensors tensors_;
};

void draft_product(Draft& draft) {
  LoggedTensor weights = draft.one("wei diff_wei");
  weights.is_open |= !weights.compensation.empty();  // Only oneDNN's own packing has it.
  const Tensors tensors{draft.src(), weights, draft.one("dst diff_dst")};
  draft.set_types("dt", tensors);
  draft.set_tags("stag", {tensors[0]});
  draft.set_tags("wtag", {tensors[1]});
  draft.set_tags("dtag", {tensors[2]});
  draft.set_strides(tensors);
  for (const LoggedTensor& bias : draft.all("bia diff_bia")) {
    draft.set("bia-dt", bias.type);
    if (draft.takes("bia_mask")) draft.set("bia_mask", bias.bias_mask);
  }
}

void draft_ends(Draft& draft, Tensors sources, const LoggedTensor& dst) {
  if (sources.empty()) throw UsageError("the line has no src tensor");
  draft.set_types("sdt", sources);
  draft.set_types("ddt", {dst});
  draft.set_tags(draft.takes("stag") ? "stag" : "tag", sources);
  draft.set_tags("dtag", {dst});
  sources.push_back(dst);
  draft.set_strides(sources);
}

void draft_one_source(Draft& draft) { draft_ends(draft, {draft.src()}, draft.dst()); }
void draft_many_sources(Draft& draft) { draft_ends(draft, draft.all("src"), draft.dst()); }

void draft_binary(Draft& draft) {
  Tensors sources = draft.all("src");
  if (sources.size() > 2) sources.resize(2);  // A selection's condition is implied.
  draft_ends(draft, sources, draft.dst());
}

void draft_reorder(Draft& draft) {
  LoggedTensor dst = draft.one("dst");
  dst.is_open = false;
  draft_ends(draft, {draft.src()}, dst);
  draft.set("oflag", dst.compensation);
}

void draft_one_type(Draft& draft) {
  draft.set_types("dt", {draft.src()});
  draft.set_tags("tag", {draft.src()});
  draft.set_strides({draft.src(), draft.dst()});
}

void draft_pooling(Draft& draft) {
  draft_one_type(draft);
  draft.set_types("dt", {draft.src(), draft.dst()});
}

void draft_norm(Draft& draft) {
  const Tensors ends{draft.src(), draft.dst()};
  draft.set_types("dt", ends);
  draft.set_tags("tag", ends);
  draft.set_strides(ends);
}

void draft_prelu(Draft& draft) {
  const Tensors inputs{draft.src(), draft.one("wei")};
  draft.set_types("sdt", inputs);
  draft.set_tags("stag", inputs);
  draft.set_strides({draft.src(), draft.dst()});
}

void draft_recurrent(Draft& draft) {
  const std::string type = draft.one("src_layer").type;
  if (!is_one_of(type, "f32 bf16 f16")) throw UsageError(fmt::format("Kiln has no recurrent layers in {}", type));
  const Tensors bias = draft.all("bias");
  draft.set("cfg", !bias.empty() && bias[0].type != type ? type + bias[0].type : type);
  draft.set("with-peephole", draft.all("wei_peephole").empty() ? "false" : "true");
  draft.set("with-projection", draft.all("wei_proj").empty() ? "false" : "true");
}

struct LoggedKind {
  std::string_view names;
  std::string_view driver;
  void (*draft_tensors)(Draft&);
};

constexpr auto logged_kinds = std::to_array<LoggedKind>({
    {"reorder", "reorder", draft_reorder},
    {"convolution", "conv", draft_product},
    {"deconvolution", "deconv", draft_product},
    {"inner_product", "ip", draft_product},
    {"matmul gemm_api", "matmul", draft_product},
    {"pooling pooling_v2", "pool", draft_pooling},
    {"eltwise", "eltwise", draft_one_type},
    {"shuffle", "shuffle", draft_one_type},
    {"lrn", "lrn", draft_one_type},
    {"batch_normalization", "bnorm", draft_one_type},
    {"layer_normalization", "lnorm", draft_norm},
    {"group_normalization", "gnorm", draft_norm},
    {"softmax softmax_v2 logsoftmax", "softmax", draft_one_source},
    {"reduction", "reduction", draft_one_source},
    {"resampling", "resampling", draft_one_source},
    {"binary", "binary", draft_binary},
    {"sum", "sum", draft_many_sources},
    {"concat", "concat", draft_many_sources},
    {"prelu", "prelu", draft_prelu},
    {"rnn", "rnn", draft_recurrent},
});

void draft_auxiliary(Draft& draft, std::string_view column) {
  for (auto [name, value] : logged_pairs(column)) {
    if (!is_one_of(name, "alg alpha beta axis group flags p eps direction activation runtime_dims_masks")) {
      throw UsageError(fmt::format("'{}' is not a known parameter", name));
    }
    if (value.empty() || value == "undef") continue;
    if (name == "activation") value = std::string(without_prefix(value, "eltwise_"));
    // Older logs have one flag for the weights and the bias.
    if (const size_t both = value.find('S'); name == "flags" && both != std::string::npos) value.replace(both, 1, "CH");
    draft.set(name, respelt(value));
  }
}

/// Older logs add the destination's sizes, after a space or as a third tensor.
std::string problem_of(std::string_view column, std::string_view driver) {
  if (column.find('*') != std::string_view::npos) throw UsageError("the log does not give the run-time sizes");
  std::vector<std::string> tensors = split(column.substr(0, column.find(' ')), ':');
  if (tensors.size() == 3 && is_one_of(driver, "matmul binary")) tensors.pop_back();
  return join(tensors, ":");
}

}  // namespace

Translation translate(std::string_view columns) {
  enum : uint8_t { kind_column, prop_column = 2, tensor_column, attribute_column, auxiliary_column, problem_column };
  const std::vector<std::string> column = split(columns, ',');
  const auto* kind = std::ranges::find_if(
      logged_kinds, [&](const LoggedKind& entry) { return is_one_of(column[kind_column], entry.names); });
  if (kind == logged_kinds.end()) throw UsageError(fmt::format("no driver replays '{}'", column[kind_column]));

  const Driver* driver = find_driver(kind->driver);
  const std::string problem = problem_of(column.at(problem_column), driver->name);
  Draft draft(*driver, column[tensor_column]);
  kind->draft_tensors(draft);
  for (const char* option : {"dir", "prop"}) {
    if (draft.takes(option)) draft.set(option, respelt(column[prop_column]));
  }
  if (column[kind_column] == "logsoftmax") draft.set("alg", "logsoftmax");
  draft_auxiliary(draft, column[auxiliary_column]);
  for (const auto& [name, value] : logged_attributes(column[attribute_column], draft.takes("wtag") ? "wei" : "src")) {
    draft.set(name, value);
  }
  return {driver, draft.finish(problem)};
}

}  // namespace kiln::bench
