// A kernel's declarations, and launching it. The library is given bare addresses, so each array is checked here against
// what was declared for it.
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "arrays.hpp"
#include "descriptions.hpp"
#include "tile.hpp"

namespace kiln::python {
namespace {

struct Declaration {
  enum class Kind : uint8_t { input, output, image, number };

  Kind kind;
  std::string name;
  Tensor tensor;  ///< A number has only its type, and an index is an s64.
  Dims strides;   ///< If there are any, they replace its layout.
};

/// Those of the kernel that this thread is tracing. Outside one, the library rejects a declaration first.
thread_local std::vector<Declaration>* declarations = nullptr;

/// For a thread that does not hold the GIL.
std::function<void()> recording(nb::handle body, std::vector<Declaration>& into) {
  return [body, &into] {
    const nb::gil_scoped_acquire locked;
    const std::unique_ptr<void, std::function<void(void*)>> restore(
        &into, [outer = std::exchange(declarations, &into)](void*) { declarations = outer; });
    body();
  };
}

template <class Value>
Value declared(Value value, Declaration declaration) {
  declarations->push_back(std::move(declaration));
  return value;
}

tile::TensorView declare_buffer(bool is_output, const std::string& name, nb::handle described,
                                const std::optional<std::vector<std::optional<int64_t>>>& given) {
  const Tensor tensor = tensor_from(described);
  const auto kind = is_output ? Declaration::Kind::output : Declaration::Kind::input;
  if (!given) return declared(is_output ? tile::output(name, tensor) : tile::input(name, tensor), {kind, name, tensor});
  Dims strides;
  for (const std::optional<int64_t> stride : *given) strides.push_back(stride.value_or(run_time));
  return declared(is_output ? tile::output(name, tensor.type, tensor.dims, strides)
                            : tile::input(name, tensor.type, tensor.dims, strides),
                  {kind, name, tensor, strides});
}

/// Whether a step along the axis ever reaches an element.
bool stride_matters(const Dims& dims, size_t axis) { return dims[axis] > 1 && std::ranges::count(dims, 0) == 0; }

bool has_layout(const Tensor& given, const Layout& layout) {
  if (!given.layout.blocks().empty() || !layout.blocks().empty()) return given.layout == layout;
  const Dims own = strides_of(given);
  const Dims wanted = strides_of({given.type, given.dims, layout});
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (stride_matters(given.dims, axis) && own[axis] != wanted[axis]) return false;
  }
  return true;
}

class CheckedKernel {
 public:
  CheckedKernel(std::string name, const Device& device, nb::handle body)
      : name_(std::move(name)), device_(device), kernel_(name_, device, recording(body, declarations_)) {}

  void launch(const std::array<int64_t, 3>& grid, const nb::tuple& values) const {
    if (values.size() != declarations_.size()) {
      std::string names;
      for (const Declaration& each : declarations_) names += (names.empty() ? "" : ", ") + each.name;
      reject_type("{}: the launch gives {} arguments, but the kernel declares {}: {}", name_, values.size(),
                  declarations_.size(), names);
    }
    std::vector<Operand> arrays;  // They hold what DLPack exported.
    std::vector<tile::Argument> arguments;
    std::optional<void*> stream;
    for (const Declaration& declared : declarations_) {
      const nb::handle value = values[arguments.size()];
      if (declared.kind == Declaration::Kind::number) {
        arguments.push_back(number(declared, value));
      } else if (declared.kind == Declaration::Kind::image) {
        if (!nb::isinstance<Image>(value)) refuse(declared, value, "a tile.Image");
        arguments.emplace_back(nb::cast<const Image&>(value));
      } else {
        arguments.push_back(memory(declared, arrays.emplace_back(value, declared.name)));
        if (!stream) stream = arrays.back().stream();
      }
    }
    const nb::gil_scoped_release unlocked;
    kernel_.launch({grid[0], grid[1], grid[2]}, arguments, Stream(device_, stream.value_or(nullptr)));
  }

  std::string listing(bool ir) const { return kernel_.listing(ir ? Listing::ir : Listing::assembly); }

 private:
  [[noreturn]] void refuse(const Declaration& declared, nb::handle value, std::string_view wanted) const {
    reject_type("{}: {} is a {}; it must be {}", name_, declared.name, nb::inst_name(value).c_str(), wanted);
  }

  tile::Argument number(const Declaration& declared, nb::handle value) const {
    static const nb::handle reals = from_package("numbers", "Real");
    static const nb::handle integers = from_package("numbers", "Integral");
    const DataType type = declared.tensor.type;
    if (type == f32 || type == f64) {
      if (!nb::isinstance(value, reals)) refuse(declared, value, "a number");
      return static_cast<double>(nb::float_(value));
    }
    if (!nb::isinstance(value, integers)) refuse(declared, value, "an int");
    if (uint64_t natural = 0; type == u64 && nb::try_cast(nb::int_(value), natural)) return natural;
    if (int64_t integer = 0; type != u64 && nb::try_cast(nb::int_(value), integer)) return integer;
    reject_value("{}: {} is {}, which {} cannot hold", name_, declared.name, nb::str(value).c_str(), name_of(type));
  }

