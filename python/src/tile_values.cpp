// Tiles, indices and conditions, and the functions of them.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "descriptions.hpp"
#include "tile.hpp"

namespace kiln::python {
namespace {

using tile::Along;
using tile::Condition;
using tile::Index;
using tile::Tile;

template <class Function>
using Table = std::initializer_list<std::pair<const char*, Function*>>;

// A macro is the one way to get a function and its name from one word.
#define KILN_NAMED(function) {#function, tile::function}
#define KILN_OPERATOR(symbol) {#symbol, tile::operator symbol}  // NOLINT(bugprone-macro-parentheses)

/// In the order of `tile::Type`, from f32.
constexpr std::array<std::string_view, 6> tile_type_names{"f32", "s32", "mask", "f64", "s64", "u64"};

tile::Type tile_type_named(std::string_view name) {
  const auto* const found = std::ranges::find(tile_type_names, name);
  if (found == tile_type_names.end())
    reject_type("a tile cannot hold {}; it holds f32, f64, s32, s64, u64 or mask", name);
  return static_cast<tile::Type>(static_cast<int>(tile::Type::f32) + (found - tile_type_names.begin()));
}

void bind_elementwise(nb::module_& module) {
  using In = tile::Operand;
  for (const auto& [name, function] : Table<Tile(In)>{
           {"negate", tile::operator-}, KILN_OPERATOR(~),     KILN_NAMED(abs),     KILN_NAMED(sqrt),
           KILN_NAMED(round), KILN_NAMED(floor), KILN_NAMED(ceil), KILN_NAMED(trunc), KILN_NAMED(is_nan),
           KILN_NAMED(to_float), KILN_NAMED(to_int), KILN_NAMED(bitcast), KILN_NAMED(exp), KILN_NAMED(log),
           KILN_NAMED(exp2), KILN_NAMED(log2), KILN_NAMED(rsqrt), KILN_NAMED(sin), KILN_NAMED(cos), KILN_NAMED(erf),
           KILN_NAMED(tanh), KILN_NAMED(logistic), KILN_NAMED(gelu_erf), KILN_NAMED(gelu_tanh), KILN_NAMED(mish)}) {
    module.def(name, [function](nb::handle a) { return function(tile_operand(a)); });
  }
  for (const auto& [name, function] :
       Table<Tile(In, In)>{KILN_OPERATOR(+), KILN_OPERATOR(-), KILN_OPERATOR(*), KILN_OPERATOR(/), KILN_OPERATOR(%),
                           KILN_OPERATOR(&), KILN_OPERATOR(|), KILN_OPERATOR(^), KILN_OPERATOR(<<), KILN_OPERATOR(>>),
                           KILN_OPERATOR(==), KILN_OPERATOR(!=), KILN_OPERATOR(<), KILN_OPERATOR(<=), KILN_OPERATOR(>),
                           KILN_OPERATOR(>=), KILN_NAMED(min), KILN_NAMED(max), KILN_NAMED(shift_right_unsigned)}) {
    module.def(name, [function](nb::handle a, nb::handle b) { return function(tile_operand(a), tile_operand(b)); });
  }
  for (const auto& [name, function] : Table<Tile(In, In, In)>{KILN_NAMED(clamp), KILN_NAMED(fma), KILN_NAMED(select)}) {
    module.def(name, [function](nb::handle a, nb::handle b, nb::handle c) {
      return function(tile_operand(a), tile_operand(b), tile_operand(c));
    });
  }
  for (const auto& [name, function] : Table<Tile(In, float)>{KILN_NAMED(elu), KILN_NAMED(swish), KILN_NAMED(soft_relu)})
    module.def(name, [function](nb::handle a, float alpha) { return function(tile_operand(a), alpha); });
  for (const auto& [name, function] : Table<Tile(In, DataType)>{KILN_NAMED(cast), KILN_NAMED(saturating_cast)})
    module.def(name, [function](nb::handle a, nb::handle type) { return function(tile_operand(a), type_from(type)); });
  module.def("pow", [](nb::handle a, double exponent) { return tile::pow(tile_operand(a), exponent); });
}

void bind_shapes(nb::module_& module) {
  module.def("type", [](const Tile& a) {
    return tile_type_names.at(static_cast<int>(a.type()) - static_cast<int>(tile::Type::f32));
  });
  module.def("shape", [](const Tile& a) { return std::pair(a.rows(), a.columns()); });
  module.def("part", [](const Tile& a, int row, int column, int rows, int columns) {
    return a.part(row, column, {rows, columns});
  });
  module.def("with_part", [](const Tile& a, int row, int column, const Tile& b) { return a.with(row, column, b); });
  module.def("full", [](int rows, int columns, double value, std::string_view type) {
    return tile::full({rows, columns}, value, tile_type_named(type));
  });
  module.def("constant", [](const std::vector<std::vector<double>>& rows, std::string_view type) {
    return tile::constant(rows, tile_type_named(type));
  });
  module.def("iota", [](int axis, int count) { return tile::iota(static_cast<Along>(axis), count); });
  module.def("broadcast", [](const Tile& a, int rows, int columns) { return tile::broadcast(a, {rows, columns}); });
  module.def("transpose", [](const Tile& a) { return tile::transpose(a); });
  module.def("concat",
             [](int axis, const std::vector<Tile>& all) { return tile::concat(static_cast<Along>(axis), all); });
  for (const auto& [name, function] : Table<Tile(const Tile&, Along, tile::Where)>{
           KILN_NAMED(sum), KILN_NAMED(product), KILN_NAMED(maximum), KILN_NAMED(minimum)}) {
    module.def(name, [function](const Tile& a, int axis) {
      return function(a, static_cast<Along>(axis), tile::Where::current());
    });
  }
  for (const auto& [name, function] :
       Table<Condition(const Tile&, tile::Where)>{KILN_NAMED(any), KILN_NAMED(all), KILN_NAMED(to_condition)}) {
    module.def(name, [function](const Tile& a) { return function(a, tile::Where::current()); });
  }
  module.def("dot", [](const Tile& a, const Tile& b, nb::handle addend, int transposed) {
    return tile::dot(a, b, tile_operand(addend), static_cast<tile::Transposed>(transposed));
  });
}

void bind_indices(nb::module_& module) {
  const auto prefixed = [](const char* name) { return fmt::format("index {}", name); };
  for (const auto& [name, function] : Table<Index(Index, const Index&)>{KILN_OPERATOR(+), KILN_OPERATOR(-)})
    module.def(prefixed(name).c_str(), function);
  for (const auto& [name, function] :
       Table<Index(const Index&, const Index&)>{KILN_OPERATOR(*), KILN_NAMED(min), KILN_NAMED(max)}) {
    module.def(prefixed(name).c_str(), function);
  }
  for (const auto& [name, function] : Table<Index(const Index&, const tile::IndexOperand&)>{
           KILN_OPERATOR(/), KILN_OPERATOR(%), KILN_NAMED(ceil_div)}) {
    module.def(prefixed(name).c_str(), [function](const Index& a, const Index& b) { return function(a, b); });
  }
  for (const auto& [name, function] : Table<Condition(const Index&, const Index&)>{
           KILN_OPERATOR(==), KILN_OPERATOR(!=), KILN_OPERATOR(<), KILN_OPERATOR(<=)}) {
    module.def(prefixed(name).c_str(), function);
  }
  for (const auto& [name, function] : Table<Condition(Condition, Condition)>{KILN_OPERATOR(&&), KILN_OPERATOR(||)})
    module.def(name, function);
  module.def("!", [](Condition a) { return !a; });
  module.def("index select", [](Condition test, const Index& a, const Index& b) { return tile::select(test, a, b); });
  module.def("index", [](int64_t number) { return Index(number); });
  module.def("known", [](const Index& a) { return a.constant(); });
  module.def("to_index", [](const Tile& a) { return tile::to_index(a); });
  module.def("to_tile", [](const Index& a) { return tile::to_tile(a); });
  module.def("to_tile", [](Condition a) { return tile::to_tile(a); });
}

#undef KILN_NAMED
#undef KILN_OPERATOR

}  // namespace

tile::Operand tile_operand(nb::handle value) {
  if (nb::isinstance<Tile>(value)) return nb::cast<const Tile&>(value);
  return nb::cast<double>(value);
}

Custom::Function custom_function(nb::handle function) {
  const std::shared_ptr<PyObject> held(function.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire locked;
    Py_DECREF(object);
  });
  return [held](const Tile& value, std::span<const Tile> inputs) {
    const nb::gil_scoped_acquire locked;
    nb::list tiles;
    tiles.append(nb::cast(value, nb::rv_policy::copy));
    for (const Tile& input : inputs) tiles.append(nb::cast(input, nb::rv_policy::copy));
    return nb::cast<Tile>(from_package("kiln.tile.values", "run_post_op")(nb::handle(held.get()), tiles));
  };
}

void bind_tile() {
  auto module = nb::borrow<nb::module_>(PyImport_AddModule("kiln.tile._native"));
  if (!module.is_valid()) throw nb::python_error();
  // NOLINTBEGIN(bugprone-unused-raii)
  nb::class_<Tile>(module, "Tile");
  nb::class_<Index>(module, "Index");
  nb::class_<Condition>(module, "Condition");
  // NOLINTEND(bugprone-unused-raii)
  bind_elementwise(module);
  bind_shapes(module);
  bind_indices(module);
  bind_tile_statements(module);
  bind_tile_kernels(module);
}

}  // namespace kiln::python
