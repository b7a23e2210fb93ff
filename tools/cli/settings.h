#pragma once

#include "engine/config/fields.h"
#include "engine/config/yaml.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {

// Reads a config from settings, which override the keys of `node`.
template <typename Config>
Config ReadSettings(const Settings& settings, ConfigNode node = {.kind = ConfigNode::Kind::kMap}) {
  for (const std::string& setting : settings) Merge(node, ParseOverride(setting));
  Config config;
  Fields::Read(node, config);
  return config;
}

}  // namespace starmoe::cli
