// Small tensors whose elements lie more than 2^31 bytes apart. Only the pages that hold them are ever touched.
#include <sys/mman.h>

#include "support/plans.hpp"

namespace kiln {
namespace {

/// A matrix with one huge stride, in elements, and one of 1.
class SparseMatrix {
 public:
  SparseMatrix(int64_t rows, int64_t columns, bool rows_are_far)
      : tensor{f32, {rows, columns}, Layout::strided({rows_are_far ? far : 1, rows_are_far ? 1 : far})},
        data(static_cast<float*>(mmap(nullptr, tensor.bytes(), PROT_READ | PROT_WRITE,
                                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
    if (data == MAP_FAILED) throw std::runtime_error("cannot reserve the matrix's addresses");
    madvise(data, tensor.bytes(), MADV_NOHUGEPAGE);
  }
  SparseMatrix(const SparseMatrix&) = delete;
  SparseMatrix& operator=(const SparseMatrix&) = delete;
  ~SparseMatrix() { munmap(data, tensor.bytes()); }

  void write(const Floats& values) const {
    for (int64_t position = 0; position < tensor.elements(); ++position) at(position) = values[position];
  }
  Floats read() const {
    Floats values(tensor.elements());
    for (int64_t position = 0; position < tensor.elements(); ++position) values[position] = at(position);
    return values;
  }

  const Tensor tensor;
  float* const data;

 private:
  static constexpr int64_t far = (int64_t{1} << 29) + 5;

  float& at(int64_t position) const {
    const Dims& strides = tensor.layout.strides();
    return data[position / tensor.dims[1] * strides[0] + position % tensor.dims[1] * strides[1]];
  }
};

class LargeStrides : public testing::TestWithParam<std::tuple<bool, bool>> {
 protected:
  static constexpr int64_t size = 19;

  LargeStrides() { src.write(values); }

  template <class Description>
  void expect(const Description& description, const SparseMatrix& out, const Floats& expected) const {
    for (const Plan& plan : all_plans(description)) {
      out.write(Floats(expected.size(), 77));
      plan.run({.src = src.data, .weights = src.data, .dst = out.data});
      EXPECT_EQ(out.read(), expected) << plan.name();
    }
  }

  const Floats values = whole_numbers(size * size);
  const SparseMatrix src{size, size, std::get<0>(GetParam())};
  const SparseMatrix dst{size, size, std::get<1>(GetParam())};
};
INSTANTIATE_TEST_SUITE_P(RowsOrColumns, LargeStrides, testing::Combine(testing::Bool(), testing::Bool()));

TEST_P(LargeStrides, DoNotWrapInAReorder) { expect(Reorder{src.tensor, dst.tensor}, dst, values); }

TEST_P(LargeStrides, DoNotWrapInAReduction) {
  Floats sums(size);
  for (int64_t at = 0; at < size * size; ++at) sums[at / size] += values[at];
  const SparseMatrix column(size, 1, std::get<1>(GetParam()));
  expect(Reduction{src.tensor, column.tensor}, column, sums);
}

TEST_P(LargeStrides, DoNotWrapInAMatmul) {
  expect(Matmul{.src = src.tensor, .weights = src.tensor, .dst = dst.tensor}, dst,
         plain_product(values.data(), values.data(), size, size, size));
}

}  // namespace
}  // namespace kiln
