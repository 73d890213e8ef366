#include "arrays.hpp"

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <algorithm>
#include <bit>
#include <unordered_map>

#include "descriptions.hpp"

namespace kiln::python {

/// DLPack's table of C functions, which a type offers as `__dlpack_c_exchange_api__`. Each returns 0, or sets an
/// exception.
struct DlpackFunctions {
  uint32_t major_version, minor_version;
  const DlpackFunctions* older;
  std::array<void*, 3> for_owners;
  int (*view)(PyObject* array, nb::dlpack::dltensor* tensor);
  int (*current_stream)(int32_t device_type, int32_t index, void** stream);
};

namespace {

using Code = nb::dlpack::dtype_code;

struct DlpackType {
  DataType type;
  Code code;
};
constexpr auto dlpack_types = std::to_array<DlpackType>({
    {f32, Code::Float},
    {bf16, Code::Bfloat},
    {f16, Code::Float},
    {f64, Code::Float},
    {s8, Code::Int},
    {s16, Code::Int},
    {s32, Code::Int},
    {s64, Code::Int},
    {u8, Code::UInt},
    {u16, Code::UInt},
    {u32, Code::UInt},
    {u64, Code::UInt},
    {boolean, Code::Bool},
    {f8_e4m3, Code::Float8_E4M3FN},
    {f8_e5m2, Code::Float8_E5M2},
    {e8m0, Code::Float8_E8M0FNU},
});

nb::dlpack::dtype dlpack_dtype(const DlpackType& own) {
  return {static_cast<uint8_t>(own.code), static_cast<uint8_t>(size_in_bits(own.type)), 1};
}

/// How arrays of one Python type are read.
struct ArrayKind {
  bool is_own, is_numpy;
  const DlpackFunctions* functions = nullptr;
  nb::handle is_negated;  // PyTorch's method, which tells of a sign that DLPack leaves out.
};

const ArrayKind& array_kind(nb::handle type) {
  static std::unordered_map<PyObject*, ArrayKind> kinds;
  if (const auto found = kinds.find(type.ptr()); found != kinds.end()) return found->second;
  ArrayKind kind{.is_own = type.is(nb::type<Array>()),
                 .is_numpy = PyObject_IsSubclass(type.ptr(), from_package("numpy", "ndarray").ptr()) == 1};
  const nb::object table = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(table.ptr(), "dlpack_exchange_api") != 0) {
    kind.functions = static_cast<const DlpackFunctions*>(PyCapsule_GetPointer(table.ptr(), "dlpack_exchange_api"));
    if (kind.functions->major_version != 1 || kind.functions->view == nullptr) kind.functions = nullptr;
  }
  if (nb::hasattr(type, "is_neg")) kind.is_negated = nb::getattr(type, "is_neg").release();
  return kinds[type.inc_ref().ptr()] = kind;
}

/// The last library that gave a CUDA array and has a current stream. Work on `kiln.Array`s alone goes to that stream
/// too, or it would race with the calls that mix them with that library's arrays.
const DlpackFunctions* cuda_library = nullptr;

void* current_stream(const DlpackFunctions& library, int index) {
  void* stream = nullptr;
  if (library.current_stream(nb::device::cuda::value, index, &stream) != 0) throw nb::python_error();
  return stream;
}

int cuda_index_of(const Device& device) {
  int index = 0;
  while (Device::cuda(index).driver() != device.driver()) ++index;
  return index;
}

Stream stream_of(const Array& array) {
  const bool follows = cuda_library != nullptr && array.device.kind() == Device::Kind::cuda;
  return {array.device, follows ? current_stream(*cuda_library, cuda_index_of(array.device)) : nullptr};
}

Array empty_array(nb::handle described, const Device& device) {
  const Tensor tensor = tensor_from(described);
  if (device.kind() != Device::Kind::cpu && !device.is_present())
    reject_value("Array: the device only stands in for {}, so it has no memory", device.isa());
  const Buffer buffer(device, tensor.bytes());
  return {tensor, device, buffer.handle(), buffer};
}

Array view_of(nb::handle described, nb::handle data) {
  const Tensor tensor = tensor_from(described);
  const Operand operand(data, "data");
  const Tensor given = operand.tensor();
  if (given.layout.blocks().empty() && given.bytes() != Tensor{given.type, given.dims}.bytes())
    reject_value("Array: data has gaps or repeats between its elements; it must be contiguous");
  if (given.bytes() < tensor.bytes())
    reject_value("Array: data has {} bytes, but the tensor needs {}", given.bytes(), tensor.bytes());
  return {tensor, operand.device(), operand.data(), std::nullopt, nb::borrow(data), operand.is_writable()};
}

const Buffer& buffer_of(const Array& array) {
  if (!array.buffer) reject_value("Array: this one is a view; read or write the array that it was made from");
  return *array.buffer;
}

/// Something that has DLPack's two methods for the array.
nb::object exporter(nb::pointer_and_handle<Array> self) {
  const Array& array = *self.p;
  const auto* const type = std::ranges::find(dlpack_types, array.tensor.type, &DlpackType::type);
  if (type == dlpack_types.end() || !array.tensor.layout.blocks().empty() ||
      array.device.kind() == Device::Kind::opencl)
    throw nb::buffer_error("DLPack cannot describe this array's type, layout or device; kiln.reorder converts it");
  const bool is_cuda = array.device.kind() == Device::Kind::cuda;
  const Stream stream = stream_of(array);
  {
    const nb::gil_scoped_release unlocked;
    stream.wait();
  }
  const std::vector<size_t> shape(array.tensor.dims.begin(), array.tensor.dims.end());
  const auto exported = [&]<class View>() {
    return nb::cast(View(array.data, shape.size(), shape.data(), self.h, strides_of(array.tensor).data(),
                         dlpack_dtype(*type), is_cuda ? nb::device::cuda::value : nb::device::cpu::value,
                         is_cuda ? cuda_index_of(array.device) : 0));
  };
  return array.is_writable ? exported.operator()<nb::ndarray<nb::array_api>>()
                           : exported.operator()<nb::ndarray<nb::array_api, nb::ro>>();
}

}  // namespace

