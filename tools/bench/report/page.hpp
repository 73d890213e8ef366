#pragma once

#include <string>

#include "report/ranking.hpp"

namespace kiln::bench {

/// A page with the findings, a chart and the tables. It has no scripts and loads nothing.
std::string html_page(const Ranking& ranking);

}  // namespace kiln::bench
