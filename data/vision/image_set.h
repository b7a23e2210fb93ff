#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "engine/base/file.h"

namespace starmoe {

// A folder with a folder of images for each class.
struct ImageSet {
  struct Entry {
    std::string file;  // The path within `folder`.
    int32_t label;     // An index into `classes`.
  };

  Path folder;
  std::vector<std::string> classes;     // The folders' names, sorted.
  std::vector<Entry> images;            // Sorted by class and then by name.
  std::vector<std::string> unlabelled;  // The images beside the class folders.
};

// Lists the files without opening them, and says which it leaves out.
ImageSet ListImages(const Path& folder);

// Decodes every image, and takes out those that are broken, naming each. Returns how many.
int64_t DropBrokenImages(ImageSet& set);

// Whether this is a name such as n01440764, as ImageNet's folders have.
bool IsSynset(const std::string& name);

// Reads a class for each output of a head, in order.
std::vector<std::string> ReadClassList(const Path& file);

}  // namespace starmoe
