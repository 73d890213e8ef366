// A dense layer, y = gelu(x * weights + bias). The weights are packed once, and one plan serves every batch size.

#include <cmath>
#include <iostream>
#include <kiln/kiln.hpp>
#include <vector>

int main() {
  using namespace kiln;
  constexpr int64_t inputs = 256;
  constexpr int64_t outputs = 100;
  const std::vector<float> weights(inputs * outputs, 1.0F / inputs);
  const std::vector<float> bias(outputs, 0.5F);

  const Matmul layer{.src = {f32, {run_time, inputs}},
                     .weights = {f32, {inputs, outputs}, Layout::any()},
                     .bias = Tensor{f32, {1, outputs}},
                     .dst = {f32, {run_time, outputs}},
                     .post_ops = {gelu_erf()}};
  const Plan plan = make_plan(layer, Device::cpu());

  // The plan has chosen a layout for the weights. A reorder converts them to it.
  const Tensor& chosen = plan.tensor(Role::weights);
  std::vector<float> packed(chosen.bytes() / sizeof(float));
  const Reorder packing{.src = {f32, {inputs, outputs}}, .dst = chosen};
  make_plan(packing, Device::cpu()).run({.src = weights.data(), .dst = packed.data()});

  for (const int64_t batch : {1, 7, 64}) {
    const std::vector<float> x(batch * inputs, 0.5F);
    std::vector<float> y(batch * outputs);
    const Dims x_dims{batch, inputs};
    plan.run({.src = x.data(), .weights = packed.data(), .bias = bias.data(), .dst = y.data(), .src_dims = x_dims});

    std::cout << plan.name() << ", batch " << batch << ": " << y.back() << '\n';
    constexpr float gelu_of_one = 0.8413447F;
    for (const float value : y) {
      if (!(std::abs(value - gelu_of_one) < 1e-6F)) return 1;
    }
  }
}
