// Kiln's IR: SSA nodes in execution order, with loops and branches as nested, bracketed regions.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "kiln/data_type.hpp"
#include "kiln/tile/value.hpp"

namespace kiln::ir {

inline constexpr int max_lanes = 32;

/// `a`, `b` and `c` are a node's arguments. Integer arithmetic wraps; float arithmetic rounds to nearest even.
enum class Op : uint8_t {
  constant,   ///< `immediate` holds a scalar, the bits of every lane, or one bit for each lane of a mask.
  parameter,  ///< Entry `immediate` of the kernel's parameter array; or as many of its low bits as fit, in every lane.
  buffer,     ///< The same, for an entry that is a buffer: its address.
  group,      ///< Which of the launch's groups this is.
  groups,     ///< How many there are.
  workspace,  ///< The address of scratch memory that no other running group shares.
  lane,       ///< 0, 1, 2...

  add,
  sub,
  mul,
  mul_high,  ///< The upper half of the product of two s32, taken as unsigned.
  div,       ///< For indices, a must not be negative and b must be positive.
  rem,       ///< Likewise.
  min,       ///< NaN if either is; else a < b ? a : b. A target may put -0 below +0.
  max,       ///< Likewise, with a > b.
  fma,       ///< a * b + c, rounded once.
  sqrt,
  round,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  ///< The three shifts move by `immediate` bits.
  shift_right,
  shift_right_signed,
  equal,
  not_equal,  ///< The one comparison that NaN satisfies.
  less,
  less_equal,
  select,    ///< a ? b : c. A mask selects vectors, a flag indices.
  to_float,  ///< s32 to f32.
  to_int,    ///< f32 to s32. Values below the range give its lowest; NaN and values above it, any result.
  bitcast,   ///< Between types of one width.
  convert,   ///< f32 to f64, or f64 to f32.
  pack,      ///< The 64-bit number whose low word is a, and whose high word is b.
  unpack,    ///< Word `immediate` of a 64-bit number.
  splat,     ///< The low 32 bits of an index, in every lane.
  widen,     ///< An s32 as an index: on a CPU the first lane's, and on a GPU each lane's own.
  shuffle,   ///< Lane i is lane `patterns[immediate][i]` of a followed by b. Its lanes have 32 bits.

  // Memory is at address a + `immediate`, and holds `storage`. An f32 value converts to and from f16, and to bf16
  // where the target says so; that may flush subnormals. An s32 value widens and saturates, and treats a 16-bit float
  // as unsigned bits. A 64-bit value moves as it is.
  load,        ///< Consecutive elements. Lanes outside the optional mask b touch no memory, and are zero.
  load_splat,  ///< One element, in every lane.
  store,       ///< Writes c, in the lanes of the optional mask b.
  prefetch,    ///< Never faults.
  /// For CPUs. If the s32 or u8 at address a equals b, replaces it with c, atomically. Its value is what was there.
  compare_exchange,

  comment,  ///< `texts[immediate]`, for whoever reads the code.
  print,    ///< Writes `texts[immediate]` and the first b lanes of a, as a line of standard output. b is a constant.
  /// Marks the start of a run of `load_own`, if `immediate` is 0, or of writes that do not overlap. Marked runs keep
  /// their order across lanes.
  order,
  exit,  ///< Ends the group.

  // For the targets that say so.
  to_bf16,  ///< Two f32, rounded, as the low and the high half of an s32. Subnormals may become zero.
  /// c plus the products of the fields of the words a and b, which hold `storage` and `DataType(immediate)`. The target
  /// lists the instruction. Sums of bf16 round the target's own way, and subnormals count as zero.
  dot,
  /// For CPUs. The same, where each four lanes of a and of b are two lines of two words. Lane 2i + j of the four gains
  /// the products of a's line i and b's line j. If the bytes differ in sign, a has the unsigned ones.
  dot_square,
  /// a * b + c on each half of the words, which hold f16 or bf16 as `storage` says. For CUDA, and for CPUs that list a
  /// dot that sums in f16.
  fma_halves,
  from_f16,  ///< The low 16 bits of an s32, as f32. For those targets, and OpenCL.
  top,       ///< The larger of two f32; either, if they are equal or one is NaN.
  /// For CPUs. Field `immediate` of each half of a word of `storage`, widened to that half: a byte as an integer, and 4
  /// bits as bf16, where the target has `to_bf16`.
  widen_fields,
  lookup,  ///< The lane of a that b names, modulo the lanes. For CPUs.

