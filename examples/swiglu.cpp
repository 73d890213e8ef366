// SwiGLU, y = silu(x * w_gate) * (x * w_up), as one kernel for matrices of any size; then as matmuls with a post-op.

#include "harness.hpp"

namespace {

using namespace kiln;
using namespace kiln::tile;

constexpr Shape block{4, 32};  // What one group computes.
constexpr int depth_step = 8;

void swiglu() {
  const Tensor matrix{f32, {run_time, run_time}};
  const TensorView x = input("x", matrix);
  const TensorView w_gate = input("w_gate", matrix);
  const TensorView w_up = input("w_up", matrix);
  const TensorView y = output("y", matrix);
  const Index row = named("row", group_id(0) * block.rows);
  const Index column = named("column", group_id(1) * block.columns);

  Var gate("gate", full(block, 0));
  Var up("up", full(block, 0));
  comment("Loads give 0 beyond an edge, so the last step needs no care.");
  loop(ceil_div(x.extent(1), depth_step), [&](const Index& step) {
    const Index depth = named("depth", step * depth_step);
    const Tile inputs = x.load({row, depth}, {block.rows, depth_step});
    gate = dot(inputs, w_gate.load({depth, column}, {depth_step, block.columns}), gate);
    up = dot(inputs, w_up.load({depth, column}, {depth_step, block.columns}), up);
  });
  comment("silu(gate) * up");
  y.store({row, column}, gate * logistic(gate) * up);
}

// No size is a multiple of the kernel's.
constexpr int64_t tokens = 10;
constexpr int64_t width = 45;
constexpr int64_t hidden = 70;

/// This stores x * w_up on the way, but the products are Kiln's own, which are much faster on large matrices.
Buffer with_matmuls(const Buffer& x, const Buffer& w_gate, const Buffer& w_up, const Stream& stream) {
  const Device& device = stream.device();
  Matmul product{.src = {f32, {tokens, width}}, .weights = {f32, {width, hidden}}, .dst = {f32, {tokens, hidden}}};
  const Plan first = make_plan(product, device);
  product.post_ops = {custom(
      {product.dst}, [](const Tile& gate, std::span<const Tile> inputs) { return gate * logistic(gate) * inputs[0]; })};
  const Plan second = make_plan(product, device);

  const Buffer up(device, product.dst.bytes());
  Buffer y(device, product.dst.bytes());
  const std::array<const void*, 1> inputs{up.handle()};
  first.run({.src = x.handle(), .weights = w_up.handle(), .dst = up.handle(), .stream = stream.handle()});
  second.run({.src = x.handle(),
              .weights = w_gate.handle(),
              .dst = y.handle(),
              .post_op_inputs = inputs,
              .stream = stream.handle()});
  stream.wait();  // The plans and `up` must outlive their work.
  return y;
}

std::vector<double> reference(const std::vector<float>& x, const std::vector<float>& w_gate,
                              const std::vector<float>& w_up) {
  std::vector<double> y;
  for (int64_t row = 0; row < tokens; ++row) {
    for (int64_t column = 0; column < hidden; ++column) {
      double gate = 0;
      double up = 0;
      for (int64_t depth = 0; depth < width; ++depth) {
        gate += double{x[row * width + depth]} * w_gate[depth * hidden + column];
        up += double{x[row * width + depth]} * w_up[depth * hidden + column];
      }
      y.push_back(gate / (1 + std::exp(-gate)) * up);
    }
  }
  return y;
}

bool check(const Kernel& kernel, const Stream& stream) {
  const std::vector<float> x_values = harness::random_floats(tokens * width, 1);
  const std::vector<float> gate_values = harness::random_floats(width * hidden, 2);
  const std::vector<float> up_values = harness::random_floats(width * hidden, 3);
  const Buffer x = harness::upload(x_values, stream);
  const Buffer w_gate = harness::upload(gate_values, stream);
  const Buffer w_up = harness::upload(up_values, stream);
  const Buffer y(stream.device(), tokens * hidden * size_of(f32));

  const Grid grid{(tokens + block.rows - 1) / block.rows, (hidden + block.columns - 1) / block.columns};
  kernel.launch(grid, {{x, {tokens, width}}, {w_gate, {width, hidden}}, {w_up, {width, hidden}}, {y, {tokens, hidden}}},
                stream);

  const std::vector<double> expected = reference(x_values, gate_values, up_values);
  const auto is_right = [&](const Buffer& result) {
    return harness::matches(harness::download<float>(result, stream), expected, 2e-5);
  };
  return is_right(y) && is_right(with_matmuls(x, w_gate, w_up, stream));
}

}  // namespace

int main(int argc, char** argv) { return harness::run(argc, argv, "swiglu", swiglu, check); }
