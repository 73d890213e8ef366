// The quick part of fuzzing: each target gets its seeds, and seeded mutations of them.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "../support/random.hpp"
#include "targets.hpp"
#include "text.hpp"

namespace kiln::bench::fuzz {
namespace {

std::vector<std::string> seeds_of(const std::string& target) {
  std::vector<std::string> seeds;
  for (const auto& file : std::filesystem::directory_iterator(KILN_FUZZ_SEEDS "/" + target))
    seeds.push_back(read_file(file.path()));
  std::sort(seeds.begin(), seeds.end());  // A folder has no order.
  return seeds;
}

void mutate(std::string& text, const std::string& donor, kiln::Random& random) {
  constexpr std::array numbers = {"0", "1", "-1", "13", "2147483648", "9223372036854775807", "1e39", "0.5"};
  const auto place_in = [&](const std::string& whole) { return random.bits() % (whole.size() + 1); };
  const size_t place = place_in(text);
  const size_t length = random.between(1, 12);
  const size_t source = place_in(donor);
  const size_t digit = std::min(text.find_first_of("0123456789", place), text.size());
  switch (random.between(0, 4)) {
    case 0: text.erase(place, length); break;
    case 1: text.insert(place, donor, source, length); break;
    case 2: text.replace(place, 1, donor, source, 1); break;
    case 3: text.replace(place, 1, 1, static_cast<char>(random.bits())); break;
    default: text.replace(digit, 1, random.pick(numbers));
  }
}

void expect_properties(const std::string& name, int (*target)(const uint8_t*, size_t), int mutations) {
  const std::vector<std::string> seeds = seeds_of(name);
  ASSERT_FALSE(seeds.empty());
  kiln::Random random(1);
  for (size_t i = 0; i < seeds.size() + mutations * (full_tests() ? 20 : 1); ++i) {
    std::string input = seeds[i % seeds.size()];
    for (int edits = i < seeds.size() ? 0 : random.between(1, 3); edits > 0; --edits)
      mutate(input, random.pick(seeds), random);
    ASSERT_NO_THROW(target(reinterpret_cast<const uint8_t*>(input.data()), input.size()))
        << testing::PrintToString(input);
  }
}

TEST(Fuzz, BatchFilesKeepTheirProperties) { expect_properties("batch", kiln_fuzz_batch, 2000); }
TEST(Fuzz, LogsKeepTheirProperties) { expect_properties("log", kiln_fuzz_log, 1000); }
TEST(Fuzz, NpyFilesKeepTheirProperties) { expect_properties("npy", kiln_fuzz_npy, 3000); }
TEST(Fuzz, TagsKeepTheirProperties) { expect_properties("tag", kiln_fuzz_tag, 3000); }

}  // namespace
}  // namespace kiln::bench::fuzz
