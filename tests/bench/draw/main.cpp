// kiln-draw FIRST COUNT [ELEMENTS]: prints that many random command lines for kiln-bench.

#include <iostream>
#include <string>

#include "../random_problem.hpp"

int main(int count, char** arguments) {
  if (count < 3 || count > 4) {
    std::cerr << "usage: kiln-draw FIRST_SEED COUNT [MOST_ELEMENTS]\n";
    return 2;
  }
  const uint64_t first = std::stoull(arguments[1]);
  const int64_t elements = count > 3 ? std::stoll(arguments[3]) : 300000;
  for (uint64_t seed = first; seed < first + std::stoull(arguments[2]); ++seed)
    std::cout << kiln::bench::random_problem(seed, elements) << '\n';
}
