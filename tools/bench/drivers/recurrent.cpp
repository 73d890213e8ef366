#include "oracle/recurrent.hpp"

#include <numeric>

#include "drivers/backward.hpp"
#include "drivers/common.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr std::string_view rnn_float_cfgs = "f32 bf16 f16 bf16f32 f16f32";
constexpr std::string_view rnn_integer_cfgs =
    "u8u8u8u8 u8u8u8f32 f32u8f32u8 f32u8f32f32 s8s8s8s8 s8s8s8f32 f32s8f32s8 f32s8f32f32";
constexpr std::string_view rnn_directions = "left2right right2left concat sum";
constexpr std::string_view rnn_optional_tensors =
    "bia src_state src_cell dst_state dst_cell diff_src diff_wei diff_state_wei diff_bia diff_src_state diff_src_cell "
    "diff_dst_state diff_dst_cell diff_peephole_wei diff_projection_wei diff_attention";

/// One of `words`, which are in capitals, whatever its own letter case.
std::string parse_capitals(std::string_view text, std::string_view words) {
  return split(words, ' ')[enumerator<size_t>(parse_word(text, lower_case(words)), lower_case(words))];
}

std::string parse_rnn_prop(std::string_view text) { return parse_capitals(text, "FWD_I FWD_D BWD_DW"); }
std::string parse_rnn_cfg(std::string_view text) {
  return parse_word(text, fmt::format("{} {}", rnn_float_cfgs, rnn_integer_cfgs));
}
std::string parse_rnn_tags(std::string_view text) { return parse_fields(text, 3, parse_tag, true); }
std::string parse_rnn_alg(std::string_view text) {
  return parse_capitals(text, "VANILLA_RNN VANILLA_LSTM VANILLA_GRU LBR_GRU VANILLA_AUGRU LBR_AUGRU");
}
std::string parse_rnn_scaling(std::string_view text) { return parse_word(text, "common per_oc"); }
std::string parse_rnn_direction(std::string_view text) { return parse_word(text, rnn_directions); }
std::string parse_rnn_activation(std::string_view text) { return parse_capitals(text, "RELU TANH LOGISTIC UNDEF"); }
std::string parse_rnn_flags(std::string_view text) { return text.empty() ? "" : parse_capitals(text, "O"); }
std::string parse_rnn_omissions(std::string_view text) {
  std::vector<std::string> names = split(text, '+');
  for (std::string& name : names) name = text.empty() ? "" : parse_word(name, rnn_optional_tensors);
  return join(names, "+");
}

Descriptor parse_rnn_descriptor(std::string_view text, std::string_view form) {
  Descriptor descriptor = parse_keyed(text, form);
  auto& keys = descriptor.keys;
  keys.insert({{"l", "1"}, {"t", "1"}, {"slc", keys["sic"]}, {"dhc", keys["sic"]}});
  keys.emplace("dic", keys["dhc"]);
  descriptor.text.clear();
  for (const char* key : {"l", "t", "mb", "sic", "slc", "dhc", "dic"}) descriptor.text += key + keys[key];
  return descriptor;
}

/// A case's sizes, and the kind of its cell.
struct RnnShape {
  explicit RnnShape(const Case& bench_case) {
    const auto size = [&](const std::string& key) {
      const bool is_replaced = bench_case.has(key) && !bench_case.is_default(key);
      return parse_integer(is_replaced ? bench_case[key] : bench_case.descriptor().keys.at(key), 0, INT32_MAX);
    };
    std::tie(layers, steps, batch) = std::tuple(size("l"), size("t"), size("mb"));
    std::tie(states, inputs, units, outputs) = std::tuple(size("sic"), size("slc"), size("dhc"), size("dic"));
    const std::string& alg = bench_case["alg"];
    cell = alg.starts_with("LBR")  ? Recurrent::Cell::linear_before_reset_gru
           : alg.ends_with("GRU")  ? Recurrent::Cell::gru
           : alg.ends_with("LSTM") ? Recurrent::Cell::lstm
                                   : Recurrent::Cell::plain;
    has_attention = alg.ends_with("AUGRU");
    has_peephole = !bench_case.is_default("with-peephole");
    has_projection = !bench_case.is_default("with-projection");
  }

