#include "recipes/routes/views.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <array>
#include <cmath>
#include <functional>
#include <map>
#include <numbers>
#include <numeric>

#include "engine/base/terminal.h"
#include "recipes/report/html.h"

namespace starmoe {
namespace {

using Json = nlohmann::ordered_json;
using report::Escape;

constexpr const char* kStyle = R"(<style>
.routes{margin:0 0 12px;padding:12px;background:#fff;border:1px solid #e1e5ea;border-radius:8px;
  line-height:2;white-space:pre-wrap;overflow-wrap:anywhere}
.routes span{padding:2px 0;border-bottom:4px solid transparent;box-shadow:inset -1px 0 #fff}
.routes span:hover{outline:2px solid #1c2430}
</style>
)";

// Pale colours whose hues are a golden angle apart. Those that come close differ in depth. A token
// with no expert is grey.
std::array<int, 3> ColourOf(const Json& experts, size_t place = 0) {
  if (place >= experts.size()) return {225, 225, 225};
  const int expert = experts[place];
  const double hue = 2.4 * expert, depth = expert / 5 % 2 == 0 ? 55 : 26;
  std::array<int, 3> rgb{};
  for (int c = 0; c < 3; ++c) {
    rgb[c] = static_cast<int>(255 - depth + depth * std::cos(hue - 2 * std::numbers::pi * c / 3));
  }
  return rgb;
}

std::string Visible(const std::string& text) {
  return EscapeControls(absl::StrReplaceAll(text, {{"\n", "↵"}, {"\t", "⇥"}}));
}

// An image's tokens are shown by their first experts: the class token, and then rows of patches.
struct Label {
  std::string text;
  bool ends_line;
};

Label LabelOf(const Json& sample, size_t t, const Json& route) {
  if (sample.contains("pieces")) {
    const std::string piece = sample["pieces"][t];
    return {piece.empty() ? "◦" : Visible(piece), piece.ends_with('\n')};
  }
  return {fmt::format("{:>3} ", route["experts"].empty() ? "-" : route["experts"][0].dump()),
          t % sample["patches_in_row"].get<size_t>() == 0};
}

std::string Gates(const Json& route) {
  std::string text;
  for (size_t j = 0; j < route["experts"].size(); ++j) {
    text += fmt::format("{}{} ({:.2f})", j > 0 ? " " : "", route["experts"][j].dump(),
                        route["weights"][j].get<double>());
  }
  return text.empty() ? "none" : text;
}

std::string Tooltip(const Json& route) {
  const size_t chosen = route["experts"].size();
  std::string text;
  for (size_t j = 0; j < route["scores"].size(); ++j) {
    text += j < chosen ? fmt::format("expert {}: gate {:.3f}, ", route["experts"][j].dump(),
                                     route["weights"][j].get<double>())
                       : fmt::format("runner-up {}: ", route["runners_up"][j - chosen].dump());
    text += fmt::format("score {:.3f}\n", route["scores"][j].get<double>());
  }
  return text;
}

// Joins paint(route, text) over a layer's tokens, after a legend of the experts that lead any.
std::string Painted(const Json& sample, const Json& layer,
                    const std::function<std::string(const Json&, const std::string&)>& paint) {
  std::map<int, std::string> legend;
  std::string text;
  for (size_t t = 0; const Json& route : layer["routes"]) {
    const auto [label, ends_line] = LabelOf(sample, t++, route);
    text += paint(route, label) + (ends_line ? "\n" : "");
    if (route["experts"].empty() || !sample.contains("pieces")) continue;
    const int leader = route["experts"][0];
    const Json alone = {{"experts", Json::array({leader})}, {"scores", Json::array()}};
    legend.try_emplace(leader, paint(alone, fmt::format(" {} ", leader)));
  }
  std::string keys;
  for (const auto& [expert, key] : legend) keys += key;
  return (keys.empty() ? "" : "experts " + keys + "\n") + text;
}

std::string InTerminal(const Json& route, const std::string& text) {
  const auto [red, green, blue] = ColourOf(route["experts"]);
  return fmt::format("\033[30;48;2;{};{};{}m{}\033[0m", red, green, blue, text);
}

std::string InPage(const Json& route, const std::string& text) {
  const auto css = [&](size_t place) {
    const auto [red, green, blue] = ColourOf(route["experts"], place);
    return fmt::format("#{:02x}{:02x}{:02x}", red, green, blue);
  };
  return fmt::format(R"(<span style="background:{};border-color:{}" title="{}">{}</span>)", css(0),
                     css(route["experts"].size() > 1 ? 1 : 0), Tooltip(route), Escape(text));
}

TextTable TokenTable(const Json& sample) {
  TextTable rows(1 + sample["tokens"].size());
  for (const Json& layer : sample["layers"]) {
    rows[0].push_back("layer " + layer["layer"].dump());
    for (size_t t = 1; const Json& route : layer["routes"]) rows[t++].push_back(Gates(route));
  }
  rows[0].emplace_back("token");
  for (size_t t = 0; t + 1 < rows.size(); ++t) {
    rows[t + 1].push_back(sample.contains("pieces") ? '"' + Visible(sample["pieces"][t]) + '"'
                                                    : std::to_string(t));
  }
  return rows;
}

std::string ContextText(const Json& context) {
  if (!context.contains("token")) {
    return fmt::format("image {}, token {}", context["sample"].dump(), context["position"].dump());
  }
  return fmt::format("{}[{}]{}", Visible(context["before"]), Visible(context["token"]),
                     Visible(context["after"]));
}

TextTable LoadTable(const Json& routes, const Json& layer, size_t contexts) {
  TextTable rows = {{"expert"}};
  for (size_t e = 0; e < layer["contexts"].size(); ++e) rows.push_back({std::to_string(e)});
  for (size_t d = 0; d < routes["data"].size(); ++d) {
    rows[0].push_back(Visible(routes["data"][d]["name"]));
    const std::vector<double> counts = layer["counts"][d];
    const double pairs = std::max(1.0, std::reduce(counts.begin(), counts.end()));
    for (size_t e = 0; e < counts.size(); ++e)
      rows[e + 1].push_back(fmt::format("{:.1f}%", 100 * counts[e] / pairs));
  }
  rows[0].emplace_back("typical contexts");
  for (size_t e = 1; const Json& own : layer["contexts"]) {
    std::string text;
    for (size_t i = 0; i < std::min(contexts, own.size()); ++i)
      text += (i > 0 ? "  ·  " : "") + ContextText(own[i]);
    rows[e++].push_back(text);
  }
  return rows;
}

bool HasOneSample(const Json& routes) {
  return routes["data"].size() == 1 && routes["data"][0]["samples"] == 1;
}

std::string NameOf(const Json& sample) {
  return fmt::format("{}, sample {}", Visible(sample["data"]), sample["sample"].dump());
}

}  // namespace

std::string RoutesAsText(const Json& routes, Coloured coloured) {
  std::string text;
  if (!HasOneSample(routes)) {
    for (const Json& layer : routes["layers"]) {
      text +=
          fmt::format("Layer {}: each expert's share of the load\n\n{}\n", layer["layer"].dump(),
                      Markdown(LoadTable(routes, layer, /*contexts=*/2)));
    }
  }
  for (const Json& sample : routes["samples"]) {
    if (!HasOneSample(routes)) text += NameOf(sample) + "\n\n";
    if (coloured == Coloured::kNo) {
      text += Markdown(TokenTable(sample)) + "\n";
      continue;
    }
    for (const Json& layer : sample["layers"]) {
      text +=
          fmt::format("layer {}{}{}\n\n", layer["layer"].dump(),
                      sample.contains("pieces") ? ", " : "\n", Painted(sample, layer, InTerminal));
    }
  }
  return text;
}

std::string RoutesAsPage(const Json& routes, const std::string& title) {
  std::string tokens, loads;
  for (const Json& sample : routes["samples"]) {
    std::string layers;
    for (const Json& layer : sample["layers"]) {
      layers +=
          fmt::format(R"(<h3>Layer {}</h3><div class="routes"{}>{}</div>)", layer["layer"].dump(),
                      sample.contains("pieces") ? "" : R"( style="font-family:monospace")",
                      Painted(sample, layer, InPage));
    }
    tokens +=
        HasOneSample(routes) ? layers : report::Folded(NameOf(sample), layers, tokens.empty());
  }
  for (const Json& layer : HasOneSample(routes) ? Json::array() : routes["layers"]) {
    loads += report::Table("Layer " + layer["layer"].dump(), LoadTable(routes, layer, SIZE_MAX),
                           "Each expert's share of each input's load. The contexts are drawn at "
                           "random from its tokens, which are in brackets.");
  }
  return report::Page(title,
                      "A token has its first expert's colour, and is underlined in its second's. "
                      "Point at it for its gates, scores and runners-up.",
                      {{"Tokens", tokens.empty() ? "" : kStyle + tokens}, {"Loads", loads}});
}

}  // namespace starmoe
