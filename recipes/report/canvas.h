#pragma once

#include <span>
#include <string>
#include <vector>

namespace starmoe::report {

struct Pen {
  std::string colour;
  bool is_null = false;  // A null distribution or a control is dashed, with hollow dots.
};

inline constexpr size_t kColours = 10;
std::string Colour(size_t index);

// Maps values to pixels, with round numbers for ticks.
class Scale {
 public:
  // Covers the finite `values`, with a margin of that share of their range.
  Scale(std::span<const double> values, double margin, double first_pixel, double last_pixel);

  double operator()(double value) const;
  double high() const { return high_; }

  struct Tick {
    double value;
    std::string label;
  };

  std::vector<Tick> Ticks(double least_step = 0) const;

 private:
  double low_, high_, first_pixel_, last_pixel_;
};

// An SVG that needs no style sheet, so that it looks the same once it is saved. It is narrow enough
// to be read on a phone, or in one column of a paper.
class Canvas {
 public:
  static constexpr double kWidth = 460;
  static constexpr const char* kInk = "#1c2430";
  static constexpr const char* kMuted = "#566070";
  static constexpr const char* kRule = "#e6e9ed";

  struct Place {
    double x, y;
  };

  enum class Align { kStart, kMiddle, kEnd };

  static double WidthOf(const std::string& text);

  // `y` is the middle of the line. Long text is shortened.
  void Text(Place place, const std::string& text, Align align, const char* colour = kMuted);
  void UpwardText(Place middle, const std::string& text);
  void Line(std::span<const Place> places, const Pen& pen, double width);
  void Line(Place from, Place to, const Pen& pen, double width = 1);
  void Band(std::span<const Place> outline, const std::string& colour);
  void Dot(Place place, const Pen& pen, double radius, double opacity = 1);
  void Add(const std::string& markup) { markup_ += markup; }

  // Draws a legend at the top, if there are two entries or more. Returns the height that it takes.
  double Legend(const std::vector<std::pair<std::string, Pen>>& entries);

  std::string Finish(double height) const;

 private:
  std::string markup_;
};

}  // namespace starmoe::report
