#pragma once

#include <string>
#include <string_view>

#include "engine/base/file.h"
#include "engine/config/node.h"

namespace starmoe {

// Reads a map of keys. Anchors and merge keys are resolved; a repeated key is an error. `source`
// names the text in messages.
ConfigNode ParseYaml(const std::string& text, const std::string& source);
ConfigNode ReadYaml(const Path& file);

// "optimizer.lr=6e-3" or "--optimizer.lr=6e-3", as a tree to merge. The value is YAML if it starts
// with a bracket, a brace or a quote, and otherwise plain text.
ConfigNode ParseOverride(std::string_view argument);

enum class WithHelp : bool { kNo, kYes };

std::string EmitYaml(const ConfigNode& node, WithHelp with_help = WithHelp::kNo);

}  // namespace starmoe