  int64_t layers = 0, steps = 0, batch = 0, states = 0, inputs = 0, units = 0, outputs = 0;
  Recurrent::Cell cell = Recurrent::Cell::plain;
  bool has_attention = false, has_peephole = false, has_projection = false;
};

std::string_view why_rnn_is_invalid(const Case& bench_case, std::string_view /*engine*/) {
  const RnnShape s(bench_case);
  if (s.outputs != s.units && !s.has_projection) return "without a projection, dic must equal dhc";
  if (s.inputs != s.outputs && s.layers > 1) return "with several layers, slc must equal dic";
  if (s.states != s.outputs && (s.steps > 1 || s.cell >= Recurrent::Cell::gru))
    return "with several steps, or in a GRU, sic must equal dic";
  if ((s.has_peephole || s.has_projection) && s.cell != Recurrent::Cell::lstm)
    return "only an LSTM has peepholes or a projection";
  if (s.has_attention && (s.layers > 1 || !bench_case.is_default("direction")))
    return "an AUGRU has one layer, and runs from left to right";
  const bool lacks_layout = bench_case.field("tag", 0) == "any" || bench_case.field("tag", 2) == "any";
  return lacks_layout && !bench_case.is_default("trivial-strides") ? "strides need tags other than any" : "";
}

/// Unless it has blocks or is left to Kiln, no two of the tensor's axes run on from each other.
Tensor with_gaps(Tensor tensor) {
  if (tensor.layout.is_any() || !tensor.layout.blocks().empty()) return tensor;
  Dims strides(tensor.rank());
  int64_t stride = 1;
  for (int place = tensor.rank() - 1; place >= 0; --place) {
    const int axis = tensor.layout.order()[place];
    strides[axis] = std::exchange(stride, stride * tensor.dims[axis] + 1);
  }
  tensor.layout = Layout::strided(strides);
  return tensor;
}

Fill signed_fill(double most) {
  return [most](int64_t, Random& random) { return random.sign() * random.real(most / 8, most); };
}

/// The magnitudes in a column sum to about 1/2, so that bounds on errors do not grow from step to step. Half of that
/// lies on a diagonal, or in a wide layer the terms would cancel and leave the state too little say.
Fill rnn_weights_fill(int64_t rows, int64_t gates, int64_t units) {
  return [=](int64_t position, Random& random) {
    const int64_t period = std::min(rows, units);
    const int64_t row = position / units / gates % rows;
    const bool is_heavy = (row + position / units % gates + 1) % period == position % units % period;
    return random.sign() * random.real(0.12, 0.42) * static_cast<double>(is_heavy ? period + 1 : 1) /
           static_cast<double>(rows);
  };
}

bool is_omitted(const Case& bench_case, Slot slot) {
  return std::ranges::count(split(bench_case["without"], '+'), Operand{slot}.name()) > 0;
}

