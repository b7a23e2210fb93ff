#include "data/core/sidecar.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <array>
#include <string>

namespace starmoe {

bool IsSidecar(std::string_view name) {
  constexpr std::array kNames = {"thumbs.db",
                                 "ehthumbs.db",
                                 "desktop.ini",
                                 "$recycle.bin",
                                 "system volume information",
                                 ".ds_store",
                                 "__macosx",
                                 "icon\r",
                                 "lost+found",
                                 "@eadir",
                                 ".ipynb_checkpoints"};
  const std::string lower = absl::AsciiStrToLower(std::string(name));
  // macOS keeps a file's attributes in "._NAME", and Office marks an open file with "~$NAME". WSL
  // shows an NTFS stream as "NAME:STREAM", and Windows shows that colon as another character.
  return std::ranges::find(kNames, lower) != kNames.end() || lower.starts_with("._") ||
         lower.starts_with("~$") || lower.ends_with("zone.identifier") ||
         lower.starts_with("thumbs.db:");
}

}  // namespace starmoe
