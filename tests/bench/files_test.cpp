#include <sstream>

#include "data/npy.hpp"
#include "harness.hpp"

namespace kiln::bench {
namespace {

using namespace std::string_literals;

std::string npy(const std::string& type, const std::string& order, const std::string& shape, const std::string& data) {
  const std::string header = fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}\n", type, order, shape);
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + data;
}

TEST(Npy, ReadsEitherByteOrderAndEitherAxisOrder) {
  const TemporaryFolder folder;
  const auto values = [&](const std::string& bytes) { return read_npy(folder.write("x.npy", bytes)).values; };
  EXPECT_THAT(values(npy("|i1", "True", "(2, 3)", "\x01\x04\x02\x05\x03\xFA")), ElementsAre(1, 2, 3, 4, 5, -6));
  EXPECT_THAT(values(npy(">i2", "False", "(2,)", "\xFF\xFE\x01\x00"s)), ElementsAre(-2, 256));
  EXPECT_THAT(values(npy("<f2", "False", "(1,)", "\x00\xC1"s)), ElementsAre(-2.5));
  EXPECT_THAT(values(npy(">f8", "False", "()", "\x40\x04\0\0\0\0\0\0"s)), ElementsAre(2.5));
}

TEST(Npy, ReadsWhatOlderWritersWrote) {
  std::istringstream file(npy("|b1", "False", "(1L,\t2L)", "\x00\xFF"s));
  const Array array = read_npy(file);
  EXPECT_THAT(array.dims, ElementsAre(1, 2));
  EXPECT_THAT(array.values, ElementsAre(0, 1));
}

TEST(Npy, WritesAnAlignedHeaderThatNamesTypeAndShape) {
  const TemporaryFolder folder;
  write_npy(folder.path("x.npy"), {{2}, {1, -2}}, s8);
  const std::string file = read_file(folder.path("x.npy"));
  EXPECT_THAT(file, StartsWith("\x93NUMPY\x01\x00\x76\x00{'descr': '|i1', 'fortran_order': False, 'shape': (2, ), }"s));
  EXPECT_EQ(file.substr(127), "\n\x01\xFE");
}

TEST(Files, TheUsersTensorsAreInLogicalOrderWhateverTheLayout) {
  const TemporaryFolder folder;
  write_npy(folder.path("a.npy"), {{2, 3}, {1, 2, 3, 4, 5, 6}}, f16);
  write_npy(folder.path("b.npy"), {{3, 2}, {1, 0, 0, 1, 1, -1}}, s8);
  write_npy(folder.path("bias.npy"), {{2}, {0.5, 10}}, f32);
  for (const std::string mode : {"C", "R", "F"}) {
    const std::string result = folder.path(mode + ".npy");
    const Transcript transcript = run_bench(fmt::format(
        "--mode={} --matmul --stag=ba --dtag=ba --bia-dt=f32 --input=src:{}+wei:{}+bia:{} --output=dst:{} 2x3:3x2",
        mode, folder.path("a.npy"), folder.path("b.npy"), folder.path("bias.npy"), result));
    ASSERT_EQ(transcript.exit_code, 0) << transcript.out << transcript.err;
    EXPECT_THAT(read_npy(result).dims, ElementsAre(2, 2));
    EXPECT_THAT(read_npy(result).values, ElementsAre(4.5, 9, 10.5, 9));
  }
}

TEST(Files, InputsAreConvertedToTheProblemsType) {
  const TemporaryFolder folder;
  write_npy(folder.path("x.npy"), {{4}, {2.5, 3.5, -7, 300}}, f32);
  run_bench("--reorder --sdt=u8 --input=src:" + folder.path("x.npy") + " --output=dst:" + folder.path("y.npy") + " 4");
  EXPECT_THAT(read_npy(folder.path("y.npy")).values, ElementsAre(2, 4, 0, 255));
}

TEST(Files, DataWhoseSumsAreInexactPasses) {
  const TemporaryFolder folder;
  Array array{{300, 300}};
  Random random(1);
  for (int i = 0; i < 300 * 300; ++i) array.values.push_back(static_cast<float>(random.real(-1, 3)));
  const std::string file = folder.path("x.npy");
  write_npy(file, array, f32);
  for (const std::string& command :
       {"--matmul --attr-post-ops=,round+ge:f32 --input=src:" + file + "+wei:" + file + " 300x300:300x300",
        "--reduction --alg=mean,norm_lp_sum --p=2 --input=src:" + file + " 300x300:1x1"}) {
    EXPECT_THAT(run_bench(command).statuses(), ElementsAre("PASSED", "PASSED")) << command;
  }
}

TEST(Files, ABadFileIsNamedWithItsFault) {
  const TemporaryFolder folder;
  const auto error_for = [&](const std::string& tensor, const std::string& bytes) {
    const Transcript result = run_bench("--reorder --input=" + tensor + ":" + folder.write("x.npy", bytes) + " 2x3");
    EXPECT_EQ(result.exit_code, 1);
    return result.err;
  };
  EXPECT_THAT(error_for("src", npy("|u1", "False", "(3, 2)", "123456")), HasSubstr("is 3x2, but src is 2x3"));
  EXPECT_THAT(error_for("src", npy("|u1", "False", "(2, 3)", "1234")), HasSubstr("needs 6 bytes, but it has 4"));
  EXPECT_THAT(error_for("src", npy("<c8", "False", "(2, 3)", "")), HasSubstr("its elements are '<c8'"));
  EXPECT_THAT(error_for("src", npy("|u1", "False", "(2, 3)", "1234567")), HasSubstr("but it has more"));
  EXPECT_THAT(error_for("src", npy("?u1", "False", "(2, 3)", "123456")), HasSubstr("its elements are '?u1'"));
  EXPECT_THAT(error_for("src", npy("|u1", "Ture", "(2, 3)", "123456")), HasSubstr("'Ture' is not one of"));
  EXPECT_THAT(error_for("src", npy("|u1", "False", "(2 3)", "123456")), HasSubstr("'2 3' is not an integer"));
  EXPECT_THAT(error_for("src", npy("|u1", "False", "(0, 4294967296, 4294967296)", "")), HasSubstr("too large"));
  EXPECT_THAT(error_for("src", "\x93NUMPY\x02\x00\xFF\xFF\xFF\xFF"s), HasSubstr("header is longer than 64 KiB"));
  EXPECT_THAT(error_for("src", "\x93NUMPY\x09\x00\x00\x00"s), HasSubstr("version 9"));
  EXPECT_THAT(run_bench("--reorder --input=src:/dev/zero 2").err, HasSubstr("not a .npy file"));
  EXPECT_THAT(run_bench("--reorder --input=src:/ 2").err, HasSubstr("directory"));
  EXPECT_THAT(error_for("src", "1,2,3\n4,5,6\n"), HasSubstr("not a .npy file"));
  EXPECT_THAT(error_for("wei", ""), HasSubstr("no tensor 'wei'; it has src, dst"));
}

}  // namespace
}  // namespace kiln::bench
