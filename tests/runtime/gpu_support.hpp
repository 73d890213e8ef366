// Devices and small kernels for the runtime's tests. The kernels are written in the IR, so that these tests depend on
// no primitive.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <numeric>
#include <vector>

#include "ir/builder.hpp"
#include "kiln/buffer.hpp"
#include "runtime/plan_state.hpp"

namespace kiln {

using Integers = std::vector<int32_t>;

inline void on_each_device(const std::function<void(const Device&)>& test, bool gpus_only = false) {
  int count = 0;
  for (const Device& device : Device::all()) {
    if (gpus_only && device.kind() == Device::Kind::cpu) continue;
    SCOPED_TRACE(device.name() + ", " + std::string(device.isa()));
    test(device);
    ++count;
  }
  if (count == 0) GTEST_SKIP() << "there is no CUDA or OpenCL device";
}

inline void on_each_gpu(const std::function<void(const Device&)>& test) { on_each_device(test, true); }

inline constexpr int warp_lanes = 32;

/// Enough numbers to fill `vectors` vectors.
inline Integers counting_from(int32_t first, int64_t vectors) {
  Integers values(vectors * warp_lanes);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline Buffer upload(const Integers& values, const Stream& stream) {
  Buffer buffer(stream.device(), std::ssize(std::as_bytes(std::span(values))));
  buffer.write(std::as_bytes(std::span(values)), stream);
  return buffer;
}

inline Integers download(const Buffer& buffer, const Stream& stream) {
  Integers values(buffer.bytes() / sizeof(int32_t));
  buffer.read(std::as_writable_bytes(std::span(values)), stream);
  return values;
}

inline constexpr int vectors_slot = slot::dim(Role::src, 0);

/// Adds `step` to as many vectors as `vectors_slot` says, from the buffer in one slot to that in another.
inline ir::Program adding(int32_t step, int from = slot::src, int to = slot::dst) {
  using ir::Op;
  using ir::Type;
  ir::Builder builder("adding", warp_lanes);
  const auto input = [&](Op op, int slot = 0) {
    return builder.add({.op = op, .type = Type::index, .immediate = slot});
  };
  const ir::Id group = input(Op::group);
  const ir::Id groups = input(Op::groups);
  const ir::Id later_groups = builder.apply(Op::sub, builder.apply(Op::sub, groups, group), builder.index(1));
  const ir::Id turns =
      builder.apply(Op::div, builder.apply(Op::add, input(Op::parameter, vectors_slot), later_groups), groups);
  const ir::Id turn = builder.begin_loop(turns);
  const ir::Id vector = builder.apply(Op::add, builder.apply(Op::mul, turn, groups), group);
  const ir::Id offset = builder.apply(Op::mul, vector, builder.index(warp_lanes * sizeof(int32_t)));
  const auto address = [&](int slot) { return builder.apply(Op::add, input(Op::buffer, slot), offset); };
  const ir::Id loaded = builder.add(
      {.op = Op::load, .type = Type::s32, .storage = s32, .arguments = {address(from), ir::none, ir::none}});
  const ir::Id sum = builder.apply(Op::add, loaded, builder.constant(Type::s32, step));
  builder.add({.op = Op::store, .storage = s32, .arguments = {address(to), ir::none, sum}});
  builder.end_loop();
  return std::move(builder).finish();
}

/// Adds 1 on the way to its scratch memory, and 10 on the way from there.
inline Plan adding_eleven(const Device& device, int vectors) {
  const auto launch = [&](ir::Program program) {
    return Launch{cached_kernel(std::move(program), target_of_gpu(device), device), vectors};
  };
  return Plan(std::make_shared<Plan::State>(Plan::State{
      .operation = "adding",
      .device = device,
      .buffers = 1 << slot::src | 1 << slot::dst,
      .bind_dims =
          [vectors](const Arguments&, Parameters& parameters) {
            parameters[vectors_slot] = vectors;
            return Workload{.threads = vectors > 0 ? 1 : 0};
          },
      .launches = {launch(adding(1, slot::src, slot::shared_scratch)), launch(adding(10, slot::shared_scratch))},
      .shared_bytes = int64_t{vectors} * warp_lanes * 4}));
}

}  // namespace kiln
