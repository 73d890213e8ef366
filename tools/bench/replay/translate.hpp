#pragma once

// Turns a logged call into a driver's case. No command line is built: the log's text only ever becomes the value of an
// option in the driver's own table, which has none that names a file.

#include <string_view>

#include "drivers/driver.hpp"

namespace kiln::bench {

struct Translation {
  const Driver* driver;
  Case bench_case;
};

/// Takes `LoggedCall::columns`. Throws UsageError with the reason why no case expresses the call.
Translation translate(std::string_view columns);

}  // namespace kiln::bench
