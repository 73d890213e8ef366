// Variables, control flow, groups, notes, and the accesses of a tensor view.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "tile.hpp"

namespace kiln::python {
namespace {

using tile::Condition;
using tile::Index;
using tile::IndexVar;
using tile::TensorView;
using tile::Tile;
using tile::Var;

auto with_counter(nb::handle body) {
  return [body](const Index& counter) { body(nb::cast(counter, nb::rv_policy::copy)); };
}

// NOLINTBEGIN(bugprone-unused-raii)
void bind_control(nb::module_& module) {
  nb::class_<Var>(module, "Var");
  nb::class_<IndexVar>(module, "IndexVar");
  module.def("variable", [](const std::string& name, const Tile& first) { return Var(name, first); });
  module.def("variable", [](const std::string& name, const Index& first) { return IndexVar(name, first); });
  module.def("get", [](const Var& variable) { return variable.get(); });
  module.def("get", [](const IndexVar& variable) { return variable.get(); });
  module.def("set", [](Var& variable, nb::handle value) { variable.set(tile_operand(value)); });
  module.def("set", [](IndexVar& variable, const Index& value) { variable.set(value); });

  module.def("loop", [](const Index& turns, nb::handle body) { tile::loop(turns, with_counter(body)); });
  module.def("share_out", [](const Index& count, nb::handle body) { tile::share_out(count, with_counter(body)); });
  module.def("for_", [](nb::handle test, nb::handle step, nb::handle body) {
    tile::for_([test] { return nb::cast<Condition>(test()); }, step, body);
  });
  module.def("if_", [](Condition test, nb::handle body) { tile::if_(test, body); });
  module.def("else_if", [](Condition test, nb::handle body) { tile::else_if(test, body); });
  module.def("else_", [](nb::handle body) { tile::else_(body); });
  module.def("return_", [] { tile::return_(); });
}

void bind_views(nb::module_& module) {
  using At = TensorView::Positions;
  nb::class_<TensorView>(module, "TensorView");
  nb::class_<tile::Position>(module, "Position");
  module.def("position", [](const Tile& each) { return tile::Position(each); });
  module.def("dilated", tile::dilated);
  module.def("rank", [](const TensorView& view) { return view.rank(); });
  module.def("stored_type", [](const TensorView& view) { return name_of(view.type()); });
  module.def("extent", [](const TensorView& view, int axis) { return view.extent(axis); });
  module.def("with_border", [](const TensorView& view, int rule, std::optional<int> axis) {
    const auto border = static_cast<tile::Border>(rule);
    return axis ? view.with_border(*axis, border) : view.with_border(border);
  });
  module.def("with_fill", [](const TensorView& view, double value) { return view.with_fill(value); });
  module.def("with_extent", [](const TensorView& view, int axis, const Index& n) { return view.with_extent(axis, n); });
  module.def("with_axes_swapped", [](const TensorView& view, int a, int b) { return view.with_axes_swapped(a, b); });
  module.def("load", [](const TensorView& view, const At& at, int rows, int columns) {
    return view.load(at, {rows, columns});
  });
  module.def("store", [](const TensorView& view, const At& at, const Tile& value) { view.store(at, value); });
  for (const auto& [name, atomic] :
       {std::pair("atomic_add", &TensorView::atomic_add), std::pair("atomic_min", &TensorView::atomic_min),
        std::pair("atomic_max", &TensorView::atomic_max), std::pair("atomic_exchange", &TensorView::atomic_exchange)}) {
    module.def(name, [atomic](const TensorView& view, const At& at, const Tile& value) {
      return (view.*atomic)(at, value, tile::Where::current());
    });
  }
}
// NOLINTEND(bugprone-unused-raii)

}  // namespace

void bind_tile_statements(nb::module_& module) {
  bind_control(module);
  bind_views(module);

  module.def("group_id", [](int axis) { return tile::group_id(axis); });
  module.def("group_count", [](int axis) { return tile::group_count(axis); });
  module.def("lanes", tile::lanes);
  module.def("request_members", [](int wanted) { return tile::request_members(wanted); });
  module.def("member", [] { return tile::member(); });
  module.def("barrier", [] { tile::barrier(); });

  module.def("named", [](std::string_view name, const Tile& value) { return tile::named(name, value); });
  module.def("named", [](std::string_view name, const Index& value) { return tile::named(name, value); });
  module.def("comment", tile::comment);
  module.def("print", [](std::string_view label, const Tile& value) { tile::print(label, value); });
}

}  // namespace kiln::python
