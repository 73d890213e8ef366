#include "kiln/tensor.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "core/tensor_checks.hpp"
#include "support/errors.hpp"

namespace kiln {
namespace {

constexpr int64_t two_to(int exponent) { return int64_t{1} << exponent; }

// RapidCheck's ranges grow with the size of the test; these are small enough to use whole from the start.
int pick(int least, int most) { return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1)); }

Dims pick_list(int count, int least, int most) {
  Dims values(count);
  for (int64_t& value : values) value = pick(least, most);
  return values;
}

Layout pick_blocked_layout(int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  for (int last = rank - 1; last > 0; --last) std::swap(order[last], order[pick(0, last)]);
  std::vector<Layout::Block> blocks(pick(0, 3));
  for (Layout::Block& block : blocks) block = {.axis = pick(0, rank - 1), .size = pick(1, 4)};
  return Layout::blocked(order, blocks);
}

// Steps `index` in row-major order; false after the last.
bool advance(Dims& index, const Dims& extents) {
  for (auto axis = std::ssize(index) - 1; axis >= 0; --axis) {
    if (++index[axis] < extents[axis]) return true;
    index[axis] = 0;
  }
  return false;
}

// The index that each address holds, padding included. It walks memory as the array [outer axes...][blocks...], and
// so goes the opposite way to `Tensor::offset`, with no stride and no division.
std::vector<Dims> indices_in_memory_order(const Tensor& tensor) {
  std::vector<int> axes = tensor.layout.order();
  Dims extents;
  for (const int axis : axes) {
    int64_t step = 1;
    for (const Layout::Block& block : tensor.layout.blocks()) step *= block.axis == axis ? block.size : 1;
    extents.push_back(1);
    while (extents.back() * step < tensor.dims[axis]) ++extents.back();
  }
  for (const Layout::Block& block : tensor.layout.blocks()) {
    axes.push_back(block.axis);
    extents.push_back(block.size);
  }

  std::vector<Dims> indices;
  Dims place(axes.size());
  do {
    Dims& index = indices.emplace_back(tensor.rank());
    for (size_t level = 0; level < axes.size(); ++level) {
      index[axes[level]] = index[axes[level]] * extents[level] + place[level];
    }
  } while (advance(place, extents));
  return indices;
}

RC_GTEST_PROP(Layout, BlockedOffsetsFollowMemoryOrder, ()) {
  const int rank = pick(1, 4);
  const Tensor tensor{bf16, pick_list(rank, 1, 6), pick_blocked_layout(rank)};
  const std::vector<Dims> indices = indices_in_memory_order(tensor);
  RC_ASSERT(tensor.bytes() == 2 * std::ssize(indices));
  int64_t inside = 0;
  for (int64_t address = 0; address < std::ssize(indices); ++address) {
    if (!std::ranges::equal(indices[address], tensor.dims, std::less())) continue;
    RC_ASSERT(tensor.offset(indices[address]) == address);
    ++inside;
  }
  RC_ASSERT(tensor.elements() == inside);
}

RC_GTEST_PROP(Layout, TheDefaultCountsInRowMajorOrder, ()) {
  const Tensor tensor{f32, pick_list(pick(0, 4), 1, 5)};
  Dims index(tensor.rank());
  int64_t address = 0;
  do {
    RC_ASSERT(tensor.offset(index) == address);
    ++address;
  } while (advance(index, tensor.dims));
  RC_ASSERT(tensor.bytes() == 4 * address);
}

RC_GTEST_PROP(Layout, AStridedBufferEndsAtItsFarthestElement, ()) {
  const int rank = pick(1, 4);
  const Dims strides = pick_list(rank, 0, 50);
  const Tensor tensor{f32, pick_list(rank, 1, 4), Layout::strided(strides)};
  Dims index(rank);
  int64_t farthest = 0;
  do {
    const int64_t address = std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0});
    RC_ASSERT(tensor.offset(index) == address);
    farthest = std::max(farthest, address);
  } while (advance(index, tensor.dims));
  RC_ASSERT(tensor.bytes() == 4 * (farthest + 1));
}

RC_GTEST_PROP(Layout, ItsTagReadsBackAsItself, ()) {
  const Layout layout = pick_blocked_layout(pick(1, max_rank));
  RC_ASSERT(Layout::tag(to_string(layout)) == layout);
}

TEST(Layout, AnAxisMayHaveSeveralBlocks) {
  const Tensor weights{s8, {20, 40, 3, 3}, Layout::tag("ABcd4b16a4b")};
  EXPECT_EQ(weights.layout, Layout::blocked({0, 1, 2, 3}, {{1, 4}, {0, 16}, {1, 4}}));
  EXPECT_EQ(weights.bytes(), 32 * 48 * 9);
  // The array is [2][3][3][3][4][16][4], and this element is at [1][2][1][2][1][3][3].
  EXPECT_EQ(weights.offset(Dims{19, 39, 1, 2}), ((((((1 * 3 + 2) * 3 + 1) * 3 + 2) * 4 + 1) * 16 + 3) * 4) + 3);
}

