// A kernel's arguments and shared memory, as they are declared.
#include <algorithm>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "kiln/tile/memory.hpp"
#include "tile/convert.hpp"
#include "tile/signature.hpp"
#include "tile/window.hpp"

namespace kiln::tile {
namespace {

using Kind = Parameter::Kind;
using State = TensorView::State;

Signature& signature_to_extend(const std::string& name, Where where) {
  Signature& signature = signature_for("arguments or memory", where);
  if (!is_outermost_scope())
    misuse(where, "{} is declared inside a loop or a branch; declare it in the kernel's own body", name);
  end_statement();
  return signature;
}

/// A slot for part of the last declaration.
int add_slot(Kind kind, int axis = 0) {
  Signature& signature = *current_signature();
  const int slot = Signature::first_argument_slot + static_cast<int>(signature.slots.size());
  signature.slots.push_back({static_cast<int>(signature.declarations.size()) - 1, kind, axis});
  const std::string& name = signature.declarations.back().name;
  builder().name_slot(slot, kind == Kind::extent   ? fmt::format("{}_extent{}", name, axis)
                            : kind == Kind::stride ? fmt::format("{}_stride{}", name, axis)
                                                   : name);
  return slot;
}

/// Returns its first slot.
int declare(Signature::Declaration declaration, Where where) {
  std::vector<Signature::Declaration>& all = signature_to_extend(declaration.name, where).declarations;
  if (std::ranges::find(all, declaration.name, &Signature::Declaration::name) != all.end()) {
    misuse(where, "the kernel already has an argument named {}", declaration.name);
  }
  return add_slot(all.emplace_back(std::move(declaration)).kind);
}

std::string line_of(Where where) { return fmt::format("{}:{}", where.file_name(), where.line()); }

void check_description(const std::string& name, const Tensor& tensor, Where where) {
  check_tensor(line_of(where), name, tensor);
  if (tensor.layout.is_any()) misuse(where, "the layout of {} is any; a kernel must say which it uses", name);
}

std::vector<Index> known_or_given(const Dims& numbers, Kind kind) {
  std::vector<Index> indices;
  for (int axis = 0; axis < std::ssize(numbers); ++axis) {
    indices.push_back(numbers[axis] == run_time ? parameter(add_slot(kind, axis)) : numbers[axis]);
  }
  return indices;
}

TensorView view_of(const std::string& name, State::Kind kind, int slot, View memory, std::vector<Index> extents) {
  std::vector<Border> borders(extents.size(), Border::fill);
  return TensorView(std::make_shared<const State>(
      State{name, kind, current_scope(), std::move(memory), slot, std::move(extents), std::move(borders)}));
}

TensorView declare_buffer(const std::string& name, State::Kind kind, const Tensor& tensor, const Dims& strides,
                          Where where) {
  check_description(name, tensor, where);
  const int slot = declare({name, Kind::buffer, tensor, strides, kind == State::Kind::output}, where);
  const std::vector<Index> extents = known_or_given(tensor.dims, Kind::extent);
  std::vector<Digit> digits;
  for (const Index& stride : known_or_given(strides, Kind::stride))
    digits.push_back({static_cast<int>(digits.size()), 0, stride});
  if (strides.empty()) digits = digits_of<Index>(tensor.layout, extents);
  return view_of(name, kind, slot, {buffer(slot), tensor.type, std::move(digits)}, extents);
}

TensorView declare_strided(const std::string& name, State::Kind kind, const Tensor& tensor, const Dims& strides,
                           Where where) {
  if (strides.size() != tensor.dims.size() ||
      std::ranges::any_of(strides, [](int64_t stride) { return stride < 0 && stride != run_time; })) {
    misuse(where, "{} is {} with strides {}; each axis needs one that is 0 or more, or run_time", name,
           to_string(tensor.dims), to_string(strides));
  }
  return declare_buffer(name, kind, tensor, strides, where);
}

TensorView declare_image(const std::string& name, State::Kind kind, const Tensor& matrix, Where where) {
  if (!target().has_images) misuse(where, "{} is an image, but target {} has none; use a buffer", name, target().name);
  check_description(name, matrix, where);
  constexpr std::array texel_types{f32, f16, s32, s8, u8};
  if (matrix.rank() != 2 || matrix.layout != Layout() || std::ranges::count(texel_types, matrix.type) == 0 ||
      (matrix.dims[1] != run_time && matrix.dims[1] % 4 != 0)) {
    misuse(where,
           "the image {} is {} of {}; it must be a row-major matrix with a multiple of 4 columns, of "
           "f32, f16, s32, s8 or u8",
           name, to_string(matrix.dims), name_of(matrix.type));
  }
  const int slot = declare({name, Kind::image, matrix}, where);
  return view_of(name, kind, slot, {0, matrix.type, {}}, known_or_given(matrix.dims, Kind::extent));
}

}  // namespace

TensorView input(const std::string& name, const Tensor& tensor, Where where) {
  return declare_buffer(name, State::Kind::input, tensor, {}, where);
}
TensorView output(const std::string& name, const Tensor& tensor, Where where) {
  return declare_buffer(name, State::Kind::output, tensor, {}, where);
}
TensorView input(const std::string& name, DataType type, const Dims& dims, const Dims& strides, Where where) {
  return declare_strided(name, State::Kind::input, {type, dims}, strides, where);
}
TensorView output(const std::string& name, DataType type, const Dims& dims, const Dims& strides, Where where) {
  return declare_strided(name, State::Kind::output, {type, dims}, strides, where);
}
TensorView input_image(const std::string& name, const Tensor& matrix, Where where) {
  return declare_image(name, State::Kind::input_image, matrix, where);
}
TensorView output_image(const std::string& name, const Tensor& matrix, Where where) {
  return declare_image(name, State::Kind::output_image, matrix, where);
}

Index index_argument(const std::string& name, Where where) { return parameter(declare({name, Kind::index}, where)); }

Tile scalar_argument(const std::string& name, DataType type, Where where) {
  if (storage_type(register_type(type)) != type) {
    misuse(where, "the scalar {} is {}; it must be f32, f64, s32, s64 or u64", name, name_of(type));
  }
  const Kind kind = type == f32 ? Kind::f32 : type == f64 ? Kind::f64 : type == s32 ? Kind::s32 : Kind::s64;
  const int slot = declare({name, kind}, where);
  return {{}, {builder().add({.op = ir::Op::parameter, .type = register_type(type), .immediate = slot})}};
}

TensorView shared(const std::string& name, const Tensor& tensor, Where where) {
  signature_to_extend(name, where);
  check_description(name, tensor, where);
  if (tensor.has_run_time_dims())
    misuse(where, "{} is {}; shared memory needs known dimensions", name, to_string(tensor.dims));
  check_no_self_overlap(line_of(where), name, tensor);
  const std::vector<Index> extents(tensor.dims.begin(), tensor.dims.end());
  const Index address = group_memory() + reserve_group_memory(tensor.bytes(), where);
  return view_of(name, State::Kind::output, 0, {address, tensor.type, digits_of<Index>(tensor.layout, extents)},
                 extents);
}

}  // namespace kiln::tile
