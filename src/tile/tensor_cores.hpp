#pragma once

#include <span>
#include <vector>

#include "tile/dot.hpp"

namespace kiln::tile {

// A tensor-core instruction sees a warp as 8 teams of 4 neighbouring lanes. A team holds a line of each operand.
inline constexpr int fragment_lines = 8;
inline constexpr int lanes_for_line = 4;

/// The spread of the blocks that tensor cores sum.
TileLayout tensor_core_spread(const DotAxes& axes);
/// The spread of an operand in which each lane holds `run` neighbours along the depth.
TileLayout fragment_spread(int lines, int depth, int run);
/// `dot_on_tensor_cores` takes this much of the depth at a time: 16 bytes in each lane.
inline int fragment_depth(const DotInstruction& instruction) { return 2 * instruction.depth; }
/// Tensor cores keep too few bits of the sums of these to go on for more than `longest_short_sum` terms.
inline bool has_short_sums(const DotInstruction& instruction) {
  return instruction.a == f8_e4m3 || instruction.a == f8_e5m2;
}
inline constexpr int longest_short_sum = 128;

/// An operand as words, for each register along its lines. The order of a sum is free, so the elements may be in any
/// order along the depth on which both operands agree.
using Fragments = std::vector<std::vector<ir::Id>>;

/// A word of `type`, from as many elements as fill it. Each is an s32 that holds its bits, or an f32 to be rounded.
ir::Id pack_factors(std::span<const ir::Id> elements, DataType type);

/// The word that has those bits in each half.
Tile twice(uint32_t half);
/// a * b + c on each half of the words, which hold f16 or bf16. `b` is one word.
Tile fma_halves(const Tile& a, const Tile& b, const Tile& c, DataType type);
/// Words of f16 or bf16, from the fp8 or f4 in the low bits of each half.
Tile widen_floats(const Tile& words, DataType narrow, DataType wide);

/// All that each lane holds of the elements that `pack_factors` takes.
Fragments fragments_of(const Tile& elements, int lines, int depth, DataType type);
/// The same words as a tile, which a variable or memory can hold: lines along axis 0, and their words along axis 1.
Tile to_words(const Fragments& fragments);
Fragments to_fragments(const Tile& words);
/// What one instruction takes of the rows: two of them, and two words of each.
ir::Id left_fragment(const Fragments& rows, size_t row, size_t word);

/// `accumulator`, of `tensor_core_spread`, plus the products. If each lane holds runs of neighbouring `columns`, the
/// accumulator's runs are twice as long as those.
Tile dot_fragments(const Tile& accumulator, Fragments rows, const Fragments& columns, const DotAxes& axes,
                   const DotInstruction& instruction);

/// As `dot`, for a block of that spread. The operands give what `pack_factors` takes.
Tile dot_on_tensor_cores(const Tile& accumulator, const DotOperand& a, const DotOperand& b, const Block& block,
                         const DotAxes& axes, const DotInstruction& instruction);

}  // namespace kiln::tile
