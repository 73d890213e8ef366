#include "kiln/image.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/tensor_checks.hpp"
#include "runtime/gpu.hpp"

namespace kiln {
namespace {

Images& images_of(const Device& device) {
  Images* const images = device.driver() != nullptr ? device.driver()->images() : nullptr;
  if (images == nullptr)
    fail(Error::Kind::unimplemented, "Image: {} ({}) has no images; use a Buffer", device.name(), device.isa());
  return *images;
}

void check_image_copy(std::string_view operation, const Image& image, size_t bytes, const Stream& stream) {
  if (std::cmp_not_equal(bytes, image.matrix().bytes())) {
    reject("Image::{}: {} bytes are given, but the image has {}", operation, bytes, image.matrix().bytes());
  }
  if (stream.device().driver() != image.device().driver())
    reject("Image::{}: the stream is on another device", operation);
}

}  // namespace

Image::Image(const Device& device, Tensor matrix) : device_(device), matrix_(std::move(matrix)) {
  check_tensor("Image", "the matrix", matrix_);
  constexpr std::array texel_types{f32, f16, s32, s8, u8};
  const Dims& dims = matrix_.dims;
  if (dims.size() != 2 || dims[0] < 1 || dims[1] < 1 || dims[1] % 4 != 0 || matrix_.layout != Layout() ||
      std::ranges::count(texel_types, matrix_.type) == 0) {
    reject(
        "Image: the matrix is {} of {}, {}; it must be row-major, with some rows and a multiple of 4 columns, of "
        "f32, f16, s32, s8 or u8",
        to_string(dims), name_of(matrix_.type), to_string(matrix_.layout));
  }
  handle_ = images_of(device).allocate_image(matrix_);
}

void Image::write(std::span<const std::byte> from, const Stream& stream) const {
  check_image_copy("write", *this, from.size(), stream);
  images_of(device_).write_image(handle(), matrix_, from.data(), stream.handle());
}

void Image::read(std::span<std::byte> to, const Stream& stream) const {
  check_image_copy("read", *this, to.size(), stream);
  images_of(device_).read_image(handle(), matrix_, to.data(), stream.handle());
}

}  // namespace kiln