Operand::Operand(nb::handle array, std::string_view name) {  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const ArrayKind& kind = array_kind(array.type());
  functions_ = kind.functions;
  if (kind.is_own) {
    own_ = nb::cast<const Array*>(array);
    data_ = own_->data;
    is_writable_ = own_->is_writable;
  } else {
    kind.is_numpy ? read_numpy(array, name) : read_dlpack(array, name);
    check_strides(name);
    // Asking takes 0.1 microseconds. Such a view is the imaginary part of a conjugate, so its elements never touch.
    bool has_neighbours = false;
    for (int axis = 0; axis < rank_; ++axis) has_neighbours |= dims_[axis] > 1 && strides_[axis] == 1;
    if (!has_neighbours && kind.is_negated.is_valid() && kind.is_negated(array).is(Py_True))
      reject_value("{} is a view whose negation PyTorch has put off; pass its .resolve_neg()", name);
  }
}

void Operand::check_strides(std::string_view name) {
  for (int axis = 0; axis < rank_; ++axis) {
    if (strides_[axis] >= 0) continue;
    if (dims_[axis] > 1 && std::count(dims_.begin(), dims_.begin() + rank_, 0) == 0) {
      reject_value(
          "{} has a negative stride along axis {}, which Kiln cannot follow; pass a copy, such as .copy() gives", name,
          axis);
    }
    strides_[axis] = 0;
  }
}

void Operand::set_rank(int64_t rank, std::string_view name) {
  if (rank > max_rank) reject_value("{} has {} dimensions; the most is {}", name, rank, max_rank);
  rank_ = static_cast<int>(rank);
}

