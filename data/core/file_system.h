#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// What a shell pattern matches, in byte order. A name that exists as written matches itself alone.
// `**` between slashes stands for any number of folders, except hidden ones; it follows links, and
// takes each folder once. A pattern that ends in `**` or `**/*` gives files only. No wildcard
// matches a sidecar. Throws if a folder that could hold a match cannot be read.
std::vector<Path> Glob(const std::string& pattern);

// A stamp changes whenever the file's content does. Times are in nanoseconds.
struct FileStamp {
  int64_t bytes;
  int64_t modified;
  int64_t status_changed;  // Unlike `modified`, no program can set it back.
};

FileStamp StampOf(const Path& file);
FileStamp StampOf(int descriptor, const Path& name);  // The name is for messages.

// Views the bytes of a mapped file as characters.
inline std::string_view AsChars(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Creates a folder and those above it, unless they exist.
void CreateFolder(const Path& folder);

// Whether a file or folder of this name is one that an operating system or a notebook leaves among
// a user's files, such as Thumbs.db, ._a.txt or a.png:Zone.Identifier. Listings and globs skip it.
bool IsSidecar(std::string_view name);

// A folder's names in byte order, without sidecars. Links count as what they point to.
struct FolderListing {
  std::vector<std::string> folders;
  std::vector<std::string> files;   // Includes broken links, so that reading them says so.
  std::vector<std::string> hidden;  // Files and folders whose names start with a dot.
};

FolderListing ListFolder(const Path& folder);

}  // namespace starmoe
