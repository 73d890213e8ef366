// Barriers, the copy engine and asynchronous products. One lane acts for its group.
#include <algorithm>
#include <bit>
#include <span>

#include "codegen/ptx/writer.hpp"
#include "core/check.hpp"

namespace kiln::codegen::ptx {
namespace {

using ir::Id;
using ir::Node;
using ir::Op;
using ir::Type;

int rank_of(const Writer& out, const Node& node) { return out.program().thread_block.maps[node.immediate].rank; }

std::string list_of(std::span<const Operand> words) {
  std::string list;
  for (const Operand& word : words) list += (list.empty() ? "{" : ", ") + word;
  return list + "}";
}

/// The operand that names a box of a map.
std::string box_at(Writer& out, const Node& node, std::span<const Operand> coordinates) {
  const Operand map = out.compute(Type::index, "mov.b64", fmt::format("map{}", node.immediate));
  return fmt::format("[{}, {}]", out.compute(Type::index, "cvta.param.u64", map),
                     list_of(coordinates.first(rank_of(out, node))));
}

void wait(Writer& out, Id id) {
  const Operand barrier = out.low_word(out[id].arguments[0]);
  const Operand parity = out.low_word(out[id].arguments[1]);
  out.line("wait{}:", id);
  const Operand done = out.compute(Type::flag, "mbarrier.try_wait.parity.shared::cta.b64", "[" + barrier + "]", parity);
  out.line("@!{} bra wait{};", done, id);
}

void arrive(Writer& out, const Node& node) {
  const Operand barrier = out.low_word(node.arguments[0]);
  const int cluster = out.program().thread_block.cluster;
  if (node.op == Op::barrier_release && cluster > 1) {
    // Lane i tells block i.
    const Operand tells = out.compute(Type::mask, "setp.lt.u32", "%lane", cluster);
    const Operand block = out.compute(Type::s32, "min.u32", "%lane", cluster - 1);
    const Operand remote = out.compute(Type::s32, "mapa.shared::cluster.u32", barrier, block);
    out.line("@{} mbarrier.arrive.shared::cluster.b64 _, [{}];", tells, remote);
  } else if (node.immediate > 0) {
    out.line("@{} mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {};", out.is_first_lane(), barrier,
             node.immediate);
  } else {
    out.line("@{} mbarrier.arrive.shared::cta.b64 _, [{}];", out.is_first_lane(), barrier);
  }
}

void load_box(Writer& out, const Node& node) {
  const ir::ThreadBlock& block = out.program().thread_block;
  const bool multicast = block.maps[node.immediate].multicast;
  const Operand to = out.low_word(node.arguments[0]);
  const Operand barrier = out.low_word(node.arguments[1]);
  const std::string box = box_at(out, node, out.words(node.arguments[2]));
  out.line("@{} cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} [{}], {}, [{}]{};",
           out.is_first_lane(), rank_of(out, node), multicast ? ".multicast::cluster" : "", to, box, barrier,
           multicast ? fmt::format(", {}", (1 << block.cluster) - 1) : "");
}

void load_taps(Writer& out, const Node& node) {
  const std::vector<Operand>& memory = out.words(node.arguments[0]);
  const std::vector<Operand>& window = out.words(node.arguments[1]);
  const std::vector<Operand>& tap = out.words(node.arguments[2]);
  std::vector<Operand> coordinates{tap.back()};
  std::vector<Operand> offsets;
  out.line("{{");
  out.indent();
  out.line(".reg .b16 %tap<3>;");
  for (int axis = 0; axis < rank_of(out, node) - 2; ++axis) {
    coordinates.push_back(window[axis]);
    out.line("cvt.u16.u32 {}, {};", offsets.emplace_back(fmt::format("%tap{}", axis)), tap[axis]);
  }
  coordinates.push_back(window.back());
  const std::string box = box_at(out, node, coordinates);
  out.line(
      "@{} cp.async.bulk.tensor.{}d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [{}], {}, [{}], {};",
      out.is_first_lane(), rank_of(out, node), memory[0], box, memory[1], list_of(offsets));
  out.outdent();
  out.line("}}");
}

void publish(Writer& out) {
  out.line("fence.proxy.async.shared::cta;");
  out.line("bar.warp.sync -1;");
}

void store_box(Writer& out, const Node& node) {
  const Operand from = out.low_word(node.arguments[0]);
  const std::string box = box_at(out, node, out.words(node.arguments[1]));
  const Operand first = out.is_first_lane();
  publish(out);
  out.line("@{} cp.async.bulk.tensor.{}d.global.shared::cta.bulk_group {}, [{}];", first, rank_of(out, node), box,
           from);
  out.line("cp.async.bulk.commit_group;");
}

void multiply(Writer& out, const Node& node) {
  const auto [a, b, c] = node.arguments;
  const auto product = std::bit_cast<ir::TeamProduct>(node.immediate);
  // Only floats can be negated, and only those of 16 bits transposed.
  std::string options = is_integer(node.storage) ? "" : ", 1, 1";
  if (size_of(node.storage) == 2) {
    if (out[b].type == Type::index) options += fmt::format(", {:d}", product.a_is_transposed);
    options += fmt::format(", {:d}", product.b_is_transposed);
  }
  out.line("wgmma.mma_async.sync.aligned.m64n{}k{}.{} {}, {}, {}, {:d}{};", out[a].immediate,
           32 / size_of(node.storage), product_types(node.storage, product.b_type), out.whole(a), out.whole(b),
           out.operand(c), !product.replaces, options);
}

}  // namespace

int registers_at_start(const Source& source) {
  constexpr int register_file = 65536;
  return std::min(register_file / (source.groups_per_block * warp_lanes), 255) / 8 * 8;
}

void emit_block_sync(Writer& out) {
  const ir::ThreadBlock& block = out.program().thread_block;
  if (!block.maps.empty()) out.line("fence.proxy.async.shared::cta;");
  if (block.cluster == 1) return out.line("bar.sync 0;");
  out.line("barrier.cluster.arrive.aligned;");
  out.line("barrier.cluster.wait.aligned;");
}

void emit_pipeline_operation(Writer& out, Id id) {
  const Node& node = out[id];
  const auto [a, b, c] = node.arguments;
  switch (node.op) {
    case Op::barrier_init: {
      const Operand barrier = out.low_word(a);
      return out.line("@{} mbarrier.init.shared::cta.b64 [{}], {};", out.is_first_lane(), barrier, node.immediate);
    }
    case Op::barrier_arrive:
    case Op::barrier_release: return arrive(out, node);
    case Op::barrier_wait: return wait(out, id);
    case Op::load_box: return load_box(out, node);
    case Op::load_taps: return load_taps(out, node);
    case Op::store_box: return store_box(out, node);
    case Op::boxes_read:
      out.line("cp.async.bulk.wait_group.read {};", node.immediate);
      return out.line("bar.warp.sync -1;");
    case Op::publish: return publish(out);
    case Op::team_registers:
      return out.line("setmaxnreg.{}.sync.aligned.u32 {};",
                      node.immediate < registers_at_start(out.source()) ? "dec" : "inc", node.immediate);
    case Op::team_set: return out.move(Type::f32, out.words(a)[node.immediate], out.operand(b));
    case Op::team_sums:
      while (std::ssize(out.words(id)) < node.immediate / 2) out.words(id).push_back(out.copy(Type::f32, "0"));
      return;
    case Op::team_begin: return out.line("wgmma.fence.sync.aligned;");
    case Op::team_mma: return multiply(out, node);
    case Op::team_end: return out.line("wgmma.commit_group.sync.aligned;");
    case Op::team_wait: return out.line("wgmma.wait_group.sync.aligned {};", node.immediate);
    default:
      expect(node.op == Op::team_sum, "every operation of the pipeline has an instruction");
      out.words(id) = {out.copy(Type::f32, out.words(a)[node.immediate])};
  }
}

}  // namespace kiln::codegen::ptx
