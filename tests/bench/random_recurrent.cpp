// Random problems for recurrent layers.

#include <cmath>

#include "../support/random.hpp"
#include "random_problem.hpp"
#include "text.hpp"

namespace kiln::bench {

std::string random_recurrent(uint64_t seed, int64_t work) {
  kiln::Random random(seed);
  const std::string alg = random.pick(
      {"VANILLA_RNN", "VANILLA_LSTM", "VANILLA_LSTM", "VANILLA_GRU", "LBR_GRU", "VANILLA_AUGRU", "LBR_AUGRU"});
  const bool is_lstm = alg == "VANILLA_LSTM";
  const bool attends = alg.ends_with("AUGRU");
  const bool projects = is_lstm && random.one_in(2);
  const int layers = attends ? 1 : random.between(1, 3);
  const int steps = random.pick({1, 2, 3, 6});
  const int batch = random.pick({1, 1, 2, 5, 16, 35});
  const int widest = 2 + static_cast<int>(std::sqrt(static_cast<double>(work) / (8 * layers * steps * batch)));
  const auto width = [&] {
    const int any = random.one_in(10) ? 1 : random.between(2, widest);
    return any > 16 && random.one_in(2) ? any / 16 * 16 : any;
  };
  const int units = width();
  const int outputs = projects ? width() : units;
  const int states = steps == 1 && !alg.ends_with("GRU") ? width() : outputs;
  const int inputs = layers == 1 ? width() : outputs;

  std::string command = "--rnn --alg=" + alg;
  const auto choose = [&](const char* option, std::initializer_list<const char*> values) {
    const std::string value = random.pick(values);
    command += fmt::format(" --{}={}", option, value);
    return value;
  };
  const bool is_backward = choose("prop", {"FWD_I", "FWD_D", "BWD_DW", "BWD_DW"}) == "BWD_DW";
  choose("cfg", {"f32", "f32", "f32", "f32", "bf16", "bf16f32", "f16", "f16f32"});
  if (alg == "VANILLA_RNN") choose("activation", {"RELU", "TANH", "LOGISTIC"});
  if (is_lstm) choose("with-peephole", {"true", "false"});
  if (projects) command += " --with-projection=true";
  if (!attends) choose("direction", {"left2right", "right2left", "concat", "sum"});
  const std::string tags = choose("tag", {"any", "any", "abx", "tnc:any:ntc", "ntc:ldgoi:tnc", "abC4c:abcdE8e:aBc2b"});
  if (tags != "any") choose("trivial-strides", {"true", "false"});
  if (is_backward) choose("flags", {"", "O"});
  if (is_backward) choose("diff-dt", {"f32", "f32", "f32", "bf16", "f16"});
  choose("ctx-exe", {"1", "2", "5"});

  std::vector<std::string> omitted;
  for (const char* name : {"bia", "src_state", "src_cell", "dst_state", "dst_cell", "diff_src", "diff_wei", "diff_bia",
                           "diff_src_state", "diff_src_cell", "diff_dst_state", "diff_dst_cell", "diff_attention"}) {
    if (random.one_in(6)) omitted.emplace_back(name);
  }
  return fmt::format("{} --without={} l{}t{}mb{}sic{}slc{}dhc{}dic{}", command, join(omitted, "+"), layers, steps,
                     batch, states, inputs, units, outputs);
}

}  // namespace kiln::bench