  // For a CPU's matrix registers, which `immediate` numbers. Each holds up to `matrix_side` rows of as many words. In
  // memory the rows start at address a, and are b bytes apart.
  matrix_begin,  ///< Comes before the others. `immediate` has the `MatrixShape` of each register.
  matrix_zero,
  matrix_load,  ///< With `Hint::distant` it does not stay in L1.
  matrix_store,
  matrix_dot,  ///< As `dot`, over a row of one register and a column of another. `immediate` is a `MatrixDot`.
  matrix_end,  ///< Releases the registers. It comes before the kernel ends.

  // For GPUs, where a group's lanes are threads. An index that differs from lane to lane must not decide a loop or a
  // branch. `load`, `load_splat` and `store` keep their order across lanes; the others only within one.
  thread,  ///< The lane's number, as an index.
  /// Each lane in the optional mask b reads at its own a + `immediate`, which is aligned to what it reads: as s32, one
  /// element of `storage`, widened; or a pair or a quad. The others get zero.
  load_own,
  store_own,  ///< Writes c likewise. An element is c's low bits.
  /// Each lane in the optional mask b combines c with the element at its own a, as `Atomic(immediate)` says. Its value
  /// is what was there.
  atomic,
  join,    ///< Two s32 as a pair, or two pairs as a quad.
  word,    ///< Word `immediate` of a pair or a quad.
  to_f16,  ///< An f32, rounded, as the low 16 bits of an s32 whose others are zero.

  pack_f16,  ///< Two f32, rounded, as the low and the high half of an s32. For CUDA.
  exp2,      ///< 2^a within 2 ULP, or 0 where that is subnormal. For targets that say so.
  /// c + a x b on tensor cores, for a quad of 16 rows of `storage`, a pair of 8 columns of `DataType(immediate)`, each
  /// 32 bytes deep, and a 16x8 quad of sums. They are spread over the lanes as PTX's mma.m16n8 has them. f32 stands for
  /// tf32, and integers have s32 sums.
  mma,

  block_position,  ///< Which thread block this is, along axis `immediate` of three. `group` counts along the first.
  block_count,     ///< How many there are.
  shared,          ///< The address of the block's shared memory, a multiple of 1024.
  block_sync,      ///< Waits for every group of the block, or of its cluster, and orders their accesses.

  // For OpenCL. The image is in slot `immediate`, a is a column and a row, and a texel is four words of `storage`.
  load_texel,   ///< A place outside the image gives the nearest texel.
  store_texel,  ///< Writes c, in the lanes of the optional mask b.

  // For targets with a pipeline. A program that has tensor maps loads nothing from a buffer before its first
  // `barrier_wait`, nor anything that it has stored. A barrier is 8 bytes of shared memory at a. It completes a phase
  // when it has all its arrivals, and all the bytes that they announced.
  barrier_init,     ///< Each phase takes `immediate` arrivals. A `block_sync` must come before its first use.
  barrier_arrive,   ///< One arrival for the group, announcing `immediate` bytes.
  barrier_release,  ///< One arrival for the group, in each block of its cluster.
  barrier_wait,     ///< Waits for the phase whose parity is b.
  /// Starts to copy the box of map `immediate` at the coordinates in c to shared memory at a. Barrier b gets the bytes.
  load_box,
  /// The same, for a map that has `walks`. a is the address and the barrier. b is where the first window starts along
  /// each spatial axis, and in its last word the image. c is how far from there the tap is, and the first channel.
  load_taps,
  store_box,   ///< Starts to copy what the group has written at a to the box of map `immediate` at b.
  boxes_read,  ///< Waits until the memory of all but the last `immediate` boxes that the group stored is free.
  publish,     ///< Lets the products that the group starts from now on see what it has stored in shared memory.
  // Four groups in a row are a team, and must all reach each of these.
  team_registers,  ///< Gives up registers, or waits for others' until each lane has `immediate`, a multiple of 8.
  team_sums,       ///< Zeros for 64 rows and `immediate` columns.
  team_begin,      ///< Comes before a batch of products.
  /// Starts to add to a the product of the matrices that descriptors b and c name, 32 bytes deep. The first holds
  /// `storage`, as for `mma`, and `immediate` is a `TeamProduct`. Or b is a quad, of each group's 16 rows, as for
  /// `mma`.
  team_mma,
  team_end,   ///< Ends the batch.
  team_wait,  ///< Waits until at most `immediate` batches are in flight.
  team_sum,   ///< Register `immediate` of a, spread as PTX's wgmma has it.
  team_set,   ///< Makes that register b. No product that adds to a may be in flight.

