#include "codegen/program_memory.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "codegen/awkward.hpp"

namespace kiln {
namespace {

template <class Bits>
void make_nans_alike(std::span<std::byte> bytes, Bits infinity) {
  constexpr Bits magnitude = static_cast<Bits>(-1) >> 1;
  for (size_t at = 0; at < bytes.size(); at += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, &bytes[at], sizeof bits);
    if ((bits & magnitude) > infinity) std::memcpy(&bytes[at], &magnitude, sizeof magnitude);
  }
}

template <class Draw>
void fill(std::span<std::byte> bytes, const Draw& draw) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(draw())) {
    const auto value = draw();
    std::memcpy(&bytes[at], &value, sizeof value);
  }
}

}  // namespace

ir::Invocation ProgramMemory::reset(uint64_t seed) {
  Random random(~seed);
  fill(floats_.bytes(), [&] { return awkward_float(random); });
  fill(scratch_.bytes(),
       [&] { return static_cast<int32_t>(random.one_in(2) ? random.bits() : awkward_integer(random)); });
  // Not zero, so that a masked store which writes zeros in its other lanes shows.
  std::memset(results_.bytes().data(), 0x5a, results_.bytes().size());

  parameters_[floats] = std::bit_cast<int64_t>(floats_.bytes().data());
  parameters_[scratch] = std::bit_cast<int64_t>(scratch_.bytes().data());
  parameters_[scratch_end] = parameters_[scratch] + std::ssize(scratch_.bytes());
  for (int kind = 0; kind < result_kinds; ++kind) {
    parameters_[f32_results + kind] = std::bit_cast<int64_t>(results_.bytes().data()) + int64_t{kind} * result_bytes;
  }
  for (int64_t& number : std::span(parameters_).last(numbers)) number = awkward_integer(random);
  parameters_[f32_number] = parameters_[f32_number] << 32 | std::bit_cast<uint32_t>(awkward_float(random));
  const int group = random.between(0, 100);
  return {.parameters = parameters_.data(),
          .group = group,
          .groups = group + random.between(1, 100),
          .workspace = scratch_.bytes().data()};
}

std::span<std::byte> ProgramMemory::bytes(Slot slot) const {
  if (slot == floats) return floats_.bytes();
  if (slot == scratch) return scratch_.bytes();
  if (slot == scratch_end) return {};
  return results_.bytes().subspan(static_cast<size_t>(slot - f32_results) * result_bytes, result_bytes);
}

ProgramMemory::Snapshot ProgramMemory::snapshot() const {
  Snapshot bytes(results_.bytes().begin(), results_.bytes().end());
  const auto results = [&](Slot slot) {
    return std::span(bytes).subspan(static_cast<size_t>(slot - f32_results) * result_bytes, result_bytes);
  };
  make_nans_alike<uint32_t>(results(f32_results), 0x7f800000);
  make_nans_alike<uint16_t>(results(f16_results), 0x7c00);
  make_nans_alike<uint16_t>(results(bf16_results), 0x7f80);
  bytes.insert(bytes.end(), scratch_.bytes().begin(), scratch_.bytes().end());
  return bytes;
}

std::string ProgramMemory::difference(const Snapshot& expected, const Snapshot& got) {
  if (std::memcmp(expected.data(), got.data(), expected.size()) == 0) return "";
  constexpr std::array names{"the f32 results", "the f16 results", "the bf16 results", "the integer results",
                             "the scratch memory"};
  const size_t at = std::ranges::mismatch(expected, got).in1 - expected.begin();
  const auto word = [&](const Snapshot& snapshot) {
    uint32_t bits = 0;
    std::memcpy(&bits, &snapshot[at / 4 * 4], sizeof bits);
    return bits;
  };
  return fmt::format("byte {} of {} is in a word that holds {:#010x}, not {:#010x}", at % result_bytes,
                     names.at(at / result_bytes), word(got), word(expected));
}

}  // namespace kiln
