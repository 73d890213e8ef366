#include "replay/translate.hpp"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "input/tensors.hpp"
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
      {"runtime_dims_mask", "runtime-dim-mask"},
      {"quantize_src", "quantize-src"},
      {"ceil_mode", "ceil-mode"},
      {"page_size", "page-size"},
      {"threads", "ctx-exe"},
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
  Draft(const Driver& driver, Tensors tensors, std::string_view problem)
      : driver_(driver),
        lists_(driver.options),
        tensors_(std::move(tensors)),
        descriptor_(driver.parse_descriptor(problem, driver.form)) {
    // A name is free text, which a reproducer would carry to a shell.
    if (!descriptor_.name.empty()) throw UsageError(fmt::format("a problem has the form {}", driver.form));
  }

  const Dims& dims(size_t tensor) const { return descriptor_.tensors.at(tensor); }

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
    if (std::ranges::none_of(tensors, is_strided) || std::ranges::any_of(tensors, has_blocks))
      set(option, join(tags, ":"));
  }

  void set_strides(const Tensors& tensors) {
    std::vector<std::string> strides;
    for (const LoggedTensor& tensor : tensors) {
      if (is_strided(tensor) && has_blocks(tensor)) {
        throw UsageError(fmt::format("{} has both blocks and strides", tensor.role));
      }
      strides.push_back(is_strided(tensor) ? tensor.strides : "");
    }
    if (std::ranges::any_of(tensors, is_strided)) set("strides", join(strides, ":"));
  }

  /// One option has the tags of all these, and cannot stand beside strides. So if any needs those, all get them.
  Tensors with_one_spelling(Tensors tensors, bool have_one_tag = false) const {
    const auto needs_strides = [&](const LoggedTensor& tensor) {
      return is_strided(tensor) || (have_one_tag && !tensor.is_open && tensor.tag != tensors[0].tag);
    };
    if (std::ranges::none_of(tensors, needs_strides) || std::ranges::any_of(tensors, has_blocks)) return tensors;
    for (size_t which = 0; which < tensors.size(); ++which) {
      LoggedTensor& tensor = tensors[which];
      if (tensor.is_open || is_strided(tensor)) continue;
      const Dims& sizes = dims(which < descriptor_.tensors.size() ? which : 0);
      tensor.strides = to_string(strides_of(make_tensor("u8", sizes, tensor.tag)));
    }
    return tensors;
  }

  Case finish() const {
    std::optional<Case> found;
    lists_.for_each_case(descriptor_, [&](const Case& bench_case) { found = bench_case; });
    if (!found) throw UsageError("the line describes no case");
    return *found;
  }

 private:
  static bool has_blocks(const LoggedTensor& tensor) { return !tensor.is_open && tensor.tag != lower_case(tensor.tag); }
  static bool is_strided(const LoggedTensor& tensor) { return !tensor.strides.empty() && !tensor.is_open; }

  const Driver& driver_;
  OptionLists lists_;
  Tensors tensors_;
  Descriptor descriptor_;
};

void draft_product(Draft& draft) {
  LoggedTensor weights = draft.one("wei diff_wei");
  weights.is_open |= !weights.compensation.empty();  // Only oneDNN's own packing has it.
  Tensors tensors{draft.src(), weights, draft.one("dst diff_dst")};
  draft.set_types("dt", tensors);
  tensors[2] = draft.one("dw_dst dst diff_dst");
  draft.set_tags("stag", {tensors[0]});
  draft.set_tags("wtag", {tensors[1]});
  draft.set_tags("dtag", {tensors[2]});
  draft.set_strides(tensors);
  for (const LoggedTensor& bias : draft.all("bia diff_bia")) {
    draft.set("bia-dt", bias.type);
    if (draft.takes("bia_mask") && !bias.bias_mask.empty()) draft.set("bia_mask", bias.bias_mask);
  }
}