  /// Runs its region a times, if a is positive. If a is a flag, runs it if a holds, and again while its end's b does.
  /// Its value counts from 0.
  loop,
  carry,     ///< Directly follows `loop`: a at first, then b of the turn before.
  end_loop,  ///< Closes loop a.
  result,    ///< Directly follows `end_loop`: the last value of carry a.
  if_,       ///< Runs the region up to `else_` if a holds, and otherwise the one from there to `end_if`.
  else_,
  end_if,
  merge,  ///< Directly follows `end_if`: a if the first region ran, else b.
};

/// The unsigned ones and `exchange` are for s32 alone, as are `min` and `max`.
enum class Atomic : uint8_t { add, min, max, unsigned_min, unsigned_max, exchange };

inline constexpr int matrix_side = 16;
inline constexpr int matrix_registers = 8;

// Immediates that have several fields, to be converted with `std::bit_cast`.
struct MatrixDot {
  int16_t sums, a, b;
  DataType a_type, b_type;
};
struct TeamProduct {
  DataType b_type;
  bool a_is_transposed, b_is_transposed;  ///< It is not contiguous in depth.
  bool replaces;                          ///< The sums start again from this product.
  int32_t unused = 0;
};

/// What is known about a memory operation.
enum class Hint : uint8_t {
  normal,
  /// A store goes around the caches; its address must be a multiple of its size. A prefetch stops short of L1.
  /// `load_own` brings the neighbouring line into L2.
  distant,
  /// What `load_splat` reads is there, and stays the same, for the whole call. It is shared and hoisted like
  /// arithmetic.
  /// On a prefetch, it says only that the memory is there.
  unchanging,
  shared,  ///< The address is made from `Op::shared`. Such an access must say so.
};

struct Node {
  Op op = Op::constant;
  Type type = Type::nothing;
  DataType storage = DataType::f32;
  Hint hint = Hint::normal;
  std::array<Id, 3> arguments{none, none, none};
  int64_t immediate = 0;

  bool operator==(const Node&) const = default;
};

/// A shuffle's source for each lane. `any_lane` leaves a lane to the back end.
using Pattern = std::array<int8_t, max_lanes>;
inline constexpr int8_t any_lane = -1;

/// A number times some entries of the parameter array, for the host to work out.
struct Product {
  int64_t factor = 0;
  std::vector<int> slots;

  int64_t value(const int64_t* parameters) const;
  bool operator==(const Product&) const = default;
};

/// A buffer as the copy engine sees it: three to five axes, the first contiguous. A box is 128 bytes by `box_rows` by
/// `box_planes`, and has the 128-byte swizzle in shared memory. Outside the extents it loads zeros, and stores nothing.
struct TensorMap {
  static constexpr int64_t longest = 1 << 30;  ///< Coordinates have 32 bits.

  /// Where windows start along a spatial axis: from `first` to no more than `beyond` past the axis's last position.
  struct Walk {
    int first = 0, beyond = 0, step = 1;
    bool operator==(const Walk&) const = default;
  };

