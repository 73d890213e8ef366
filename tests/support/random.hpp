#pragma once

#include <cstdint>
#include <cstdlib>
#include <initializer_list>
#include <iterator>
#include <random>
#include <string_view>

namespace kiln {

/// Whether `KILN_TEST_FULL=1` asks for the long form of the sampled tests.
inline bool full_tests() {
  const char* const value = std::getenv("KILN_TEST_FULL");
  return value != nullptr && std::string_view(value) == "1";
}

/// Unlike the standard distributions, this gives the same draws for a seed with every standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t bits() { return engine_(); }
  /// Both ends are included.
  int between(int low, int high) { return low + static_cast<int>(bits() % (int64_t{high} - low + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  float uniform(double low, double high) {
    return static_cast<float>(low + (high - low) * 0x1p-53 * static_cast<double>(bits() >> 11));
  }

  template <class Range>
  auto pick(const Range& choices) {
    return std::data(choices)[bits() % std::size(choices)];
  }
  template <class Choice>
  Choice pick(std::initializer_list<Choice> choices) {
    return pick<std::initializer_list<Choice>>(choices);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kiln