TEST(Layout, ABadTagIsRejectedWithItsCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "must start with one letter"},
      {"16a", "must start with one letter"},
      {"abx", "'x' names no axis"},
      {"abcdefghijklm", "'m' names no axis"},
      {"aA4a", "names axis a twice"},
      {"acd", "lacks axis b"},
      {"aB", "capital B but no block of b"},
      {"ab16b", "block of b but no capital B"},
      {"aB4b4c", "block of c but no capital C"},
      {"aB0b", "size is 0"},
      {"aB99999999999999999999b", "size is 99999999999999999999"},
      {"aB16", "16 must be followed by the small letter"},
      {"aB16B", "16 must be followed by the small letter"},
      {"aB16bc", "'c' has no size"},
      {"A4294967296a4294967296a", "product of the block sizes"},
  };
  for (const auto& bad : cases) EXPECT_THAT([&] { Layout::tag(bad.first); }, is_rejected_with(bad.second));
}

TEST(Layout, BadOrdersBlocksAndStridesAreRejectedWithTheirCause) {
  EXPECT_THAT([] { Layout::blocked({0, 2}); }, is_rejected_with("names axis 2; its axes are 0 to 1"));
  EXPECT_THAT([] { Layout::blocked({-1}); }, is_rejected_with("names axis -1"));
  EXPECT_THAT([] { Layout::blocked({1, 1}); }, is_rejected_with("axis 1 twice"));
  EXPECT_THAT([] { Layout::blocked(std::vector<int>(13)); }, is_rejected_with("13 axes"));
  EXPECT_THAT([] { Layout::blocked({0}, {{1, 4}}); }, is_rejected_with("splits axis 1"));
  EXPECT_THAT([] { Layout::blocked({0}, {{0, -4}}); }, is_rejected_with("size -4"));
  EXPECT_THAT([] { Layout::strided({4, -1}); }, is_rejected_with("strides are 4x-1"));
  EXPECT_THAT([] { Layout::strided(Dims(13)); }, is_rejected_with("13 strides"));
}

TEST(Tensor, PrintsItsDimensionsAndLayout) {
  EXPECT_EQ(to_string(Dims{2, run_time, 7}), "2x?x7");
  EXPECT_EQ(to_string(Dims{}), "scalar");
  EXPECT_EQ(to_string(Layout()), "row-major");
  EXPECT_EQ(to_string(Layout::any()), "any");
  EXPECT_EQ(to_string(Layout::strided({160, 1})), "strides 160x1");
  EXPECT_EQ(to_string(Layout::tag("aBcd16b")), "aBcd16b");
}

TEST(Tensor, AnEmptyOneTakesNoBytes) {
  for (const Layout& layout : {Layout(), Layout::tag("Ab16a"), Layout::strided({100, 1})}) {
    const Tensor tensor{f32, {5, 0}, layout};
    EXPECT_EQ(tensor.bytes(), 0);
    EXPECT_EQ(tensor.elements(), 0);
  }
}

TEST(Tensor, TheStrideOfASizeOneAxisIsIgnored) {
  for (const int64_t stride : {int64_t{0}, two_to(62)}) {
    const Tensor row{f32, {1, 512}, Layout::strided({stride, 1})};
    EXPECT_EQ(row.bytes(), 2048);
    EXPECT_NO_THROW(check_tensor("matmul", "dst", row));
    EXPECT_NO_THROW(check_no_self_overlap("matmul", "dst", row));
  }
}

TEST(Tensor, SizesAndOffsetsHave64Bits) {
  const Tensor tensor{f32, {two_to(20), two_to(20)}, Layout::tag("ba")};
  EXPECT_EQ(tensor.elements(), two_to(40));
  EXPECT_EQ(tensor.bytes(), two_to(42));
  EXPECT_EQ(tensor.offset(Dims{1, two_to(19)}), two_to(39) + 1);
}

TEST(Tensor, AQuestionWithNoAnswerIsRejected) {
  const Tensor unknown{f32, {run_time, 3}};
  const Tensor known{f32, {2, 3}};
  const Tensor huge{f32, {two_to(32), two_to(32)}};
  EXPECT_TRUE(unknown.has_run_time_dims());
  EXPECT_FALSE(known.has_run_time_dims());
  EXPECT_THAT([&] { unknown.elements(); }, is_rejected_with("?x3"));
  EXPECT_THAT([&] { unknown.bytes(); }, is_rejected_with("?x3"));
  EXPECT_THAT([&] { huge.elements(); }, is_rejected_with("2^63 elements"));
  EXPECT_THAT([&] { huge.bytes(); }, is_rejected_with("2^63 bytes"));
  EXPECT_THAT([&] { known.offset(Dims{2, 0}); }, is_rejected_with("2x0 is not inside"));
  EXPECT_THAT([&] { known.offset(Dims{1}); }, is_rejected_with("1 is not inside"));
  EXPECT_THAT(([] { Tensor{f32, {2}, Layout::any()}.bytes(); }), is_rejected_with("ask the plan"));
  EXPECT_THAT(([] { Tensor{f32, {2}, Layout::tag("ab")}.bytes(); }), is_rejected_with("same number of axes"));
}

