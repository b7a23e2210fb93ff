#pragma once

#include "engine/config/fields.h"
#include "engine/config/yaml.h"
#include "tools/cli/commands.h"

namespace starmoe::cli {

// They override `node`.
template <typename Config>
Config ReadSettings(const Settings& settings, ConfigNode node = {.kind = ConfigNode::Kind::kMap}) {
  for (const std::string& setting : settings) Merge(node, ParseOverride(setting));
  Config config;
  Fields::Read(node, config);
  return config;
}

}  // namespace starmoe::cli
