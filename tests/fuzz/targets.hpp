#pragma once

// The fuzz targets have libFuzzer's signature. Each gives any bytes to a parser, and throws if a property fails or if
// the parser throws what it should not. None runs a kernel or opens a file.

#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "drivers/driver.hpp"

namespace kiln::bench::fuzz {

extern "C" {
int kiln_fuzz_batch(const uint8_t* data, size_t size);
int kiln_fuzz_log(const uint8_t* data, size_t size);
int kiln_fuzz_npy(const uint8_t* data, size_t size);
int kiln_fuzz_tag(const uint8_t* data, size_t size);
}

inline void require(bool holds, std::string_view property, std::string_view detail = "") {
  if (!holds) throw std::logic_error("it should hold that " + std::string(property) + ": " + std::string(detail));
}

/// With a byte-order mark, tabs for spaces, CRLF, and a final newline only if there was none.
std::string saved_otherwise(std::string_view text);

/// The case's reproducers, short and canonical, must give that case and no other.
void require_reproducible(const Driver& driver, const Case& bench_case);

}  // namespace kiln::bench::fuzz