/// A log does not say how many rows each expert had, so they have equal shares.
void draft_grouped(Draft& draft) {
  draft_product(draft);
  constexpr int64_t most_experts = 1 << 16;
  const int64_t experts = draft.dims(1).at(0);
  if (experts < 1 || experts > most_experts) throw UsageError(fmt::format("it has {} experts", experts));
  std::vector<std::string> shares;
  for (int64_t expert = 0; expert < experts; ++expert)
    shares.push_back(std::to_string(draft.dims(0)[0] / experts + (expert < draft.dims(0)[0] % experts ? 1 : 0)));
  draft.set("grouped", fmt::format("0:{}:{}", experts, join(shares, "+")));
}

void draft_attention(Draft& draft) {
  Tensors tensors{draft.one("query diff_query"), draft.one("key diff_key"), draft.one("value diff_value"), draft.dst()};
  // The driver's keys are transposed.
  for (char& letter : tensors[1].tag) {
    if (const size_t place = std::string_view("cdCD").find(letter); place != std::string_view::npos)
      letter = "dcDC"[place];
  }
  if (std::vector<std::string> strides = split(tensors[1].strides, 'x'); strides.size() == 4) {
    std::swap(strides[2], strides[3]);
    tensors[1].strides = join(strides, "x");
  }
  draft.set_types("dt", tensors);
  for (size_t which = 0; const char* option : {"qtag", "ktag", "vtag", "dtag"})
    draft.set_tags(option, {tensors[which++]});
  draft.set_strides(tensors);
  for (const LoggedTensor& mask : draft.all("mask")) {
    draft.set("mask", mask.bias_mask);
    draft.set("mdt", mask.type);
    draft.set("mtag", mask.is_open ? "any" : mask.tag);
  }
}

void draft_ends(Draft& draft, Tensors sources, const LoggedTensor& dst) {
  if (sources.empty()) throw UsageError("the line has no src tensor");
  sources = draft.with_one_spelling(sources);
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
  if (draft.takes("dtag")) {
    draft.set_tags("tag", {draft.src()});
    draft.set_tags("dtag", {draft.dst()});
    draft.set_strides({draft.src(), draft.dst()});
  } else {
    const Tensors ends = draft.with_one_spelling({draft.src(), draft.dst()}, true);
    draft.set_tags("tag", {ends[0]});
    draft.set_strides(ends);
  }
  if (draft.takes("ddt") && draft.dst().type != draft.src().type) draft.set_types("ddt", {draft.dst()});
}

void draft_two_types(Draft& draft) {
  draft_one_type(draft);
  draft.set_types("dt", {draft.src(), draft.dst()});
}

void draft_norm_weights(Draft& draft) {
  if (const Tensors weights = draft.all("wei bia diff_wei diff_bia"); !weights.empty())
    draft.set("ss_dt", weights[0].type);
}

void draft_batch_norm(Draft& draft) {
  draft_two_types(draft);
  draft_norm_weights(draft);
}

void draft_norm(Draft& draft) {
  const Tensors ends = draft.with_one_spelling({draft.src(), draft.dst()});
  draft.set_types("dt", ends);
  draft.set_tags("tag", ends);
  draft.set_strides(ends);
  draft_norm_weights(draft);
}

void draft_prelu(Draft& draft) {
  const Tensors inputs{draft.src(), draft.one("wei diff_wei")};
  draft.set_types("sdt", inputs);
  if (draft.dst().strides.empty()) draft.set_tags("stag", inputs);
  draft.set_strides({draft.src(), draft.dst()});
}

