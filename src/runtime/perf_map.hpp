#pragma once

#include <cstddef>
#include <string_view>

namespace kiln {

/// If `KILN_PERF_MAP` is 1, adds the code to the file from which Linux's perf takes the names of generated functions.
void name_for_perf(const void* code, size_t bytes, std::string_view kernel, std::string_view target);

}  // namespace kiln
