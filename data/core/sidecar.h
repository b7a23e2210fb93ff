#pragma once

#include <string_view>

namespace starmoe {

// Whether a file or folder of this name is one that an operating system or a notebook leaves among
// a user's files, such as Thumbs.db, ._a.txt or a.png:Zone.Identifier. Listings and globs skip it.
bool IsSidecar(std::string_view name);

}  // namespace starmoe
