#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "kiln/tensor.hpp"

#pragma GCC visibility push(default)
namespace kiln {

namespace tile {
class Tile;
}

// A post-op changes each result `v`, in f32, before it is stored. A tensor that a post-op reads has the
// destination's rank, and each of its dimensions is the destination's or 1.

/// v += scale * (old destination - zero_point)
struct Accumulate {
  float scale = 1;
  int32_t zero_point = 0;
  /// Reads the old destination's bits as this type, which has the same size.
  std::optional<DataType> type;
};

/// v = function(v)
struct Eltwise {
  enum class Function : uint8_t {
    abs,
    clip,  ///< min(max(v, alpha), beta)
    elu,   ///< v > 0 ? v : alpha * (exp(v) - 1)
    exp,
    gelu_erf,
    gelu_tanh,
    hardsigmoid,  ///< min(max(alpha * v + beta, 0), 1)
    hardswish,    ///< v * hardsigmoid(v)
    linear,       ///< alpha * v + beta
    log,
    logistic,
    mish,
    pow,        ///< alpha * v^beta
    relu,       ///< v > 0 ? v : alpha * v
    round,      ///< Ties go to even.
    soft_relu,  ///< log(1 + exp(alpha * v)) / alpha
    sqrt,
    square,
    swish,  ///< v * logistic(alpha * v)
    tanh,
  };
  Function function = Function::relu;
  float alpha = 0;
  float beta = 0;
};

/// v = operation(v, operand). Comparisons give 1 or 0.
struct Binary {
  enum class Operation : uint8_t { add, sub, mul, div, max, min, eq, ne, lt, le, gt, ge };
  Operation operation = Operation::add;
  Tensor operand;
};

/// v = condition != 0 ? v : otherwise
struct Select {
  Tensor otherwise;
  Tensor condition;
};

/// v = v > 0 ? v : slope * v
struct Prelu {
  Tensor slope;
};

/// v = function(v, the inputs' elements), written in the tile language of kiln/tile.hpp. It is called while a plan is
/// made, many times, and must work element by element. It is given f32 tiles, and returns f32 or s32.
struct Custom {
  using Function = std::function<tile::Tile(const tile::Tile& v, std::span<const tile::Tile> inputs)>;
  Function function;
  std::vector<Tensor> inputs;
};

/// v = 0 with that probability, and otherwise v / (1 - probability). It is its own backward pass.
///
/// The element whose row-major index is i is dropped if word i % 4 of Philox-4x32-10 is below probability * 2^32. The
/// key is the seed, and the counter is i / 4 and then the offset. So no target, layout or thread count changes it.
struct Dropout {
  float probability = 0;
  Tensor seed_and_offset{s64, {2}};  ///< Or u64.
  /// It has the destination's dimensions, and is written: 1 for what is kept, and otherwise 0.
  std::optional<Tensor> mask;
};

using PostOp = std::variant<Accumulate, Eltwise, Binary, Select, Prelu, Custom, Dropout>;
using PostOps = std::vector<PostOp>;

inline PostOp relu(float negative_slope = 0) { return Eltwise{Eltwise::Function::relu, negative_slope}; }
inline PostOp gelu_erf() { return Eltwise{Eltwise::Function::gelu_erf}; }
inline PostOp gelu_tanh() { return Eltwise{Eltwise::Function::gelu_tanh}; }
inline PostOp silu() { return Eltwise{Eltwise::Function::swish, 1}; }
inline PostOp add(Tensor operand) { return Binary{Binary::Operation::add, std::move(operand)}; }
inline PostOp mul(Tensor operand) { return Binary{Binary::Operation::mul, std::move(operand)}; }
PostOp custom(std::function<tile::Tile(const tile::Tile&)> function);
inline PostOp custom(std::vector<Tensor> inputs, Custom::Function function) {
  return Custom{std::move(function), std::move(inputs)};
}

}  // namespace kiln
#pragma GCC visibility pop
