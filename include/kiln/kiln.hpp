#pragma once

#include "kiln/buffer.hpp"
#include "kiln/cache.hpp"
#include "kiln/data_type.hpp"
#include "kiln/device.hpp"
#include "kiln/error.hpp"
#include "kiln/executor.hpp"
#include "kiln/matmul.hpp"
#include "kiln/plan.hpp"
#include "kiln/post_ops.hpp"
#include "kiln/reduction.hpp"
#include "kiln/reorder.hpp"
#include "kiln/tensor.hpp"
