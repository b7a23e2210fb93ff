#pragma once

#include <string_view>

#include "data/vision/image.h"

namespace starmoe {

// EXIF's number for how an image is stored: 1 is upright. As in Pillow, the XMP packet counts only
// if the EXIF block does not say. Either may be empty.
int OrientationIn(std::string_view exif, std::string_view xmp);

// Turns and mirrors as Pillow's exif_transpose does. A number outside 2 to 8 changes nothing.
Image Upright(Image stored, int orientation);

}  // namespace starmoe