void draft_recurrent(Draft& draft) {
  // Kiln's log of a backward pass has gradients in place of the other tensors.
  const std::string type = draft.one("src_layer wei_iter").type;
  if (!is_one_of(type, "f32 bf16 f16")) throw UsageError(fmt::format("Kiln has no recurrent layers in {}", type));
  const Tensors bias = draft.all("bias");
  draft.set("cfg", !bias.empty() && bias[0].type != type ? type + bias[0].type : type);
  for (const LoggedTensor& gradient : draft.all("diff_dst_layer")) draft.set("diff-dt", gradient.type);
  Tensors layers{draft.one("src_layer diff_src_layer"), draft.one("wei_layer diff_wei_layer"),
                 draft.one("dst_layer diff_dst_layer")};
  for (LoggedTensor& layer : layers) layer.strides.clear();  // The driver takes none.
  draft.set_tags("tag", layers);
  std::vector<std::string> absent;
  for (const auto& [roles, name] : {std::pair("bias diff_bias", "bia"),
                                    {"src_iter", "src_state"},
                                    {"src_iter_c", "src_cell"},
                                    {"dst_iter", "dst_state"},
                                    {"dst_iter_c", "dst_cell"}}) {
    // oneDNN's lines leave the cells out, whether or not the call has them.
    if (draft.all(roles).empty() &&
        (!std::string_view(name).ends_with("cell") || draft.all("src_iter dst_iter").empty()))
      absent.emplace_back(name);
  }
  draft.set("without", join(absent, "+"));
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
    {"grouped_matmul", "matmul", draft_grouped},
    {"sdpa", "sdpa", draft_attention},
    {"pooling pooling_v2", "pool", draft_two_types},
    {"eltwise", "eltwise", draft_one_type},
    {"shuffle", "shuffle", draft_one_type},
    {"lrn", "lrn", draft_one_type},
    {"batch_normalization", "bnorm", draft_batch_norm},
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

constexpr std::string_view onednn_parameters =
    "alg alpha beta axis group flags p eps direction activation runtime_dims_masks";
constexpr std::string_view kiln_parameters =
    "runtime_dims_mask threads quantize_src ceil_mode causal window key_lengths page_size accumulates";

void draft_auxiliary(Draft& draft, std::string_view column) {
  for (auto [name, value] : logged_pairs(column)) {
    if (!is_one_of(name, onednn_parameters) && !is_one_of(name, kiln_parameters)) {
      throw UsageError(fmt::format("'{}' is not a known parameter", name));
    }
    if (value.empty() || value == "undef") continue;
    if (name == "activation") value = std::string(without_prefix(value, "eltwise_"));
    // Older logs have one flag for the weights and the bias.
    if (const size_t both = value.find('S'); name == "flags" && both != std::string::npos) value.replace(both, 1, "CH");
    if (name == "key_lengths") {
      draft.set("key-lengths", std::to_string(draft.dims(1).back()));  // A log does not say how full the cache was.
    } else if (name == "accumulates") {
      if (draft.takes("gradients")) draft.set("gradients", "::add");
    } else {
      draft.set(respelt(name), respelt(value));
    }
  }
}

/// Older logs add the destination's sizes, after a space or as a third tensor. The oldest give a matmul as [bB]mMnNkK.
std::string problem_of(std::string_view column, std::string_view driver) {
  if (column.find('*') != std::string_view::npos) throw UsageError("the log does not give the run-time sizes");
  const size_t m = column.find('m');
  const size_t n = column.find('n', m);
  if (const size_t k = column.find('k', n);
      driver == "matmul" && k != std::string_view::npos && (m == 0 || column[0] == 'b')) {
    const std::string batch = m == 0 ? "" : fmt::format("{}x", column.substr(1, m - 1));
    return fmt::format("{0}{1}x{3}:{0}{3}x{2}", batch, column.substr(m + 1, n - m - 1), column.substr(n + 1, k - n - 1),
                       column.substr(k + 1));
  }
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
  Draft draft(*driver, logged_tensors(column.at(tensor_column), column.at(attribute_column)),
              problem_of(column.at(problem_column), driver->name));
  kind->draft_tensors(draft);
  for (const char* option : {"dir", "prop"}) {
    if (draft.takes(option)) draft.set(option, respelt(column[prop_column]));
  }
  if (column[kind_column] == "logsoftmax") draft.set("alg", "logsoftmax");
  draft_auxiliary(draft, column[auxiliary_column]);
  for (const auto& [name, value] : logged_attributes(column[attribute_column], driver->name)) {
    draft.set(name, value);
  }
  return {driver, draft.finish()};
}

}  // namespace kiln::bench
