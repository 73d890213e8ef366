#pragma once

// What --roofline prints. A case can be no faster than its arithmetic at the FMA peak, nor than moving its tensors once
// at the bandwidth of the cache or memory that holds them.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "run/outcome.hpp"

namespace kiln::bench {

class Roofline {
 public:
  /// Takes a timed case, and probes the machine beside it: a probe at one moment alone may catch the machine slow.
  void add(const Outcome& outcome);
  std::string text() const;

 private:
  /// The best rates with one thread count, from probes and from cases.
  struct Ceilings {
    double gflops = 0;
    /// Narrow types have instructions that beat the FMA peak. This is the best of the cases, by their source's type.
    std::map<DataType, double> narrow_gflops;
    std::map<int64_t, double> gigabytes_per_second;  ///< By the size class of the working set.
    double memory_bandwidth() const { return gigabytes_per_second.rbegin()->second; }
  };

  std::map<int, Ceilings> ceilings_;
  std::vector<Outcome> outcomes_;
};

}  // namespace kiln::bench
