#include "ops/common/size.hpp"

#include <algorithm>

#include "core/arithmetic.hpp"
#include "kiln/tensor.hpp"
#include "runtime/plan_state.hpp"
#include "tile/addresses.hpp"

namespace kiln::ops {

Size Size::of(int64_t dim, int slot) {
  if (dim != run_time) return dim;
  Size size = 1;
  size.symbols_ = {{slot, 1}};
  return size;
}

int64_t Size::nominal() const {
  constexpr int64_t assumed = 1024;
  auto product = static_cast<double>(factor_);
  for (const Symbol& symbol : symbols_)
    product *= symbol.block == 0 ? 1 : static_cast<double>(ceil_div(assumed, symbol.block));
  return symbols_.empty() ? factor_ : static_cast<int64_t>(std::min(product, 0x1p50));
}

tile::Index Size::index() const {
  tile::Index product = factor_;
  for (const auto& [slot, block] : symbols_) {
    const tile::Index dim = tile::parameter(slot);
    product = product * (block == 0 ? select(dim == 1, 0, 1) : tile::ceil_div(dim, block));
  }
  return product;
}

std::optional<ir::Product> Size::product() const {
  ir::Product product{factor_};
  for (const auto& [slot, block] : symbols_) {
    if (block != 1 || slot >= kiln::slot::count) return std::nullopt;
    product.slots.push_back(slot);
  }
  return product;
}

Size Size::blocks(int64_t block) const {
  if (symbols_.empty()) return ceil_div(factor_, block);
  Size size = *this;
  size.symbols_[0].block *= block;
  return size;
}

Size Size::varies() const { return symbols_.empty() ? Size(factor_ == 1 ? 0 : 1) : blocks(0); }

bool Size::may_be_one() const {
  return factor_ == 1 && !symbols_.empty() && std::ranges::all_of(symbols_, [](Symbol own) { return own.block == 1; });
}

Size Size::given_ones(const Size& product) const {
  Size size = factor_;
  for (const Symbol& symbol : symbols_) {
    if (std::ranges::count(product.symbols_, symbol.slot, &Symbol::slot) == 0) {
      size.symbols_.push_back(symbol);
    } else if (symbol.block == 0) {
      return 0;
    }
  }
  return size;
}

Size Size::divided_by(int64_t number) const {
  Size size = *this;
  size.factor_ /= number;
  return size;
}

Size operator*(Size a, const Size& b) {
  a.factor_ *= b.factor_;
  if (a.factor_ == 0) return 0;
  a.symbols_.insert(a.symbols_.end(), b.symbols_.begin(), b.symbols_.end());
  std::ranges::sort(a.symbols_);
  return a;
}

}  // namespace kiln::ops
