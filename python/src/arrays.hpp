// Whatever a caller passes as an array, seen in place.
#pragma once

#include <array>
#include <memory_resource>

#include "bindings.hpp"
#include "kiln/buffer.hpp"
#include "kiln/tensor.hpp"

namespace kiln::python {

struct DlpackFunctions;

/// `kiln.Array`: memory with any of Kiln's types and layouts, on any of its devices.
struct Array {
  Tensor tensor;
  Device device;
  void* data;
  std::optional<Buffer> buffer;  ///< If it owns its memory.
  nb::object owner;              ///< If it does not.
  bool is_writable = true;
};

/// It is valid while the array lives.
class Operand {
 public:
  /// `name` is for errors.
  Operand(nb::handle array, std::string_view name);

  void* data() const { return data_; }
  bool is_writable() const { return is_writable_; }
  Device device() const;
  /// Null on the CPU.
  const Gpu* driver() const { return own_ == nullptr && cuda_index_ < 0 ? nullptr : device().driver(); }
  /// The current one of the array's library, if that has such a thing. A `kiln.Array` follows the last that had.
  std::optional<void*> stream() const;

  /// It has strides, unless it is a `kiln.Array`.
  Tensor tensor() const;
  /// Adds numbers that tell its tensor and its device from any other.
  void sign(std::pmr::vector<int64_t>& signature) const;

 private:
  void read_numpy(nb::handle array, std::string_view name);
  void read_dlpack(nb::handle array, std::string_view name);
  void check_strides(std::string_view name);
  void set_rank(int64_t rank, std::string_view name);

  void* data_ = nullptr;
  bool is_writable_ = true;
  DataType type_ = f32;
  int rank_ = 0;
  int cuda_index_ = -1;
  std::array<int64_t, max_rank> dims_, strides_;  // Only `rank_` of each are set.
  const Array* own_ = nullptr;
  const DlpackFunctions* functions_ = nullptr;
  std::shared_ptr<void> exported_;
};

}  // namespace kiln::python
