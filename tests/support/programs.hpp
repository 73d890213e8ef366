// Running and inspecting small programs in tests.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <ostream>
#include <span>
#include <vector>

#include "runtime/compiled_kernel.hpp"
#include "runtime/host.hpp"
#include "support/random.hpp"
#include "tile/addresses.hpp"
#include "tile/trace.hpp"

namespace kiln {

inline void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

/// Unless the tests are full, this leaves out those that add only dot instructions to a lower one.
inline std::vector<Target> sampled_host_targets() {
  std::vector<Target> targets;
  for (const Target& target : host_targets()) {
    if (full_tests() || targets.empty() || target.name.find('_') == std::string_view::npos) targets.push_back(target);
  }
  return targets;
}

/// The base of a suite that runs once for each target of this host, the interpreter's included.
using TargetTest = testing::TestWithParam<Target>;
#define KILN_TEST_ON_HOST_TARGETS(Suite) \
  INSTANTIATE_TEST_SUITE_P(Host, Suite, testing::ValuesIn(sampled_host_targets()), testing::PrintToStringParamName())

inline int64_t address_of(const void* pointer) { return std::bit_cast<int64_t>(pointer); }

inline int count_of(const ir::Program& program, ir::Op op) {
  return static_cast<int>(std::ranges::count(program.nodes, op, &ir::Node::op));
}

/// Consecutive vectors, in the order of the layout's registers, as the IR loads them.
tile::Tile load_registers(const tile::Index& address, const tile::TileLayout& layout, DataType storage);
/// The reverse. The tile must be what the IR stores as `storage`.
void store_registers(const tile::Index& address, const tile::Tile& value, DataType storage);

/// A compiled loop that decodes each vector of one array, applies a function, and encodes the result into another.
class ArrayFunction {
 public:
  using Function = std::function<tile::Tile(const tile::Tile&)>;

  ArrayFunction(const Target& target, const Function& function, DataType from = f32, DataType to = f32);

  const ir::Program& program() const { return kernel_.program(); }

  /// `In` and `Out` have the sizes of the two storage types.
  template <class Out = float, class In = float>
  std::vector<Out> operator()(std::vector<In> input) const {
    const size_t count = input.size();
    const size_t lanes = kernel_.target().lanes;
    input.resize((count + lanes - 1) / lanes * lanes);
    std::vector<Out> output(input.size());
    run(input.data(), output.data(), static_cast<int64_t>(input.size() / lanes));
    output.resize(count);
    return output;
  }

 private:
  void run(const void* input, void* output, int64_t vectors) const;

  CompiledKernel kernel_;
};

}  // namespace kiln
