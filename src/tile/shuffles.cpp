#include "tile/shuffles.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "tile/trace.hpp"

namespace kiln::tile {
namespace {

using ir::any_lane;
using ir::Id;
using ir::none;

template <class Source>
Id shuffle(Id a, Id b, const Source& source_of) {
  ir::Pattern pattern;
  pattern.fill(any_lane);
  for (int lane = 0; lane < builder().lanes(); ++lane) pattern[lane] = static_cast<int8_t>(source_of(lane));
  return builder().shuffle(a, b, pattern);
}

/// The even or the odd elements of `a`, then those of `b`: of lanes within each group, or of whole groups. As a step
/// of a transposition, it moves the lowest bit of a position out to the choice of register, and the old choice in at
/// the top.
Id unzip(Id a, Id b, int bit, int odd) {
  const int lanes = builder().lanes();
  const int group = target().lane_group;
  const int element = bit < group ? 1 : group;
  const int window = bit < group ? group : lanes;
  return shuffle(a, b, [&](int lane) {
    const int from = 2 * (lane % window / element) * element + odd * element + lane % element;
    return from / window * lanes + lane / window * window + from % window;
  });
}

/// An input's lanes in the places that the results take them to, if no two want the same place.
std::optional<Id> spread(Id input, int first_lane, std::span<const int> source) {
  const int lanes = builder().lanes();
  std::vector<int> pattern(lanes, any_lane);
  for (int lane = 0; lane < std::ssize(source); ++lane) {
    const int from = source[lane] - first_lane;
    if (from >= 0 && from < lanes && std::exchange(pattern[lane % lanes], from) != any_lane) return std::nullopt;
  }
  return shuffle(input, input, [&](int lane) { return pattern[lane]; });
}

/// One vector whose lane i is lane `source[i]` of the inputs, by one shuffle for each input after the first.
Id collect(std::span<const Id> inputs, std::span<const int> source) {
  const int lanes = builder().lanes();
  const int first = *std::ranges::min_element(source, {}, [](int from) { return static_cast<unsigned>(from); }) / lanes;
  Id result = inputs[first];
  bool in_place = false;
  for (int input = first + 1; input < std::ssize(inputs) || !in_place; ++input) {
    result = shuffle(result, inputs[std::min<size_t>(input, inputs.size() - 1)], [&](int lane) -> int {
      const int from = lane < std::ssize(source) ? source[lane] : any_lane;
      if (from == any_lane || from / lanes > input) return any_lane;
      return from / lanes == input ? lanes + from % lanes : in_place ? lane : from % lanes;
    });
    in_place = true;
  }
  return result;
}

/// The same, as blends and then one permutation, where no two inputs give the same lane.
Id blend_and_collect(std::span<const Id> inputs, std::span<const int> source) {
  const int lanes = builder().lanes();
  std::vector<int> blended(lanes, any_lane);
  for (const int from : source) {
    const int before = std::exchange(blended[from % lanes], from);
    if (before != any_lane && before != from) return collect(inputs, source);
  }
  const Id all = collect(inputs, blended);
  return shuffle(all, all, [&](int lane) { return lane < std::ssize(source) ? source[lane] % lanes : any_lane; });
}

}  // namespace

std::vector<Id> transpose(std::span<const Id> rows, int columns) {
  const int lanes = builder().lanes();
  std::vector<Id> values(lanes, none);
  std::ranges::copy(rows, values.begin());
  // Steps within and between groups are independent. With few columns, those between go first: they halve the
  // registers that matter. What is not needed is left to dead-code removal.
  std::vector<int> bits;
  for (int bit = 1; bit < lanes; bit *= 2) bits.push_back(bit);
  if (columns < std::ssize(rows)) std::ranges::rotate(bits, std::ranges::find(bits, target().lane_group));
  for (const int bit : bits) {
    for (int low = 0; low < lanes; ++low) {
      if ((low & bit) != 0 || values[low] == none) continue;
      const Id a = values[low];
      const Id b = values[low | bit] == none ? a : values[low | bit];
      values[low] = unzip(a, b, bit, 0);
      values[low | bit] = unzip(a, b, bit, 1);
    }
  }
  values.resize(columns);
  return values;
}

Id combine_rows(std::span<const Id> rows, const Combine& combine) {
  std::vector<Id> values(rows.begin(), rows.end());
  for (int bit = 1; bit < builder().lanes(); bit *= 2) {
    if (values.size() % 2 != 0) values.push_back(values.back());
    for (size_t pair = 0; pair < values.size(); pair += 2) {
      const Id even = unzip(values[pair], values[pair + 1], bit, 0);
      values[pair / 2] = combine(even, unzip(values[pair], values[pair + 1], bit, 1));
    }
    values.resize(values.size() / 2);
  }
  return values[0];
}

void combine_lanes(std::span<Id> rows, int count, int spacing, const Combine& combine) {
  // Shuffles that stand together overlap, and on OpenCL share their barriers.
  constexpr size_t together = 16;
  for (size_t first = 0; first < rows.size(); first += together) {
    const std::span<Id> some = rows.subspan(first, std::min(together, rows.size() - first));
    std::vector<Id> others(some.size());
    for (int bit = spacing; bit < count * spacing; bit *= 2) {
      for (size_t row = 0; row < some.size(); ++row)
        others[row] = shuffle(some[row], some[row], [&](int lane) { return lane ^ bit; });
      for (size_t row = 0; row < some.size(); ++row) some[row] = combine(some[row], others[row]);
    }
  }
}

std::array<Id, 2> zip_lanes(Id a, Id b, int run) {
  const int lanes = builder().lanes();
  const auto from = [&](int first) {
    return shuffle(a, b,
                   [&](int lane) { return lane / run % 2 * lanes + first + lane / (2 * run) * run + lane % run; });
  };
  return {from(0), from(lanes / 2)};
}

std::array<Id, 2> unzip_lanes(Id low, Id high, int run) {
  const auto from = [&](int first) {
    return shuffle(low, high, [&](int lane) { return first + lane / run * 2 * run + lane % run; });
  };
  return {from(0), from(run)};
}

// Where words are neighbours in memory, a back end can make one load of a pair, or of all four.
Id repeat_words(const std::array<Id, 4>& words) {
  const int lanes = builder().lanes();
  const auto pair = [&](int first) {
    return shuffle(words[first], words[first + 1],
                   [&](int lane) { return lane % 4 < 2 ? lane % 2 * lanes + lane : any_lane; });
  };
  const Id low = pair(0);
  return shuffle(low, pair(2), [&](int lane) { return lane % 4 < 2 ? lane : lanes + lane - 2; });
}

Id combine_neighbours(Id a, Id b, const Combine& combine) {
  const Id even = unzip(a, b, 1, 0);
  const Id both = combine(even, unzip(a, b, 1, 1));
  const int half = builder().lanes() / 2;
  const int run = target().lane_group / 2;
  return shuffle(both, both, [&](int lane) { return (lane % half / run * 2 + lane / half) * run + lane % run; });
}

std::vector<Id> rearrange(std::span<const Id> inputs, std::span<const int> source) {
  const int lanes = builder().lanes();
  // Spreading an input pays only if several results share it.
  if (std::ssize(source) <= lanes) return {blend_and_collect(inputs, source)};
  std::vector<Id> spreads;
  for (int input = 0; input < std::ssize(inputs); ++input) {
    if (const std::optional<Id> value = spread(inputs[input], input * lanes, source)) spreads.push_back(*value);
  }
  std::vector<Id> results;
  for (size_t first = 0; first < source.size(); first += lanes) {
    const std::span<const int> wanted = source.subspan(first, std::min<size_t>(lanes, source.size() - first));
    std::vector<int> in_place(wanted.size());
    for (int lane = 0; lane < std::ssize(wanted); ++lane) in_place[lane] = wanted[lane] / lanes * lanes + lane;
    results.push_back(spreads.size() == inputs.size() ? collect(spreads, in_place) : blend_and_collect(inputs, wanted));
  }
  return results;
}

Id replace_lane(Id base, Id other, int lane) {
  return shuffle(base, other, [&](int each) { return each == lane ? builder().lanes() + each : each; });
}

Id repeat_lane(Id value, int lane) {
  return shuffle(value, value, [&](int) { return lane; });
}

Id lane_to_front(Id value, int lane) {
  return shuffle(value, value, [&](int each) { return each == 0 ? lane : any_lane; });
}

Tile for_each_register(ir::Node node, std::initializer_list<Tile> arguments) {
  TileLayout layout;
  for (const Tile& argument : arguments) layout = TileLayout::common(layout, argument.layout()).value();
  std::vector<Id> values(layout.registers());
  for (int reg = 0; reg < layout.registers(); ++reg) {
    std::ranges::transform(arguments, node.arguments.begin(), [&](const Tile& argument) {
      return argument.values()[argument.layout().register_for(layout, reg)];
    });
    values[reg] = builder().add(node);
  }
  return {layout, std::move(values)};
}

Tile lane_numbers() { return {{}, {builder().add({.op = ir::Op::lane, .type = Type::s32})}}; }

Tile lookup(const Tile& table, const Tile& which) {
  const ir::Node node{
      .op = ir::Op::lookup, .type = table.type(), .arguments = {table.values()[0], which.values()[0], none}};
  return {{}, {builder().add(node)}};
}

}  // namespace kiln::tile