Recurrent add_rnn_operands(Problem& problem, const Case& bench_case) {
  const RnnShape s(bench_case);
  Recurrent r{.cell = s.cell,
              .direction = enumerator<Recurrent::Direction>(bench_case["direction"], rnn_directions),
              .keeps_workspace = !bench_case.is_default("prop")};
  const std::string& cfg = bench_case["cfg"];
  const std::string type = cfg.substr(0, cfg.starts_with("bf16") ? 4 : 3);
  const auto add = [&](Slot slot, std::string_view own_type, const Dims& dims, std::string_view tag, Fill fill = {}) {
    const Tensor dense = make_tensor(own_type, dims, tag);
    const Tensor tensor = bench_case.is_default("trivial-strides") ? dense : with_gaps(dense);
    problem.operands.push_back({slot, tensor, std::move(fill)});
    return tensor;
  };
  const auto add_optional = [&](Slot slot, std::string_view own_type, const Dims& dims, Fill fill = {}) {
    return is_omitted(bench_case, slot) ? std::nullopt
                                        : std::optional(add(slot, own_type, dims, "abx", std::move(fill)));
  };

  const int64_t directions = r.direction >= Recurrent::Direction::both_joined ? 2 : 1;
  const int64_t gates = s.cell == Recurrent::Cell::plain ? 1 : s.cell == Recurrent::Cell::lstm ? 4 : 3;
  const auto for_each_layer = [&](Dims dims) {
    dims.insert(dims.begin(), {s.layers, directions});
    return dims;
  };
  const std::string weights_tag = bench_case.field("tag", 1);
  const auto add_weights = [&](Slot slot, int64_t rows) {
    return add(slot, type, for_each_layer({rows, gates, s.units}), weights_tag, rnn_weights_fill(rows, gates, s.units));
  };
  r.src = add(Slot::src, type, {s.steps, s.batch, s.inputs}, bench_case.field("tag", 0), signed_fill(2));
  r.weights = add_weights(Slot::weights, s.inputs);
  r.state_weights = add_weights(Slot::state_weights, s.states);
  const int64_t biases = gates + (s.cell == Recurrent::Cell::linear_before_reset_gru ? 1 : 0);
  r.bias =
      add_optional(Slot::bias, cfg.ends_with("f32") ? "f32" : type, for_each_layer({biases, s.units}), signed_fill(1));
  r.dst = add(Slot::dst, type, {s.steps, s.batch, s.outputs * (bench_case["direction"] == "concat" ? 2 : 1)},
              bench_case.field("tag", 2));
  r.src_state = add_optional(Slot::src_state, type, for_each_layer({s.batch, s.states}), signed_fill(1));
  r.dst_state = add_optional(Slot::dst_state, type, for_each_layer({s.batch, s.outputs}));
  if (s.cell == Recurrent::Cell::lstm) {
    r.src_cell = add_optional(Slot::src_cell, type, for_each_layer({s.batch, s.units}), signed_fill(1));
    r.dst_cell = add_optional(Slot::dst_cell, type, for_each_layer({s.batch, s.units}));
  }
  if (s.has_peephole)
    r.peephole_weights = add(Slot::peephole_weights, "f32", for_each_layer({3, s.units}), "abx", signed_fill(0.4));
  if (s.has_projection) {
    r.projection_weights = add(Slot::projection_weights, type, for_each_layer({s.units, s.outputs}),
                               weights_tag == "any" ? "any" : "abx", rnn_weights_fill(s.units, 1, s.outputs));
  }
  if (s.has_attention) {
    r.attention = add(Slot::attention, type, {s.steps, s.batch, 1}, "abx",
                      [](int64_t, Random& random) { return random.real(0.1, 0.9); });
  }
  if (bench_case["activation"] == "LOGISTIC") r.activation = {Eltwise::Function::logistic};
  if (bench_case["activation"] == "RELU") r.activation = {Eltwise::Function::relu, 0.9F};
  return r;
}

void turn_rnn_backward(Problem& problem, const Case& bench_case, Purpose purpose) {
  const std::vector kept{Slot::src,       Slot::weights,  Slot::state_weights,    Slot::bias,
                         Slot::src_state, Slot::src_cell, Slot::peephole_weights, Slot::projection_weights,
                         Slot::attention};
  std::vector<Slot> differentiated = kept;
  differentiated.insert(differentiated.end(), {Slot::dst_state, Slot::dst_cell});
  std::erase_if(differentiated, [&](Slot slot) {
    return std::ranges::count(split(bench_case["without"], '+'), "diff_" + Operand{slot}.name()) > 0;
  });
  const auto is_written = [&](Slot slot) { return problem.find(slot) != nullptr && !problem.find(slot)->is_output(); };
  if (std::ranges::none_of(differentiated, is_written))
    throw Error(Error::Kind::invalid_argument, "--without leaves no gradient to write");

  // Gradients take the types that the operands have at this point, so those have the gradients' for a while.
  const std::vector<Operand> forward = problem.operands;
  for (Operand& operand : problem.operands) operand.tensor.type = type_named(bench_case["diff-dt"]);
  Backward<Recurrent>& backward = turn_backward<Recurrent>(problem, purpose, kept, differentiated);
  backward.accumulates = bench_case.is_default("flags");
  for (Operand& operand : problem.operands) {
    if (operand.is_saved) operand.tensor = std::ranges::find(forward, operand.slot, &Operand::slot)->tensor;
  }
  if (backward.accumulates) fill_accumulated(problem);
  problem.operations *= 2;
}

