#include "recipes/report/canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "data/core/utf8.h"
#include "recipes/report/html.h"

namespace starmoe::report {
namespace {

// Cuts the middle out of a long name, since names tend to differ at either end.
std::string Shortened(const std::string& raw) {
  constexpr size_t kMostBytes = 44, kKept = 20;
  std::string text = ReplaceInvalidUtf8(raw);
  if (text.size() <= kMostBytes) return text;
  return text.substr(0, CharacterStart(text, kKept)) + "…" +
         text.substr(CharacterStart(text, text.size() - kKept));
}

std::string PointList(std::span<const Canvas::Place> places) {
  std::string points;
  for (const auto& [x, y] : places) points += fmt::format("{:.1f},{:.1f} ", x, y);
  return points;
}

std::string TickLabel(double value, double step) {
  if (std::abs(value) < step / 2) return "0";
  std::string label =
      step >= 1e6   ? fmt::format("{:g}M", std::abs(value) / 1e6)
      : step >= 1e3 ? fmt::format("{:g}k", std::abs(value) / 1e3)
      : step < 1e-5
          ? fmt::format("{:.6g}", std::abs(value))
          : fmt::format("{:.{}f}", std::abs(value),
                        std::max(0, static_cast<int>(std::ceil(-std::log10(step) - 1e-9))));
  return value < 0 ? "−" + label : label;
}

}  // namespace

// Okabe and Ito's colours, which colour-blind readers can tell apart, and then darker ones.
std::string Colour(size_t index) {
  constexpr std::array<const char*, kColours> kPalette = {
      "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
      "#56b4e9", "#6a3d9a", "#8c6d31", "#99b02a", "#30363f"};
  return kPalette[index % kColours];
}

Scale::Scale(std::span<const double> values, double margin, double first_pixel, double last_pixel)
    : low_(INFINITY), high_(-INFINITY), first_pixel_(first_pixel), last_pixel_(last_pixel) {
  constexpr double kLargest = 1e100;  // Clamping to this keeps differences finite.
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    low_ = std::min(low_, std::clamp(value, -kLargest, kLargest));
    high_ = std::max(high_, std::clamp(value, -kLargest, kLargest));
  }
  if (low_ > high_) low_ = high_ = 0;
  const bool is_flat = high_ - low_ <= 1e-9 * std::max(1e-9, std::abs(high_));
  const double room = is_flat ? std::max(0.05 * std::abs(high_), 0.01) : margin * (high_ - low_);
  low_ -= room;
  high_ += room;
}

double Scale::operator()(double value) const {
  return std::lerp(first_pixel_, last_pixel_,
                   std::clamp((value - low_) / (high_ - low_), 0.0, 1.0));
}

std::vector<Scale::Tick> Scale::Ticks(double least_step) const {
  constexpr double kMostTicks = 6.5;
  const double rough = (high_ - low_) / kMostTicks,
               power = std::pow(10, std::floor(std::log10(rough)));
  const double step = std::max(least_step, power * (rough <= 2 * power   ? 2
                                                    : rough <= 5 * power ? 5
                                                                         : 10));
  std::vector<Tick> ticks;
  for (int64_t i = std::llround(std::ceil(low_ / step - 1e-9));
       static_cast<double>(i) <= high_ / step + 1e-9; ++i) {
    const double value = static_cast<double>(i) * step;
    ticks.push_back({value, TickLabel(value, step)});
  }
  return ticks;
}

double Canvas::WidthOf(const std::string& text) {
  constexpr double kLetter = 7;  // A letter's width at 12 pixels, allowing for a wide font.
  return kLetter * static_cast<double>(CountCharacters(Shortened(text)));
}

void Canvas::Text(Place place, const std::string& text, Align align, const char* colour) {
  constexpr std::array kAnchors = {"start", "middle", "end"};
  markup_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}" fill="{}">{}</text>)",
                         place.x, place.y + 4, kAnchors[static_cast<size_t>(align)], colour,
                         Escape(Shortened(text)));
}

void Canvas::UpwardText(Place middle, const std::string& text) {
  markup_ +=
      fmt::format("<g transform=\"translate({:.1f} {:.1f}) rotate(-90)\">", middle.x, middle.y);
  Text({0, 0}, text, Align::kMiddle, kInk);
  markup_ += "</g>";
}

void Canvas::Line(std::span<const Place> places, const Pen& pen, double width) {
  markup_ += fmt::format(R"(<polyline points="{}" fill="none" stroke="{}" stroke-width="{}"{}/>)",
                         PointList(places), pen.colour, width,
                         pen.is_null ? R"( stroke-dasharray="4 3")" : "");
}

void Canvas::Line(Place from, Place to, const Pen& pen, double width) {
  Line(std::array{from, to}, pen, width);
}

void Canvas::Band(std::span<const Place> outline, const std::string& colour) {
  markup_ += fmt::format(R"(<polygon points="{}" fill="{}" fill-opacity=".16"/>)",
                         PointList(outline), colour);
}

void Canvas::Dot(Place place, const Pen& pen, double radius, double opacity) {
  markup_ += fmt::format(
      R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}" fill="{}" stroke="{}" stroke-width="1.3" opacity="{}"/>)",
      place.x, place.y, radius, pen.is_null ? "#fff" : pen.colour, pen.colour, opacity);
}

double Canvas::Legend(const std::vector<std::pair<std::string, Pen>>& entries) {
  constexpr double kLine = 17, kKey = 13, kGap = 12;
  if (entries.size() < 2) return 0;
  Place at{4, kLine / 2};
  for (const auto& [name, pen] : entries) {
    if (at.x > 4 && at.x + kKey + WidthOf(name) > kWidth) at = {4, at.y + kLine};
    Dot({at.x + 4, at.y}, pen, 3.5);
    Text({at.x + kKey, at.y}, name, Align::kStart, kInk);
    at.x += kKey + WidthOf(name) + kGap;
  }
  return at.y + kLine / 2 + 4;
}

std::string Canvas::Finish(double height) const {
  return fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{0}" height="{1:.0f}" viewBox="0 0 {0} {1:.0f}" )"
      R"(font-family="Helvetica,Arial,sans-serif" font-size="12" stroke-linejoin="round">{2}</svg>)",
      kWidth, height, markup_);
}

}  // namespace starmoe::report
