#pragma once

#include <nlohmann/json.hpp>

#include <string>
#include <string_view>

#include "engine/base/error.h"
#include "engine/base/file.h"
#include "engine/base/git_lfs.h"

namespace starmoe {

// Copying, comparing and printing a value all recurse, and each level takes memory.
inline constexpr int kDeepestJson = 64;

// This is asked before parsing, so the text need not be valid.
bool IsNestedTooDeeply(std::string_view json);

// Reads a user's file, which must hold one object. A syntax error is rejected by line and column.
template <typename Json = nlohmann::json>
Json ReadJsonObject(const Path& file) {
  const std::string text = ReadFileUpTo(256, file, "a JSON file");
  RejectLfsPointer(file, text);
  if (IsNestedTooDeeply(text)) {
    Reject("{} is nested deeper than {} levels", file.string(), kDeepestJson);
  }
  try {
    Json document = Json::parse(text);
    if (!document.is_object()) Reject("{} is not a JSON object", file.string());
    return document;
  } catch (const nlohmann::json::exception& error) {
    Reject("{} is not JSON: {}", file.string(), error.what());
  }
}

}  // namespace starmoe