auto checking(const Tensor& tensor) {
  return [tensor] { check_tensor("reorder", "src", tensor); };
}

TEST(CheckTensor, PassesEveryKindOfValidTensor) {
  for (const Tensor& tensor : std::vector<Tensor>{{f32, {}},
                                                  {f32, Dims(max_rank, 2)},
                                                  {f32, {run_time, 0}, Layout::tag("aB16b")},
                                                  {f32, {2, 3}, Layout::any()},
                                                  {f32, {2, 3}, Layout::strided({0, 0})},
                                                  {u8, {two_to(31), two_to(31)}}}) {
    EXPECT_NO_THROW(checking(tensor)()) << to_string(tensor.dims);
  }
}

TEST(CheckTensor, NamesTheOperationTheArgumentAndTheCause) {
  EXPECT_THAT(checking({f32, Dims(13, 1)}), is_rejected_with("reorder: src has 13 axes; the most is 12"));
  EXPECT_THAT(checking({f32, {2, -3}}), is_rejected_with("reorder: src is 2x-3; each dimension must be 0 or more"));
  EXPECT_THAT(checking({f32, {2, 3}, Layout::tag("abc")}),
              is_rejected_with("reorder: src is 2x3 but its layout abc has 3 axes"));
  EXPECT_THAT(checking({f32, {}, Layout::strided({1})}), is_rejected_with("src is scalar but its layout strides 1"));
}

TEST(CheckTensor, RejectsEachWayToOverflow) {
  for (const Tensor& tensor : std::vector<Tensor>{{u8, {two_to(32), two_to(31)}},
                                                  {f32, {two_to(31), two_to(30)}},
                                                  {f32, {two_to(31), two_to(30)}, Layout::any()},
                                                  {u8, {two_to(60), 1}, Layout::tag("aB16b")},
                                                  {u8, {3}, Layout::strided({two_to(62)})},
                                                  {u8, {2, 2}, Layout::strided({two_to(62), two_to(62)})},
                                                  {u8, {two_to(40), two_to(40)}, Layout::strided({0, 0})},
                                                  {u8, {0, two_to(40), two_to(40)}},
                                                  {u8, {run_time, two_to(40), two_to(40)}}}) {
    EXPECT_THAT(checking(tensor), is_rejected_with("src is too large")) << to_string(tensor.dims);
  }
}

auto checking_overlap(const Dims& dims, const Dims& strides) {
  return [=] { check_no_self_overlap("reorder", "dst", {u8, dims, Layout::strided(strides)}); };
}

RC_GTEST_PROP(CheckNoSelfOverlap, AgreesWithListingEveryAddress, ()) {
  for (int trial = 0; trial < 20; ++trial) {
    const int rank = pick(1, 5);
    const Dims dims = pick_list(rank, 1, 4);
    const Dims strides = pick_list(rank, 0, 60);
    std::set<int64_t> addresses;
    bool collides = false;
    Dims index(rank);
    do {
      collides |= !addresses.insert(std::inner_product(index.begin(), index.end(), strides.begin(), int64_t{0})).second;
    } while (advance(index, dims));
    RC_ASSERT(testing::Matches(is_rejected_with("which puts"))(checking_overlap(dims, strides)) == collides);
    if (!collides) checking_overlap(dims, strides)();
  }
}

TEST(CheckNoSelfOverlap, AcceptsGapsInterleavingAndEmptiness) {
  EXPECT_NO_THROW(checking_overlap({2, 2, 3, 2}, {48, 100, 8, 3})());
  EXPECT_NO_THROW(checking_overlap({3, 2}, {2, 3})());
  EXPECT_NO_THROW(checking_overlap({two_to(30), 2}, {2, 3})());
  EXPECT_NO_THROW(checking_overlap({two_to(30), two_to(30)}, {1, two_to(30)})());
  EXPECT_NO_THROW(checking_overlap({2, 2}, {two_to(62), two_to(62) - 2})());
  EXPECT_NO_THROW(checking_overlap({4, 0}, {0, 0})());
  EXPECT_NO_THROW(checking_overlap({run_time, 4}, {4, 1})());
  EXPECT_NO_THROW(check_no_self_overlap("reorder", "dst", {f32, {2, 3}, Layout::tag("ba")}));
}

TEST(CheckNoSelfOverlap, RejectsCollisionsAndWhatItCannotClear) {
  EXPECT_THAT(checking_overlap({2, 4}, {3, 1}),
              is_rejected_with("reorder: dst is 2x4 with strides 3x1, which puts two elements at one address"));
  EXPECT_THAT(checking_overlap({2}, {0}), is_rejected_with("which puts"));
  EXPECT_THAT(checking_overlap({two_to(20), two_to(20)}, {two_to(20), two_to(20) + 1}), is_rejected_with("may put"));
}

}  // namespace
}  // namespace kiln