Problem describe_rnn(const Case& bench_case, Purpose purpose) {
  if (!is_one_of(bench_case["cfg"], rnn_float_cfgs)) {
    throw Error(Error::Kind::unimplemented,
                fmt::format("Kiln's recurrent layers take no integers; its cfgs are: {}", rnn_float_cfgs));
  }
  if (bench_case["activation"] == "UNDEF" && bench_case.is_default("alg"))
    throw Error(Error::Kind::invalid_argument, "a VANILLA_RNN needs an activation: RELU, TANH or LOGISTIC");
  require_defaults(bench_case,
                   "skip-nonlinear attr-scales attr-zero-points attr-post-ops attr-dropout attr-rounding-mode");
  require_full_precision(bench_case);

  Problem problem;
  const Recurrent layers = add_rnn_operands(problem, bench_case);
  problem.description = layers;
  for (const Slot slot : {Slot::weights, Slot::state_weights, Slot::projection_weights}) {
    const Operand* weights = problem.find(slot);
    if (weights == nullptr) continue;
    const Dims& dims = weights->tensor.dims;
    const auto rows = static_cast<double>(layers.src.dims[0] * layers.src.dims[1]);
    problem.operations += std::accumulate(dims.begin(), dims.end(), 2 * rows,
                                          [](double all, int64_t size) { return all * static_cast<double>(size); });
  }
  if (bench_case["prop"] == "BWD_DW") turn_rnn_backward(problem, bench_case, purpose);
  return problem;
}

std::vector<Bounds> rnn_results(const Inputs& inputs) { return recurrent_outputs(inputs).at(Slot::dst); }

Expected rnn_last_states(const Inputs& inputs) {
  Expected states = recurrent_outputs(inputs);
  states.erase(Slot::dst);
  for (auto& [slot, all] : states) {
    for (Bounds& x : all) x = stored_as(inputs.problem().find(slot)->tensor.type, x);
  }
  return states;
}

}  // namespace

Driver recurrent_driver() {
  return {.name = "rnn",
          .form = "[lN][tN][mbN]sicN[slcN][dhcN][dicN]",
          .options = with_common_options({{"prop", "FWD_I", parse_rnn_prop},
                                          {"cfg", "f32", parse_rnn_cfg},
                                          {"tag", "any:any:any", parse_rnn_tags},
                                          {"alg", "VANILLA_RNN", parse_rnn_alg},
                                          {"with-peephole", "false", parse_flag},
                                          {"with-projection", "false", parse_flag},
                                          {"scaling", "common", parse_rnn_scaling},
                                          {"scaling-proj", "common", parse_rnn_scaling},
                                          {"direction", "left2right", parse_rnn_direction},
                                          {"activation", "RELU", parse_rnn_activation},
                                          {"skip-nonlinear", "false", parse_flag},
                                          {"trivial-strides", "true", parse_flag},
                                          {"flags", "", parse_rnn_flags},
                                          {"l", "0", parse_count},
                                          {"t", "0", parse_count},
                                          batch_option()},
                                         {{"diff-dt", "f32", parse_type_name}, {"without", "", parse_rnn_omissions}}),
          .csv_columns = "%prop%,%cfg%,%alg%,%activation%,%direction%",
          .why_invalid = why_rnn_is_invalid,
          .describe = describe_rnn,
          .oracle = rnn_results,
          .parse_descriptor = parse_rnn_descriptor,
          .side_oracle = rnn_last_states};
}

}  // namespace kiln::bench
