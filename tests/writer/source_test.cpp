#include <gmock/gmock.h>

#include <array>
#include <regex>

#include "support/errors.hpp"
#include "writer/harness.hpp"

namespace kiln::tile {
namespace {

using testing::HasSubstr;
using testing::Not;
using Kind = Parameter::Kind;

using Notes = DeviceTest;
KILN_TEST_ON_DEVICES(Notes);

constexpr std::array targets{"opencl", "sm_80", "sm_90a"};

TEST_P(Notes, PrintWritesEachRowUnderItsLabel) {
  const std::string label = "\"%s\" 100% \\n ?\?/\n\xc3\xa9";
  const Kernel kernel = compile([&] {
    const Tile step = scalar_argument("step");
    if_(group_id() == 1, [&] {
      print(label, to_float(iota(Along::columns, 10)) * step);
      print("n", constant({{-7}, {highest_s32}}, Type::s32));
      print("", constant({{1, -1}}) > step);
    });
  });
  testing::internal::CaptureStdout();
  kernel.launch({3}, {0.5}, stream());
  stream().wait();
  // A line has no more elements than a vector.
  const std::string rest = "2 2.5 3 3.5\n" + label + "[0,8]: 4 4.5\nn[0,0]: -7\nn[1,0]: 2147483647\n[0,0]: 1 0\n";
  EXPECT_THAT(
      testing::internal::GetCapturedStdout(),
      testing::AnyOf(label + "[0,0]: 0 0.5 1 1.5 " + rest, label + "[0,0]: 0 0.5 1 1.5\n" + label + "[0,4]: " + rest));
}

TEST_P(Notes, AnyTextIsSafeAsANameOrAComment) {
  using namespace std::string_literals;
  const std::vector<std::string> texts{"float",
                                       "__kernel",
                                       "lane",
                                       "exchange",
                                       "shared",
                                       "v7",
                                       "M_PI",
                                       "%tid.x",
                                       "a b",
                                       "a_b",
                                       "a_b_0",
                                       "9",
                                       "",
                                       "*/ } /*",
                                       "ends\\",
                                       "?\?/",
                                       "line\n#error\r#error",
                                       "\xc3\xa9\xff",
                                       "{}",
                                       "nul\0l"s,
                                       std::string(500, 'x')};
  const Body body = [&] {
    const TensorView y = output("return", {s32, {run_time}});
    Var total(full({}, 0, Type::s32));
    for (const std::string& text : texts) {
      const Tile given = scalar_argument(text, s32);
      comment(text);
      Var twice(text, named(text, given * 2));
      IndexVar turns(text, 0);
      while_([&] { return turns < named(text, y.extent(0) + 1); },
             [&] {
               twice += 1;
               turns += 1;
             });
      total += named(text, twice * 3);
    }
    y.store({0}, total);
  };
  const Memory y(stream(), s32, {0});
  std::vector<Argument> arguments(texts.size() + 1, 5);
  arguments[0] = {y.handle(), {1}};
  for (const Kernel& kernel : {compile(body), Kernel("*/ int \xc3\xa9\\\n", device(), body)}) {
    kernel.launch({}, arguments, stream());
    EXPECT_EQ(y.read()[0], 36 * texts.size());
  }
}

void scaled_rows() {
  const Tile gain = scalar_argument("gain");
  const TensorView pixels = input("pixels", bf16, {run_time, 8, run_time}, {run_time, run_time, 1});
  input("ignored", {f32, {run_time}});
  const Tile offset = scalar_argument("offset", s32);
  const Index first = index_argument("first");
  const TensorView sums = output("sums", {f32, {32}});
  Var running("running", full({1, 32}, 0));
  comment("Add the rows.\nThen scale.");
  loop(8, [&](const Index& row) { running += pixels.load({named("plane", first * 3), row, 0}, {1, 32}); });
  sums.store({0}, named("scaled", running * gain) + to_float(offset));
}

TEST(Source, ListsTheParametersThatItUsesInOrder) {
  const std::vector<Parameter> wanted{
      {Kind::f32, "gain"},         {Kind::buffer, "pixels"},    {Kind::extent, "pixels", 0},
      {Kind::extent, "pixels", 2}, {Kind::stride, "pixels", 0}, {Kind::stride, "pixels", 1},
      {Kind::s32, "offset"},       {Kind::index, "first"},      {Kind::buffer, "sums"}};
  const std::regex in_order(
      R"(\([^()]*gain\w*,[^,]*pixels\w*,[^,]*pixels_extent0\w*,[^,]*pixels_extent2\w*,[^,]*pixels_stride0\w*,)"
      R"([^,]*pixels_stride1\w*,[^,]*offset\w*,[^,]*first\w*,[^,]*sums\w*\s*\))");
  for (const char* const target : targets) {
    const KernelSource source = source_of("scaled_rows", target, scaled_rows);
    EXPECT_EQ(source.parameters, wanted) << target;
    EXPECT_TRUE(std::regex_search(source.text, in_order)) << source.text;
    EXPECT_THAT(source.text, HasSubstr(source.entry + "("));
    EXPECT_THAT(source.text, Not(HasSubstr("ignored")));
    EXPECT_EQ(source.threads_per_group, 32);
    EXPECT_EQ(source.dynamic_shared_bytes, 0);
  }
}

TEST(Source, KeepsTheUsersNamesAndComments) {
  for (const char* const target : targets) {
    const std::string text = source_of("rows", target, scaled_rows).text;
    for (const char* const words : {"// Add the rows.\n", "// Then scale.\n", "running", "plane", "scaled"})
      EXPECT_THAT(text, HasSubstr(words));
    EXPECT_EQ(text, source_of("rows", target, scaled_rows).text);
  }
}

TEST(Source, SaysHowToLaunchMembersAndSharedMemory) {
  const Body body = [] {
    request_members(4);
    const TensorView staged = shared("staged", {f32, {1000}});
    staged.store({member()}, full({}, 1));
    barrier();
    output("y", {f32, {}}).store({}, staged.load({0}));
  };
  const KernelSource ptx = source_of("members", "sm_80", body);
  EXPECT_EQ(ptx.threads_per_group, 128);
  EXPECT_GE(ptx.dynamic_shared_bytes, 4000);
  const KernelSource opencl = source_of("members", "opencl", body);
  EXPECT_EQ(opencl.threads_per_group, 32);
  EXPECT_EQ(opencl.dynamic_shared_bytes, 0);
}

TEST(Source, ListsImagesWithTheirExtents) {
  const KernelSource source = source_of("copy", "opencl", [] {
    const Tile texel = input_image("from", {f16, {run_time, 4}}).load({group_id(), 0}, {1, 4});
    output_image("to", {f32, {1, 4}}).store({0, 0}, texel);
  });
  EXPECT_EQ(source.parameters,
            (std::vector<Parameter>{{Kind::image, "from"}, {Kind::extent, "from", 0}, {Kind::image, "to"}}));
}

TEST(Source, IsOnlyForGpus) {
  EXPECT_THAT([] { source_of("rows", "avx2", scaled_rows); }, is_rejected_with("opencl"));
  EXPECT_THAT([] { source_of("rows", "sm_1", scaled_rows); }, is_rejected_with("sm_90a"));
}

TEST_P(Notes, ListingsShowTheKernel) {
  const Kernel kernel = compile(scaled_rows);
  EXPECT_THAT(kernel.listing(Listing::ir), HasSubstr("Add the rows."));
  EXPECT_THAT(kernel.listing(Listing::assembly), HasSubstr(is_cpu() ? "mul" : "Add the rows."));
}

}  // namespace
}  // namespace kiln::tile
