#include "engine/hub/hub_settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <regex>

#include "engine/base/error.h"
#include "engine/hub/http.h"

namespace starmoe {
namespace {

// An empty variable counts as unset.
std::string Variable(const char* name, const std::string& otherwise = "") {
  const char* value = std::getenv(name);
  return value != nullptr && *value != '\0' ? value : otherwise;
}

// Expands a path as Python does: ~, and then $NAME or ${NAME} where that is set.
std::string Expanded(const std::string& path) {
  static const std::regex reference(R"(\$(\w+)|\$\{(\w+)\})");
  std::string result, rest = ExpandHome(path);
  for (std::smatch found; std::regex_search(rest, found, reference); rest = found.suffix()) {
    result += found.prefix().str() + Variable((found.str(1) + found.str(2)).c_str(), found.str());
  }
  return result + rest;
}

bool IsTrue(const std::string& text) {
  const std::string word = absl::AsciiStrToLower(text);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

std::chrono::seconds Seconds(const char* name, int otherwise) {
  int seconds = 0;
  const bool given = absl::SimpleAtoi(Variable(name), &seconds) && seconds > 0;
  return std::chrono::seconds(given ? seconds : otherwise);
}

void ReadToken(const std::string& home, HubSettings& settings) {
  if (IsTrue(Variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"))) return;
  const auto offer = [&](const std::string& text, const std::string& source) {
    if (!settings.token.empty()) return;
    settings.token = std::string(absl::StripAsciiWhitespace(text));
    settings.token_source = source;
  };
  for (const char* name : {"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) offer(Variable(name), name);
  // In a shared HF_HOME the file may be someone else's.
  const std::string file = Expanded(Variable("HF_TOKEN_PATH", home + "/token"));
  settings.token_is_saved = settings.token.empty() && access(file.c_str(), R_OK) == 0;
  if (settings.token_is_saved) offer(ReadFile(file), file);
  if (!std::ranges::all_of(settings.token, absl::ascii_isgraph)) {
    Reject("{} must hold a token and nothing else", settings.token_source);
  }
}

}  // namespace

HubSettings ReadHubSettings() {
  const std::string home =
      Variable("HF_HOME", Variable("XDG_CACHE_HOME", "~/.cache") + "/huggingface");
  const std::string cache =
      Expanded(Variable("HF_HUB_CACHE", Variable("HUGGINGFACE_HUB_CACHE", home + "/hub")));
  if (cache.starts_with("~/")) Reject("set HF_HOME or HOME to say where to keep models");
  HubSettings settings{
      .cache = std::filesystem::absolute(cache),
      .endpoint = Variable("HF_ENDPOINT", "https://huggingface.co"),
      .offline = IsTrue(Variable("HF_HUB_OFFLINE", Variable("TRANSFORMERS_OFFLINE"))),
      .lookup_timeout = Seconds("HF_HUB_ETAG_TIMEOUT", 10),
      .download_timeout = Seconds("HF_HUB_DOWNLOAD_TIMEOUT", 30),
  };
  while (settings.endpoint.ends_with('/')) settings.endpoint.pop_back();
  const std::optional<std::string> origin = OriginOf(settings.endpoint);
  if (!origin) Reject("HF_ENDPOINT must be an address that starts with https:// or http://");
  settings.origin = *origin;
  ReadToken(home, settings);
  return settings;
}

}  // namespace starmoe
