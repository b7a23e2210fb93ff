#pragma once

// Arguments named `text`, `title` or `note` are plain text and get escaped; `html` is markup.

#include <string>
#include <string_view>

#include "recipes/study/text_table.h"

namespace starmoe::report {

// Escapes text for the content or attributes of HTML and of SVG.
std::string Escape(std::string_view text);

// Each of these gives nothing if its content is empty, so that a page has only what was measured.

// A figure has a button that saves the SVG.
std::string Figure(const std::string& title, const std::string& svg, const std::string& note);
std::string Table(const std::string& title, const TextTable& rows, const std::string& note);
std::string Grid(const std::string& html);
std::string Folded(const std::string& title, const std::string& html, bool open = false);
std::string Code(const std::string& text);

struct Section {
  std::string title;
  std::string html;
};

std::string Page(const std::string& title, const std::string& note,
                 const std::vector<Section>& sections);

// How every report starts.
inline constexpr std::string_view kPageOpening = "<!doctype html>\n<!-- A starmoe report. -->\n";

}  // namespace starmoe::report
