#pragma once

#include <cstdint>

#include "data/vision/image_set.h"

namespace starmoe {

// Hashes each image's size and its name within the folder, and so its class. It also hashes the
// bytes of all images up to 64 MiB in all, or else of evenly spaced ones that come to as much.
uint64_t ContentHash(const ImageSet& set);

// The set without the files that `other` has too, by whatever path or link, and without the classes
// that this empties.
ImageSet WithoutFilesOf(const ImageSet& set, const ImageSet& other);

}  // namespace starmoe