  tile::Argument memory(const Declaration& declared, const Operand& array) const {
    const Tensor given = array.tensor();
    const Tensor& wanted = declared.tensor;
    if (array.driver() != device_.driver()) {
      reject_value("{}: {} is on {} ({}), but the kernel is for {} ({})", name_, declared.name, array.device().name(),
                   array.device().isa(), device_.name(), device_.isa());
    }
    if (given.type != wanted.type) {
      reject_type("{}: {} holds {}, but is declared with {}", name_, declared.name, name_of(given.type),
                  name_of(wanted.type));
    }
    if (!std::ranges::equal(wanted.dims, given.dims, [](int64_t a, int64_t b) { return a == run_time || a == b; })) {
      reject_value("{}: {} has the shape [{}], but is declared with [{}]", name_, declared.name, to_string(given.dims),
                   to_string(wanted.dims));
    }
    if (declared.kind == Declaration::Kind::output && !array.is_writable())
      reject_value("{}: {} is an output, but its array is read-only", name_, declared.name);
    if (declared.strides.empty() ? !has_layout(given, wanted.layout) : !given.layout.blocks().empty()) {
      reject_value("{}: the layout of {} is {}, but it is declared with {}; copy it, or declare run-time strides",
                   name_, declared.name, to_string(given.layout),
                   declared.strides.empty() ? to_string(wanted.layout) : "strides " + to_string(declared.strides));
    }
    // The library checks these.
    Dims strides = declared.strides.empty() ? Dims() : strides_of(given);
    for (size_t axis = 0; axis < strides.size(); ++axis) {
      if (!stride_matters(given.dims, axis)) strides[axis] = std::max<int64_t>(declared.strides[axis], 0);
    }
    return {array.data(), given.dims, std::move(strides)};
  }

  std::string name_;
  Device device_;
  std::vector<Declaration> declarations_;
  tile::Kernel kernel_;
};

nb::tuple source_for(const std::string& name, std::string_view target, nb::handle body) {
  std::vector<Declaration> unused;
  const tile::KernelSource source = [&] {
    const nb::gil_scoped_release unlocked;
    return tile::source_of(name, target, recording(body, unused));
  }();
  constexpr std::array kinds{"buffer", "image", "extent", "stride", "index", "f32", "s32", "f64", "s64"};
  nb::list parameters;
  for (const auto& [kind, argument, axis] : source.parameters)
    parameters.append(nb::make_tuple(kinds.at(static_cast<int>(kind)), argument, axis));
  return nb::make_tuple(source.text, source.entry, parameters, source.threads_per_group, source.dynamic_shared_bytes);
}

void bind_declarations(nb::module_& module) {
  using namespace nb::literals;
  using enum Declaration::Kind;
  module.def("buffer", declare_buffer, "is_output"_a, "name"_a, "tensor"_a, "strides"_a.none());
  module.def("image", [](bool is_output, const std::string& name, nb::handle described) {
    const Tensor matrix = tensor_from(described);
    return declared(is_output ? tile::output_image(name, matrix) : tile::input_image(name, matrix), {image, name});
  });
  module.def("index_argument",
             [](const std::string& name) { return declared(tile::index_argument(name), {number, name, {s64}}); });
  module.def("scalar_argument", [](const std::string& name, nb::handle type) {
    return declared(tile::scalar_argument(name, type_from(type)), {number, name, {type_from(type)}});
  });
  module.def("shared",
             [](const std::string& name, nb::handle tensor) { return tile::shared(name, tensor_from(tensor)); });
}

}  // namespace

void bind_tile_kernels(nb::module_& module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  using Bytes = nb::ndarray<uint8_t, nb::c_contig, nb::device::cpu>;
  bind_declarations(module);
  nb::class_<CheckedKernel>(module, "Kernel")
      .def(nb::init<std::string, const Device&, nb::handle>(), Unlocked())
      .def("launch", &CheckedKernel::launch)
      .def("listing", &CheckedKernel::listing);
  nb::class_<Image>(module, "Image")
      .def("__init__",
           [](Image* self, const Device& device, nb::handle matrix) { new (self) Image(device, tensor_from(matrix)); })
      .def_prop_ro("device", &Image::device, nb::rv_policy::copy, "Where it is.")
      .def(
          "_write",
          [](const Image& image, const Bytes& from) {
            image.write(std::as_bytes(std::span(from.data(), from.size())), Stream(image.device(), nullptr));
          },
          Unlocked())
      .def(
          "_read",
          [](const Image& image, const Bytes& to) {
            image.read(std::as_writable_bytes(std::span(to.data(), to.size())), Stream(image.device(), nullptr));
          },
          Unlocked());
  module.def("source_of", source_for);
  module.def("device_of", [](nb::handle array) { return Operand(array, "an argument").device(); });
}

}  // namespace kiln::python
