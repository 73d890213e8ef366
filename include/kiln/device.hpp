#pragma once

#include <string_view>

namespace kiln {

/// Where a plan runs.
class Device {
 public:
  /// This machine's processor, with the best instruction set that it has and `KILN_MAX_ISA` allows.
  static Device cpu();
  /// The same, capped further: "avx512", "avx2", or "none" for no generated code.
  static Device cpu(std::string_view max_isa);

  /// The best instruction set that plans on this device use.
  std::string_view isa() const { return isa_; }

 private:
  explicit Device(std::string_view isa) : isa_(isa) {}

  std::string_view isa_;  // Points at a literal.
};

}  // namespace kiln
