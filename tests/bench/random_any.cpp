#include <cmath>

#include "../support/random.hpp"
#include "random_problem.hpp"

namespace kiln::bench {

std::string random_problem(uint64_t seed, int64_t most_elements) {
  struct Kind {
    std::string (*generator)(uint64_t, int64_t);
    /// Its work is the elements to this power.
    double power = 1;
  };
  constexpr double cubic = 1.4;
  kiln::Random random(seed);
  const auto [generator, power] = random.pick<Kind>({{random_reduction},
                                                     {random_reorder},
                                                     {random_quantized_reorder},
                                                     {random_matmul, cubic},
                                                     {random_quantized_matmul, cubic},
                                                     {random_grouped_matmul, cubic},
                                                     {random_inner_product, cubic},
                                                     {random_map},
                                                     {random_map},
                                                     {random_softmax},
                                                     {random_normalization},
                                                     {random_attention, cubic},
                                                     {random_convolution, cubic},
                                                     {random_convolution, cubic},
                                                     {random_pooling},
                                                     {random_recurrent},
                                                     {random_backward},
                                                     {random_backward},
                                                     {random_dropout}});
  const double work = std::exp(random.uniform(1, static_cast<float>(power * std::log(most_elements))));
  std::string command = generator(random.bits(), static_cast<int64_t>(work));
  // Smaller caches bring the blocking of large problems within reach of the oracles.
  if (random.one_in(3)) {
    std::string tuning = " --tuning=default";
    for (const char* cache : {"+l1=", "+l2=", "+l3="}) tuning += cache + std::to_string(random.between(-3, 1));
    command.insert(command.find(' '), tuning);
  }
  return command;
}

}  // namespace kiln::bench
