#include "runtime/kernel_arguments.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"

namespace kiln::tile {
namespace {

using Kind = Parameter::Kind;

class Binding {
 public:
  Binding(std::string_view kernel, const Signature::Declaration& declared, const Argument& given, const Device& device)
      : kernel_(kernel), declared_(declared), given_(given), device_(device) {}

  /// The value of the declaration's first slot.
  int64_t value() const {
    const int64_t* const integer = std::get_if<int64_t>(&given_.value);
    const double* const real = std::get_if<double>(&given_.value);
    switch (declared_.kind) {
      case Kind::s64:
      case Kind::index: return integer != nullptr ? *integer : refuse("an integer");
      case Kind::s32:
        return integer != nullptr && std::in_range<int32_t>(*integer) ? *integer : refuse("a 32-bit integer");
      case Kind::f32:
        if (integer == nullptr && real == nullptr) refuse("a number");
        return std::bit_cast<int32_t>(real != nullptr ? static_cast<float>(*real) : static_cast<float>(*integer));
      case Kind::f64:
        if (integer == nullptr && real == nullptr) refuse("a number");
        return std::bit_cast<int64_t>(real != nullptr ? *real : static_cast<double>(*integer));
      default: check_is_memory(); return std::bit_cast<int64_t>(handle(tensor()));
    }
  }

 private:
  [[noreturn]] int64_t refuse(std::string_view wanted) const {
    reject("{}: the argument {} must be {}", kernel_, declared_.name, wanted);
  }

  void check_is_memory() const {
    const bool is_image = declared_.kind == Kind::image;
    const bool is_owned =
        is_image ? std::holds_alternative<Image>(given_.value) : std::holds_alternative<Buffer>(given_.value);
    if (!is_owned && !std::holds_alternative<const void*>(given_.value)) refuse(is_image ? "an image" : "a buffer");
  }

  Dims complete(std::string_view what, const Dims& declared, const Dims& given) const {
    if (given.empty() && std::ranges::count(declared, run_time) == 0) return declared;
    if (!std::ranges::equal(declared, given, [](int64_t known, int64_t now) {
          return now >= 0 && (known == run_time || known == now);
        })) {
      reject("{}: {} is declared with the {} [{}], but is given [{}]; give them all, each 0 or more", kernel_,
             declared_.name, what, to_string(declared), to_string(given));
    }
    return given;
  }

  Tensor tensor() const {
    Tensor tensor{declared_.tensor.type, complete("dimensions", declared_.tensor.dims, given_.dims),
                  declared_.tensor.layout};
    Dims strides = complete("strides", declared_.strides, given_.strides);
    if (!strides.empty()) tensor.layout = Layout::strided(std::move(strides));
    check_tensor(kernel_, declared_.name, tensor);
    if (declared_.is_written) check_no_self_overlap(kernel_, declared_.name, tensor);
    return tensor;
  }

  void check_device(const Device& own) const {
    if (own.driver() == device_.driver()) return;
    reject("{}: {} is on {} ({}), but the kernel is for {} ({})", kernel_, declared_.name, own.name(), own.isa(),
           device_.name(), device_.isa());
  }

  const void* handle(const Tensor& tensor) const {
    if (const auto* buffer = std::get_if<Buffer>(&given_.value)) {
      check_device(buffer->device());
      if (buffer->bytes() < tensor.bytes()) {
        reject("{}: {} is {} of {}, which takes {} bytes, but its buffer has {}", kernel_, declared_.name,
               to_string(tensor.dims), name_of(tensor.type), tensor.bytes(), buffer->bytes());
      }
      return buffer->handle();
    }
    if (const auto* image = std::get_if<Image>(&given_.value)) {
      check_device(image->device());
      if (image->matrix().type != tensor.type) refuse(fmt::format("an image of {}", name_of(tensor.type)));
      return image->handle();
    }
    const void* const raw = std::get<const void*>(given_.value);
    if (raw == nullptr && tensor.elements() > 0) reject("{}: the argument {} is null", kernel_, declared_.name);
    const int alignment = std::max(1, size_in_bits(tensor.type) / 8);
    if (device_.kind() != Device::Kind::opencl && std::bit_cast<uintptr_t>(raw) % alignment != 0) {
      refuse(fmt::format("aligned to {} bytes", alignment));
    }
    return raw;
  }

  std::string_view kernel_;
  const Signature::Declaration& declared_;
  const Argument& given_;
  const Device& device_;
};

}  // namespace

std::vector<int64_t> bind_arguments(std::string_view kernel, const Signature& signature, const Device& device,
                                    const std::vector<Argument>& arguments) {
  if (arguments.size() != signature.declarations.size()) {
    std::string names;
    for (const Signature::Declaration& each : signature.declarations) names += (names.empty() ? "" : ", ") + each.name;
    reject("{}: the launch gives {} arguments, but the kernel declares {}: {}", kernel, arguments.size(),
           signature.declarations.size(), names);
  }
  std::vector<int64_t> parameters(Signature::first_argument_slot);
  // A declaration's first slot comes before its extents and strides, so those have been checked when they are read.
  for (const auto& [declaration, kind, axis] : signature.slots) {
    const Argument& given = arguments[declaration];
    parameters.push_back(kind == Kind::extent ? given.dims[axis]
                         : kind == Kind::stride
                             ? given.strides[axis]
                             : Binding(kernel, signature.declarations[declaration], given, device).value());
  }
  return parameters;
}

}  // namespace kiln::tile