  int slot = 0;
  int64_t offset = 0;  ///< In bytes, from the start of the buffer.
  int element_bytes = 0;
  int rank = 3;
  std::array<Product, 5> extents;
  std::array<Product, 4> strides;  ///< In elements.
  /// If there are any, the axes are channels, one for each of these, and images. A box's rows are then one tap of
  /// each of the windows that follow each other, through the images.
  std::vector<Walk> walks;
  int box_rows = 0, box_planes = 1;
  bool multicast = false;       ///< A box that is loaded lands in every block of the cluster.
  bool rounds_to_tf32 = false;  ///< Its f32 elements, as they are loaded. Tensor cores would only drop their low bits.
  bool operator==(const TensorMap&) const = default;
};

/// What the groups of one thread block share.
struct ThreadBlock {
  int groups = 0;  ///< Zero if they work apart, so that any number will do.
  int64_t shared_bytes = 0;
  int cluster = 1;  ///< This many blocks in a row run at the same time, and can reach each other's shared memory.
  std::vector<TensorMap> maps;
  bool operator==(const ThreadBlock&) const = default;
};

struct Program {
  std::string name;
  int lanes = 0;
  std::vector<Node> nodes;
  std::vector<Pattern> patterns;
  ThreadBlock thread_block;
  // These hold any bytes at all. Whatever writes them into source must escape them.
  std::vector<std::string> texts;
  std::map<Id, std::string> value_names;
  std::map<int, std::string> slot_names;

  const Node& operator[](Id id) const { return nodes[id]; }
  Id size() const { return static_cast<Id>(nodes.size()); }
  int64_t all_lanes() const { return (int64_t{1} << lanes) - 1; }
  bool operator==(const Program&) const = default;
};

/// What one call of a program is given.
struct Invocation {
  const int64_t* parameters = nullptr;
  int64_t group = 0;
  int64_t groups = 1;
  void* workspace = nullptr;
};

enum class Effect : uint8_t { pure, reads, writes, control };

/// Whether the node has an address, and whether `storage` means something to it.
inline bool has_address(Op op) {
  return (op >= Op::load && op <= Op::prefetch) || op == Op::load_own || op == Op::store_own;
}
inline bool has_storage(Op op) {
  return (has_address(op) && op != Op::prefetch) || op == Op::compare_exchange ||
         (op >= Op::dot && op <= Op::fma_halves) || op == Op::widen_fields || op == Op::mma || op == Op::team_mma ||
         op == Op::load_texel || op == Op::store_texel;
}
inline bool is_optional(Op op) { return op >= Op::to_bf16 && op <= Op::matrix_end; }
inline bool is_for_matrices(Op op) { return op >= Op::matrix_begin && op <= Op::matrix_end; }
inline bool is_for_gpus(Op op) { return op >= Op::thread && op <= Op::team_set; }
inline bool moves_box(Op op) { return op >= Op::load_box && op <= Op::store_box; }
inline bool is_for_pipelines(Op op) { return op >= Op::barrier_init && op <= Op::team_set; }
bool uses(const Program& program, Op op);

/// One row of the table that drives the builder, printer, verifier and passes.
struct OpInfo {
  std::string_view name;
  /// A letter for each argument. `t`: the node's own type; `i`: index; `f`: f32; `s`: s32; `v`: any vector of numbers;
  /// `w`: s32, pair or quad; `p`: pair; `q`: quad; `u`: sums; `n`: any number, the same for both; `c`: a condition;
  /// `l`: an index or a flag; `m`: a mask or none; `o`: a flag or none; `x`: an index or a quad; `r`: the node that
  /// opened a region.
  std::string_view arguments;
  /// The types that the node may have, by initial, with `b` for flag, `d` for f64, `l` for s64 and u64, `u` for sums
  /// and `-` for nothing.
  std::string_view results;
  Effect effect = Effect::pure;
  bool commutative = false;
  bool has_immediate = false;
};

const OpInfo& info(Op op);
std::string_view name_of(Type type);
inline bool is_vector(Type type) { return type >= Type::f32; }
inline bool is_float(Type type) { return type == Type::f32 || type == Type::f64; }
/// Whether it is a vector of 64-bit numbers.
inline bool is_wide(Type type) { return type >= Type::f64 && type <= Type::u64; }

/// What holds a vector's numbers in memory as they are, or a mask's as s32.
DataType storage_type(Type type);

/// Whether the node makes or takes such a vector.
bool is_wide(const Program& program, const Node& node);

size_t hash(const Node& node);
size_t hash(const Program& program);

/// The text as one line of printable ASCII, which means nothing in a comment of C, PTX or a listing.
std::string as_comment(std::string_view text);

/// One node to a line, indented by region.
std::string to_string(const Program& program);

}  // namespace kiln::ir
