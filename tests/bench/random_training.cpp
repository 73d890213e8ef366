// Backward problems and those with dropout, made from the forward generators' own.
#include <map>
#include <regex>

#include "../support/random.hpp"
#include "random_problem.hpp"
#include "text.hpp"

namespace kiln::bench {
namespace {

using Words = std::vector<std::string>;

Words draw_forward(kiln::Random& random, int64_t work) {
  const auto generator = random.pick({random_convolution, random_convolution, random_convolution, random_inner_product,
                                      random_attention, random_pooling, random_pooling, random_map, random_softmax,
                                      random_normalization, random_normalization});
  const bool multiplies =
      generator == random_convolution || generator == random_inner_product || generator == random_attention;
  return split(generator(random.bits(), multiplies ? 20 * work : work), ' ');
}

std::string name_of_option(const std::string& word) { return word.substr(0, word.find('=')); }

/// Each type that cannot be trained becomes `type`.
std::string with_floats(const std::string& word, const std::string& type) {
  Words types = split(word.substr(word.find('=') + 1), ':');
  for (std::string& each : types) each = is_one_of(each, "f32 bf16 f16 undef") ? each : type;
  return name_of_option(word) + "=" + join(types, ":");
}

/// A gradient has its tensor's strides, and cannot be written through one of 0.
bool repeats_elements(const std::string& word) {
  return word.starts_with("--strides=") && std::regex_search(word, std::regex("[=x:]0(x|:|$)"));
}

}  // namespace

std::string random_backward(uint64_t seed, int64_t work) {
  static const std::map<std::string, Words> directions{{"--conv", {"BWD_D", "BWD_W", "BWD_WB", "BWD_DW"}},
                                                       {"--deconv", {"BWD_D", "BWD_W", "BWD_WB"}},
                                                       {"--ip", {"BWD_D", "BWD_W", "BWD_WB"}},
                                                       {"--prelu", {"BWD_D", "BWD_DW"}},
                                                       {"--lnorm", {"BWD_D", "BWD_DW"}},
                                                       {"--gnorm", {"BWD_D", "BWD_DW"}},
                                                       {"--bnorm", {"BWD_D", "BWD_DW"}}};
  kiln::Random random(seed);
  for (;;) {
    Words words = draw_forward(random, work);
    const std::string driver = words.front();
    const auto is_barred = [&](const std::string& word) {
      return is_one_of(word, "--binary --sum --concat --alg=round") ||
             is_one_of(name_of_option(word), "--key-lengths --page-size") || word.find("dw:") != std::string::npos ||
             repeats_elements(word) || (driver == "--eltwise" && word == "--inplace=true");
    };
    if (std::ranges::any_of(words, is_barred)) continue;
    std::erase_if(words, [](const std::string& word) {
      return is_one_of(name_of_option(word),
                       "--dir --runtime-dim-mask --attr-scales --attr-zero-points --attr-post-ops --attr-rounding-mode "
                       "--attr-acc-mode");
    });
    const auto is_narrow = [](const std::string& word) {
      return word.starts_with("--dt=") && word != "--dt=f32:f32:f32";
    };
    if (std::ranges::any_of(words, is_narrow)) std::erase(words, "--alg=wino");
    const std::string type = random.pick({"f32", "bf16", "f16"});
    for (std::string& word : words)
      word = is_one_of(name_of_option(word), "--dt --sdt --ddt --bia-dt --ss_dt") ? with_floats(word, type) : word;
    if (random.one_in(2)) {
      const std::string own = random.pick({"", "f32", "bf16"});
      const std::string tag = random.pick({"", "abx", "axb", "aBx4b"});
      if (own == "bf16") std::erase(words, "--alg=wino");
      words.insert(words.begin() + 1, "--gradients=" + own + ":" + tag + (random.one_in(2) ? ":add" : ""));
    }
    words.insert(words.begin() + 1,
                 "--dir=" + (directions.contains(driver) ? random.pick(directions.at(driver)) : "BWD_D"));
    return join(words, " ");
  }
}

std::string random_dropout(uint64_t seed, int64_t work) {
  kiln::Random random(seed);
  for (;;) {
    const auto other = random.pick({random_matmul, random_matmul, random_reduction, random_reorder});
    Words words = random.one_in(3) ? split(other(random.bits(), work), ' ') : draw_forward(random, work);
    if (std::ranges::any_of(words, [](const std::string& word) { return word.find("dw:") != std::string::npos; }))
      continue;
    const std::string key = std::to_string(static_cast<int64_t>(random.bits()) >> 12);
    const std::string tag = random.pick({"any", "abx", "undef"});
    words.insert(words.begin() + 1,
                 "--attr-dropout=0.3:" + key + ":" + tag + ":" + std::to_string(random.bits() >> 12));
    return join(words, " ");
  }
}

}  // namespace kiln::bench