// NumPy gives ml_dtypes' types to neither DLPack nor a buffer that asks for its format.
void Operand::read_numpy(nb::handle array, std::string_view name) {
  static const nb::handle attribute = nb::str("dtype").release();
  static const nb::handle types = nb::dict().release();
  const nb::object dtype = array.attr(attribute);
  if (PyDict_GetItem(types.ptr(), dtype.ptr()) == nullptr)
    types[dtype] =
        static_cast<int>(type_from(from_package("kiln.tensor", "type_name")(dtype, fmt::format("{}'s dtype", name))));
  type_ = static_cast<DataType>(PyLong_AsLong(PyDict_GetItem(types.ptr(), dtype.ptr())));

  Py_buffer view;
  if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&view, PyBuffer_Release);
  set_rank(view.ndim, name);
  data_ = view.buf;
  is_writable_ = view.readonly == 0;
  const int shift = std::countr_zero<size_t>(view.itemsize);
  for (int axis = 0; axis < rank_; ++axis) {
    dims_[axis] = view.shape[axis];
    strides_[axis] = view.strides[axis] >> shift;
    if (strides_[axis] << shift != view.strides[axis] && dims_[axis] > 1)
      reject_value("{} has a stride of {} bytes, which is no whole number of its elements", name, view.strides[axis]);
  }
}

void Operand::read_dlpack(nb::handle array, std::string_view name) {
  nb::dlpack::dltensor tensor;
  if (functions_ != nullptr) {
    if (functions_->view(array.ptr(), &tensor) != 0) {
      nb::python_error cause;
      nb::raise_from(cause, PyExc_TypeError, "%s is a tensor that DLPack cannot export, such as a sparse one",
                     std::string(name).c_str());
    }
  } else {
    const auto view = std::make_shared<nb::ndarray<nb::ro>>();
    if (!nb::hasattr(array, "__dlpack__") || !nb::try_cast(array, *view, false))
      reject_type("{} is a {}; it must be a NumPy array, a kiln.Array, or one that DLPack can export", name,
                  nb::inst_name(array).c_str());
    nb::ndarray<> writable;
    is_writable_ = nb::try_cast(array, writable, false);
    tensor = {const_cast<void*>(view->data()),         {view->device_type(), view->device_id()},
              static_cast<int32_t>(view->ndim()),      view->dtype(),
              const_cast<int64_t*>(view->shape_ptr()), const_cast<int64_t*>(view->stride_ptr())};
    exported_ = view;
  }

  const auto* const type = std::ranges::find(dlpack_types, tensor.dtype, dlpack_dtype);
  if (type == dlpack_types.end())
    reject_type("{} has the type {}, which Kiln lacks", name,
                nb::str(nb::getattr(array, "dtype", nb::int_(tensor.dtype.code))).c_str());
  type_ = type->type;
  const int device = tensor.device.device_type;
  if (device == nb::device::cuda::value || device == nb::device::cuda_managed::value) {
    cuda_index_ = tensor.device.device_id;
    if (functions_ != nullptr) cuda_library = functions_;
  } else if (device != nb::device::cpu::value && device != nb::device::cuda_host::value) {
    reject_value("{} is on a device of DLPack's type {}; it must be on the CPU or on CUDA", name, device);
  }
  set_rank(tensor.ndim, name);
  if (tensor.data == nullptr && std::count(tensor.shape, tensor.shape + rank_, 0) == 0)
    reject_value("{} has elements but no memory", name);
  data_ = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  int64_t dense = 1;
  for (int axis = rank_ - 1; axis >= 0; --axis) {
    dims_[axis] = tensor.shape[axis];
    strides_[axis] = tensor.strides != nullptr ? tensor.strides[axis] : std::exchange(dense, dense * dims_[axis]);
  }
}

Device Operand::device() const {
  return own_ != nullptr ? own_->device : cuda_index_ >= 0 ? Device::cuda(cuda_index_) : Device::cpu();
}

