#pragma once

#include <array>
#include <cstdint>

namespace kiln::bench {

/// Philox-4x32-10, with the counter's low and high halves.
inline std::array<uint32_t, 4> philox(uint64_t key, uint64_t low, uint64_t high) {
  const auto words = [](uint64_t both) {
    return std::array{static_cast<uint32_t>(both), static_cast<uint32_t>(both >> 32)};
  };
  std::array state{words(low)[0], words(low)[1], words(high)[0], words(high)[1]};
  for (uint32_t round = 0; round < 10; ++round) {
    const std::array first = words(uint64_t{0xD2511F53} * state[0]);
    const std::array second = words(uint64_t{0xCD9E8D57} * state[2]);
    state = {second[1] ^ state[1] ^ (words(key)[0] + round * 0x9E3779B9), second[0],
             first[1] ^ state[3] ^ (words(key)[1] + round * 0xBB67AE85), first[0]};
  }
  return state;
}

}  // namespace kiln::bench
