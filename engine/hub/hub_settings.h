#pragma once

#include <chrono>
#include <string>

#include "engine/base/file.h"

namespace starmoe {

// What huggingface_hub's environment variables say.
struct HubSettings {
  Path cache;
  std::string endpoint;  // May hold a password, so messages show `origin`.
  std::string origin;
  std::string token;
  std::string token_source;  // The variable or the file.
  bool token_is_saved;       // It comes from the file that `hf auth login` writes.
  bool offline;
  std::chrono::seconds lookup_timeout;
  std::chrono::seconds download_timeout;
};

HubSettings ReadHubSettings();

}  // namespace starmoe