std::optional<void*> Operand::stream() const {
  if (own_ != nullptr && own_->device.kind() == Device::Kind::cuda) return stream_of(*own_).handle();
  if (functions_ == nullptr || cuda_index_ < 0) return std::nullopt;
  return current_stream(*functions_, cuda_index_);
}

Tensor Operand::tensor() const {
  if (own_ != nullptr) return own_->tensor;
  const Dims dims(dims_.begin(), dims_.begin() + rank_);
  return {type_, dims, rank_ > 0 ? Layout::strided({strides_.begin(), strides_.begin() + rank_}) : Layout()};
}

void Operand::sign(std::pmr::vector<int64_t>& signature) const {
  const auto add = [&](const auto& numbers, size_t count) {
    signature.push_back(static_cast<int64_t>(count));
    signature.insert(signature.end(), numbers.begin(), numbers.begin() + count);
  };
  if (own_ == nullptr) {
    signature.push_back(static_cast<int>(type_) + 256 * (cuda_index_ + 2));
    add(dims_, rank_);
    return add(strides_, rank_);
  }
  const auto& [type, dims, layout] = own_->tensor;
  signature.insert(signature.end(), {static_cast<int>(type), std::bit_cast<int64_t>(own_->device.driver()),
                                     std::bit_cast<int64_t>(own_->device.isa().data())});
  add(dims, dims.size());
  add(layout.strides(), layout.strides().size());
  add(layout.order(), layout.order().size());
  signature.push_back(std::ssize(layout.blocks()));
  for (const Layout::Block& block : layout.blocks()) signature.insert(signature.end(), {block.axis, block.size});
}

void bind_arrays(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Array>(
      module, "Array",
      "Memory with any of Kiln's types and layouts, on any of its devices: packed weights, 4-bit numbers, "
      "or a buffer for OpenCL.")
      .def_static("empty", empty_array, "tensor"_a, "device"_a, "New memory, not initialised.")
      .def_static("view", view_of, "tensor"_a, "data"_a,
                  "The bytes of a contiguous array, as that tensor, with no copy.")
      .def_prop_ro("tensor", [](const Array& array) { return to_python(array.tensor); })
      .def_ro("device", &Array::device)
      .def(
          "read",
          [](const Array& array) {
            const Buffer& buffer = buffer_of(array);
            nb::bytearray bytes(nullptr, buffer.bytes());
            const std::span room(static_cast<std::byte*>(bytes.data()), bytes.size());
            const Stream stream = stream_of(array);
            {
              const nb::gil_scoped_release unlocked;
              buffer.read(room, stream);
            }
            return bytes;
          },
          "A copy of its bytes, once the work that was queued on it has finished.")
      .def(
          "write",
          [](const Array& array, const nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>& bytes) {
            const Buffer& buffer = buffer_of(array);
            if (std::cmp_not_equal(bytes.size(), buffer.bytes()))
              reject_value("Array.write: data has {} bytes, but the array has {}", bytes.size(), buffer.bytes());
            const Stream stream = stream_of(array);
            const nb::gil_scoped_release unlocked;
            buffer.write(std::as_bytes(std::span(bytes.data(), bytes.size())), stream);
          },
          "data"_a.noconvert(), "Replaces its bytes.")
      .def("__dlpack__", [](nb::pointer_and_handle<Array> self,
                            const nb::kwargs& options) { return exporter(self).attr("__dlpack__")(**options); })
      .def("__dlpack_device__",
           [](nb::pointer_and_handle<Array> self) { return exporter(self).attr("__dlpack_device__")(); })
      .def("__repr__", [](const Array& array) {
        return fmt::format("<kiln.Array {} {} {} on {}>", name_of(array.tensor.type), to_string(array.tensor.dims),
                           to_string(array.tensor.layout), array.device.isa());
      });
  module.def(
      "describe",
      [](nb::handle array, std::string_view name) {
        const Operand operand(array, name);
        return nb::make_tuple(to_python(operand.tensor()), operand.device());
      },
      "array"_a.none(), "name"_a);
}

}  // namespace kiln::python
