// Tiles, and the functions of them that work element by element.
#include "descriptions.hpp"
#include "kiln/tile.hpp"

namespace kiln::python {

Custom::Function custom_function(nb::handle function) {
  const std::shared_ptr<PyObject> held(function.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire locked;
    Py_DECREF(object);
  });
  return [held](const tile::Tile& value, std::span<const tile::Tile> inputs) {
    const nb::gil_scoped_acquire locked;
    nb::list tiles;
    tiles.append(nb::cast(value, nb::rv_policy::copy));
    for (const tile::Tile& input : inputs) tiles.append(nb::cast(input, nb::rv_policy::copy));
    const nb::object result = nb::handle(held.get())(*tiles);
    if (!nb::isinstance<tile::Tile>(result))
      reject_type("a custom post-op returned a {}; it must return a tile", nb::inst_name(result).c_str());
    return nb::cast<tile::Tile>(result);
  };
}

}  // namespace kiln::python
