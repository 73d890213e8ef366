#include "report/page.hpp"

#include <algorithm>
#include <array>

#include "text.hpp"

namespace kiln::bench {
namespace {

constexpr size_t most_charted_problems = 15;

constexpr std::string_view page_head = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; }
body { font: 15px/1.4 system-ui, sans-serif; max-width: 80em; margin: 2em auto; padding: 0 1em; }
h1, figcaption, td:last-child { overflow-wrap: anywhere; }
p { margin: .3em 0; }
figure { margin: .9em 0; }
figcaption, td:last-child { font: 12px/1.6 ui-monospace, monospace; }
.bar { display: flex; align-items: center; gap: .5em; font-size: 12px; white-space: nowrap; }
.bar b { flex: 0 0 4.5em; font-weight: normal; }
.bar span { height: 11px; min-width: 1px; print-color-adjust: exact; }
.log { background: #999; }
.oneDNN { background: #3b82c4; }
.Kiln { background: #e0701a; }
.table { overflow-x: auto; }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { padding: .3em .6em; border-bottom: 1px solid #8884; text-align: right; vertical-align: top; }
th { white-space: nowrap; }
tr > :nth-last-child(-n+2) { text-align: left; }
td:last-child { min-width: 24em; }
</style>
)";

std::string html_escaped(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&': escaped += "&amp;"; break;
      case '<': escaped += "&lt;"; break;
      case '>': escaped += "&gt;"; break;
      case '"': escaped += "&quot;"; break;
      default: escaped += letter;
    }
  }
  return escaped;
}

std::string html_table(std::string_view title, const Table& table) {
  if (table.size() < 2) return "";
  std::string html = fmt::format("<h2>{}</h2>\n<div class=\"table\"><table>\n", title);
  for (size_t i = 0; i < table.size(); ++i) {
    html += "<tr>";
    for (const std::string& cell : table[i])
      html += fmt::format("<{0}>{1}</{0}>", i == 0 ? "th" : "td", html_escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table></div>\n";
}

/// Bars on one scale, for the problems at the top of the table.
std::string html_chart(const Ranking& ranking) {
  constexpr std::array series = {"log", "oneDNN", "Kiln"};
  constexpr double longest_bar_percent = 70;  // The rest is for the labels.
  std::vector<std::pair<std::string, std::array<std::optional<double>, series.size()>>> groups;
  double longest_ms = 0;
  for (const RankedProblem& problem : ranking.problems) {
    if (!problem.omission.empty() || groups.size() == most_charted_problems) continue;
    const std::array times = {ranking.is_replay ? std::optional(problem.logged_ms) : std::nullopt,
                              problem.total(problem.peer_ms), problem.total(problem.ms)};
    for (const std::optional<double>& ms : times) longest_ms = std::max(longest_ms, ms.value_or(0));
    groups.emplace_back(html_escaped(printable(problem.text)), times);
  }
  if (longest_ms == 0) return "";

  std::string html = "<h2>Where the time goes</h2>\n";
  size_t rank = 0;
  for (const auto& [caption, times] : groups) {
    html += fmt::format("<figure><figcaption>{}. {}</figcaption>\n", ++rank, caption);
    for (size_t i = 0; i < series.size(); ++i) {
      const std::optional<double> ms = times[i];
      if (!ms) continue;
      html +=
          fmt::format(R"(<div class="bar"><b>{0}</b><span class="{0}" style="width:{1:.2f}%"></span>{2:.4g} ms</div>)",
                      series[i], longest_bar_percent * *ms / longest_ms, *ms);
    }
    html += "</figure>\n";
  }
  return html;
}

}  // namespace

std::string html_page(const Ranking& ranking) {
  std::string html =
      fmt::format("{0}<title>{1}</title>\n<h1>{1}</h1>\n", page_head, html_escaped(printable(ranking.title)));
  for (const std::string& finding : ranking.findings()) html += fmt::format("<p>{}</p>\n", html_escaped(finding));
  return html + html_chart(ranking) + html_table("Problems, by total time", ranking.table()) +
         html_table("Left out", ranking.omissions()) + "</html>\n";
}

}  // namespace kiln::bench
