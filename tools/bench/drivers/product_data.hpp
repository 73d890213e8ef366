#pragma once

#include "problem.hpp"

namespace kiln::bench {

/// Gives a product's source and weights their fills, and fits those of their scales to them.
void choose_product_data(Problem& problem, Purpose purpose);

}  // namespace kiln::bench
