#include "recipes/report/html.h"

#include <fmt/format.h>

#include "data/core/utf8.h"

namespace starmoe::report {
namespace {

constexpr const char* kStyle = R"(
*{box-sizing:border-box}
body{margin:0;background:#f6f7f9;color:#1c2430;
  font:15px/1.5 Inter,system-ui,"Segoe UI",Helvetica,Arial,sans-serif}
header,main{max-width:1080px;margin:auto;padding:0 clamp(12px,3vw,28px)}
header{padding-top:32px}
main{padding-bottom:56px}
h1{margin:0;font-size:clamp(22px,4vw,30px);line-height:1.2;overflow-wrap:anywhere}
h2{margin:36px 0 12px;font-size:20px}
h3{margin:0;font-size:15px;overflow-wrap:anywhere}
header p,figcaption{color:#566070}
header p{margin:6px 0 12px}
nav{display:flex;flex-wrap:wrap;gap:4px 18px}
nav a{color:#0b62a8;text-decoration:none}
.grid{display:grid;gap:0 14px;grid-template-columns:repeat(auto-fill,minmax(min(100%,400px),1fr))}
figure,pre{margin:0 0 14px;padding:14px;min-width:0;background:#fff;border:1px solid #e1e5ea;
  border-radius:8px;break-inside:avoid}
.head{display:flex;justify-content:space-between;align-items:baseline;gap:12px;margin-bottom:8px}
figure svg{display:block;width:100%;max-width:560px;height:auto}
figcaption{margin-top:8px;font-size:13px}
button{flex:none;padding:2px 8px;font:inherit;font-size:12px;color:#566070;background:none;
  border:1px solid #d3d9e0;border-radius:5px;cursor:pointer}
button:hover{color:#0b62a8;border-color:#0b62a8}
.scroll,pre{overflow-x:auto}
pre{font-size:12.5px}
table{width:100%;border-collapse:collapse;font-size:13.5px;font-variant-numeric:tabular-nums}
th,td{padding:5px 10px;text-align:right;white-space:nowrap;border-bottom:1px solid #edf0f3}
th{color:#566070;font-weight:600;border-color:#c9d0d8}
tr:last-child td{border:0}
th:first-child,td:first-child{padding-left:0;text-align:left}
.prose{min-width:18em;text-align:left;white-space:normal;overflow-wrap:anywhere}
summary{padding:6px 0;font-weight:600;cursor:pointer;overflow-wrap:anywhere}
@media print{body{background:none}button,nav{display:none}}
)";

constexpr const char* kScript = R"(
for (const button of document.querySelectorAll("figure button")) {
  button.onclick = () => {
    const figure = button.closest("figure"), link = document.createElement("a");
    const svg = new XMLSerializer().serializeToString(figure.querySelector("svg"));
    link.href = URL.createObjectURL(new Blob([svg], {type: "image/svg+xml"}));
    const words = figure.querySelector("h3").textContent.toLowerCase().match(/[\p{L}\p{N}]+/gu);
    link.download = words.join("-") + ".svg";
    link.click();
  };
}
)";

std::string Card(const std::string& title, const char* button_html, const std::string& html,
                 const std::string& note) {
  return fmt::format(
      "<figure><div class=\"head\"><h3>{}</h3>{}</div>\n{}\n<figcaption>{}</figcaption></figure>\n",
      Escape(title), button_html, html, Escape(note));
}

}  // namespace

std::string Escape(std::string_view text) {
  std::string escaped;
  for (const char c : ReplaceInvalidUtf8(text)) {
    if (std::string_view("&<>\"'").find(c) != std::string_view::npos) {
      escaped += fmt::format("&#{};", static_cast<int>(c));
    } else if (static_cast<unsigned char>(c) < ' ' && c != '\n' && c != '\t') {
      escaped += "\uFFFD";  // XML has no way to write these.
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string Figure(const std::string& title, const std::string& svg, const std::string& note) {
  return svg.empty() ? "" : Card(title, "<button>Save SVG</button>", svg, note);
}

std::string Table(const std::string& title, const TextTable& rows, const std::string& note) {
  constexpr size_t kLongestFigure = 36;
  if (rows.size() < 2) return "";
  std::vector<bool> is_prose(rows[0].size());
  for (const auto& row : rows) {
    for (size_t c = 0; c < row.size(); ++c)
      is_prose[c] = is_prose[c] || row[c].size() > kLongestFigure;
  }
  std::string html;
  for (const auto& row : rows) {
    html += "<tr>";
    for (size_t c = 0; c < row.size(); ++c) {
      html += fmt::format("<{0}{1}>{2}</{0}>", &row == &rows[0] ? "th" : "td",
                          is_prose[c] ? " class=\"prose\"" : "", Escape(row[c]));
    }
    html += "</tr>\n";
  }
  return Card(title, "", "<div class=\"scroll\"><table>" + html + "</table></div>", note);
}

std::string Grid(const std::string& html) {
  return html.empty() ? "" : "<div class=\"grid\">\n" + html + "</div>\n";
}

std::string Folded(const std::string& title, const std::string& html, bool open) {
  if (html.empty()) return "";
  return fmt::format("<details{}><summary>{}</summary>\n{}</details>\n", open ? " open" : "",
                     Escape(title), html);
}

std::string Code(const std::string& text) {
  return text.empty() ? "" : "<pre>" + Escape(text) + "</pre>\n";
}

std::string Page(const std::string& title, const std::string& note,
                 const std::vector<Section>& sections) {
  std::string links, body;
  for (size_t i = 0; i < sections.size(); ++i) {
    const auto& [name, html] = sections[i];
    if (html.empty()) continue;
    links += fmt::format("<a href=\"#section-{}\">{}</a>", i, Escape(name));
    body += fmt::format("<section id=\"section-{}\"><h2>{}</h2>\n{}</section>\n", i, Escape(name),
                        html);
  }
  return fmt::format(R"({0}<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{1}</title><style>{2}</style></head><body>
<header><h1>{1}</h1><p>{3}</p><nav>{4}</nav></header>
<main>{5}</main>
<script>{6}</script></body></html>
)",
                     kPageOpening, Escape(title), kStyle, Escape(note), links, body, kScript);
}

}  // namespace starmoe::report
