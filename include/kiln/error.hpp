#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#pragma GCC visibility push(default)
namespace kiln {

/// What Kiln throws. The message names the argument, its value, and what would work.
class Error : public std::runtime_error {
 public:
  enum class Kind : uint8_t {
    invalid_argument,   ///< The request makes no sense.
    unimplemented,      ///< It makes sense, but Kiln cannot do it.
    no_implementation,  ///< The caller's filter dropped every implementation that applies.
    system,             ///< The operating system refused something.
    internal,           ///< A fault in Kiln.
  };

  Error(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

}  // namespace kiln
#pragma GCC visibility pop
