#include "support/programs.hpp"

#include <array>

#include "kiln/tile/control.hpp"
#include "tile/convert.hpp"

namespace kiln {
namespace {

using tile::builder;
using tile::Index;
using tile::Tile;

int64_t vector_bytes(DataType storage) { return int64_t{builder().lanes()} * size_of(storage); }

ir::Program trace_array_function(const Target& target, const ArrayFunction::Function& function, DataType from,
                                 DataType to) {
  return tile::trace("array_function", target, [&] {
    const tile::TileLayout vector = tile::TileLayout().with_lanes(0, target.lanes);
    const Index input = tile::parameter(0);
    const Index output = tile::parameter(1);
    tile::loop(tile::parameter(2), [&](const Index& turn) {
      const Tile result = function(decode(load_registers(input + turn * vector_bytes(from), vector, from), from));
      store_registers(output + turn * vector_bytes(to), encode(result, to), to);
    });
  });
}

}  // namespace

Tile load_registers(const Index& address, const tile::TileLayout& layout, DataType storage) {
  std::vector<ir::Id> values(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg) {
    const auto [pointer, displacement] = split_address(address + reg * vector_bytes(storage));
    values[reg] = builder().add({.op = ir::Op::load,
                                 .type = tile::load_type(storage),
                                 .storage = storage,
                                 .arguments = {pointer, ir::none, ir::none},
                                 .immediate = displacement});
  }
  return {layout, std::move(values)};
}

void store_registers(const Index& address, const Tile& value, DataType storage) {
  for (int reg = 0; reg < value.layout().registers(); ++reg) {
    const auto [pointer, displacement] = split_address(address + reg * vector_bytes(storage));
    builder().add({.op = ir::Op::store,
                   .storage = storage,
                   .arguments = {pointer, ir::none, value.values()[reg]},
                   .immediate = displacement});
  }
}

ArrayFunction::ArrayFunction(const Target& target, const Function& function, DataType from, DataType to)
    : kernel_(trace_array_function(target, function, from, to), target) {}

void ArrayFunction::run(const void* input, void* output, int64_t vectors) const {
  const std::array parameters{address_of(input), address_of(output), vectors};
  kernel_.run({.parameters = parameters.data()});
}

}  // namespace kiln
