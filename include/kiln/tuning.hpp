// Schedules come from formulas. A tuning departs from them for one problem, where timing has shown that to pay.
#pragma once

#include <compare>
#include <string>

#pragma GCC visibility push(default)
namespace kiln {

class Plan;

/// By how many powers of two the formulas should overrate the chip, from -3 to 3. That changes the blocks that they
/// choose, and so the order of sums.
struct Overrating {
  int l1 = 0, l2 = 0, l3 = 0;  ///< The sizes of its caches.
  int processors = 0;          ///< A GPU's count of them.

  auto operator<=>(const Overrating&) const = default;
};

struct Tuning {
  /// If it applies, it goes to the head of the list.
  std::string implementation;
  /// The most threads to use, within the plan's own limit; 0 leaves that as it is.
  int threads = 0;
  Overrating overrating;

  bool operator==(const Tuning&) const = default;
};

/// "jit:packed:avx2+threads=4+l2=-1", or "default".
std::string to_string(const Tuning& tuning);
Tuning parse_tuning(const std::string& text);

/// Where plans find their tunings: `KILN_TUNING_FILE`, or else tuning.txt in the disk cache's folder. It is read once.
/// Empty if there is no such place.
std::string tuning_file();

/// Adds the tuning of a plan that was made with `PlanOptions::tuning` to the file at `path`, in place of any other for
/// that problem, thread limit, machine and version of Kiln.
void save_tuning(const Plan& plan, const std::string& path = tuning_file());

}  // namespace kiln
#pragma GCC visibility pop
